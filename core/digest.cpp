#include "core/digest.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/text.hpp"

namespace structjit {

std::string digest(std::initializer_list<std::string_view> parts) {
  std::string framed;
  for (const std::string_view part : parts) framed += concat(part.size(), ":", part);

  XXH128_canonical_t hash;
  XXH128_canonicalFromHash(&hash, XXH3_128bits(framed.data(), framed.size()));
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : hash.digest) {
    text += kDigits[byte >> 4];
    text += kDigits[byte & 15];
  }
  return text;
}

}  // namespace structjit
