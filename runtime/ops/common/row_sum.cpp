#include "runtime/ops/common/row_sum.hpp"

#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::common {
namespace {

struct RowSumCall {
  const void* terms;
  void* sums;
  bool wide_sums;
  std::array<kernels::SumAxis, 2> axes;
};

class RowSumPlan final : public Plan {
 public:
  RowSumPlan(DType dtype, const Target& target)
      : sum_{add(strided_sum_kernel(dtype, target)), target.kind, dtype, true} {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const RowSumCall*>(operands);
    StridedSum sum = sum_;
    sum.wide_sums = call.wide_sums;
    sum.issue(launcher, call.terms, call.sums, call.axes);
  }

 private:
  StridedSum sum_;
};

std::vector<Config> candidates(const RowSumProblem& /*bucket*/, const Target& /*target*/) {
  return {{"slices"}};
}

std::unique_ptr<const Plan> plan(const RowSumProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  return std::make_unique<RowSumPlan>(bucket.dtype, target);
}

double bytes_moved(const RowSumProblem& /*problem*/) { return 0; }

/// With rows enough for two stages.
std::shared_ptr<const void> set_up_trial(const RowSumProblem& problem, Trial& trial) {
  constexpr std::int64_t kRows = 1500;
  constexpr std::int64_t kSize = 40;
  const Trial::Input terms = trial.input(problem.dtype, kRows * kSize, draw_data);
  Trial::Output& sums = trial.output("sums", problem.dtype, kSize);
  for (std::int64_t k = 0; k < kSize; ++k) {
    Exact total = 0;
    for (std::int64_t row = 0; row < kRows; ++row) total += terms[row * kSize + k];
    sums.expected.emplace_back(k, total);
  }
  return std::make_shared<RowSumCall>(
      RowSumCall{terms.data, sums.data, false, {{{kSize, 1, 1}, {kRows, kSize, 0}}}});
}

}  // namespace

constexpr OperationOf<RowSumProblem, kRowSumFields> kRowSum{{
    .name = "row_sum",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

void sum_rows(Launcher& launcher, const Argument& terms, const Argument& sums) {
  if (!sums.has_elements()) return;
  const kernels::Rows rows = rows_of(terms);
  const RowSumCall call{
      terms.data,
      const_cast<void*>(sums.data),
      sums.dtype != terms.dtype,
      {{{rows.size, rows.stride, (*sums.strides)[0]}, {row_count(terms), rows.row_stride, 0}}}};
  launcher.run(kRowSum.erase({terms.dtype}), &call);
}

}  // namespace structjit::ops::common
