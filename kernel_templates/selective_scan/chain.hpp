#pragma once

#include "selective_scan/block.hpp"

namespace structjit::kernels::selective_scan {

/// Applies the maps of a sequence's segments in turn, and leaves in each what enters it. A GPU
/// thread has one element of the state.
template <class Config>
struct Chain {
  using Arguments = selective_scan::Arguments;
  static constexpr int kThreads = kChainThreads;
  static constexpr int kOccupancy = 4;
  /// The maps that are loaded before the first is waited for.
  static constexpr int kBatch = 16;

  static void run(const Arguments& arguments) {
    const i64 elements = arguments.map_states.strides[0];
    const i64 number = i64{blockIdx.x} * kThreads + threadIdx.x;
    const i64 sequence = number / elements;
    if (sequence >= arguments.sequences.count) return;
    const i64 element = number % elements;
    const channelwise::Sequence own = arguments.sequences.at(sequence);
    const int count = largest<i64>(own.end - own.begin - 1, 0) / arguments.segments.length + 1;
    const i64 first = arguments.segments.first_of(arguments.sequences, sequence);

    const auto given = [&](const Operand& states) {
      const i64 at =
          states.offset(sequence, element / arguments.states, element % arguments.states);
      return states.data != nullptr ? static_cast<const float*>(states.data)[at] : 0;
    };
    const auto map = [&](const Operand& maps, i64 slot) {
      return static_cast<float*>(maps.data) + slot * elements + element;
    };
    carry(given(arguments.initial), map(arguments.map_decays, first),
          map(arguments.map_states, first), elements, count);
    if constexpr (Config::kBackward) {
      const i64 last = first + count - 1;
      carry(given(arguments.grad_final), map(arguments.map_decays, last),
            map(arguments.map_gradients, last), -elements, count);
    }
  }

  /// It does not read the last map, which nothing follows.
  static void carry(float value, const float* decays, float* terms, i64 stride, int count) {
#pragma unroll 1
    for (; count > 0; count -= kBatch, decays += kBatch * stride, terms += kBatch * stride) {
      float decay[kBatch]{};
      float term[kBatch]{};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (i + 1 < count) decay[i] = decays[i * stride];
        if (i + 1 < count) term[i] = terms[i * stride];
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (i < count) terms[i * stride] = value;
        value = fmaf(decay[i], value, term[i]);
      }
    }
  }
};

}  // namespace structjit::kernels::selective_scan
