#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "core/dtype.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/fft/cpu/workers.hpp"

namespace structjit::ops::fft {

/// A table whose entry k is exp(2 pi i (k + offset) turns / points).
struct Ramp {
  double turns;
  double offset = 0;
};

/// A kernel over Lines, and the tables that they read, which are made at the first call.
class LinePlan : public Plan {
 protected:
  LinePlan(DType data, std::int64_t points, const Config& config, std::vector<Ramp> ramps = {});

  KernelSource& source() { return source_; }
  [[nodiscard]] int lanes() const { return lanes_; }

  [[nodiscard]] std::int64_t array_bytes(DType real) const {
    return 2 * kernels::part_size(points_) * size_of(real);
  }
  [[nodiscard]] std::int64_t array_bytes() const { return array_bytes(real_); }

  /// Shares out `jobs`, each of which has `transforms` transforms.
  template <class Call>
  kernels::Workers<Call> hire(Launcher& launcher, const Call& call, std::int64_t jobs,
                              std::int64_t transforms, std::int64_t further_bytes) const {
    auto workers =
        hire_workers(launcher, call, jobs, std::max<std::int64_t>(transforms, 1) * points_,
                     2 * array_bytes() + further_bytes);
    workers.tables = tables();
    return workers;
  }

 private:
  const void* tables() const;
  const void* make_tables() const;

  DType real_;
  std::int64_t points_;
  int lanes_;
  std::vector<Ramp> ramps_;
  KernelSource source_;
  mutable std::mutex mutex_;
  mutable std::optional<TableMemory> storage_;
  mutable std::atomic<const void*> tables_{nullptr};
};

}  // namespace structjit::ops::fft
