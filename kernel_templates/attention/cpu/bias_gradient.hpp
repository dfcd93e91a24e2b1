#pragma once

#include "attention/cpu/bias_locks.hpp"
#include "attention/cpu/row_lanes.hpp"
#include "attention/score_mod.hpp"

namespace structjit::kernels {

/// Holds the logits' gradients for one step of a K tile, and adds them to the sums of the bias's.
///
/// A query's sums for the tile's keys are adjacent, so they take vector additions. Where sequences
/// or heads share the bias, one spin lock for that run replaces an atomic addition for each key.
template <class Config>
class BiasGradient {
  using Rows = RowLanes<Config>;
  using Sum = SumOf<Config::kSummation>;
  static constexpr int kLanes = Rows::kLanes;
  using Sums = Vector<double, kLanes>;

 public:
  typename Rows::Scores terms;

  [[gnu::noinline]] void add(const AttentionArguments& arguments, const Tile& tile, int head,
                             Interval queries) const {
    const HeadTensor& sums = arguments.bias_sums;
    const int keys = tile.tokens.end - tile.tokens.begin;
    // A bias that all queries share takes their total at once.
    const int together = sums.token_stride == 0 && kSame<Sum, double> ? Config::kStep : 1;
    const int count = queries.end - queries.begin;
    for (int first = 0; first < count; first += together) {
      Sum* run = sums.row<Sum>(tile.queries.batch, head, queries.begin + first) +
                 tile.tokens.begin * sums.stride;
      if constexpr (kSame<Sum, double>) {
        Sums totals[Rows::kVectors] = {};
        for (int i = first; i < smallest(first + together, count); ++i) {
          for (int v = 0; v < Rows::kVectors; ++v)
            totals[v] += __builtin_convertvector(terms[i][v], Sums);
        }
        int* lock = acquire(arguments, run);
        add_run(run, sums.stride, totals, keys);
        if (lock != nullptr) __atomic_store_n(lock, 0, __ATOMIC_RELEASE);
      } else {
        const auto* own = reinterpret_cast<const float*>(terms[first]);
        for (int key = 0; key < keys; ++key) user::atomic_add(run + key * sums.stride, own[key]);
      }
    }
  }

 private:
  /// All sequences cut their keys into the same tiles, so runs that overlap start at one address.
  static int* acquire(const AttentionArguments& arguments, const Sum* run) {
    auto* locks = static_cast<BiasLock*>(arguments.split_lse.data);
    if (locks == nullptr) return nullptr;
    constexpr u64 kGoldenRatio = 0x9e3779b97f4a7c15;
    int* lock = &locks[(reinterpret_cast<u64>(run) * kGoldenRatio >> 32) % kBiasLocks].is_held;
    while (__atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE) != 0) {
      while (__atomic_load_n(lock, __ATOMIC_RELAXED) != 0) {
      }
    }
    return lock;
  }

  static void add_run(double* run, i64 stride, const Sums* totals, int keys) {
    int key = 0;
    for (; stride == 1 && key + kLanes <= keys; key += kLanes)
      store_lanes<kLanes>(run + key, load_lanes<kLanes>(run + key) + totals[key / kLanes]);
#pragma clang loop unroll(disable) vectorize(disable)
    for (; key < keys; ++key) run[key * stride] += reinterpret_cast<const double*>(totals)[key];
  }
};

}  // namespace structjit::kernels
