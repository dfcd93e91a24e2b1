#include "runtime/ops/ldr/algebra.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/tensor_checks.hpp"
#include "kit/gemm/arguments.hpp"
#include "runtime/ops/fft/schema.hpp"

namespace structjit::ops::ldr {
namespace {

using kernels::TransformKind;
using kernels::ldr::MultiplyArguments;

kernels::StridedTensor strided(const MaybeArray& array) {
  return array ? array->strided() : kernels::StridedTensor{};
}

void multiply(const Workspace& space, const Array& out, const Product& product, int summed = -1,
              std::int64_t terms = 1) {
  MultiplyArguments step{.extents = {},
                         .out = out.strided(),
                         .a = strided(product.a),
                         .b = strided(product.b),
                         .addend = strided(product.addend),
                         .scale = product.scale,
                         .conjugates_b = product.conjugates_b,
                         .summed = summed,
                         .terms = terms};
  std::ranges::copy(out.shape, step.extents);
  if (summed >= 0) {
    step.a_step = step.a.strides[summed];
    step.b_step = step.b.strides[summed];
    step.a.strides[summed] *= MultiplyArguments::kSliceTerms;
    step.b.strides[summed] *= MultiplyArguments::kSliceTerms;
  }
  run(space, is_complex(out.dtype) ? Step::multiply_spectra : Step::multiply, out.dtype, &step);
}

/// `extents` are those of the terms. A long sum goes in rounds, which spreads it over the device
/// and keeps its error small.
void sum(const Workspace& space, const Array& out, const Product& product, Shape extents) {
  std::int64_t& extent = *std::ranges::mismatch(extents, out.shape).in1;
  const auto axis = static_cast<int>(&extent - extents.data());
  const std::int64_t terms = extent;
  extent = ceil_div(terms, MultiplyArguments::kSliceTerms);
  if (extents == out.shape) {
    multiply(space, out, product, axis, terms);
    return;
  }
  const Launcher::Scope scope(space.launcher);
  const Array slices = space.array(extents, out.dtype);
  multiply(space, slices, {.a = product.a, .b = product.b, .conjugates_b = product.conjugates_b},
           axis, terms);
  assign(space, out, {.a = slices, .addend = product.addend, .scale = product.scale});
}

/// A deep product with few tiles is cut along its depth, or it would leave most of a GPU idle.
std::int64_t slices_for(const kernels::SimtGemmArguments& step) {
  constexpr std::int64_t kWantedBlocks = 400;
  constexpr std::int64_t kLeastDepth = 64;
  // The sum of the slices takes a launch, which is as long as this much depth.
  constexpr std::int64_t kShallow = 192;
  if (step.depth <= kShallow || step.blocks() == 0) return 1;
  return std::clamp<std::int64_t>(kWantedBlocks / step.blocks(), 1, step.depth / kLeastDepth);
}

/// The Fourier family numbers its signals by two axes.
std::pair<Axis, Axis> signal_axes(const Array& array) {
  if (array.shape[kPart] == 1) return {kBatch, kRank};
  return {array.shape[kBatch] == 1 ? kRank : kBatch, kPart};
}

void transform(const Workspace& space, TransformKind kind, const Array& out, const Array& in,
               std::int64_t points) {
  const auto [outer, inner] = signal_axes(in);
  const auto signals = [&](const Array& array) {
    return kernels::Signals{array.data, array.strides[outer], array.strides[inner],
                            array.strides[kPosition], static_cast<int>(array.length())};
  };
  const kernels::TransformArguments call{
      {in.shape[outer], in.shape[inner]},
      static_cast<int>(points),
      signals(in),
      signals(out),
      kind == TransformKind::irfft ? 1 / static_cast<double>(points) : 1,
      1};
  space.launcher.run(
      fft::kTransform.erase({real_of(in.dtype), kind, false, points, false, call.count.total()}),
      &call);
}

}  // namespace

Array Workspace::array(const Shape& shape, DType dtype) const {
  if (launcher.is_rehearsal()) check_extents("the call's scratch memory", Dims(shape));
  const Shape strides{shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1};
  // Even an empty array has an address, since the steps take null for an absent one.
  const std::int64_t bytes = std::max<std::int64_t>(shape[0] * strides[0] * size_of(dtype), 1);
  return {launcher.scratch(bytes), dtype, shape, strides};
}

void run(const Workspace& space, Step step, DType dtype, const void* arguments) {
  space.launcher.run(kSteps.erase({real_of(dtype), step}), arguments);
}

void assign(const Workspace& space, const Array& out, const Product& product) {
  if (out.elements() == 0) return;
  Shape extents = out.shape;
  for (const MaybeArray& factor : {product.a, product.b}) {
    for (const Axis axis : {kBatch, kRank, kPart})
      if (factor && factor->shape[axis] != 1) extents[axis] = factor->shape[axis];
  }
  if (extents == out.shape) {
    multiply(space, out, product);
  } else if (std::ranges::find(extents, 0) != extents.end()) {
    multiply(space, out, {.addend = product.addend, .scale = 0});
  } else {
    sum(space, out, product, extents);
  }
}

Array evaluate(const Workspace& space, const Shape& shape, const Product& product) {
  const Array out = product.a ? space.array(shape, product.a->dtype) : space.array(shape);
  assign(space, out, product);
  return out;
}

Array padded(const Workspace& space, const Array& array, std::int64_t length) {
  if (array.length() == length) return array;
  const Array copy = space.array(array.shape_with(kPosition, length));
  assign(space, copy.positions(0, array.length()), {array});
  fill(space, copy.positions(array.length(), length - array.length()), 0);
  return copy;
}

void matmul(const Workspace& space, const Array& out, const Array& a, const Array& b,
            LiveCounts live) {
  kernels::SimtGemmArguments step{out.shape[kBatch], out.shape[kRank], out.length(),
                                  a.length(),        out.strided(),    a.strided(),
                                  b.strided(),       live.rows,        live.columns};
  if (space.is_on_gpu()) step.slices = slices_for(step);
  if (step.slices == 1) {
    run(space, Step::matmul, out.dtype, &step);
    return;
  }
  const Launcher::Scope scope(space.launcher);
  const Array slices = space.array(out.shape_with(kPart, step.slices));
  step.out = slices.strided();
  run(space, Step::matmul, out.dtype, &step);
  assign(space, out, {slices});
}

void differentiate(const Workspace& space, const Convolution& out, const Convolution& given,
                   std::int64_t points) {
  const Launcher::Scope scope(space.launcher);
  const auto spectrum_for = [&](const Array& signals) {
    return space.array(signals.shape_with(kPosition, points / 2 + 1), complex_of(signals.dtype));
  };
  const auto spectrum_if = [&](bool needed, const MaybeArray& signals) -> MaybeArray {
    if (!needed) return {};
    const Array spectrum = spectrum_for(*signals);
    transform(space, TransformKind::rfft, spectrum, *signals, points);
    return spectrum;
  };
  const MaybeArray whole = spectrum_if(out.first || out.second, given.whole);
  const MaybeArray first = spectrum_if(out.whole || out.second, given.first);
  const MaybeArray second = spectrum_if(out.whole || out.first, given.second);

  const auto invert = [&](const MaybeArray& result, const Product& product) {
    if (!result) return;
    const Launcher::Scope own(space.launcher);
    const Array spectrum = spectrum_for(*result);
    assign(space, spectrum, product);
    transform(space, TransformKind::irfft, *result, spectrum, points);
  };
  invert(out.whole, {first, second});
  invert(out.first, {.a = whole, .b = second, .conjugates_b = true});
  invert(out.second, {.a = whole, .b = first, .conjugates_b = true});
}

}  // namespace structjit::ops::ldr
