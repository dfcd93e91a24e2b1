// The method of Thomas, Gu, Dao, Rudra and Re, "Learning Compressed Transforms with Low
// Displacement Rank". A subdiagonal s carries v[j] to position i, times s[j] ... s[i - 1]. Where
// that crosses the middle of a range it is a factor for j times one for i, so all such terms make
// one convolution. The others lie within a half, which is treated likewise.

#include "core/arithmetic.hpp"
#include "runtime/ops/ldr/krylov.hpp"
#include "runtime/ops/scan/call.hpp"

namespace structjit::ops::ldr {
namespace {

/// Ranges of this length are not halved: one walk and one product do them all.
constexpr std::int64_t kShortestRange = kernels::ldr::WalkArguments::kMostSteps;

/// Up to this length, one table takes a GPU less time than the many launches of the halvings.
constexpr std::int64_t kLongestTableOnGpu = 512;

void scan_positions(Launcher& launcher, const scan::Tensors& tensors, bool backward) {
  const scan::ScanCall call = scan::describe(tensors, {backward, false, false, kPosition});
  launcher.run(scan::kLinearRecurrence.erase(call.problem), &call.arguments);
}

/// The ranges of one length that have something in their right half. Both halves are numbered from
/// the middle outward.
class Level {
 public:
  Level(std::int64_t n, std::int64_t half) : half_(half), ranges_(ceil_div(n - half, 2 * half)) {}

  [[nodiscard]] std::int64_t half() const { return half_; }
  [[nodiscard]] Array left(const Array& whole) const {
    return whole.parts(ranges_, 2 * half_).positions(0, half_).flipped(kPosition);
  }
  [[nodiscard]] Array right(const Array& whole) const {
    return whole.parts(ranges_, 2 * half_).positions(half_, half_);
  }

 private:
  std::int64_t half_;
  std::int64_t ranges_;
};

/// The products of the subdiagonal from each middle to each position. They come from a scan, and so
/// does their gradient, since dividing one by another would fail at a zero.
class Weights {
 public:
  Weights(const Workspace& space, const Level& level, const Array& subdiag)
      : space_(space),
        level_(level),
        factors_(space.array(level.left(subdiag).shape_with(kBatch, 2))),
        products_(evaluate(space, factors_.shape, {.scale = 0})) {
    assign(space, left_of(factors_), {level.left(subdiag)});
    fill(space, right_of(factors_).positions(0, 1), 1);
    assign(space, after_first(right_of(factors_)), {before_last(level.right(subdiag))});
    const TensorView<const void> initial = one();
    const TensorView<void> factors = view(factors_);
    const TensorView<void> products = view(products_);
    scan_positions(space.launcher,
                   {{"x", &products}, {"c", &factors}, {"y", &products}, {"initial", &initial}, {}},
                   /*backward=*/false);
  }

  [[nodiscard]] Array left() const { return left_of(products_); }
  [[nodiscard]] Array right() const { return right_of(products_); }

  /// Adds to the derivative by the subdiagonal, given the products that make those by the weights.
  void propagate(const Array& by_subdiag, const Product& by_left, const Product& by_right) const {
    const Array by_products = space_.array(products_.shape);
    assign(space_, left_of(by_products), by_left);
    assign(space_, right_of(by_products), by_right);
    const Array by_factors = space_.array(factors_.shape);
    const TensorView<const void> initial = one();
    const TensorView<const void> products = view(products_);
    const TensorView<void> result = view(by_factors);
    const TensorView<void> factors = view(factors_);
    const TensorView<void> incoming = view(by_products);
    scan_positions(space_.launcher,
                   {.input = {"grad_y", &incoming},
                    .c = {"c", &factors},
                    .output = {"grad_x", &incoming},
                    .entering = {},
                    .leaving = {},
                    .y = {"y", &products},
                    .initial = {"initial", &initial},
                    .grad_c = {"grad_c", &result}},
                   /*backward=*/true);
    accumulate(space_, level_.left(by_subdiag), left_of(by_factors));
    accumulate(space_, before_last(level_.right(by_subdiag)), after_first(right_of(by_factors)));
  }

 private:
  static Array left_of(const Array& both) { return both.slice(kBatch, 0, 1); }
  static Array right_of(const Array& both) { return both.slice(kBatch, 1, 1); }
  static Array after_first(const Array& half) { return half.positions(1, half.length() - 1); }
  static Array before_last(const Array& half) { return half.positions(0, half.length() - 1); }

  [[nodiscard]] TensorView<void> view(const Array& array) const {
    return array.view(space_.launcher.device());
  }
  /// The right half's first factor, which also starts every scan.
  [[nodiscard]] TensorView<const void> one() const {
    return {space_.launcher.device(), factors_.dtype, right_of(factors_).data, {}, {}};
  }

  const Workspace& space_;
  Level level_;
  Array factors_;
  Array products_;
};

/// Adds the terms that cross a middle. All the tensors but w are padded to whole ranges.
void add_level(const Workspace& space, const Derivatives& sums, const KrylovForm& form,
               const Level& level) {
  const Launcher::Scope scope(space.launcher);
  const Weights weights(space, level, *form.a.bands[kSubdiag]);
  const MaybeArray& by_subdiag = sums.bands[kSubdiag];
  const auto crossing_lags = [&](const MaybeArray& w) -> MaybeArray {
    if (!w) return {};
    return w->positions(1, std::min(2 * level.half(), w->length()) - 1);
  };
  const Array v = level.left(form.v);
  const MaybeArray u = form.u ? MaybeArray(level.right(*form.u)) : std::nullopt;

  Convolution given{crossing_lags(form.w), evaluate(space, v.shape, {v, weights.left()})};
  if (u) given.second = evaluate(space, u->shape, {u, weights.right()});
  Convolution by{space.like(crossing_lags(sums.w))};
  if (sums.v || by_subdiag) by.first = space.like(v);
  if (sums.u || by_subdiag) by.second = space.like(sums.u ? level.right(*sums.u) : u);
  differentiate(space, by, given, 2 * level.half());

  if (sums.w) accumulate(space, *crossing_lags(sums.w), *by.whole);
  if (sums.v) accumulate(space, level.left(*sums.v), *by.first, weights.left());
  if (sums.u) accumulate(space, level.right(*sums.u), *by.second, weights.right());
  if (by_subdiag) weights.propagate(*by_subdiag, {by.first, v}, {by.second, u});
}

/// Writes the terms that stay within the shortest ranges: those of a subdiagonal that is cut there.
void start_sums(const Workspace& space, const Derivatives& out, const KrylovForm& form) {
  const Launcher::Scope scope(space.launcher);
  const std::int64_t n = form.v.length();
  const auto cut = [&](const Array& subdiag) {
    const Array ranges = subdiag.parts(subdiag.length() / kShortestRange, kShortestRange);
    fill(space, ranges.positions(kShortestRange - 1, 1), 0);
  };
  KrylovForm within = form;
  MaybeArray& subdiag = within.a.bands[kSubdiag];
  subdiag = evaluate(space, subdiag->shape, {subdiag});
  cut(*subdiag);
  if (form.w) within.w = form.w->positions(0, kShortestRange);
  Derivatives near = out;
  if (out.w) {
    near.w = out.w->positions(0, kShortestRange);
    fill(space, out.w->positions(kShortestRange, n - kShortestRange), 0);
  }
  by_table(space, near, within);
  if (out.bands[kSubdiag]) cut(*out.bands[kSubdiag]);
}

}  // namespace

bool is_halved(const Workspace& space, std::int64_t n) {
  return n > (space.is_on_gpu() ? kLongestTableOnGpu : kShortestRange);
}

void by_halving(const Workspace& space, const Derivatives& out, const KrylovForm& form) {
  const std::int64_t n = form.v.length();
  if (!is_halved(space, n)) {
    by_table(space, out, form);
    return;
  }
  start_sums(space, out, form);

  const std::int64_t length = ceil_power_of_two(n);
  KrylovForm whole = form;
  Derivatives sums = out;
  whole.v = padded(space, form.v, length);
  for (MaybeArray* array :
       {&whole.u, &whole.a.bands[kSubdiag], &sums.u, &sums.v, &sums.bands[kSubdiag]})
    if (*array) *array = padded(space, **array, length);
  for (std::int64_t half = kShortestRange; half < n; half *= 2)
    add_level(space, sums, whole, Level(n, half));

  const auto unpad = [&](const MaybeArray& array, const MaybeArray& sum) {
    if (!array || array->length() == length) return;
    assign(space, *array, {sum->positions(0, array->length())});
  };
  unpad(out.u, sums.u);
  unpad(out.v, sums.v);
  unpad(out.bands[kSubdiag], sums.bands[kSubdiag]);
}

}  // namespace structjit::ops::ldr
