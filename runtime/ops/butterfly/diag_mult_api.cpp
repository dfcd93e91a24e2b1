#include <structjit/butterfly.hpp>

#include "runtime/core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/ops/butterfly/diag_mult.hpp"
#include "runtime/ops/common/rows.hpp"

namespace structjit::detail {
namespace {

/// `result` is y or its gradient. Returns the size of the last axis.
std::int64_t check_factors(const Argument& subdiag, const Argument& v, const Argument& result) {
  check_dtype(subdiag, v);
  check_dtype(result, v);
  if (v.rank() == 0)
    fail(ErrorCode::invalid_argument, "v has shape [], but needs at least one axis");
  const Dims row{(*v.shape)[v.rank() - 1]};
  if (*subdiag.shape != row && *subdiag.shape != *v.shape) {
    fail(ErrorCode::invalid_argument, "subdiag has shape ", *subdiag.shape, ", but needs ", row,
         " or ", *v.shape, ", the shape of v");
  }
  check_shape(result, *v.shape, "the shape of v");
  return row[0];
}

std::int64_t wrap(std::int64_t shift, std::int64_t size) { return (shift % size + size) % size; }

}  // namespace

void diag_mult(const Stream& stream, DiagMultOptions shifts, const TensorView<const void>& subdiag,
               const TensorView<const void>& v, const TensorView<void>& y) {
  Argument first("subdiag", &subdiag);
  Argument second("v", &v);
  Argument output("y", &y);
  for (Argument* tensor : {&first, &second, &output}) check_view(*tensor, stream.device());
  const std::int64_t size = check_factors(first, second, output);
  check_disjoint(output, {&first, &second});
  if (!output.has_elements()) return;

  const butterfly::DiagMultCall call{
      {{row_count(output), rows_of(first), rows_of(second), rows_of(output),
        wrap(shifts.shift_subdiag, size), wrap(shifts.shift_v, size), false, false}}};
  execute(stream, butterfly::kDiagMult.erase({v.dtype(), false, element_count(v.shape())}), &call);
}

void diag_mult_backward(const Stream& stream, DiagMultOptions shifts,
                        const TensorView<const void>& grad_y, const TensorView<const void>& subdiag,
                        const TensorView<const void>& v, const TensorView<void>* grad_subdiag,
                        const TensorView<void>* grad_v) {
  Argument incoming("grad_y", &grad_y);
  Argument first("subdiag", &subdiag);
  Argument second("v", &v);
  Argument of_first("grad_subdiag", grad_subdiag);
  Argument of_second("grad_v", grad_v);
  for (Argument* tensor : {&incoming, &first, &second, &of_first, &of_second})
    check_view(*tensor, stream.device());
  const std::int64_t size = check_factors(first, second, incoming);
  check_dtype(of_first, second);
  check_dtype(of_second, second);
  check_shape(of_first, subdiag.shape(), "the shape of subdiag");
  check_shape(of_second, v.shape(), "the shape of v");
  check_disjoint(of_first, {&incoming, &first, &second, &of_second});
  check_disjoint(of_second, {&incoming, &first, &second});
  if (!of_first.has_elements() && !of_second.has_elements()) return;

  // A factor's gradient at j is the other factor, conjugated, times grad_y, both where y read j.
  const std::int64_t rows = row_count(second);
  const auto gradient = [&](const Argument& output, std::int64_t own_shift, const Argument& other,
                            std::int64_t other_shift) {
    if (!output.has_elements()) return kernels::DiagMultArguments{};
    const std::int64_t back = wrap(-wrap(own_shift, size), size);
    return kernels::DiagMultArguments{rows,
                                      rows_of(other),
                                      rows_of(incoming),
                                      rows_of(output),
                                      wrap(back + wrap(other_shift, size), size),
                                      back,
                                      true,
                                      false};
  };
  const butterfly::DiagMultCall call{
      gradient(of_first, shifts.shift_subdiag, second, shifts.shift_v),
      gradient(of_second, shifts.shift_v, first, shifts.shift_subdiag)};
  // Not by the count of rows, or a batch of 1 would be another Problem, which a bundle may lack.
  const bool summed = of_first && of_first.rank() != second.rank();
  execute(stream, butterfly::kDiagMult.erase({v.dtype(), summed, element_count(v.shape())}), &call);
}

}  // namespace structjit::detail
