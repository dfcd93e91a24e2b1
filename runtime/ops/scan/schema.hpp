#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "core/dtype.hpp"
#include "runtime/engine/operation.hpp"
#include "scan/arguments.hpp"

namespace structjit::ops::scan {

using kernels::Coefficients;
inline constexpr std::array<std::string_view, 4> kCoefficientsNames{"dense", "constant", "strided",
                                                                    "shared"};

/// Which axis is innermost in memory.
enum class Layout { time_last, channels_last };
inline constexpr std::array<std::string_view, 2> kLayoutNames{"time_last", "channels_last"};

/// A linear recurrence, or its backward pass.
struct RecurrenceProblem {
  DType dtype;
  bool wide_c;  ///< Float coefficients beside 16-bit data.
  bool backward;
  bool grad_c;
  bool reverse;
  bool log_coefficients;
  Layout layout;
  Coefficients coefficients;
  /// The data cannot be moved 16 bytes at a time along the innermost axis.
  bool unaligned;
  /// It has more batch axes than usual, once those that can be merged are.
  bool nested;
  /// Offsets cut the rows. `sequences` then counts the pieces, and `length` is their mean.
  bool varlen;
  std::int64_t sequences;
  std::int64_t length;
  /// How many sequences lie side by side in memory. 1 if time is last.
  std::int64_t channels;

  [[nodiscard]] bool time_last() const { return layout == Layout::time_last; }
  [[nodiscard]] DType c_dtype() const { return wide_c ? accumulator_of(dtype) : dtype; }
  [[nodiscard]] bool has_grad_c() const { return backward && grad_c; }
  [[nodiscard]] bool sums_grad_c() const {
    return has_grad_c() &&
           (coefficients == Coefficients::constant || coefficients == Coefficients::shared);
  }
  /// The scan runs from the last step to the first.
  [[nodiscard]] bool descending() const { return reverse != backward; }
  /// Rows, channels where they are last, and the pieces between offsets.
  [[nodiscard]] int usual_axes() const { return (time_last() ? 1 : 2) + (varlen ? 1 : 0); }
  /// The elements in 16 bytes.
  [[nodiscard]] int pack() const { return 16 / size_of(dtype); }
};

inline constexpr std::tuple kRecurrenceFields{
    choice_field("dtype", &RecurrenceProblem::dtype, kDTypeNames),
    flag_field("wide_c", &RecurrenceProblem::wide_c),
    flag_field("backward", &RecurrenceProblem::backward),
    flag_field("grad_c", &RecurrenceProblem::grad_c),
    flag_field("reverse", &RecurrenceProblem::reverse),
    flag_field("log_coefficients", &RecurrenceProblem::log_coefficients),
    choice_field("layout", &RecurrenceProblem::layout, kLayoutNames),
    choice_field("coefficients", &RecurrenceProblem::coefficients, kCoefficientsNames),
    flag_field("unaligned", &RecurrenceProblem::unaligned),
    flag_field("nested", &RecurrenceProblem::nested),
    flag_field("varlen", &RecurrenceProblem::varlen),
    count_field("sequences", &RecurrenceProblem::sequences),
    count_field("length", &RecurrenceProblem::length),
    count_field("channels", &RecurrenceProblem::channels)};

extern const OperationOf<RecurrenceProblem, kRecurrenceFields> kLinearRecurrence;

// Each of these has a file of its own.
std::vector<Config> cuda_candidates(const RecurrenceProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const RecurrenceProblem& bucket, const Target& target);
std::unique_ptr<const Plan> cuda_plan(const RecurrenceProblem& bucket, const Config& config,
                                      const Target& target);
std::unique_ptr<const Plan> cpu_plan(const RecurrenceProblem& bucket, const Config& config,
                                     const Target& target);
std::shared_ptr<const void> set_up_trial(const RecurrenceProblem& problem, Trial& trial);

}  // namespace structjit::ops::scan
