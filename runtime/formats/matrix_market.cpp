#include "runtime/formats/matrix_market.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <utility>

#include "cache/document.hpp"
#include "core/text.hpp"

namespace structjit::ops::block_sparse {
namespace {

bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\f' || c == '\v'; }

/// Removes and returns what comes before the first character that `stops`.
template <class Stops>
std::string_view take_until(std::string_view& text, const Stops& stops) {
  const std::string_view taken(text.begin(), std::ranges::find_if(text, stops));
  text.remove_prefix(taken.size());
  return taken;
}

/// As std::from_chars, but for the whole word, which may start with a plus sign.
template <class Number>
std::errc parse(std::string_view word, Number& number) {
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  return end == word.data() + word.size() ? error : std::errc::invalid_argument;
}

std::string quoted(std::string_view word) {
  std::string text = excerpt(word);
  std::ranges::replace_if(text, [](char c) { return c < ' ' || c > '~'; }, '?');
  return concat("\"", text, "\"");
}

/// Reads a text a line at a time, and a line a word at a time, whatever the locale. Lines end in
/// LF, CRLF or CR. `what` names a word in the Error that is thrown if it is missing or wrong.
class WordReader {
 public:
  explicit WordReader(std::string_view text) : rest_(text) {}

  /// Moves to the next line that is not blank. Returns false at the end of the text.
  bool next_line() {
    do {
      if (rest_.empty()) return false;
      ++line_number_;
      line_ = take_until(rest_, [](char c) { return c == '\n' || c == '\r'; });
      if (!rest_.empty()) rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
      skip_blanks();
    } while (line_.empty());
    return true;
  }

  /// As next_line, but also passes over lines that start with a percent sign.
  bool next_data_line() {
    while (next_line()) {
      if (!line_.starts_with('%')) return true;
    }
    return false;
  }

  /// Counted from 1.
  [[nodiscard]] std::int64_t line_number() const { return line_number_; }

  std::string_view word(std::string_view what) {
    if (line_.empty()) fail(ErrorCode::invalid_argument, what, " is missing");
    const std::string_view taken = take_until(line_, is_blank);
    skip_blanks();
    return taken;
  }

  /// One of the `choices`, which are in lower case, whatever its own case.
  std::string keyword(std::string_view what, std::initializer_list<std::string_view> choices) {
    const std::string_view text = word(what);
    std::string lower = lower_case(text);
    if (std::ranges::find(choices, lower) == choices.end()) {
      fail(ErrorCode::invalid_argument, what, " is ", quoted(text), ", but must be one of ",
           join(choices, ", "));
    }
    return lower;
  }

  /// 3.0 and 3e+00 are taken too, as MATLAB writes them.
  std::int64_t whole_number(std::string_view what, std::int64_t least, std::int64_t most) {
    const std::string_view text = word(what);
    std::int64_t number = 0;
    std::errc error = parse(text, number);
    if (double real = 0; error == std::errc::invalid_argument && parse(text, real) == std::errc() &&
                         std::abs(real) < 0x1p53 && real == std::floor(real)) {
      number = static_cast<std::int64_t>(real);
      error = std::errc();
    }
    if (error == std::errc::invalid_argument) {
      fail(ErrorCode::invalid_argument, what, " is ", quoted(text),
           ", which is not a whole number");
    }
    if (error != std::errc() || number < least || number > most) {
      fail(ErrorCode::invalid_argument, what, " is ", excerpt(text),
           ", which is out of range; it must be from ", least, " to ", most);
    }
    return number;
  }

  /// Fortran's 1.5D+02 is taken too.
  double real_number(std::string_view what) {
    const std::string_view text = word(what);
    double number = 0;
    if (parse(text, number) == std::errc()) return number;

    std::string plain = lower_case(text);
    std::ranges::replace(plain, 'd', 'e');
    const std::errc error = parse(plain, number);
    if (error == std::errc()) return number;
    const bool out_of_range = error == std::errc::result_out_of_range;
    if (out_of_range && plain.find("e-") != std::string::npos) return 0;
    fail(ErrorCode::invalid_argument, what, " is ", quoted(text), ", which is ",
         out_of_range ? "out of the range of a double" : "not a number");
  }

  /// Nothing is left of the line, but perhaps a comment.
  [[nodiscard]] bool is_at_end_of_line() const { return line_.empty() || line_.starts_with('%'); }
  void expect_end_of_line() const {
    if (is_at_end_of_line()) return;
    fail(ErrorCode::invalid_argument, "the line should end before ", quoted(line_));
  }

 private:
  void skip_blanks() {
    take_until(line_, [](char c) { return !is_blank(c); });
  }

  std::string_view rest_;
  std::string_view line_;
  std::int64_t line_number_ = 0;
};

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
