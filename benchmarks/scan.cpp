#include <algorithm>
#include <random>

#include "benchmarks/harness.hpp"
#include "benchmarks/suites.hpp"
#include "runtime/core/text.hpp"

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
Buffer<T> random_buffer(const Stream& stream, const Dims& shape, float low, float high) {
  Buffer<T> buffer(stream.device(), shape);
  std::minstd_rand random(static_cast<unsigned>(1000 * (high - low)));
  std::uniform_real_distribution<float> uniform(low, high);
  std::vector<T> values(buffer.size());
  for (T& value : values) {
    if constexpr (std::is_same_v<T, c64>) {
      value = std::polar(std::abs(uniform(random)), uniform(random));
    } else {
      value = T(uniform(random));
    }
  }
  buffer.upload(stream, values);
  return buffer;
}

std::string microseconds(double seconds) { return concat(std::round(seconds * 1e7) / 10, " us"); }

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

  // Deterministic mode takes the policy's first choice, so one timing serves both of those rows.
  Settings deterministic = settings();
  deterministic.deterministic = true;
  const Stream untuned = tuned.with_settings(deterministic);

  bool met = true;
  const auto measure = [&](const char* pass, const auto& call, double adds, double floor) {
    const std::vector<double> seconds =
        time_side_by_side(tuned, {add, [&] { call(tuned); }, [&] { call(untuned); }});
    const double yardstick = adds * seconds[0];
    met &= report(concat(row.name, " ", pass),
                  concat(microseconds(seconds[1]), " against ", microseconds(yardstick), ": ",
                         prepare(tuned, call).front().config),
                  yardstick / seconds[1], floor);
    met &= report("  first choice", microseconds(seconds[2]), seconds[1] / seconds[2], 0.85);
  };
  measure("forward", forward, 1, row.forward_floor);
  measure("backward", backward, 5.0 / 3, row.backward_floor);
  return met;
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
