#pragma once

#include <doctest/doctest.h>

#include <vector>

#include <structjit/structjit.hpp>

namespace structjit::testing {

/// A scan whose result is known: running sums of ones, in place.
class CountingScan {
 public:
  CountingScan(const Stream& stream, std::int64_t rows, std::int64_t length)
      : stream_(stream),
        ones_(rows * length, 1),
        c_(stream, {rows, length}, ones_),
        y_(stream, {rows, length}, ones_) {}

  void reset(float value = 1) { y_.upload(stream_, std::vector<float>(ones_.size(), value)); }
  void operator()(const Stream& stream) {
    linear_recurrence(stream, y_.view(), c_.view(), y_.view());
  }

  [[nodiscard]] bool is_untouched() const { return y_.download(stream_) == ones_; }
  [[nodiscard]] bool is_right(float value = 1) const {
    const std::vector<float> sums = y_.download(stream_);
    for (std::size_t i = 0; i < sums.size(); ++i) {
      if (sums[i] != value * static_cast<float>(i % y_.shape()[1] + 1)) return false;
    }
    return true;
  }

  /// Runs it on fresh inputs, and returns what that added to the statistics.
  Stats count(const Stream& stream) {
    reset();
    const Stats before = stats();
    (*this)(stream);
    stream.synchronize();
    const Stats after = stats();
    CHECK(is_right());
    return {after.compiles - before.compiles, after.disk_hits - before.disk_hits,
            after.tunings - before.tunings, after.record_hits - before.record_hits};
  }

 private:
  Stream stream_;
  std::vector<float> ones_;
  Buffer<float> c_;
  Buffer<float> y_;
};

}  // namespace structjit::testing
