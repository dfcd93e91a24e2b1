#include "runtime/ops/butterfly/plan.hpp"

#include <algorithm>

#include "runtime/ops/common/rows.hpp"

namespace structjit::ops::butterfly {

using kernels::ButterflyArguments;
using kernels::Rows;
using kernels::SumAxis;

ButterflyPlan::ButterflyPlan(const ButterflyProblem& bucket, const Target& target)
    : bucket_(bucket) {
  if (!bucket.backward) return;
  data_sum_ = {add(strided_sum_kernel(bucket.dtype, target)), target.kind, bucket.dtype};
  twiddle_sum_ = {add(strided_sum_kernel(bucket.twiddle_dtype(), target)), target.kind,
                  bucket.twiddle_dtype()};
}

void ButterflyPlan::issue(const void* operands, Launcher& launcher) const {
  const auto& call = *static_cast<const ButterflyCall*>(operands);
  ButterflyArguments arguments = call.arguments;
  arguments.parts = count_parts(arguments);
  if (bucket_.backward) place_terms(call, arguments, launcher);
  multiply(arguments, call.epilogue, launcher);
  if (bucket_.backward) sum_terms(call, arguments, launcher);
}

bool ButterflyPlan::writes_grad_twiddle_directly(const ButterflyCall& call,
                                                 std::int64_t parts) const {
  return parts == 1 && !is_16_bit(bucket_.twiddle_dtype()) &&
         reinterpret_cast<std::uintptr_t>(call.grad_twiddle) % 16 == 0;
}

void ButterflyPlan::place_terms(const ButterflyCall& call, ButterflyArguments& arguments,
                                Launcher& launcher) const {
  const std::int64_t size = bucket_.size;
  const std::int64_t stacks = arguments.stacks;
  arguments.grad_input =
      bucket_.shared_input
          ? dense_rows(accumulators(launcher, arguments.rows * stacks * size), stacks, size)
          : call.grad_x;
  arguments.grad_input.size = std::min<std::int64_t>(arguments.grad_input.size, size);

  if (bucket_.has_grad_twiddle()) {
    const std::int64_t block = 2 * size * bucket_.size_bits();
    const std::int64_t part = arguments.twiddle_sums_part_stride =
        stacks * arguments.blocks * block;
    void* sums = writes_grad_twiddle_directly(call, arguments.parts)
                     ? call.grad_twiddle
                     : accumulators(launcher, arguments.parts * part);
    arguments.twiddle_sums = {sums, arguments.blocks * block, block, 2 * size};
  }
  if (call.grad_bias.data != nullptr) {
    const std::int64_t entries = call.grad_bias.size;
    arguments.bias_sums =
        dense_rows(accumulators(launcher, arguments.parts * stacks * entries), stacks, entries);
  }
}

void ButterflyPlan::sum_terms(const ButterflyCall& call, const ButterflyArguments& arguments,
                              Launcher& launcher) const {
  const auto sum_rows = [&](const StridedSum& sum, const Rows& terms, std::int64_t rows,
                            const Rows& sums) {
    sum.issue(launcher, terms.data, sums.data,
              std::to_array<SumAxis>({{std::min(terms.size, sums.size), 1, sums.stride},
                                      {arguments.stacks, terms.stack_stride, sums.stack_stride},
                                      {rows, terms.row_stride, sums.row_stride}}));
  };
  if (bucket_.has_grad_twiddle() && !writes_grad_twiddle_directly(call, arguments.parts)) {
    const std::int64_t part = arguments.twiddle_sums_part_stride;
    twiddle_sum_.issue(launcher, arguments.twiddle_sums.data, call.grad_twiddle,
                       std::to_array<SumAxis>({{part, 1, 1}, {arguments.parts, part, 0}}));
  }
  if (call.grad_bias.data != nullptr)
    sum_rows(twiddle_sum_, arguments.bias_sums, arguments.parts, call.grad_bias);
  if (bucket_.shared_input) sum_rows(data_sum_, arguments.grad_input, arguments.rows, call.grad_x);

  // What was cut from x has a gradient of 0, which is a sum of no terms.
  if (const Rows& grad_x = call.grad_x; grad_x.size > bucket_.size) {
    void* cut =
        static_cast<char*>(grad_x.data) + bucket_.size * grad_x.stride * size_of(bucket_.dtype);
    data_sum_.issue(launcher, nullptr, cut,
                    std::to_array<SumAxis>({{grad_x.size - bucket_.size, 0, grad_x.stride},
                                            {arguments.stacks, 0, grad_x.stack_stride},
                                            {arguments.rows, 0, grad_x.row_stride},
                                            {0, 0, 0}}));
  }
}

}  // namespace structjit::ops::butterfly
