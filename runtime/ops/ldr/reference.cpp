#include <algorithm>
#include <cmath>
#include <numeric>

#include "kit/gemm/arguments.hpp"
#include "ldr/arguments.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/trial_data.hpp"
#include "runtime/ops/ldr/matrix.hpp"

namespace structjit::ops::ldr {
namespace {

using namespace kernels::ldr;
using kernels::SimtGemmArguments;
using kernels::StridedTensor;

constexpr std::int64_t kSize = 1024;
constexpr std::int64_t kRows = 40;

/// [rows, 1, 1, kSize].
StridedTensor matrix(const void* data) { return {const_cast<void*>(data), {kSize, 0, 0, 1}}; }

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

SimtGemmArguments matmul(Trial& trial, DType dtype) {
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
  StridedTensor states = matrix(start.data);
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

using Vector = std::vector<double>;

Array array_of(const void* data, DType dtype, std::int64_t rows, std::int64_t rank,
               std::int64_t n) {
  return {const_cast<void*>(data), dtype, {rows, rank, 1, n}, {rank * n, n, n, 1}};
}

Vector row_of(const Trial::Input& input, std::int64_t row, std::int64_t n) {
  Vector values;
  for (std::int64_t i = row * n; i < (row + 1) * n; ++i) values.push_back(input[i].real());
  return values;
}

/// An operator whose powers do not grow, and r vectors.
class Factor {
 public:
  Factor(Trial& trial, const MatrixProblem& problem, OperatorKind kind)
      : n_(problem.size), vectors_(trial.input(problem.dtype, problem.rank * n_, draw_data)) {
    vectors = array_of(vectors_.data, problem.dtype, 1, problem.rank, n_);
    if (kind == OperatorKind::shift) {
      displacement.shift = 0;
      bands_[kSubdiag].assign(n_, 1);
      return;
    }
    const Trial::Draw draw = [&](std::mt19937_64& random) {
      const double value = draw_data(random).real();
      return kind == OperatorKind::subdiagonal ? std::copysign(1, value)
             : kind == OperatorKind::bands     ? value / 3
                                               : value;
    };
    for (const Band band : {kSubdiag, kDiag, kSuperdiag}) {
      if (kind != OperatorKind::bands &&
          band != (kind == OperatorKind::diagonal ? kDiag : kSubdiag))
        continue;
      const Trial::Input input = trial.input(problem.dtype, n_, draw);
      displacement.bands.at(band) =
          array_of(input.data, problem.dtype, 1, 1, band == kDiag ? n_ : n_ - 1);
      bands_.at(band) = row_of(input, 0, n_);
    }
  }

  /// Calls `visit(k, column)` with each column of the Krylov matrix of vector i.
  template <class Visit>
  void for_each_column(std::int64_t i, const Visit& visit) const {
    Vector column = row_of(vectors_, i, n_);
    for (std::int64_t k = 0; k < n_; ++k) {
      visit(k, column);
      Vector next(n_);
      for (std::int64_t j = 0; j < n_; ++j) {
        next[j] += bands_[kDiag][j] * column[j];
        if (j + 1 == n_) break;
        next[j] += bands_[kSuperdiag][j] * column[j + 1];
        next[j + 1] += bands_[kSubdiag][j] * column[j];
      }
      column = std::move(next);
    }
  }

  Operator displacement;
  Array vectors{};

 private:
  std::int64_t n_;
  Trial::Input vectors_;
  std::array<Vector, 3> bands_{Vector(n_), Vector(n_), Vector(n_)};
};

/// The sum over i of Kr(left, i) Kr(right, i)^T x.
Vector product(const Factor& left, const Factor& right, const Vector& x) {
  Vector y(x.size());
  Vector middle(x.size());
  for (std::int64_t i = 0; i < left.vectors.shape[kRank]; ++i) {
    right.for_each_column(i, [&](std::int64_t k, const Vector& column) {
      middle[k] = std::inner_product(x.begin(), x.end(), column.begin(), 0.0);
    });
    left.for_each_column(i, [&](std::int64_t k, const Vector& column) {
      for (std::size_t j = 0; j < y.size(); ++j) y[j] += middle[k] * column[j];
    });
  }
  return y;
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

/// A backward pass is timed with the gradients of x, g and h, and checked by the first.
std::shared_ptr<const void> set_up_trial(const MatrixProblem& problem, Trial& trial) {
  MatrixProblem own = problem;
  const std::int64_t n = own.size = std::clamp<std::int64_t>(own.size, 1, kSize);
  own.rank =
      std::clamp<std::int64_t>(own.rank, 1, std::min<std::int64_t>(16 * kSize * kSize / n / n, n));
  own.rows =
      std::clamp<std::int64_t>(own.rows, 1, max_trial_elements(trial.device()) / n / own.rank);
  const Factor a(trial, own, own.a);
  const Factor b(trial, own, own.b);
  const Trial::Input x = trial.input(own.dtype, own.rows * n, draw_data);
  Trial::Output& result = trial.output(own.backward ? "grad_x" : "y", own.dtype, own.rows * n);
  for (const std::int64_t row : spread(2, own.rows)) {
    const Vector given = row_of(x, row, n);
    for (std::int64_t at = row * n;
         const double value : own.backward ? product(b, a, given) : product(a, b, given))
      result.expected.emplace_back(at++, value);
  }

  const auto rows = [&](const void* data) { return array_of(data, own.dtype, own.rows, 1, n); };
  MatrixCall call{{a.vectors, b.vectors, a.displacement, b.displacement},
                  rows(x.data),
                  rows(own.backward ? x.data : result.data)};
  if (own.backward) {
    const auto vectors = [&](const char* name) {
      return array_of(trial.output(name, own.dtype, own.rank * n).data, own.dtype, 1, own.rank, n);
    };
    call.gradients = {rows(result.data), vectors("grad_g"), vectors("grad_h")};
  }
  return shared(call);
}

}  // namespace structjit::ops::ldr
