#include "core/digest.hpp"

#define XXH_INLINE_ALL
#include <spdlog/fmt/fmt.h>
#include <xxhash.h>

#include "core/text.hpp"

namespace structjit {

std::string digest(std::initializer_list<std::string_view> parts) {
  std::string framed;
  for (const std::string_view part : parts) framed += concat(part.size(), ":", part);

  const XXH128_hash_t hash = XXH3_128bits(framed.data(), framed.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace structjit
