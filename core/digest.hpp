#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace structjit {

inline constexpr std::size_t kDigestLength = 32;

/// The 128-bit XXH3 hash of some parts, in hexadecimal. Where one part ends counts too.
std::string digest(std::initializer_list<std::string_view> parts);

}  // namespace structjit
