#pragma once

#include <concepts>
#include <span>
#include <string>
#include <string_view>

#include <structjit/error.hpp>
#include <structjit/tensor.hpp>

namespace structjit {

// No streams here: a global locale that groups digits would corrupt generated source.
inline void append(std::string& text, std::string_view part) { text += part; }
inline void append(std::string& text, std::integral auto part) { text += std::to_string(part); }
inline void append(std::string& text, Device part) { text += to_string(part); }
inline void append(std::string& text, const Dims& part) {
  text += '[';
  for (int axis = 0; axis < part.size(); ++axis) {
    if (axis > 0) text += ", ";
    text += std::to_string(part[axis]);
  }
  text += ']';
}
void append(std::string& text, DType part);
/// Both keep six digits.
void append(std::string& text, double part);
void append(std::string& text, std::complex<double> part);

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

template <class Range>
std::string join(const Range& parts, std::string_view separator) {
  std::string text;
  std::string_view gap;
  for (const auto& part : parts) {
    text += gap;
    append(text, part);
    gap = separator;
  }
  return text;
}

/// "1 kernel", "2 kernels".
inline std::string counted(std::size_t count, std::string_view noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

/// Kept out of line, so that a check costs its caller only the comparison.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, concat(parts...));
}

// For reading what people have typed, and quoting it back to them.
/// Only ASCII letters change, whatever the locale.
std::string lower_case(std::string_view text);

/// Cuts short a text that would swamp a message.
std::string excerpt(std::string_view text);

/// `; the nearest is "NAME"`, for the end of a message about an unknown name.
std::string nearest_hint(std::string_view unknown, std::span<const std::string_view> names);

/// "f16" for "float16", "half", "torch.float16" and so on. Any other word is returned as it is.
std::string_view dtype_name_for(std::string_view spelling);

}  // namespace structjit
