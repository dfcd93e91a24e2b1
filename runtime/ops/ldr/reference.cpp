#include <cmath>

#include "ldr/arguments.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/trial_data.hpp"
#include "runtime/ops/fft/signals.hpp"
#include "runtime/ops/ldr/schema.hpp"

namespace structjit::ops::ldr {
namespace {

using namespace kernels::ldr;

constexpr std::int64_t kSize = 1024;
constexpr std::int64_t kRows = 40;

/// [rows, 1, 1, kSize].
Strided matrix(const void* data) { return {const_cast<void*>(data), {kSize, 0, 0, 1}}; }

/// Gives some elements of the output the values of `expected(row, column)`.
template <class Expected>
void* output(Trial& trial, DType dtype, std::int64_t rows, const Expected& expected) {
  Trial::Output& result = trial.output("result", dtype, rows * kSize);
  for (const std::int64_t i : spread(64, rows * kSize))
    result.expected.emplace_back(i, expected(i / kSize, i % kSize));
  return result.data;
}

MultiplyArguments multiply(Trial& trial, DType dtype) {
  const Trial::Input a = trial.input(dtype, kRows * kSize, draw_data);
  const Trial::Input b = trial.input(dtype, kRows * kSize, draw_data);
  void* out = output(trial, dtype, 1, [&](std::int64_t /*row*/, std::int64_t i) {
    Exact sum;
    for (; i < kRows * kSize; i += kSize) sum += a[i] * std::conj(b[i]);
    return sum;
  });
  return {{1, 1, 1, kSize},
          matrix(out),
          matrix(a.data),
          matrix(b.data),
          {},
          1,
          true,
          0,
          kRows,
          kSize,
          kSize};
}

MatmulArguments matmul(Trial& trial, DType dtype) {
  const Trial::Input a = trial.input(dtype, kRows * kSize, draw_data);
  const Trial::Input b = trial.input(dtype, kSize * kSize, draw_data);
  void* out = output(trial, dtype, kRows, [&](std::int64_t i, std::int64_t j) {
    Exact sum;
    for (std::int64_t k = 0; k < kSize; ++k) sum += a[i * kSize + k] * b[k * kSize + j];
    return sum;
  });
  return {kRows, 1, kSize, kSize, matrix(out), matrix(a.data), matrix(b.data), nullptr, nullptr};
}

/// The first state has to lie before the others, so one step is taken with a stride that spans the
/// input and the output.
WalkArguments walk(Trial& trial, DType dtype) {
  const Trial::Input bands = trial.input(dtype, 3 * kSize, draw_data);
  const Trial::Input start = trial.input(dtype, kSize, draw_data);
  const void* out = output(trial, dtype, 1, [&](std::int64_t /*row*/, std::int64_t i) {
    Exact sum;
    for (std::int64_t band = 0; band < 3; ++band)
      sum += bands[band * kSize + i] * start[(i + band + kSize - 1) % kSize];
    return sum;
  });
  Strided states = matrix(start.data);
  states.strides[0] =
      (reinterpret_cast<std::intptr_t>(out) - reinterpret_cast<std::intptr_t>(start.data)) /
      size_of(dtype);
  return {kSize, 1, 1, false, bands.data, states, {}};
}

PowersArguments powers(Trial& trial, DType dtype) {
  const Trial::Input bases = trial.input(dtype, kSize, [](std::mt19937_64& random) {
    return 1 - std::abs(draw_data(random).real()) / 100;
  });
  void* table = output(trial, dtype, kSize, [&](std::int64_t k, std::int64_t i) {
    return std::pow(bases[i].real(), k);
  });
  auto* live_rows = const_cast<int*>(trial.indices(std::array{0}));
  return {kSize, matrix(bases.data), table, nullptr, live_rows};
}

PermuteArguments permute(Trial& trial, DType dtype) {
  std::vector<std::int32_t> order(kSize);
  for (std::int32_t i = 0; std::int32_t& index : order) index = i++ * 77 % static_cast<int>(kSize);
  const Trial::Input weights = trial.input(dtype, kSize, draw_data);
  const Trial::Input in = trial.input(dtype, kRows * kSize, draw_data);
  void* out = output(trial, dtype, kRows, [&](std::int64_t row, std::int64_t i) {
    return weights[i] * in[row * kSize + order[static_cast<std::size_t>(i)]];
  });
  return {kRows, kSize, false, matrix(trial.indices(order)), matrix(weights.data), in.data, out};
}

/// Neither subdiagonal grows, so both stay as they are.
BalanceArguments balance(Trial& trial, DType dtype) {
  const Trial::Input a = trial.input(dtype, kSize, draw_data);
  const Trial::Input b = trial.input(dtype, kSize, draw_data);
  void* out = output(trial, dtype, 2,
                     [&](std::int64_t row, std::int64_t i) { return row == 0 ? a[i] : b[i]; });
  Trial::Output& factors = trial.output("factors", dtype, 2);
  factors.expected = {{0, 1}, {1, 1}};
  return {kSize, {matrix(a.data), matrix(b.data)}, out, factors.data};
}

template <class Arguments>
std::shared_ptr<const void> shared(const Arguments& arguments) {
  return std::make_shared<Arguments>(arguments);
}

}  // namespace

std::shared_ptr<const void> set_up_trial(const StepProblem& problem, Trial& trial) {
  const auto [dtype, step] = problem;
  switch (step) {
    case Step::multiply: return shared(multiply(trial, dtype));
    case Step::multiply_spectra: return shared(multiply(trial, complex_of(dtype)));
    case Step::matmul: return shared(matmul(trial, dtype));
    case Step::walk: return shared(walk(trial, dtype));
    case Step::powers: return shared(powers(trial, dtype));
    case Step::balance: return shared(balance(trial, dtype));
    default: return shared(permute(trial, dtype));
  }
}

}  // namespace structjit::ops::ldr
