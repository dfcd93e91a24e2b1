#pragma once

#include "butterfly/cuda/worker.hpp"
#include "kit/cuda/pack.hpp"

namespace structjit::kernels {

/// The matrices that one thread multiplies by. If kResident, they are read once and stay in
/// registers for all the rows. Otherwise each round's come from the caches whenever it is taken.
template <class Config>
class ThreadTwiddles {
  using Twiddle = typename Config::Twiddle;
  using Element = typename Worker<Config>::Element;
  static constexpr int kRounds = Worker<Config>::kRounds;
  static constexpr int kPairs = Worker<Config>::kHeld / 2;
  static constexpr int kPack = Config::kPacked ? 4 : 1;

 public:
  ThreadTwiddles(const ButterflyArguments& arguments, const Worker<Config>& worker)
      : twiddles_(arguments.twiddles), worker_(worker) {
    if constexpr (Config::kResident) {
#pragma unroll
      for (int round = 0; round < kRounds; ++round) load(worker.schedule(), round, 0);
    }
  }

  /// Returns the round's `matrix_of(stage, pair)`. Ask early: the loads take time.
  auto of_round(Schedule schedule, int round, i64 block = 0) {
    if (!Config::kResident) load(schedule, round, block);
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

}  // namespace structjit::kernels
