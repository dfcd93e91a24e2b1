#pragma once

#include "butterfly/cuda/worker.hpp"

// Where a thread keeps its twiddles.
namespace structjit::kernels {

/// The matrices that one thread multiplies by. If kResident, they are read once and stay in
/// registers for all the rows. Otherwise each round's come from the caches whenever it is taken.
template <class Config, bool kResident = Config::kResident>
class ThreadTwiddles {
  using Twiddle = typename Config::Twiddle;
  using Element = typename Worker<Config>::Element;
  static constexpr int kRounds = Worker<Config>::kRounds;
  static constexpr int kPairs = Worker<Config>::kHeld / 2;
  static constexpr int kPack = Config::kPacked ? 4 : 1;

 public:
  ThreadTwiddles(const ButterflyArguments& arguments, const Worker<Config>& worker)
      : twiddles_(arguments.twiddles), worker_(worker) {
    if constexpr (kResident) {
#pragma unroll
      for (int round = 0; round < kRounds; ++round) load(worker.schedule(), round, 0);
    }
  }

  /// Returns the round's `matrix_of(stage, pair)`. Ask early: the loads take time.
  auto of_round(Schedule schedule, int round, i64 block = 0) {
    if (!kResident) load(schedule, round, block);
    return [this, round](int stage, int pair) {
      Matrix<Element> matrix;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        matrix.at[i] = widen(packs_[round][stage][pair][i / kPack].get(i % kPack));
      return matrix;
    };
  }

 private:
  void load(Schedule schedule, int round, i64 block) {
    const int first = worker_.tile.first_afresh(schedule[round].low);
#pragma unroll
    for (int stage = 0; stage < Config::kRadixBits; ++stage) {
      if (stage >= schedule[round].stages) continue;
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        const Twiddle* matrix =
            worker_.template matrix<Twiddle>(twiddles_, schedule[round], first, stage, pair) +
            block * twiddles_.block_stride;
#pragma unroll
        for (int i = 0; i < 4; i += kPack) packs_[round][stage][pair][i / kPack].load(matrix + i);
      }
    }
  }

  const Twiddles& twiddles_;
  const Worker<Config>& worker_;
  Pack<Twiddle, kPack> packs_[kRounds][largest(Config::kRadixBits, 1)][largest(kPairs, 1)]
                             [4 / kPack];
};

/// The two stages of each round, multiplied out into one 4 x 4 matrix as in base 4. It has no more
/// entries than they do, and the backward pass need not compute what lies between them.
///
/// The matrices of the last kSharedRounds lie in shared memory, from `kOffset` on, and leave their
/// registers to the rows.
template <class Config, int kOffset>
class DenseTwiddles {
  using Work = Worker<Config>;
  using Element = typename Work::Element;
  using Columns = Lanes<Element, 4>;
  using Stages = Radix<Columns, 2>;
  static constexpr int kInRegisters = Work::kRounds - Config::kSharedRounds;
  static constexpr int kPack = 16 / sizeof(Element);
  static_assert(Config::kRadixBits == 2 && !Config::kBase4);

 public:
  using Sum = Lanes<Element, 1>;

  DenseTwiddles(const ButterflyArguments& arguments, const Work& worker)
      : factors_(arguments, worker) {
#pragma unroll
    for (int round = 0; round < Work::kRounds; ++round) {
      const auto matrix_of = factors_.of_round(Work::schedule(), round);
      Columns product[4];
      set_identity(product);
      Stages::forward(Work::schedule()[round], product, matrix_of);
#pragma unroll
      for (int first = 0; first < 16; first += kPack) {
        Pack<Element, kPack> pack;
#pragma unroll
        for (int i = first; i < first + kPack; ++i) {
          pack.set(i - first, is_dense(round) ? get_lane(product[i / 4], i % 4)
                                              : matrix_of(0, i / 4 % 2).at[i % 4]);
        }
        if (round < kInRegisters) {
          held_[round][first / kPack] = pack;
        } else {
          *in_shared(round, first) = bit_cast<uint4>(pack);
        }
      }
    }
  }

  auto of_round(Schedule /*schedule*/, int round) const {
    return [this, round](int stage, int pair) {
      Matrix<Element> matrix;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int entry = 8 * stage + 4 * pair + i;
        const auto pack = round < kInRegisters
                              ? held_[round][entry / kPack]
                              : bit_cast<Pack<Element, kPack>>(uint4(*in_shared(round, entry)));
        matrix.at[i] = pack.get(entry % kPack);
      }
      return matrix;
    };
  }

  /// Turns the gradient of a round's matrix into those of its twiddles. That is the backward pass
  /// of the product that made it.
  void factor(int round, Sum (&sums)[2][2][4]) {
    if (!is_dense(round)) return;
    Columns identity[4];
    set_identity(identity);
    Columns gradients[4];
#pragma unroll
    for (int i = 0; i < 16; ++i)
      set_lane(gradients[i / 4], i % 4, get_lane(sums[i / 8][i / 4 % 2][i % 4], 0));
    Stages::backward(Work::schedule()[round], identity, gradients,
                     factors_.of_round(Work::schedule(), round),
                     [&](int stage, int pair, const Columns(&g)[4], const Columns(&a)[4]) {
#pragma unroll
                       for (int i = 0; i < 4; ++i) sums[stage][pair][i] = dot(g[i], a[i]);
                     });
  }

 private:
  /// An odd number of stages leaves the last round only one.
  static constexpr bool is_dense(int round) { return Work::schedule()[round].stages == 2; }

  static uint4* in_shared(int round, int entry) {
    return shared_pointer<uint4>(dynamic_shared() + kOffset) +
           (16 * (round - kInRegisters) + entry) / kPack * Tile<Config>::kThreads + threadIdx.x;
  }

  static void set_identity(Columns (&rows)[4]) {
#pragma unroll
    for (int i = 0; i < 16; ++i) set_lane(rows[i / 4], i % 4, Element{i % 5 == 0 ? 1.0F : 0.0F});
  }

  static Sum dot(const Columns& left, const Columns& right) {
    Sum sum{};
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sum =
          multiply_add(broadcast<Sum>(get_lane(left, i)), broadcast<Sum>(get_lane(right, i)), sum);
    return sum;
  }

  ThreadTwiddles<Config, false> factors_;
  Pack<Element, kPack> held_[largest(kInRegisters, 1)][16 / kPack];
};

}  // namespace structjit::kernels
