#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace structjit::ops::block_sparse {

/// Reads a text a line at a time, and a line a word at a time, whatever the locale. Lines end in
/// LF, CRLF or CR. `what` names a word in the Error that is thrown if it is missing or wrong.
class WordReader {
 public:
  explicit WordReader(std::string_view text) : rest_(text) {}

  /// Moves to the next line that is not blank. Returns false at the end of the text.
  bool next_line();
  /// As next_line, but also passes over lines that start with a percent sign.
  bool next_data_line();
  /// Counted from 1.
  [[nodiscard]] std::int64_t line_number() const { return line_number_; }

  std::string_view word(std::string_view what);
  /// One of the `choices`, which are in lower case, whatever its own case.
  std::string keyword(std::string_view what, std::initializer_list<std::string_view> choices);
  /// 3.0 and 3e+00 are taken too, as MATLAB writes them.
  std::int64_t whole_number(std::string_view what, std::int64_t least, std::int64_t most);
  /// Fortran's 1.5D+02 is taken too.
  double real_number(std::string_view what);
  /// Nothing is left of the line, but perhaps a comment.
  [[nodiscard]] bool is_at_end_of_line() const { return line_.empty() || line_.starts_with('%'); }
  void expect_end_of_line() const;

 private:
  void skip_blanks();

  std::string_view rest_;
  std::string_view line_;
  std::int64_t line_number_ = 0;
};

}  // namespace structjit::ops::block_sparse
