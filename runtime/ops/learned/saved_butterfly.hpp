#pragma once

#include <string>
#include <string_view>

#include <structjit/learned_fft.hpp>

#include "cache/files.hpp"

// The file for a learned butterfly. docs/learned-fft.md describes it.
namespace structjit::ops::learned {

inline constexpr cache::SealedFile kButterflyFile{"structjit-butterfly", 1, "a saved butterfly"};
inline constexpr std::int64_t kLargestSize = std::int64_t{1} << 20;

// Each of these throws an Error that says what is wrong.

/// Returns `size` if it is a power of two from 2 to `largest`.
std::int64_t checked_size(std::string_view name, std::int64_t size,
                          std::int64_t largest = kLargestSize);

std::string encode_butterfly(const LearnedButterfly& butterfly);
LearnedButterfly decode_butterfly(std::string_view file);

}  // namespace structjit::ops::learned
