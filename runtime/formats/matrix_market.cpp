#include "runtime/formats/matrix_market.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <utility>

#include "cache/document.hpp"
#include "core/text.hpp"
#include "runtime/formats/word_reader.hpp"

namespace structjit::ops::block_sparse {
namespace {

enum class Symmetry { general, symmetric, skew };

struct Header {
  bool is_array = false;
  bool has_values = true;
  Symmetry symmetry = Symmetry::general;
  Extents extents{};
  std::int64_t entries = 0;  ///< As the file lists them, without their mirror images.

  /// An array lists only the part of a column that symmetry does not give.
  [[nodiscard]] std::int64_t first_listed_row(std::int64_t column) const {
    return symmetry == Symmetry::general ? 0 : column + (symmetry == Symmetry::skew ? 1 : 0);
  }
};

Header read_banner(WordReader& reader) {
  const std::string mark = reader.next_line() ? lower_case(reader.word("the banner")) : "";
  if (mark != "%%matrixmarket" && mark != "%matrixmarket") {
    fail(ErrorCode::invalid_argument, "the banner %%MatrixMarket is missing");
  }
  reader.keyword("the object", {"matrix"});
  const std::string format = reader.keyword("the format", {"coordinate", "array"});
  const std::string field = reader.keyword(
      "the field", {"real", "double", "integer", "unsigned-integer", "pattern", "complex"});
  const std::string symmetry =
      reader.keyword("the symmetry", {"general", "symmetric", "skew-symmetric", "hermitian"});
  if (field == "complex") {
    fail(ErrorCode::invalid_argument, "the field is complex, but a block-sparse matrix is real");
  }
  if (field == "pattern" && format == "array") {
    fail(ErrorCode::invalid_argument, "an array needs values, but the field is pattern");
  }
  return {format == "array", field != "pattern",
          symmetry == "general"          ? Symmetry::general
          : symmetry == "skew-symmetric" ? Symmetry::skew
                                         : Symmetry::symmetric};
}

void read_sizes(WordReader& reader, std::size_t file_bytes, Header& header) {
  if (!reader.next_data_line()) {
    fail(ErrorCode::invalid_argument, "the file ends before the line of sizes");
  }
  const std::int64_t rows = reader.whole_number("the number of rows", 0, kLargestExtent);
  const std::int64_t columns = reader.whole_number("the number of columns", 0, kLargestExtent);
  header.extents = {rows, columns};
  if (header.symmetry != Symmetry::general && rows != columns) {
    fail(ErrorCode::invalid_argument, "the shape is ", Dims{rows, columns},
         ", but a matrix with a symmetry must be square");
  }
  if (!header.is_array) {
    header.entries =
        reader.whole_number("the number of entries", 0, std::numeric_limits<std::int64_t>::max());
  } else if (header.symmetry == Symmetry::general) {
    header.entries = rows * columns;
  } else {
    header.entries = rows * (header.symmetry == Symmetry::skew ? rows - 1 : rows + 1) / 2;
  }
  reader.expect_end_of_line();

  if (std::cmp_greater(header.entries, file_bytes / 2)) {
    fail(ErrorCode::invalid_argument, header.entries, " entries are too many for a file of ",
         file_bytes, " bytes; it may be truncated");
  }
  check_claimed_extents(header.extents, file_bytes);
}

std::vector<Entry> read_entries(WordReader& reader, const Header& header) {
  std::vector<Entry> list;
  std::int64_t row = header.first_listed_row(0) - 1;
  std::int64_t column = 0;
  for (std::int64_t done = 0; done < header.entries; ++done) {
    if (!reader.next_data_line()) {
      fail(ErrorCode::invalid_argument, "the file is truncated: it ends after ", done, " of its ",
           header.entries, " entries");
    }
    if (!header.is_array) {
      row = reader.whole_number("the row index", 1, header.extents.rows) - 1;
      column = reader.whole_number("the column index", 1, header.extents.columns) - 1;
    } else if (++row == header.extents.rows) {
      row = header.first_listed_row(++column);
    }
    const Entry entry{static_cast<std::int32_t>(row), static_cast<std::int32_t>(column),
                      header.has_values ? reader.real_number("the value") : 1};
    // Some programs leave the values in a pattern file. SciPy passes over them too.
    if (!header.has_values && !reader.is_at_end_of_line()) reader.real_number("the value");
    reader.expect_end_of_line();

    if (header.is_array && entry.value == 0) continue;
    list.push_back(entry);
    if (header.symmetry != Symmetry::general && row != column) {
      list.push_back({entry.column, entry.row,
                      header.symmetry == Symmetry::skew ? -entry.value : entry.value});
    }
  }
  if (reader.next_data_line()) {
    fail(ErrorCode::invalid_argument, "there are more entries than the ", header.entries,
         " that were declared");
  }
  return list;
}

}  // namespace

Entries parse_matrix_market(std::string_view text) {
  cache::check_is_text(text);
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  WordReader reader(text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
  try {
    Header header = read_banner(reader);
    read_sizes(reader, text.size(), header);
    return {header.extents, read_entries(reader, header)};
  } catch (const Error& error) {
    fail(error.code(), "line ", std::max<std::int64_t>(reader.line_number(), 1), ": ",
         error.what());
  }
}

std::string to_matrix_market(const Entries& entries) {
  std::string text =
      concat("%%MatrixMarket matrix coordinate real general\n", entries.extents().rows, " ",
             entries.extents().columns, " ", entries.list().size(), "\n");
  for (const auto& [row, column, value] : entries.list()) {
    std::array<char, 32> digits{};
    const char* end = std::to_chars(digits.begin(), digits.end(), value, std::chars_format::general,
                                    std::numeric_limits<float>::max_digits10)
                          .ptr;
    text += concat(row + 1, " ", column + 1, " ", std::string_view(digits.data(), end), "\n");
  }
  return text;
}

}  // namespace structjit::ops::block_sparse
