#include "runtime/core/text.hpp"

#include <array>
#include <charconv>

#include "runtime/core/dtype.hpp"

namespace structjit {

void append(std::string& text, DType part) {
  const auto index = static_cast<std::size_t>(part);
  if (is_index(part)) {
    text += part == DType::i32 ? "int32" : "bool";
  } else {
    text += index < kDTypeNames.size() ? kDTypeNames[index] : "an unknown type";
  }
}

void append(std::string& text, double part) {
  std::array<char, 32> digits{};
  text.append(digits.data(),
              std::to_chars(digits.begin(), digits.end(), part, std::chars_format::general, 6).ptr);
}

void append(std::string& text, std::complex<double> part) {
  append(text, part.real());
  if (part.imag() != 0) text += concat(part.imag() < 0 ? "" : "+", part.imag(), "i");
}

}  // namespace structjit
