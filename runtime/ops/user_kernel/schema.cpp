#include "runtime/ops/user_kernel/schema.hpp"

#include "core/text.hpp"

namespace structjit::ops::user_kernel {
namespace {

std::vector<Config> candidates(const KernelProblem& bucket, const Target& /*target*/) {
  const Definition& definition = bucket.definition();
  if (bucket.reference && definition.reference.empty())
    fail(ErrorCode::invalid_argument, "the kernel ", definition.name, " has no reference");
  if (bucket.reference) return {{"reference"}};
  if (bucket.empty) return {definition.candidates.front()};
  return definition.candidates;
}

}  // namespace

const Definition& KernelProblem::definition() const {
  if (code == nullptr) fail(ErrorCode::invalid_argument, "a kernel needs its \"definition\"");
  return Definition::of(*code);
}

Variables::Variables(const Definition& definition, const Arguments& arguments) {
  for (std::size_t i = 0; i < definition.extents.size(); ++i)
    add(definition.extents[i], arguments.extents[i]);
  for (std::size_t i = 0; i < definition.numbers.size(); ++i)
    if (!definition.numbers[i].is_real) add(definition.numbers[i].name, arguments.integers[i]);
}

double Variables::elements_of(const Definition::Tensor& tensor) const {
  double count = 1;
  for (const std::string_view axis : tensor.axes)
    count *= static_cast<double>(evaluate("an axis", axis));
  return count;
}

Arguments default_arguments(const Definition& definition) {
  Arguments arguments{};
  for (std::size_t i = 0; i < definition.numbers.size(); ++i) {
    arguments.integers[i] = definition.numbers[i].integer;
    arguments.reals[i] = definition.numbers[i].real;
  }
  return arguments;
}

double bytes_moved(const KernelProblem& problem) {
  const Definition& definition = problem.definition();
  Arguments arguments{};
  for (std::size_t i = 0; i < kExtents.size(); ++i) arguments.extents[i] = problem.*kExtents[i];
  const Variables variables(definition, arguments);
  double bytes = 0;
  for (const Definition::Tensor& tensor : definition.tensors)
    bytes += variables.elements_of(tensor) * size_of(tensor.dtype.value_or(problem.dtype));
  return bytes;
}

constexpr OperationOf<KernelProblem, kFields> kKernel{{
    .name = "kernel",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .needs_trial =
        [](const KernelProblem& problem) {
          return !problem.definition().reference.empty() && !problem.reference && !problem.empty;
        },
}};

}  // namespace structjit::ops::user_kernel
