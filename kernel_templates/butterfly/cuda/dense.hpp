#pragma once

#include "butterfly/cuda/dense_arguments.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/ptx/mma.hpp"

// Between a butterfly's twiddles and the dense blocks of its two factors. One path leads from each
// input of a block to each output, so a weight is the product of one entry from each stage.
namespace structjit::kernels {

/// The twiddles of one dense block, in shared memory.
template <class Config, int kFactor>
class DenseBlock {
  static constexpr bool kInterleaved = (kFactor == 0) == Config::kDecreasing;

 public:
  static constexpr int kStages = kInterleaved ? Config::kHighBits : Config::kLowBits;
  static constexpr int kSize = 1 << kStages;
  static constexpr int kBlocks = 1 << (kInterleaved ? Config::kLowBits : Config::kHighBits);
  static constexpr int kEntries = kStages * 2 * kSize;
  static constexpr int kFirstStep = kFactor * (Config::kLowBits + Config::kHighBits - kStages);

  /// One of the four numbers of a 2 x 2 matrix. It takes bit `from` to bit `to`.
  struct Entry {
    int stage;
    int pair;
    int to;
    int from;
  };

  static Entry own_entry() {
    const int own = threadIdx.x;
    return {own / (2 * kSize), own / 4 % (kSize / 2), own / 2 % 2, own % 2};
  }

  DenseBlock(const Twiddles& twiddles, u32 stack, u32 block, float* memory)
      : block_(block), entries_(memory) {
    if (threadIdx.x < kEntries) {
      memory[threadIdx.x] = widen(static_cast<const typename Config::Twiddle*>(
          twiddles
              .data)[stack * twiddles.stack_stride + offset_of(own_entry(), twiddles.step_stride)]);
    }
  }

  /// Among a stack's twiddles.
  i64 offset_of(const Entry& entry, i64 step_stride) const {
    const int pair =
        kInterleaved ? entry.pair * kBlocks + block_ : block_ * (kSize / 2) + entry.pair;
    return (kFirstStep + entry.stage) * step_stride + 4 * pair + 2 * entry.to + entry.from;
  }

  static constexpr int bit_of(int stage) {
    return Config::kDecreasing ? kStages - 1 - stage : stage;
  }

  /// The bits that the stages before this one have changed.
  static constexpr int done_before(int stage) {
    return Config::kDecreasing ? kSize - (kSize >> stage) : (1 << stage) - 1;
  }

  /// The product along a path, but for one stage if `skipped` names it.
  float product(int output, int input, int skipped = -1) const {
    float result = 1;
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      const int bit = bit_of(stage);
      const int position = (output & done_before(stage)) | (input & ~done_before(stage));
      const float entry = entries_[stage * 2 * kSize + 4 * remove_bit(position, bit) +
                                   2 * (output >> bit & 1) + (input >> bit & 1)];
      result *= stage == skipped ? 1 : entry;
    }
    return result;
  }

 private:
  u32 block_;
  const float* entries_;
};

/// A thread block takes one dense block. `Body::take<kFactor>` gets its stack and its number.
template <class Config, class Body>
struct ForEachDenseBlock {
  using Arguments = DenseArguments;
  static constexpr int kThreads = Arguments::kThreads;

  static void run(const Arguments& arguments) {
    constexpr u32 kOfFirst = DenseBlock<Config, 0>::kBlocks;
    constexpr u32 kOfBoth = kOfFirst + DenseBlock<Config, 1>::kBlocks;
    __shared__ float entries[kThreads];
    const u32 stack = blockIdx.x / kOfBoth;
    const u32 block = blockIdx.x % kOfBoth;
    if (block < kOfFirst) {
      Body::template take<0>(arguments, stack, block, entries);
    } else {
      Body::template take<1>(arguments, stack, block - kOfFirst, entries);
    }
  }
};

template <class Config>
struct DenseWeights : ForEachDenseBlock<Config, DenseWeights<Config>> {
  template <int kFactor>
  static void take(const DenseArguments& arguments, u32 stack, u32 number, float* entries) {
    using Block = DenseBlock<Config, kFactor>;
    constexpr int kWords = Block::kSize * Block::kSize / 2;
    const Block block(arguments.twiddles, stack, number, entries);
    __syncthreads();
    u32* weights = static_cast<u32*>(arguments.factors[kFactor]) +
                   (u64{stack} * Block::kBlocks + number) * kWords;
    for (int i = threadIdx.x; i < kWords; i += DenseArguments::kThreads) {
      const int output = 2 * i / Block::kSize;
      const int input = 2 * i % Block::kSize;
      weights[i] = pack_pair<typename Config::Data>(block.product(output, input),
                                                    block.product(output, input + 1));
    }
  }
};

/// Adds up the workers' gradients of a block, and takes that back to its twiddles.
template <class Config>
struct TwiddleGradients : ForEachDenseBlock<Config, TwiddleGradients<Config>> {
  static constexpr int kThreads = DenseArguments::kThreads;

  template <int kFactor>
  static void take(const DenseArguments& arguments, u32 stack, u32 number, float* entries) {
    using Block = DenseBlock<Config, kFactor>;
    constexpr int kSize = Block::kSize;
    const Block block(arguments.twiddles, stack, number, entries);
    const float* sums = add_up<kSize * kSize>(
        static_cast<const float*>(arguments.factors[kFactor]) +
            (u64{stack} * Block::kBlocks + number) * kSize * kSize,
        u64{arguments.stacks} * Block::kBlocks * kSize * kSize, arguments.workers);
    if (threadIdx.x >= Block::kEntries) return;

    // The paths through an entry differ in the input's earlier bits and the output's later ones.
    const auto entry = Block::own_entry();
    const int bit = Block::bit_of(entry.stage);
    const int done = Block::done_before(entry.stage);
    const int position = insert_zero_bits(entry.pair, bit, 1);
    float gradient = 0;
#pragma unroll 4
    for (int path = 0; path < kSize / 2; ++path) {
      const int free = insert_zero_bits(path, bit, 1);
      const int output = (position & done) | (free & ~done) | entry.to << bit;
      const int input = (free & done) | (position & ~done) | entry.from << bit;
      gradient += sums[kFactor == 0 ? input * kSize + output : output * kSize + input] *
                  block.product(output, input, entry.stage);
    }
    constexpr int kBits = Config::kLowBits + Config::kHighBits;
    static_cast<typename Config::Twiddle*>(
        arguments.grad_twiddles)[(i64{stack} * kBits << (kBits + 1)) +
                                 block.offset_of(entry, 2 << kBits)] =
        narrow<typename Config::Twiddle>(gradient);
  }

 private:
  /// In a fixed order. The sums are in shared memory.
  template <int kCount>
  static const float* add_up(const float* first, u64 stride, u32 workers) {
    constexpr int kSharers = kThreads / (kCount / 4);
    __shared__ float4 shares[kThreads];
    float4 own{};
#pragma unroll 8
    for (u32 worker = threadIdx.x / (kCount / 4); worker < workers; worker += kSharers) {
      const float4 term =
          reinterpret_cast<const float4*>(first + worker * stride)[threadIdx.x % (kCount / 4)];
      own = {own.x + term.x, own.y + term.y, own.z + term.z, own.w + term.w};
    }
    shares[threadIdx.x] = own;
    __syncthreads();
    float* sums = &shares[0].x;
    if (threadIdx.x < kCount) {
#pragma unroll
      for (int sharer = 1; sharer < kSharers; ++sharer)
        sums[threadIdx.x] += sums[sharer * kCount + threadIdx.x];
    }
    __syncthreads();
    return sums;
  }
};

}  // namespace structjit::kernels
