#pragma once

#include "kit/ptx/barrier.hpp"
#include "kit/ptx/memory.hpp"
#include "kit/tile/exchange.hpp"

namespace structjit::kernels {

/// An Exchange among all the threads of a cluster, in which a block's rank is the top of its
/// threads' indices. In every layout but the highest, a block holds the same values. Moves to and
/// from that one go through distributed shared memory, and need two more buffers and two mbarriers.
///
/// In such a move every thread sends to every block. So its end is a barrier for the whole cluster,
/// which frees the buffer of the move before it.
template <class Value, int kRadixBits, int kThreads, int kCluster, int kBuffers = 1>
class ClusterExchange {
  using Local = Exchange<Value, kRadixBits, kThreads>;
  using Part = typename Local::Part;
  static constexpr int kHeld = Local::kHeld;
  static constexpr int kBytes = kThreads * kHeld * sizeof(Value);
  static_assert(kCluster <= kHeld);

 public:
  static constexpr int kSharedBytes =
      (kBuffers + (kCluster > 1 ? 2 : 0)) * kBytes + 2 * Mbarrier::kBytes;

  ClusterExchange() {
    if constexpr (kCluster > 1) {
      if (threadIdx.x == 0) {
        landed(0).initialise(1);
        landed(1).initialise(1);
      }
      fence_mbarrier_init();
      cluster_sync();
    }
  }

  void move(Value (&values)[kHeld], int from, int to, int buffer = 0) {
    if constexpr (kCluster > 1) {
      if (crosses(from, to)) {
        send(values, from, to);
        return receive(values);
      }
    }
    Local::move(values, from, to, buffer);
  }

  /// The two halves of a move across the cluster. They must alternate.
  void send(const Value (&values)[kHeld], int from, int to) const {
    const u32 buffer = moves_ % 2;
    if (threadIdx.x == 0) landed(buffer).arrive_expect_tx(kBytes);
    const int own = blockIdx.x % kCluster * kThreads + threadIdx.x % kThreads;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const u32 number = insert_zero_bits(own, from, kRadixBits) | i << from;
      const u32 taker = number >> (to + kRadixBits) << to | number % (1 << to);
      const auto parts = bit_cast<typename Local::Parts>(values[i]);
#pragma unroll
      for (int part = 0; part < Local::kParts; ++part) {
        store_remote(place(buffer, taker % kThreads, (number >> to) % kHeld, part),
                     taker / kThreads, parts.at[part], landed(buffer));
      }
    }
  }

  void receive(Value (&values)[kHeld]) {
    landed(moves_ % 2).wait(moves_ / 2 % 2);
    collect(values, moves_++ % 2);
  }

  /// Reads again what a move delivered, if it was the last of its kind.
  void recall(Value (&values)[kHeld], int from, int to, int buffer) const {
    if (crosses(from, to)) {
      collect(values, (moves_ - 1) % 2);
    } else {
      Local::recall(values, to, buffer);
    }
  }

  /// See Exchange::wait. A round trip through the layouts has a move across the cluster in it.
  static void wait(int from, int to) {
    if (kCluster == 1) Local::wait(from, to);
  }

 private:
  static constexpr bool crosses(int from, int to) {
    return kCluster > 1 && largest(from, to) > log2_of(kThreads);
  }

  static Mbarrier landed(u32 buffer) {
    return {dynamic_shared() + (kBuffers + 2) * kBytes + buffer * Mbarrier::kBytes};
  }

  static u32 place(u32 buffer, u32 thread, u32 index, int part) {
    return dynamic_shared() + (kBuffers + buffer) * kBytes +
           ((index * Local::kParts + part) * kThreads + thread) * u32{sizeof(Part)};
  }

  static void collect(Value (&values)[kHeld], u32 buffer) {
    Local::gather(values, [=](int i, int part) {
      return shared_pointer<Part>(place(buffer, threadIdx.x, i, part));
    });
  }

  u32 moves_ = 0;
};

}  // namespace structjit::kernels
