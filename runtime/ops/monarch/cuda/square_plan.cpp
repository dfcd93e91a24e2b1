#include <array>

#include "runtime/ops/common/staging.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/monarch/cuda/square_kernel.hpp"
#include "runtime/ops/monarch/schema.hpp"

namespace structjit::ops::monarch {
namespace {

using kernels::Matrices;
using kernels::Matrix;

SquareShape shape_of(const BlockProblem& bucket) {
  return {bucket.dtype, bucket.inputs, bucket.blocks, false, bucket.backward};
}

kernels::Rows as_rows(const Matrix& matrix) {
  if (matrix.data == nullptr) return {};
  return {matrix.data, matrix.row_stride, 0, matrix.column_stride, matrix.columns};
}

class SquarePlan final : public Plan {
 public:
  SquarePlan(const BlockProblem& bucket, const Config& config, const Target& target)
      : backward_(bucket.backward),
        square_(shape_of(bucket), config),
        kernel_(add(square_.instantiate(bucket.epilogue))),
        staging_{add(staging_kernel(bucket.dtype)), bucket.dtype},
        sum_{backward_ ? add(strided_sum_kernel(bucket.dtype, target)) : 0, DeviceKind::cuda,
             bucket.dtype} {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const BlockCall*>(operands);
    const std::int64_t workers = square_.workers(call.x.rows, 1);
    const auto factor = [&](const Matrices& weights, const Matrix& data,
                            const std::optional<Matrices>& gradient) {
      const std::int64_t sums = gradient ? workers * count_of(weights) : 0;
      return kernels::SquareArguments::Factor{
          staging_.input(launcher, weights),
          as_rows(data.data == nullptr ? Matrix{} : staging_.input(launcher, data)),
          static_cast<float*>(launcher.scratch(sums * size_of(DType::f32)))};
    };
    const std::optional<Matrix> result = backward_ ? call.grad_x : call.y;
    const Matrix staged = result ? staging_.output(launcher, *result) : Matrix{};
    const kernels::SquareArguments arguments{
        factor(call.first, call.x, call.grad_first),
        factor(call.second, backward_ ? call.y : Matrix{}, call.grad_second),
        as_rows(staged),
        as_rows(call.bias),
        false,
        call.x.rows,
        1,
        static_cast<kernels::u32>(workers)};
    square_.launch(launcher, kernel_, arguments, call.epilogue);

    if (result) staging_.finish(launcher, staged, *result);
    if (call.grad_first)
      add_up(launcher, arguments.first.partials, workers, call.grad_first->each_transposed());
    if (call.grad_second) add_up(launcher, arguments.second.partials, workers, *call.grad_second);
  }

 private:
  static std::int64_t count_of(const Matrices& all) { return all.count * all.rows * all.columns; }

  void add_up(Launcher& launcher, const float* partials, std::int64_t workers,
              const Matrices& sums) const {
    const std::array<kernels::SumAxis, 4> axes{{{sums.columns, 1, sums.column_stride},
                                                {sums.rows, sums.columns, sums.row_stride},
                                                {sums.count, sums.rows * sums.columns, sums.stride},
                                                {workers, count_of(sums), 0}}};
    sum_.issue(launcher, partials, sums.data, axes);
  }

  bool backward_;
  SquareKernel square_;
  std::size_t kernel_;
  Staging staging_;
  StridedSum sum_;
};

}  // namespace

std::optional<Config> square_candidate(const BlockProblem& bucket, const Target& target) {
  const bool is_square = bucket.monarch && bucket.outputs == bucket.inputs &&
                         bucket.second_blocks == bucket.outputs &&
                         bucket.second_outputs == bucket.blocks;
  return is_square ? square_config(shape_of(bucket), target) : std::nullopt;
}

std::unique_ptr<const Plan> square_plan(const BlockProblem& bucket, const Config& config,
                                        const Target& target) {
  return std::make_unique<SquarePlan>(bucket, config, target);
}

}  // namespace structjit::ops::monarch
