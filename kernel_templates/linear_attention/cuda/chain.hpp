#pragma once

#include "linear_attention/cuda/chunk.hpp"

namespace structjit::kernels::linear_attention {

/// Applies the maps of a sequence's segments in turn, and leaves in each the state that enters it.
/// A block has a few value channels of one head, and a thread for each key channel.
template <class Config>
struct Chain {
  using Arguments = ChunkArguments;
  static constexpr int kKeys = Config::kShape.keys;
  static constexpr int kThreads = kKeys;
  using Rows = Vector<float, kChainRows>;

  static void run(const Arguments& arguments) {
    const u32 groups = arguments.value_width / kChainRows;
    const int first = blockIdx.x % groups * kChainRows;
    const int head = blockIdx.x / groups % arguments.heads;
    const u32 sequence = blockIdx.x / groups / arguments.heads;
    const channelwise::Sequence own = arguments.sequences.at(sequence);
    const int count = largest<i64>(own.end - own.begin - 1, 0) / arguments.segments.length + 1;
    const u32 first_slot = arguments.segments.first_of(arguments.sequences, sequence);

    Rows state(0.0F);
    if (const Operand& from = arguments.entry_state;
        from.data != nullptr && threadIdx.x < arguments.key_width) {
      const float* row = static_cast<float*>(from.data) + from.offset(sequence, head, threadIdx.x);
      state = Rows::of([&](int i) { return row[(first + i) * from.strides[3]]; });
    }
#pragma unroll 1
    for (int done = 0; done < count; ++done) {
      const i64 slot = first_slot + (Config::kReverse ? count - 1 - done : done);
      float* const map = arguments.maps +
                         (slot * arguments.heads + head) * arguments.map_rows * kKeys + threadIdx.x;
      const Rows entering = state;
      if (done + 1 < count) {
        const Rows added = Rows::of([&](int i) { return map[(first + i) * kKeys]; });
        state = added + carry(state, map + arguments.value_slices() * kValueSlice * kKeys);
      }
#pragma unroll
      for (int i = 0; i < kChainRows; ++i) map[(first + i) * kKeys] = entering[i];
    }
  }

  static Rows carry(const Rows& state, const float* matrix) {
    if constexpr (Config::kShape.delta == 0) {
      return state * Rows(*matrix);
    } else {
      __shared__ __align__(16) Rows all[kKeys];
      __syncthreads();
      all[threadIdx.x] = state;
      __syncthreads();
      Rows sums(0.0F);
      constexpr int kBatch = smallest(kKeys, 64);
#pragma unroll 1
      for (int first = 0; first < kKeys; first += kBatch) {
        float column[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) column[i] = matrix[(first + i) * kKeys];
        // It keeps all the loads ahead of the first sum.
        __syncwarp();
#pragma unroll
        for (int i = 0; i < kBatch; ++i) sums = multiply_add(all[first + i], Rows(column[i]), sums);
      }
      return sums;
    }
  }
};

}  // namespace structjit::kernels::linear_attention
