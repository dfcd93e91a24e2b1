#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "runtime/ops/attention/plan.hpp"

// How a call with few tiles, or uneven ones, spreads over a GPU: by splits and replicas that the
// host counts, or by a schedule that is made on the device.
namespace structjit::ops::attention {

/// Sets `order.splits` so that there are about `blocks`, and takes scratch for the splits.
void split_keys(const AttentionProblem& bucket, std::int64_t blocks,
                kernels::AttentionArguments& arguments, Launcher& launcher);

/// See AttentionArguments::replicas. `arguments.order` is that of the keys.
int count_replicas(const kernels::AttentionArguments& arguments, std::int64_t resident_blocks);

/// A kernel that takes its tiles from a Schedule.
struct Consumer {
  TileLimits limits;
  std::int64_t blocks;  ///< About how many balance the device.
};

/// The scratch and the arguments of a scheduled call. They depend only on the tensors' extents, so
/// a captured graph serves any lengths.
class Schedule {
 public:
  /// Without `of_long`, each sequence has one query.
  Schedule(const AttentionProblem& bucket, const kernels::AttentionArguments& call,
           const Consumer& of_short, const std::optional<Consumer>& of_long, Launcher& launcher);

  [[nodiscard]] const kernels::ScheduleArguments& arguments() const { return arguments_; }

  // The grid is `order.blocks()`. If there are more items, its blocks take several.
  [[nodiscard]] kernels::AttentionArguments for_short() const { return for_queue(0); }
  [[nodiscard]] kernels::AttentionArguments for_long() const { return for_queue(1); }
  [[nodiscard]] kernels::AttentionArguments for_merge() const;

 private:
  [[nodiscard]] kernels::AttentionArguments for_queue(std::size_t queue) const;

  kernels::ScheduleArguments arguments_{};
  std::array<kernels::TileOrder, 2> orders_{};
};

}  // namespace structjit::ops::attention
