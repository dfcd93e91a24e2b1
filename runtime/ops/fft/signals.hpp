#pragma once

#include <cstdint>

#include "core/dtype.hpp"
#include "core/tensor_checks.hpp"
#include "fft/arguments.hpp"

// Tensors as signals along one of their axes.
namespace structjit::ops::fft {

constexpr DType real_of(DType dtype) { return real_size_of(dtype) == 8 ? DType::f64 : DType::f32; }
constexpr DType complex_of(DType dtype) {
  return real_size_of(dtype) == 8 ? DType::c128 : DType::c64;
}

struct SignalPair {
  kernels::SignalCount count;
  kernels::Signals first;
  kernels::Signals second;
};

/// Numbers the signals of two tensors alike, whose shapes differ along `axis` only. Throws an Error
/// that names the strides unless the other axes merge into two runs.
SignalPair signals_of(const Argument& first, const Argument& second, int axis);

/// [count.outer, count.inner, length], dense.
kernels::Signals dense_signals(const void* data, kernels::SignalCount count, std::int64_t length);

/// The argument's shape, with another extent along `axis`.
Dims with_extent(const Argument& tensor, int axis, std::int64_t extent);

/// `reason` says where `dtype` comes from: "for this x".
void check_has_dtype(const Argument& tensor, DType dtype, std::string_view reason);

}  // namespace structjit::ops::fft
