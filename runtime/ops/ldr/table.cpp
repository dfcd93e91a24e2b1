#include <algorithm>

#include "runtime/ops/ldr/krylov.hpp"

namespace structjit::ops::ldr {
namespace {

/// A band's entries are A[row + j, column + j], for j below `count`.
struct BandPlace {
  std::int64_t walked_band;  ///< Which of the three that the walk takes holds it.
  std::int64_t row;
  std::int64_t column;
  std::int64_t count;
};

std::array<BandPlace, kBands> band_places(std::int64_t n) {
  return {{{0, 1, 0, n - 1}, {1, 0, 0, n}, {2, 0, 1, n - 1}, {0, 0, n - 1, 1}, {2, n - 1, 0, 1}}};
}

Array cyclic_bands(const Workspace& space, const BandArrays& bands, std::int64_t n) {
  const Array cyclic = evaluate(space, {3, 1, 1, n}, {.scale = 0});
  for (std::size_t band = 0; const BandPlace& place : band_places(n)) {
    if (const MaybeArray& given = bands[band++]) {
      assign(space, cyclic.slice(kBatch, place.walked_band, 1).positions(place.row, place.count),
             {given});
    }
  }
  return cyclic;
}

/// states[0] = start, and states[k] = A states[k - 1] + sources[k].
void walk(const Workspace& space, const Array& states, const Array& bands, bool transposed,
          const Array& start, const MaybeArray& sources) {
  using kernels::ldr::WalkArguments;
  assign(space, states.slice(kBatch, 0, 1), {start});
  const std::int64_t last = states.shape[kBatch] - 1;
  for (std::int64_t lag = 0; lag < last; lag += WalkArguments::kMostSteps) {
    const std::int64_t steps = std::min<std::int64_t>(last - lag, WalkArguments::kMostSteps);
    const auto stretch = [&](const Array& table) {
      return table.slice(kBatch, lag, steps + 1).strided();
    };
    const WalkArguments step{states.length(),
                             states.shape[kRank],
                             static_cast<int>(steps),
                             transposed,
                             bands.data,
                             stretch(states),
                             sources ? stretch(*sources) : kernels::StridedTensor{}};
    run(space, Step::walk, states.dtype, &step);
  }
}

/// The derivative by each vector of the table, counting what it does for the later ones too.
Array walk_back(const Workspace& space, const KrylovForm& form, const Array& bands,
                const Shape& shape) {
  const Array totals = space.array(shape);
  const Launcher::Scope scope(space.launcher);
  const Array direct = space.array(shape);
  matmul(space, direct, form.w->transposed(), *form.u);
  const Array last_first = direct.flipped(kBatch);
  walk(space, totals.flipped(kBatch), bands, true, last_first.slice(kBatch, 0, 1), last_first);
  return totals;
}

}  // namespace

void by_table(const Workspace& space, const Derivatives& out, const KrylovForm& form) {
  const Launcher::Scope scope(space.launcher);
  const std::int64_t n = form.v.length();
  const std::int64_t lags = (form.w ? *form.w : *out.w).length();
  const Array bands = cyclic_bands(space, form.a.bands, n);
  const Array table = space.array(form.v.shape_with(kBatch, lags));
  walk(space, table, bands, false, form.v, {});

  if (out.w) matmul(space, *out.w, *form.u, table.transposed());
  if (out.u) {
    const Array shares = space.array(form.w->shape_with(kPosition, n));
    matmul(space, shares, *form.w, table);
    assign(space, *out.u, {shares});
  }
  if (!out.v && std::ranges::none_of(out.bands, &MaybeArray::has_value)) return;

  const Array totals = walk_back(space, form, bands, table.shape);
  if (out.v) assign(space, *out.v, {totals.slice(kBatch, 0, 1)});
  for (std::size_t band = 0; const BandPlace& place : band_places(n)) {
    if (const MaybeArray& derivative = out.bands[band++]) {
      assign(space, *derivative,
             {totals.slice(kBatch, 1, lags - 1).positions(place.row, place.count),
              table.slice(kBatch, 0, lags - 1).positions(place.column, place.count)});
    }
  }
}

}  // namespace structjit::ops::ldr
