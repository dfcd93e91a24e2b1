#pragma once

#include <functional>
#include <string>
#include <vector>

#include <structjit/structjit.hpp>

#include "runtime/core/backend.hpp"

namespace structjit::benchmark {

using Work = std::function<void()>;

/// The median seconds of each piece of work on the device. They are timed in turn, several times.
std::vector<double> time_side_by_side(const Stream& stream, const std::vector<Work>& works);

/// A kernel of the benchmark's own, which goes through the same compiler as the library's.
class OwnKernel {
 public:
  OwnKernel(const Stream& stream, const Kernel& kernel);
  void launch(Grid grid, const void* arguments) const;

 private:
  Stream stream_;
  LoadedKernel kernel_;
};

/// The yardstick `sum = a + b`, written to run as fast as the memory allows.
Work elementwise_add(const Stream& stream, const TensorView<const void>& a,
                     const TensorView<const void>& b, const TensorView<void>& sum);

/// Prints one result. Returns whether it meets its floor.
bool report(const std::string& row, const std::string& measured, double value, double floor,
            bool lower_is_better = false);

}  // namespace structjit::benchmark
