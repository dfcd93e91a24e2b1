#include "runtime/formats/saved_matrix.hpp"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>

#include "cache/document.hpp"
#include "cache/files.hpp"
#include "core/dtype.hpp"
#include "core/text.hpp"

namespace structjit::ops::block_sparse {
namespace {

static_assert(std::endian::native == std::endian::little, "the arrays are stored as they lie");

constexpr cache::SealedFile kFile{"structjit-block-sparse", 1, "a saved block-sparse matrix"};

template <class T>
std::string_view bytes_of(const std::vector<T>& array) {
  return {reinterpret_cast<const char*>(array.data()), array.size() * sizeof(T)};
}

template <class T>
std::vector<T> take_array(std::string_view& bytes, std::size_t count) {
  std::vector<T> array(count);
  std::copy_n(bytes.begin(), count * sizeof(T), reinterpret_cast<char*>(array.data()));
  bytes.remove_prefix(count * sizeof(T));
  return array;
}

DType dtype_named(std::string_view name) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    if (concat(dtype) == name) return dtype;
  }
  fail(ErrorCode::invalid_argument, R"("dtype" is ")", excerpt(name),
       "\", but must be f32, f16 or bf16");
}

}  // namespace

std::string with_first_line(std::string_view rest) { return kFile.seal(rest); }

std::string encode_matrix(const Tiles& tiles) {
  const Layout& layout = tiles.layout;
  const cache::Json header{{"rows", layout.extents.rows},
                           {"columns", layout.extents.columns},
                           {"tile", layout.tile},
                           {"tiles", layout.tiles()},
                           {"dtype", concat(tiles.dtype)}};
  return with_first_line(concat(cache::to_text(header), "\n", bytes_of(layout.block_rows),
                                bytes_of(layout.block_columns), bytes_of(tiles.values)));
}

Tiles decode_matrix(std::string_view file) {
  if (file.starts_with('%')) {
    fail(ErrorCode::invalid_argument, "it is not ", kFile.description,
         "; it may be a Matrix Market file");
  }
  const std::string_view rest = kFile.open(file);
  const std::size_t header_end = rest.find('\n');
  if (header_end == std::string_view::npos) fail(ErrorCode::invalid_argument, "it has no header");
  const cache::Json header = cache::parse_document(rest.substr(0, header_end), kFile.format);
  Layout layout{
      matrix_extents({cache::count_at(header, "rows"), cache::count_at(header, "columns")}),
      cache::count_at(header, "tile")};
  check_tile_size(layout.tile);
  const DType dtype = dtype_named(cache::text_at(header, "dtype"));
  const std::size_t count = cache::count_at(header, "tiles");

  std::string_view arrays = rest.substr(header_end + 1);
  const std::size_t value_bytes = count * layout.tile_area() * size_of(dtype);
  const std::size_t needed = 2 * count * sizeof(std::int32_t) + value_bytes;
  if (arrays.size() != needed) {
    fail(ErrorCode::invalid_argument, "its ", count, " tiles need ", needed, " bytes, but it has ",
         arrays.size());
  }
  layout.block_rows = take_array<std::int32_t>(arrays, count);
  layout.block_columns = take_array<std::int32_t>(arrays, count);
  check_layout(layout);
  return {std::move(layout), dtype, take_array<std::byte>(arrays, value_bytes)};
}

}  // namespace structjit::ops::block_sparse
