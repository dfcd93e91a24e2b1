#include "runtime/ops/iir/passes.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/text.hpp"

namespace structjit::ops::iir {
namespace {

/// The passes over memory that serve a call.
class Passes {
 public:
  Passes(const Filtering& filtering, Launcher& launcher)
      : filtering_(filtering), launcher_(launcher) {}

  /// Each pass but the first works in place.
  void filter(Pass pass) {
    const std::int64_t groups = ceil_div(filtering_.sections, kMostSectionsInPass);
    for (std::int64_t i = 0; i < groups; ++i) {
      const std::int64_t first =
          (pass == Pass::backward ? groups - 1 - i : i) * kMostSectionsInPass;
      Operands operands = from_section(first);
      if (i > 0) operands.pass.input = operands.pass.output;
      run(pass, std::min<std::int64_t>(filtering_.sections - first, kMostSectionsInPass), operands);
    }
  }

  /// A section's gradients need its input and its output, so those are all made again and kept.
  void differentiate() {
    const auto sections = static_cast<std::size_t>(filtering_.sections);
    std::array<Operand, kMostSections + 1> signals{};
    signals[0] = filtering_.x;
    const bool needs_y = filtering_.grad_a.data != nullptr && filtering_.all.a_count > 1;
    for (std::size_t s = 0; s + (needs_y ? 0 : 1) < sections; ++s) {
      Operands operands = from_section(s);
      operands.pass.input = signals[s];
      operands.pass.output = signals[s + 1] = new_signal();
      operands.pass.initial = of_section(filtering_.initial, s);
      operands.pass.final_state = {};
      run(Pass::forward, 1, operands);
    }
    const Operand adjoint = new_signal();
    for (std::size_t s = sections; s-- > 0;) {
      Operands feedback = from_section(s);
      if (s + 1 < sections) feedback.pass.input = filtering_.all.output;
      feedback.pass.output = adjoint;
      feedback.pass.b = {};
      run(Pass::backward, 1, feedback);

      Operands operands = from_section(s);
      operands.pass.input = adjoint;
      operands.x = signals[s];
      operands.y = signals[s + 1];
      run(Pass::correlate, 1, operands);
    }
  }

 private:
  [[nodiscard]] Operand of_section(const Operand& operand, std::size_t section) const {
    return advanced(operand, static_cast<std::int64_t>(section) * operand.section,
                    filtering_.problem.dtype());
  }

  [[nodiscard]] Operands from_section(std::size_t first) const {
    Operands operands{filtering_.all, {}, {}, filtering_.grad_b, filtering_.grad_a};
    Arguments& pass = operands.pass;
    for (Operand* operand :
         {&pass.b, &pass.a, &pass.initial, &pass.final_state, &operands.grad_b, &operands.grad_a})
      *operand = of_section(*operand, first);
    return operands;
  }

  Operand new_signal() {
    const Arguments& all = filtering_.all;
    Operand signal{nullptr, {}, 1, 0};
    std::int64_t elements = all.length;
    for (int axis = 0; axis < kBatchAxes; ++axis)
      signal.strides[axis] = std::exchange(elements, elements * all.extents[axis]);
    signal.data = launcher_.scratch(elements * size_of(filtering_.problem.dtype()));
    return signal;
  }

  void run(Pass pass, std::int64_t sections, const Operands& operands) {
    FilterProblem problem = filtering_.problem;
    problem.pass = pass;
    if (problem.form == Form::sos) problem.order = 2 * sections;
    launcher_.run(kIirFilter.erase(problem), &operands);
  }

  const Filtering& filtering_;
  Launcher& launcher_;
};

/// Only the CPU can read the coefficients before it starts.
void check_leading(const Filtering& filtering) {
  const Arguments& all = filtering.all;
  Arguments filters = all;
  filters.sequences = all.sequences == 0 ? 0 : 1;
  for (int axis = 0; axis < kBatchAxes; ++axis) {
    if (all.a.strides[axis] == 0) filters.extents[axis] = 1;
    filters.sequences *= filters.extents[axis];
  }
  for (std::int64_t i = 0; i < filters.sequences * filtering.sections; ++i) {
    const kernels::iir::Sequence filter(filters, i / filtering.sections);
    const std::int64_t at = i % filtering.sections * all.a.section;
    const bool is_single = filtering.problem.precision == Precision::f32;
    if ((is_single ? filter.start<float>(all.a)[at] : filter.start<double>(all.a)[at]) == 0) {
      fail(ErrorCode::invalid_argument,
           filtering.problem.form == Form::sos ? "sos[..., 3]" : "a[..., 0]",
           " has a 0, but the other coefficients are divided by it");
    }
  }
}

}  // namespace

void issue_passes(const Filtering& filtering, Pass pass, Launcher& launcher) {
  // A call that is only prepared reads no tensor.
  if (launcher.device().kind == DeviceKind::cpu && !launcher.is_rehearsal())
    check_leading(filtering);
  Passes passes(filtering, launcher);
  if (filtering.grad_b.data != nullptr || filtering.grad_a.data != nullptr) {
    passes.differentiate();
  } else {
    passes.filter(pass);
  }
}

}  // namespace structjit::ops::iir
