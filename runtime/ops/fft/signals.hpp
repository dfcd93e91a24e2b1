#pragma once

#include <cstdint>

#include "core/dtype.hpp"
#include "core/tensor_checks.hpp"
#include "fft/arguments.hpp"

// Tensors as signals along one of their axes.
namespace structjit::ops::fft {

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

}  // namespace structjit::ops::fft
