#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "runtime/ops/fft/cpu/workers.hpp"

namespace structjit::ops::fft {

/// The tables of a Plan's latest few lengths and scales. Making one takes as long as many
/// transforms.
class RecentTables {
 public:
  using Tables = std::shared_ptr<TableMemory>;

  /// Null if they are not kept.
  [[nodiscard]] Tables find(const kernels::TransformArguments& call) const;
  void keep(const kernels::TransformArguments& call, Tables tables);

 private:
  struct Entry {
    int n;
    double scale;
    double edge_scale;
    Tables tables;
  };

  mutable std::mutex mutex_;
  std::deque<Entry> entries_;  ///< The newest is first.
};

}  // namespace structjit::ops::fft
