#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include <structjit/tensor.hpp>

#include "butterfly/arguments.hpp"
#include "core/dtype.hpp"
#include "core/tensor_checks.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/ops/common/epilogue.hpp"

namespace structjit::ops::butterfly {

inline constexpr std::int64_t kLargestSize = std::int64_t{1} << 20;

/// How many blocks a butterfly has. Past two, more of them need no more kernels.
enum class Blocks { one, two, many };
inline constexpr std::array<std::string_view, 3> kBlocksNames{"one", "two", "many"};

/// A butterfly product, or its backward pass.
struct ButterflyProblem {
  DType dtype;
  bool wide_twiddle;  ///< Float twiddles and bias beside 16-bit data.
  bool backward;
  bool grad_twiddle;
  bool shared_input;  ///< The gradient of x is summed over the stacks.
  bool decreasing;
  bool base4;
  Blocks blocks;
  /// Some tensor cannot be moved 16 bytes at a time.
  bool unaligned;
  std::int64_t size;
  std::int64_t rows;
  std::int64_t stacks;
  const UserCode* epilogue = nullptr;

  [[nodiscard]] int size_bits() const { return kernels::log2_of(size); }
  [[nodiscard]] bool has_dense_steps() const { return base4 && size >= 4; }
  [[nodiscard]] DType wide_dtype() const { return accumulator_of(dtype); }
  [[nodiscard]] DType twiddle_dtype() const { return wide_twiddle ? wide_dtype() : dtype; }
  [[nodiscard]] bool has_grad_twiddle() const { return backward && grad_twiddle && size > 1; }
};

/// A Plan's operands. The gradients' real places are here, since the kernels write only their
/// terms.
struct ButterflyCall {
  kernels::ButterflyArguments arguments;
  kernels::Rows grad_x;  ///< It has a `stack_stride` of 0 where x is shared.
  void* grad_twiddle;
  kernels::Rows grad_bias;  ///< It has a stride of 0 wherever the bias broadcasts.
  const kernels::EpilogueArguments* epilogue;
};

struct HadamardProblem {
  DType dtype;
  /// Some tensor cannot be moved 16 bytes at a time.
  bool unaligned;
  std::int64_t size;
  std::int64_t rows;
};

struct DiagMultProblem {
  DType dtype;
  /// The products are summed over the rows.
  bool summed;
  std::int64_t elements;
};

inline constexpr std::tuple kButterflyFields{
    choice_field("dtype", &ButterflyProblem::dtype, kDTypeNames),
    flag_field("wide_twiddle", &ButterflyProblem::wide_twiddle),
    flag_field("backward", &ButterflyProblem::backward),
    flag_field("grad_twiddle", &ButterflyProblem::grad_twiddle),
    flag_field("shared_input", &ButterflyProblem::shared_input),
    flag_field("decreasing", &ButterflyProblem::decreasing),
    flag_field("base4", &ButterflyProblem::base4),
    choice_field("blocks", &ButterflyProblem::blocks, kBlocksNames),
    flag_field("unaligned", &ButterflyProblem::unaligned),
    size_field("size", &ButterflyProblem::size, kLargestSize),
    count_field("rows", &ButterflyProblem::rows),
    count_field("stacks", &ButterflyProblem::stacks),
    code_field("epilogue", &ButterflyProblem::epilogue)};

extern const OperationOf<ButterflyProblem, kButterflyFields> kButterflyMultiply;

// Each of these has a file of its own.
std::vector<Config> cuda_candidates(const ButterflyProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const ButterflyProblem& bucket, const Target& target);
std::unique_ptr<const Plan> cuda_plan(const ButterflyProblem& bucket, const Config& config,
                                      const Target& target);
std::unique_ptr<const Plan> cpu_plan(const ButterflyProblem& bucket, const Config& config,
                                     const Target& target);
std::shared_ptr<const void> set_up_trial(const ButterflyProblem& problem, Trial& trial);

// For other families' calls, on tensors that need no checks and are not empty.

/// Returns the last extent, or throws an Error unless it is a power of two up to kLargestSize.
std::int64_t check_power_of_two(const Argument& x);

/// One stack whose first strides increase, or its adjoint.
void multiply(Launcher& launcher, const TensorView<const void>& twiddle,
              const TensorView<const void>& x, const TensorView<void>& y, bool adjoint);
void hadamard(Launcher& launcher, double scale, const Argument& x, const Argument& y);

}  // namespace structjit::ops::butterfly
