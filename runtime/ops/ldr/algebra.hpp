#pragma once

#include <optional>

#include "ldr/arguments.hpp"
#include "runtime/ops/common/strided_array.hpp"
#include "runtime/ops/ldr/schema.hpp"

// The arithmetic on arrays that the family's methods are written in. Results come first.
namespace structjit::ops::ldr {

/// Every tensor of this family has these four axes, with an extent of 1 for those that it lacks.
/// A table of Krylov vectors has its lags along kBatch.
enum Axis : std::size_t { kBatch, kRank, kPart, kPosition };

using Array = StridedArray;
using Shape = Array::Shape;

/// Most of a call's thirty are absent. With a plain optional GCC clears their storage too, which
/// takes a fifth of a warm call.
struct MaybeArray : std::optional<Array> {
  using optional::optional;
  MaybeArray() {}  // NOLINT(modernize-use-equals-default)
};

/// A call's Launcher, and the type of its data: f32 or f64.
struct Workspace {
  Launcher& launcher;
  DType real;

  [[nodiscard]] bool is_on_gpu() const { return launcher.device().kind != DeviceKind::cpu; }

  /// Dense scratch, which is not yet written.
  [[nodiscard]] Array array(const Shape& shape, DType dtype) const;
  [[nodiscard]] Array array(const Shape& shape) const { return array(shape, real); }
  /// Nothing, if `other` is absent.
  [[nodiscard]] MaybeArray like(const MaybeArray& other) const {
    return other ? MaybeArray(array(other->shape)) : std::nullopt;
  }
};

/// Runs one step. `dtype` is that of its data.
void run(const Workspace& space, Step step, DType dtype, const void* arguments);

/// addend + scale * a * b. An absent factor is 1, and `a` is absent only if `b` is.
struct Product {
  MaybeArray a{};
  MaybeArray b{};
  MaybeArray addend{};
  double scale = 1;
  bool conjugates_b = false;
};

/// The factors broadcast, and are summed along the axes before the last that `out` lacks. With no
/// such axis it needs no scratch memory.
void assign(const Workspace& space, const Array& out, const Product& product);
Array evaluate(const Workspace& space, const Shape& shape, const Product& product);

/// Adds a * b to `out`.
inline void accumulate(const Workspace& space, const Array& out, const Array& a,
                       const MaybeArray& b = {}) {
  assign(space, out, {a, b, out});
}

inline void fill(const Workspace& space, const Array& out, double value) {
  assign(space, out, {.scale = value});
}

/// A copy with zeros added, or the array itself if it has that length.
Array padded(const Workspace& space, const Array& array, std::int64_t length);

/// Counts on the device, from which on the second factor of a matmul is zero and is not read.
struct LiveCounts {
  const int* rows = nullptr;
  const int* columns = nullptr;
};

/// One product of matrices for each index of `out` along kRank, along which the factors broadcast.
void matmul(const Workspace& space, const Array& out, const Array& a, const Array& b,
            LiveCounts live = {});

/// The three tensors of the sum over i and j of whole[i + j] * first[i] * second[j].
struct Convolution {
  MaybeArray whole{};
  MaybeArray first{};
  MaybeArray second{};
};

/// Writes those derivatives of the sum that `out` has, each of which needs the other two tensors.
/// Each tensor lacks one of the first three axes. `points` is a power of two above every i + j.
void differentiate(const Workspace& space, const Convolution& out, const Convolution& given,
                   std::int64_t points);

}  // namespace structjit::ops::ldr
