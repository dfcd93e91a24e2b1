#include "runtime/ops/ldr/matrix.hpp"

#include <algorithm>

namespace structjit::ops::ldr {
namespace {

bool any(const BandArrays& bands) { return std::ranges::any_of(bands, &MaybeArray::has_value); }

/// Room for what lies between the two factors.
Array middle(const Workspace& space, const Matrix& matrix, const Array& x) {
  return space.array(x.shape_with(kRank, matrix.g.shape[kRank]));
}

Array first_product(const Workspace& space, const Matrix& matrix, const Array& x) {
  const Array w = middle(space, matrix, x);
  differentiate(space, Derivatives{.w = w}, {matrix.b, x, matrix.h, {}});
  return w;
}

/// (c A, B / c) gives the same matrix as (A, B). An FFT's error is relative to its largest term, so
/// c must keep one subdiagonal's products from growing while the other's shrink. Returns c and 1 /
/// c.
MaybeArray balance(const Workspace& space, Matrix& matrix) {
  MaybeArray& a = matrix.a.bands[kSubdiag];
  MaybeArray& b = matrix.b.bands[kSubdiag];
  if (matrix.a.kind() != OperatorKind::subdiagonal || matrix.b.kind() != OperatorKind::subdiagonal)
    return {};
  if (!is_halved(space, matrix.g.length())) return {};
  const Array both = space.array(a->shape_with(kBatch, 2));
  const Array factors = space.array({2, 1, 1, 1});
  const kernels::ldr::BalanceArguments step{
      a->length(), {a->strided(), b->strided()}, both.data, factors.data};
  run(space, Step::balance, both.dtype, &step);
  a = both.slice(kBatch, 0, 1);
  b = both.slice(kBatch, 1, 1);
  return factors;
}

/// How many rows to take at a time. Two shifts need spectra of many times the size of their rows,
/// and little that the rows share, so a large batch goes in slices. They are as few as keep the
/// scratch within four times the operands.
std::int64_t rows_in_slice(const Workspace& space, const Matrix& matrix, const Array& x,
                           bool backward) {
  const std::int64_t batch = std::max<std::int64_t>(x.shape[kBatch], 1);
  if (x.elements() == 0 || !matrix.a.shift || !matrix.b.shift) return batch;
  const std::int64_t rank = matrix.g.shape[kRank];
  const std::int64_t points = ceil_power_of_two(2 * x.length());
  const std::int64_t row_elements = (backward ? 2 : 1) * (rank * x.length() + (rank + 1) * points);
  // Smaller slices would not fill a GPU, or pay for their launches.
  const std::int64_t budget = std::max<std::int64_t>((backward ? 10 : 6) * x.elements(),
                                                     space.is_on_gpu() ? 1 << 25 : 1 << 20);
  return ceil_div(batch, ceil_div(batch, std::max<std::int64_t>(budget / row_elements, 1)));
}

/// Calls `visit` with a function that cuts each slice out of an array, and whether it is the first.
template <class Visit>
void for_each_slice(const Workspace& space, const Matrix& matrix, const Array& x, bool backward,
                    const Visit& visit) {
  const std::int64_t rows = rows_in_slice(space, matrix, x, backward);
  for (std::int64_t first = 0; first == 0 || first < x.shape[kBatch]; first += rows) {
    const Launcher::Scope scope(space.launcher);
    const std::int64_t count = std::min(rows, x.shape[kBatch] - first);
    visit([&](const Array& all) { return all.slice(kBatch, first, count); }, first == 0);
  }
}

void by_factors(const Workspace& space, const Array& y, Matrix matrix, const Array& x) {
  const Launcher::Scope scope(space.launcher);
  balance(space, matrix);
  for_each_slice(space, matrix, x, /*backward=*/false, [&](const auto& slice, bool /*is_first*/) {
    differentiate(space, Derivatives{.u = slice(y)},
                  {matrix.a, {}, matrix.g, first_product(space, matrix, slice(x))});
  });
}

void slice_backward(const Workspace& space, const MatrixGradients& out, const Matrix& matrix,
                    const Array& x, const Array& grad_y) {
  KrylovForm form{matrix.a, grad_y, matrix.g, {}};
  Derivatives second{.v = out.g, .bands = out.a};
  if (out.g || any(out.a)) form.w = first_product(space, matrix, x);
  if (out.x || out.h || any(out.b)) second.w = middle(space, matrix, x);
  differentiate(space, second, form);
  differentiate(space, Derivatives{.u = out.x, .v = out.h, .bands = out.b},
                {matrix.b, x, matrix.h, second.w});
}

void by_factors_backward(const Workspace& space, const MatrixGradients& out, Matrix matrix,
                         const Array& x, const Array& grad_y) {
  const MaybeArray factors = balance(space, matrix);
  for_each_slice(space, matrix, x, /*backward=*/true, [&](const auto& slice, bool is_first) {
    MatrixGradients own = out;
    if (out.x) own.x = slice(*out.x);
    if (!is_first) {
      own.g = space.like(out.g);
      own.h = space.like(out.h);
    }
    slice_backward(space, own, matrix, slice(x), slice(grad_y));
    if (!is_first && out.g) accumulate(space, *out.g, *own.g);
    if (!is_first && out.h) accumulate(space, *out.h, *own.h);
  });
  for (const std::int64_t side : {0, 1}) {
    const MaybeArray& gradient = (side == 0 ? out.a : out.b)[kSubdiag];
    if (factors && gradient) assign(space, *gradient, {gradient, factors->slice(kBatch, side, 1)});
  }
}

Array identity(const Workspace& space, std::int64_t n) {
  const Array matrix = evaluate(space, {n, 1, 1, n}, {.scale = 0});
  fill(space, {matrix.data, matrix.dtype, {1, 1, 1, n}, {0, 0, 0, n + 1}}, 1);
  return matrix;
}

/// The transpose of the matrix, from the rows of the identity.
Array formed(const Workspace& space, const Matrix& matrix, const Array& identity) {
  const Array result = space.array(identity.shape);
  by_factors(space, result, matrix, identity);
  return result;
}

class MatrixPlan final : public Plan {
 public:
  MatrixPlan(const MatrixProblem& bucket, const Config& config)
      : backward_(bucket.backward), is_dense_(config.kernel == "dense") {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const MatrixCall*>(operands);
    const Workspace space{launcher, call.x.dtype};
    const bool is_dense = is_dense_ && call.x.elements() > 0;
    (backward_ ? backward : forward)(space, call, is_dense);
  }

 private:
  static void forward(const Workspace& space, const MatrixCall& call, bool is_dense) {
    const bool is_final = !call.reversed && !call.bias;
    const Array y = is_final ? call.y : space.array(call.x.shape);
    if (is_dense) {
      matmul(space, y, call.x, formed(space, call.matrix, identity(space, y.length())));
    } else {
      by_factors(space, y, call.matrix, call.x);
    }
    if (is_final) return;
    assign(space, call.y, {.a = call.reversed ? y.flipped(kPosition) : y, .addend = call.bias});
  }

  static void backward(const Workspace& space, const MatrixCall& call, bool is_dense) {
    const auto& [matrix, x, given, grad_bias, reversed, out] = call;
    if (grad_bias) assign(space, *grad_bias, {given});
    const Array grad_y = reversed ? given.flipped(kPosition) : given;
    if (!is_dense) {
      by_factors_backward(space, out, matrix, x, grad_y);
      return;
    }
    const Array rows = identity(space, x.length());
    if (out.x) matmul(space, *out.x, grad_y, formed(space, matrix, rows).transposed());
    if (!out.g && !out.h && !any(out.a) && !any(out.b)) return;
    const Array of_matrix = space.array(rows.shape);
    matmul(space, of_matrix, x.transposed(), grad_y);
    by_factors_backward(space, {.g = out.g, .h = out.h, .a = out.a, .b = out.b}, matrix, rows,
                        of_matrix);
  }

  bool backward_;
  bool is_dense_;
};

/// The batch from which it pays to form the matrix. The dearer its factors, the sooner.
std::int64_t break_even_rows(const MatrixProblem& bucket, bool gpu) {
  using enum OperatorKind;
  const std::int64_t n = bucket.size;
  // On a GPU it must also save more time than its own launches take.
  constexpr std::int64_t kFewTermsOnGpu = 1 << 17;
  if (gpu) return std::max(4 * n, kFewTermsOnGpu / n / std::max<std::int64_t>(bucket.rank, 1));
  if (bucket.a == shift && bucket.b == shift) return 4 * n;
  // High powers times the rounding errors in the identity's zeros are subnormal, which is slow.
  if (bucket.a == diagonal || bucket.b == diagonal) return (n > 128 ? 8 : 4) * n;
  return 2 * n;
}

/// "factors" multiplies the batch by each Krylov matrix. "dense" multiplies it by the whole matrix.
std::vector<Config> candidates(const MatrixProblem& bucket, const Target& target) {
  const bool gpu = target.kind == DeviceKind::cuda;
  if (bucket.size == 0 || bucket.size > (gpu ? 512 : 256) || bucket.rows <= bucket.size)
    return {{"factors"}};
  if (bucket.rows >= break_even_rows(bucket, gpu)) return {{"dense"}, {"factors"}};
  return {{"factors"}, {"dense"}};
}

std::unique_ptr<const Plan> plan(const MatrixProblem& bucket, const Config& config,
                                 const Target& /*target*/) {
  return std::make_unique<MatrixPlan>(bucket, config);
}

double bytes_moved(const MatrixProblem& problem) {
  return (problem.backward ? 3 : 2) * static_cast<double>(problem.rows) *
         static_cast<double>(problem.size) * size_of(problem.dtype);
}

/// A bundle that was recorded with one Config must serve the other.
std::vector<Problem> children(const MatrixProblem& bucket) {
  return {kSteps.erase({bucket.dtype, Step::matmul}), kSteps.erase({bucket.dtype, Step::multiply})};
}

}  // namespace

constexpr OperationOf<MatrixProblem, kMatrixFields> kMultiply{{
    .name = "ldr_multiply",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .children = children,
}};

}  // namespace structjit::ops::ldr
