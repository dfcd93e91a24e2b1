#include "butterfly/cuda/dense_arguments.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/butterfly/plan.hpp"
#include "runtime/ops/monarch/cuda/square_kernel.hpp"

// A butterfly on tensor cores: each call multiplies its stages into a Monarch matrix.
namespace structjit::ops::butterfly {
namespace {

using kernels::ButterflyArguments;
using kernels::DenseArguments;

int low_bits_of(const ButterflyProblem& bucket) { return (bucket.size_bits() + 1) / 2; }

monarch::SquareShape shape_of(const ButterflyProblem& bucket) {
  const std::int64_t low = std::int64_t{1} << low_bits_of(bucket);
  const std::int64_t first = bucket.decreasing ? bucket.size / low : low;
  return {bucket.dtype, first, bucket.size / first, bucket.decreasing, bucket.backward};
}

class DensePlan final : public ButterflyPlan {
 public:
  DensePlan(const ButterflyProblem& bucket, const Config& config, const Target& target)
      : ButterflyPlan(bucket, target),
        shape_(shape_of(bucket)),
        square_(shape_, config),
        product_(add(square_.instantiate(bucket.epilogue))),
        weights_(add(dense_kernel("DenseWeights", "butterfly_dense_weights"))),
        gradients_(bucket.backward
                       ? add(dense_kernel("TwiddleGradients", "butterfly_twiddle_gradients"))
                       : 0) {}

 private:
  [[nodiscard]] KernelInstance dense_kernel(std::string_view body, std::string_view name) const {
    const int low_bits = low_bits_of(bucket());
    return KernelSource()
        .type("Data", bucket().dtype)
        .type("Twiddle", bucket().twiddle_dtype())
        .flag("kDecreasing", bucket().decreasing)
        .number("kLowBits", low_bits)
        .number("kHighBits", bucket().size_bits() - low_bits)
        .instantiate("butterfly/cuda/dense.hpp", body, name, DenseArguments::kThreads);
  }

  [[nodiscard]] std::int64_t count_parts(const ButterflyArguments& arguments) const override {
    return square_.workers(arguments.rows, arguments.stacks);
  }

  [[nodiscard]] bool writes_grad_twiddle_directly(const ButterflyCall& /*call*/,
                                                  std::int64_t /*parts*/) const override {
    return true;
  }

  void multiply(ButterflyArguments& given, const kernels::EpilogueArguments* epilogue,
                Launcher& launcher) const override {
    const bool backward = bucket().backward;
    const auto factor = [&](std::int64_t size, const kernels::Rows& data) {
      const std::int64_t count = given.stacks * bucket().size * size;
      return kernels::SquareArguments::Factor{
          {{launcher.scratch(count * size_of(bucket().dtype)), size, size, size, 1},
           count / (size * size),
           size * size},
          data,
          static_cast<float*>(accumulators(launcher, backward ? given.parts * count : 0))};
    };
    const kernels::SquareArguments square{factor(shape_.first_size, given.input),
                                          factor(shape_.second_size, given.grad_output),
                                          backward ? given.grad_input : given.output,
                                          backward ? given.bias_sums : given.bias,
                                          bucket().wide_twiddle,
                                          given.rows,
                                          static_cast<kernels::u32>(given.stacks),
                                          static_cast<kernels::u32>(given.parts)};
    const auto launch_dense = [&](std::size_t kernel, void* first, void* second) {
      const DenseArguments arguments{
          given.twiddles, {first, second}, given.twiddle_sums.data, square.stacks, square.workers};
      launcher.launch(kernel, {given.stacks * (shape_.first_size + shape_.second_size)},
                      &arguments);
    };
    launch_dense(weights_, square.first.weights.data, square.second.weights.data);
    square_.launch(launcher, product_, square, epilogue);
    if (backward) launch_dense(gradients_, square.first.partials, square.second.partials);
  }

  monarch::SquareShape shape_;
  monarch::SquareKernel square_;
  std::size_t product_;
  std::size_t weights_;
  std::size_t gradients_;
};

}  // namespace

std::optional<Config> dense_candidate(const ButterflyProblem& bucket, const Target& target) {
  // The weights and the middle are rounded to the data's type, and only bf16 has float's range.
  // Several blocks would round too often.
  const bool suits = bucket.dtype == DType::bf16 && bucket.blocks == Blocks::one && !bucket.base4 &&
                     !bucket.unaligned && !bucket.shared_input &&
                     bucket.backward == bucket.has_grad_twiddle();
  return suits ? monarch::square_config(shape_of(bucket), target) : std::nullopt;
}

std::unique_ptr<const Plan> dense_plan(const ButterflyProblem& bucket, const Config& config,
                                       const Target& target) {
  return std::make_unique<DensePlan>(bucket, config, target);
}

}  // namespace structjit::ops::butterfly
