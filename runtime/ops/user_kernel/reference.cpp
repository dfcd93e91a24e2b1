#include "core/text.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/trial_data.hpp"
#include "runtime/ops/user_kernel/schema.hpp"

namespace structjit::ops::user_kernel {
namespace {

using Role = Definition::Role;

/// The elements after each tensor. They take a candidate's stray accesses, and show its writes.
constexpr std::int64_t kMargin = 1 << 14;
constexpr double kMostBytes = 0x1p46;

Trial::Draw draw_for(const Definition::Tensor& tensor, const Variables& variables) {
  if (tensor.bound.empty()) return draw_data;
  const std::int64_t bound = variables.evaluate(concat("the bound of ", tensor.name), tensor.bound);
  const std::int64_t most = tensor.dtype == DType::i32 ? std::int64_t{1} << 31 : kLargestExtent;
  if (bound < 1) fail(ErrorCode::invalid_argument, "the bound of ", tensor.name, " is ", bound);
  return [last = std::min(bound, most) - 1](std::mt19937_64& random) {
    return static_cast<double>(std::uniform_int_distribution<std::int64_t>(0, last)(random));
  };
}

}  // namespace

std::shared_ptr<const void> set_up_trial(const KernelProblem& problem, Trial& trial) {
  const Definition& definition = problem.definition();
  auto call = std::make_shared<KernelCall>(default_arguments(definition), bytes_moved(problem));
  call->is_idle = problem.empty;
  if (call->is_idle) return call;
  if (call->bytes > kMostBytes)
    fail(ErrorCode::out_of_memory, "the tensors of ", definition.name, " are too large");
  Arguments& arguments = call->arguments;
  for (std::size_t i = 0; i < kExtents.size(); ++i) arguments.extents[i] = problem.*kExtents[i];

  const Variables variables(definition, arguments);
  std::vector<Trial::Output*> outputs;
  for (std::size_t i = 0; const Definition::Tensor& tensor : definition.tensors) {
    const DType dtype = tensor.dtype.value_or(problem.dtype);
    const std::int64_t count =
        round_up(static_cast<std::int64_t>(variables.elements_of(tensor)) + kMargin, 4);
    void* data = nullptr;
    if (tensor.role != Role::output)
      data = const_cast<void*>(trial.input(dtype, count, draw_for(tensor, variables)).data);
    if (tensor.role != Role::input) {
      void* written =
          outputs.emplace_back(&trial.output(std::string(tensor.name), dtype, count))->data;
      if (const std::int64_t words = count * size_of(dtype) / 8; tensor.role == Role::in_place)
        call->resets.push_back({data, written, 8, 1, words, {words}, {8}, {8}});
      data = written;
    }
    arguments.tensors[i++] = static_cast<char*>(data) + (problem.unaligned ? size_of(dtype) : 0);
  }

  // What the reference leaves unwritten stays poisoned, and a candidate must leave it so too.
  trial.poison();
  KernelProblem trusted = problem;
  trusted.reference = !definition.reference.empty();
  trial.run_first_choice(kKernel.erase(trusted), call.get());
  for (Trial::Output* output : outputs) trial.expect_whole_as_is(*output);
  return call;
}

}  // namespace structjit::ops::user_kernel
