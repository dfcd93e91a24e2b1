#include "core/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>
#include <utility>
#include <vector>

#include "core/dtype.hpp"

namespace structjit {

void append(std::string& text, DType part) {
  text += is_known(part) ? traits_of(part).name : "an unknown type";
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

namespace {

constexpr std::size_t kExcerptLength = 240;

/// The fewest insertions, deletions and replacements that turn `from` into `to`.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string excerpt(std::string_view text) {
  if (text.size() <= kExcerptLength) return std::string(text);
  std::size_t end = kExcerptLength;
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;  // Not inside a UTF-8 character.
  return concat(text.substr(0, end), "...");
}

std::string nearest_hint(std::string_view unknown, std::span<const std::string_view> names) {
  if (names.empty()) return {};
  const auto distance = [&](std::string_view name) {
    return edit_distance(unknown.substr(0, kExcerptLength), name);
  };
  return concat("; the nearest is \"", std::ranges::min(names, {}, distance), "\"");
}

std::string_view dtype_name_for(std::string_view spelling) {
  using Alias = std::pair<std::string_view, std::string_view>;
  // "float" is left out: it has 32 bits in C++ and PyTorch, and 64 in Python and NumPy.
  constexpr auto kAliases = std::to_array<Alias>({{"float16", "f16"},
                                                  {"fp16", "f16"},
                                                  {"half", "f16"},
                                                  {"bfloat16", "bf16"},
                                                  {"float32", "f32"},
                                                  {"fp32", "f32"},
                                                  {"single", "f32"},
                                                  {"float64", "f64"},
                                                  {"fp64", "f64"},
                                                  {"double", "f64"},
                                                  {"complex64", "c64"},
                                                  {"complex128", "c128"}});
  const std::string_view without_module = spelling.substr(spelling.rfind('.') + 1);
  const auto* alias = std::ranges::find(kAliases, without_module, &Alias::first);
  return alias == kAliases.end() ? spelling : alias->second;
}

}  // namespace structjit
