#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

#include <structjit/structjit.hpp>

#include "runtime/backend.hpp"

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

template <class T>
Buffer<T> random_buffer(const Stream& stream, const Dims& shape, float low, float high) {
  Buffer<T> buffer(stream.device(), shape);
  std::minstd_rand random(static_cast<unsigned>(1000 * (high - low)));
  std::uniform_real_distribution<float> uniform(low, high);
  std::vector<T> values(buffer.size());
  // Drawing every value of a large tensor would take longer than timing it.
  constexpr std::size_t kPeriod = 1'000'003;
  for (T& value : std::span(values).first(std::min(values.size(), kPeriod))) {
    if constexpr (std::is_same_v<T, c64>) {
      value = std::polar(std::abs(uniform(random)), uniform(random));
    } else {
      value = T(uniform(random));
    }
  }
  for (std::size_t i = kPeriod; i < values.size(); ++i) values[i] = values[i - kPeriod];
  buffer.upload(stream, values);
  return buffer;
}

/// Times a call, tuned and as the policy's first choice, against `multiple` times the yardstick.
/// Prints both, and returns whether they meet their floors.
bool compare(const Stream& stream, const std::string& row,
             const std::function<void(const Stream&)>& call, const Work& yardstick, double multiple,
             double floor);

/// Prints one result. Returns whether it meets its floor.
bool report(const std::string& row, const std::string& measured, double value, double floor,
            bool lower_is_better = false);

}  // namespace structjit::benchmark
