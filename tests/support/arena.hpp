#pragma once

#include <doctest/doctest.h>

#include <vector>

#include <structjit/structjit.hpp>

namespace structjit::testing {

/// Views into one buffer, which must be as it was when they go.
class Arena {
 public:
  explicit Arena(const Stream& stream) : stream_(stream), memory_(stream, {kSize}, sevens_) {}
  ~Arena() { CHECK(memory_.download(stream_) == sevens_); }
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  TensorView<float> at(int offset, const Dims& shape = {4, 8}) {
    return at(offset, shape, contiguous_strides(shape));
  }
  TensorView<float> at(int offset, const Dims& shape, const Dims& strides) {
    return {stream_.device(), memory_.data() + offset, shape, strides};
  }

 private:
  static constexpr int kSize = 1024;
  const Stream& stream_;
  std::vector<float> sevens_ = std::vector<float>(kSize, 7);
  Buffer<float> memory_;
};

}  // namespace structjit::testing
