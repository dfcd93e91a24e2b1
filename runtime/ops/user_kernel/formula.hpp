#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace structjit::ops::user_kernel {

struct Variable {
  std::string_view name;
  std::int64_t value;
};

/// Integer arithmetic as in C++: + - * /, parentheses, and ceil_div, min and max of two values.
/// Throws an Error, which starts with `what`, for bad syntax, an unknown name, an overflow or a
/// division by 0.
std::int64_t evaluate(std::string_view what, std::string_view formula,
                      std::span<const Variable> variables);

std::string_view trimmed(std::string_view text);

/// Takes the letters, digits and underscores off the front.
std::string_view take_word(std::string_view& text);

/// Takes `symbol` off the front, if it is there.
bool take(std::string_view& text, char symbol);

}  // namespace structjit::ops::user_kernel
