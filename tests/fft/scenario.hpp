#pragma once

#include <functional>

#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

namespace structjit::testing {

inline double ratio(std::int64_t numerator, std::int64_t denominator) {
  return static_cast<double>(numerator) / static_cast<double>(denominator);
}

/// exp(-2 pi i numerator / period), from two short tables.
class Roots {
 public:
  explicit Roots(std::int64_t period);
  Exact operator()(std::int64_t numerator) const;

 private:
  static constexpr std::int64_t kFine = 4096;
  std::int64_t period_;
  Values fine_;
  Values coarse_;
};

/// Of a power of two.
Values textbook_fft(const Values& x);

/// As for_each_candidate, for a call that starts with small steps, which take any Config.
void for_each_transform_candidate(const Stream& stream,
                                  const std::function<void(const Stream&)>& call,
                                  const std::function<void()>& check);

/// A tensor of random values.
struct RandomTensor : TestTensor {
  RandomTensor(const Stream& stream, DType dtype, const Dims& shape, std::mt19937_64& random,
               Placement placement = Placement::dense)
      : TestTensor(stream, dtype, shape, placement), values(write(random_values(size(), random))) {}

  Values values;
};

inline constexpr std::array kPlacements{Placement::dense,   Placement::padded,
                                        Placement::offset,  Placement::transposed,
                                        Placement::flipped, Placement::sparse};

}  // namespace structjit::testing
