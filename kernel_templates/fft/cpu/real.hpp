#pragma once

#include "fft/cpu/line.hpp"
#include "fft/cpu/paired_callbacks.hpp"

namespace structjit::kernels {

/// The real transforms of a power of two. A worker has one further array.
template <class Config>
struct RealTransform {
  using Arguments = Workers<TransformArguments>;

  static void run(const Arguments& workers, i64 worker) {
    const Line<Config> line(workers, worker);
    PairedCallbacks<typename Config::Real, Config::kLanes, Config::kKind, Line<Config>> callbacks(
        workers.call, line, line.table(Table::first_twiddles), line.table(Table::second_twiddles),
        line.further_memory());
    for_each_signal(workers.call.count, worker, workers.count,
                    [&](SignalNumber number) { callbacks.transform(number); });
  }
};

}  // namespace structjit::kernels
