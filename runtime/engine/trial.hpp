#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <random>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/dtype.hpp"
#include "runtime/engine/problem.hpp"
#include "runtime/engine/scratch.hpp"

namespace structjit {

/// The largest error of an output over its largest value, and what its type allows.
struct Accuracy {
  double error = 0;
  double bound = 0;
};

/// A made-up call on which candidates are checked and timed, away from the caller's memory.
/// It lives inside a DeviceScope.
class Trial {
 public:
  /// Draws one element. A real type drops the imaginary part.
  using Draw = std::function<Exact(std::mt19937_64&)>;

  /// With it, no tile of an input lines up with another.
  static constexpr std::int64_t kPrimePeriod = 65521;

  /// The values repeat.
  struct Input {
    const void* data;
    std::vector<Exact> period;

    /// The element as it is stored.
    Exact operator[](std::int64_t index) const {
      return period[static_cast<std::size_t>(index) % period.size()];
    }
  };

  struct Output {
    std::string name;
    DType dtype;
    std::int64_t count;
    void* data;
    /// The reference's value for some of the elements. The operation fills it in.
    std::vector<std::pair<std::int64_t, Exact>> expected{};
    /// Or all of its elements, as they are stored, and the largest that is finite.
    std::vector<std::byte> whole{};
    double peak = 0;
  };

  explicit Trial(const Stream& stream) : stream_(stream) {}

  [[nodiscard]] Device device() const { return stream_.device(); }

  /// The size of all the inputs and outputs.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  /// These throw an Error if memory is short.
  const std::int32_t* indices(std::span<const std::int32_t> values);
  Input input(DType dtype, std::int64_t count, const Draw& draw,
              std::int64_t period = kPrimePeriod);
  Output& output(std::string name, DType dtype, std::int64_t count);

  /// Room for a result whose rounding no bound describes.
  void* unchecked_output(DType dtype, std::int64_t count) { return allocate(dtype, count); }

  /// For Problems with a user's code, which have no reference: runs the policy's first choice.
  void run_first_choice(const Problem& problem, const void* operands);
  /// Then expects these elements of an output to be what they are now.
  void expect_as_is(Output& output, const std::set<std::int64_t>& indices) const;
  /// Or every element, for code that may be wrong anywhere. The type must be real.
  void expect_whole_as_is(Output& output) const;

  /// Fills the outputs with NaN.
  void poison();

  /// Says how the outputs differ from the reference, or nothing if they agree.
  [[nodiscard]] std::string disagreement() const;

  /// That of the output which uses up the most of its bound. NaN is an infinite error.
  [[nodiscard]] Accuracy accuracy() const;

 private:
  void* allocate(DType dtype, std::int64_t count);
  [[nodiscard]] std::vector<Exact> read_expected_elements(const Output& output) const;
  /// Calls `visit(index, value, expected)`, while it returns true, for those that may differ.
  void compare(const Output& output,
               const std::function<bool(std::int64_t, Exact, Exact)>& visit) const;

  const Stream& stream_;
  std::mt19937_64 random_{1};  // NOLINT(cert-msc51-cpp): every trial is meant to be the same.
  std::size_t bytes_ = 0;
  std::deque<Scratch> memory_;
  std::deque<Output> outputs_;
};

}  // namespace structjit
