#include "runtime/ops/scan/associative/schema.hpp"

#include <algorithm>

#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::scan::associative {
namespace {

/// Counts for which both policies choose one plain pass over each sequence.
ScanProblem with_walking_counts(ScanProblem problem) {
  problem.sequences = problem.time_last() ? 4096 : 16384;
  problem.length = problem.time_last() ? 2048 : 256;
  problem.channels = problem.time_last() ? 1 : 512;
  return problem;
}

// The steps are the linear recurrence's: the counts, the alignment, and last the layout.
Problem fallback(const Problem& bucket) {
  ScanProblem own = decltype(kScan)::restore(bucket);
  if (Problem walking = kScan.erase(with_walking_counts(own)); walking != bucket) return walking;
  if (own.unaligned && own.nested) own.layout = Layout::time_last;
  own.unaligned = own.nested = true;
  return kScan.erase(with_walking_counts(own));
}

double bytes_moved(const ScanProblem& problem) {
  return static_cast<double>(problem.sequences) * static_cast<double>(problem.length) *
         problem.values() * size_of(problem.dtype) * (problem.backward ? 3 : 2);
}

/// [rows, length, channels]
Dims trial_shape(const ScanProblem& problem, std::int64_t limit) {
  const std::int64_t channels =
      problem.time_last() ? 1 : std::clamp<std::int64_t>(problem.channels, 2, limit / 2);
  std::int64_t rows = std::clamp<std::int64_t>(problem.sequences / channels, 1, limit);
  std::int64_t length = std::max<std::int64_t>(problem.length, 2);
  // Shrink whichever is larger, since the smaller one is what sets the regime.
  while (rows * channels > limit / length) {
    std::int64_t& extent = rows > 1 && rows * channels > length ? rows : length;
    extent = ceil_div(extent, 2);
  }
  return {rows, problem.is_packed() ? round_up(length, problem.pack()) : length, channels};
}

}  // namespace

std::shared_ptr<const void> set_up_trial(const ScanProblem& problem, Trial& trial) {
  constexpr std::int64_t kSamples = 509;
  const Dims shape = trial_shape(problem, max_trial_elements(trial.device()) / problem.values());
  const std::int64_t elements = element_count(shape);
  // Such numbers suit a sum, a product, a logarithm and a decay alike.
  const auto draw = [](std::mt19937_64& random) { return (1 + draw_data(random).real()) / 2; };

  const common::MadeUpFunction combine("combine", &problem.code(), trial);
  std::vector<detail::Arg> args{{"axis", 1}, {"reverse", problem.reverse}, combine.args()[0]};
  if (problem.backward) args.push_back(combine.args()[1]);
  std::deque<std::pair<std::string, TensorView<const void>>> tensors;
  const auto add = [&](const std::string& name, const void* data) {
    const auto& [kept, view] = tensors.emplace_back(
        name, TensorView(trial.device(), problem.dtype, data, shape, contiguous_strides(shape)));
    args.emplace_back(kept.c_str(), view);
  };
  std::vector<Trial::Output*> outputs;
  for (int value = 0; value < problem.values(); ++value) {
    add(concat("x", value), trial.input(problem.dtype, elements, draw).data);
    if (problem.backward)
      add(concat("grad_y", value), trial.input(problem.dtype, elements, draw).data);
    const std::string name = concat(problem.backward ? "grad_x" : "y", value);
    add(name, outputs.emplace_back(&trial.output(name, problem.dtype, elements))->data);
  }

  const detail::Arg all = detail::Arg::group(args);
  const Function& pass = function_named(concat(kSchema.name, problem.backward ? "_backward" : ""));
  auto call = std::make_shared<ScanCall>(describe(Call(pass, trial.device(), {&all.c, 1})));
  trial.run_first_choice(kScan.erase(problem), call.get());
  for (Trial::Output* output : outputs) trial.expect_as_is(*output, spread(kSamples, elements));
  return call;
}

constexpr OperationOf<ScanProblem, kFields> kScan{{
    .name = "associative_scan",
    .cuda = {cuda_candidates, plan},
    .cpu = {cpu_candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .fallback = fallback,
}};

}  // namespace structjit::ops::scan::associative
