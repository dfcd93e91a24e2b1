#include "runtime/formats/word_reader.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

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

}  // namespace

bool WordReader::next_line() {
  do {
    if (rest_.empty()) return false;
    ++line_number_;
    line_ = take_until(rest_, [](char c) { return c == '\n' || c == '\r'; });
    if (!rest_.empty()) rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
    skip_blanks();
  } while (line_.empty());
  return true;
}

bool WordReader::next_data_line() {
  while (next_line()) {
    if (!line_.starts_with('%')) return true;
  }
  return false;
}

std::string_view WordReader::word(std::string_view what) {
  if (line_.empty()) fail(ErrorCode::invalid_argument, what, " is missing");
  const std::string_view taken = take_until(line_, is_blank);
  skip_blanks();
  return taken;
}

std::string WordReader::keyword(std::string_view what,
                                std::initializer_list<std::string_view> choices) {
  const std::string_view text = word(what);
  std::string lower = lower_case(text);
  if (std::ranges::find(choices, lower) == choices.end()) {
    fail(ErrorCode::invalid_argument, what, " is ", quoted(text), ", but must be one of ",
         join(choices, ", "));
  }
  return lower;
}

std::int64_t WordReader::whole_number(std::string_view what, std::int64_t least,
                                      std::int64_t most) {
  const std::string_view text = word(what);
  std::int64_t number = 0;
  std::errc error = parse(text, number);
  if (double real = 0; error == std::errc::invalid_argument && parse(text, real) == std::errc() &&
                       std::abs(real) < 0x1p53 && real == std::floor(real)) {
    number = static_cast<std::int64_t>(real);
    error = std::errc();
  }
  if (error == std::errc::invalid_argument) {
    fail(ErrorCode::invalid_argument, what, " is ", quoted(text), ", which is not a whole number");
  }
  if (error != std::errc() || number < least || number > most) {
    fail(ErrorCode::invalid_argument, what, " is ", excerpt(text),
         ", which is out of range; it must be from ", least, " to ", most);
  }
  return number;
}

double WordReader::real_number(std::string_view what) {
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

void WordReader::expect_end_of_line() const {
  if (is_at_end_of_line()) return;
  fail(ErrorCode::invalid_argument, "the line should end before ", quoted(line_));
}

void WordReader::skip_blanks() {
  take_until(line_, [](char c) { return !is_blank(c); });
}

}  // namespace structjit::ops::block_sparse
