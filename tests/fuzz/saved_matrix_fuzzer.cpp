// A saved matrix that is accepted is whole, and is saved again as the same matrix.

#include "runtime/formats/saved_matrix.hpp"
#include "tests/fuzz/fuzzing.hpp"

void structjit::fuzzing::test_input(std::string_view input) {
  using namespace ops::block_sparse;
  unless_refused([&] { return decode_matrix(input); });

  // No mutation keeps a checksum right, so the rest is given one.
  const std::string file = with_first_line(input.substr(input.find('\n') + 1));
  const auto tiles = unless_refused([&] { return decode_matrix(file); });
  if (!tiles) return;
  const Entries entries = tiles->entries(/*with_zeros=*/true);
  for (const Entry& entry : entries.list()) {
    require(entry.row < entries.extents().rows && entry.column < entries.extents().columns);
  }
  const Tiles again = decode_matrix(encode_matrix(*tiles));
  require(again.values == tiles->values && again.layout.block_rows == tiles->layout.block_rows &&
          again.layout.block_columns == tiles->layout.block_columns);
}
