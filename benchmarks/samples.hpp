#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <structjit/stream.hpp>

// A usual call of each family, for the rows on latency and growth.
namespace structjit::benchmark {

using Call = std::function<void(const Stream&)>;

struct Sample {
  Call forward;
  Call backward;
  std::size_t operand_bytes = 0;
  std::vector<std::shared_ptr<void>> operands{};
};

struct Family {
  std::string_view name;
  /// `scale` multiplies one extent, along which the work is linear, or n log n.
  Sample (*sample)(const Stream& stream, std::int64_t scale);
  double first_call_floor_seconds = 1;
};

std::span<const Family> families();

}  // namespace structjit::benchmark
