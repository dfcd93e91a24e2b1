#include "autotune/report/wording.hpp"

#include <array>
#include <charconv>
#include <cmath>

#include "core/text.hpp"

namespace structjit::report {
namespace {

std::string digits_of(double value, std::chars_format format, int precision) {
  std::array<char, 320> digits{};  // The largest double has 309 before its point.
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value, format, precision).ptr};
}

}  // namespace

std::string rounded(double value) {
  return digits_of(std::abs(value) < 0.05 ? 0 : value, std::chars_format::fixed, 1);
}

std::string time_text(double seconds) {
  constexpr std::array kUnits{"s", "ms", "us", "ns"};
  std::size_t unit = 0;
  // From 0.9995 on, three digits would make it 1e+03 of the next unit.
  for (; seconds < 0.9995 && unit + 1 < kUnits.size(); ++unit) seconds *= 1000;
  return concat(digits_of(seconds, std::chars_format::general, 3), " ", kUnits[unit]);
}

std::string error_text(double error) {
  return error == 0 ? "0" : digits_of(error, std::chars_format::scientific, 1);
}

std::string bytes_text(std::uint64_t bytes) {
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return concat(bytes, " B");
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return concat(rounded(value), " ", kUnits[unit]);
}

std::string printable(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    // U+0080 to U+009F are controls too, and take two bytes.
    if (result.ends_with('\xc2') && byte >= 0x80 && byte < 0xa0) {
      result.back() = ' ';
    } else {
      result += byte < 0x20 || byte == 0x7f ? ' ' : letter;
    }
  }
  return result;
}

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : printable(text)) {
    if (std::string_view("<>&\"'").find(letter) == std::string_view::npos) {
      result += letter;
    } else {
      result += concat("&#", static_cast<int>(letter), ";");
    }
  }
  return result;
}

}  // namespace structjit::report
