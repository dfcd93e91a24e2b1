#include "benchmarks/harness.hpp"
#include "benchmarks/suites.hpp"

namespace structjit::benchmark {
namespace {

struct Row {
  std::string name;
  DeviceKind device;
  DType dtype;
  Dims shape;
  int axis;
  double forward_floor;
  double backward_floor;
};

std::vector<Row> rows() {
  using enum DeviceKind;
  return {{"S1", cuda, DType::f32, {512, 65536}, -1, 0.93, 0.93},
          {"S2", cuda, DType::f32, {12288, 4096}, -1, 0.98, 0.97},
          {"S3", cuda, DType::f32, {4, 1 << 23}, -1, 0.75, 0.70},
          {"S4", cuda, DType::f32, {262144, 128}, -1, 0.93, 0.90},
          {"S5", cuda, DType::f32, {12288, 4001}, -1, 0.88, 0.85},
          {"S6", cuda, DType::bf16, {12288, 4096}, -1, 0.98, 0.90},
          {"S7", cuda, DType::c64, {4096, 4096}, -1, 0.90, 0.85},
          {"S8", cuda, DType::f32, {8, 4096, 1536}, 1, 0.80, 0.75},
          {"C1", cpu, DType::f32, {512, 65536}, -1, 0.90, 0}};
}

template <class T>
bool run_row(const Stream& tuned, const Row& row) {
  const auto x = random_buffer<T>(tuned, row.shape, -1, 1);
  const auto c = random_buffer<T>(tuned, row.shape, 0, 1);
  Buffer<T> y(tuned.device(), row.shape);
  Buffer<T> grad_x(tuned.device(), row.shape);
  Buffer<T> grad_c(tuned.device(), row.shape);
  const auto forward = [&](const Stream& stream) {
    linear_recurrence(stream, x.view(), c.view(), y.view(), {.axis = row.axis});
  };
  const auto backward = [&](const Stream& stream) {
    linear_recurrence_backward(stream, x.view(), c.view(), y.view(), grad_x.view(), grad_c.view(),
                               {.axis = row.axis});
  };
  const Work add =
      elementwise_add(tuned, x.view().untyped(), c.view().untyped(), grad_x.view().untyped());

  const bool met = compare(tuned, row.name + " forward", forward, add, 1, row.forward_floor);
  return compare(tuned, row.name + " backward", backward, add, 5.0 / 3, row.backward_floor) && met;
}

}  // namespace

bool run_scan_rows(const Stream& stream, const RowFilter& wanted) {
  bool met = true;
  for (const Row& row : rows()) {
    if (row.device != stream.device().kind || !wanted(row.name)) continue;
    met &= row.dtype == DType::bf16  ? run_row<bf16>(stream, row)
           : row.dtype == DType::c64 ? run_row<c64>(stream, row)
                                     : run_row<float>(stream, row);
  }
  return met;
}

}  // namespace structjit::benchmark
