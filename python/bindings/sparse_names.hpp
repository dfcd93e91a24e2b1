#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include <structjit/spmm.hpp>

// How Python spells the things of the block-sparse family.
namespace structjit::python {

using Summary = std::array<std::int64_t, sizeof(detail::PatternSummary) / sizeof(std::int64_t)>;

/// Each is in the order of its enumeration.
inline constexpr auto kActivations =
    std::to_array<std::string_view>({"none", "relu", "gelu", "silu", "tanh", "sigmoid"});
inline constexpr auto kRoutes = std::to_array<std::string_view>({"auto", "tiles", "rows"});
inline constexpr auto kOrders = std::to_array<std::string_view>({"row_major", "morton"});
inline constexpr auto kRealTypes =
    std::to_array<std::string_view>({"float32", "float64", "float16", "bfloat16"});

template <class Enum>
Enum named(std::string_view option, std::string_view name,
           std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<Enum>(found - names.begin());
  std::string message = std::string(option) + " is '" + std::string(name) + "', but must be one of";
  for (const std::string_view known : names) (message += " '").append(known) += '\'';
  throw Error(ErrorCode::invalid_argument, message);
}

}  // namespace structjit::python
