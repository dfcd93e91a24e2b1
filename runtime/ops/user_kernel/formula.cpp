#include "runtime/ops/user_kernel/formula.hpp"

#include <algorithm>
#include <charconv>

#include "core/text.hpp"

namespace structjit::ops::user_kernel {
namespace {

/// It bounds the depth of the recursion too.
constexpr std::size_t kMostLetters = 256;

/// Recursive descent.
class Evaluator {
 public:
  Evaluator(std::string_view what, std::string_view formula, std::span<const Variable> variables)
      : what_(what), formula_(formula), rest_(formula), variables_(variables) {}

  std::int64_t whole() {
    if (formula_.size() > kMostLetters) refuse("is longer than ", kMostLetters, " characters");
    const std::int64_t value = sum();
    if (!trimmed(rest_).empty()) refuse("cannot be read from \"", trimmed(rest_), "\" on");
    return value;
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(ErrorCode::invalid_argument, what_, ", \"", excerpt(formula_), "\", ", parts...);
  }

  void expect(char symbol) {
    if (!take(rest_, symbol)) refuse("lacks a \"", std::string_view(&symbol, 1), "\"");
  }

  std::int64_t sum() {
    for (std::int64_t value = product();;) {
      const bool adds = take(rest_, '+');
      if (!adds && !take(rest_, '-')) return value;
      const std::int64_t term = product();
      if (adds ? __builtin_add_overflow(value, term, &value)
               : __builtin_sub_overflow(value, term, &value))
        refuse("overflows");
    }
  }

  std::int64_t product() {
    for (std::int64_t value = factor();;) {
      if (take(rest_, '/')) {
        value = divide(value, factor());
      } else if (!take(rest_, '*')) {
        return value;
      } else if (__builtin_mul_overflow(value, factor(), &value)) {
        refuse("overflows");
      }
    }
  }

  [[nodiscard]] std::int64_t divide(std::int64_t dividend, std::int64_t divisor) const {
    if (divisor <= 0) refuse("divides by ", divisor);
    return dividend / divisor;
  }

  std::int64_t factor() {
    if (take(rest_, '(')) {
      const std::int64_t value = sum();
      expect(')');
      return value;
    }
    const std::string_view word = take_word(rest_);
    if (word.empty()) refuse("lacks a number or a name");
    if (take(rest_, '(')) return call(word);
    std::int64_t value = 0;
    if (const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
        error == std::errc{} && end == word.end())
      return value;
    const auto known = std::ranges::find(variables_, word, &Variable::name);
    if (known == variables_.end()) refuse("cannot use ", word);
    return known->value;
  }

  std::int64_t call(std::string_view name) {
    if (name != "ceil_div" && name != "min" && name != "max")
      refuse("calls ", name, ", but can call only ceil_div, min and max");
    const std::int64_t first = sum();
    expect(',');
    const std::int64_t second = sum();
    expect(')');
    if (name != "ceil_div")
      return name == "min" ? std::min(first, second) : std::max(first, second);
    const std::int64_t quotient = divide(first, second);
    return quotient + (first % second > 0 ? 1 : 0);
  }

  std::string_view what_;
  std::string_view formula_;
  std::string_view rest_;
  std::span<const Variable> variables_;
};

}  // namespace

std::int64_t evaluate(std::string_view what, std::string_view formula,
                      std::span<const Variable> variables) {
  return Evaluator(what, formula, variables).whole();
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::string_view take_word(std::string_view& text) {
  text = trimmed(text);
  const auto* const end = std::ranges::find_if_not(text, [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '0' && letter <= '9') || letter == '_';
  });
  const std::string_view word(text.begin(), end);
  text.remove_prefix(word.size());
  return word;
}

bool take(std::string_view& text, char symbol) {
  text = trimmed(text);
  if (!text.starts_with(symbol)) return false;
  text.remove_prefix(1);
  return true;
}

}  // namespace structjit::ops::user_kernel
