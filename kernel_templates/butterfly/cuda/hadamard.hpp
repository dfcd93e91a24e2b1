#pragma once

#include "butterfly/arguments.hpp"
#include "butterfly/cuda/tile.hpp"
#include "butterfly/stages.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/ptx/memory.hpp"
#include "kit/tile/exchange.hpp"

namespace structjit::kernels {

/// One pass of the Hadamard transform. A position of the Tile is kWidth adjacent elements, and the
/// pass whose kShift is 0 takes the stages within those too.
///
/// The stages commute, so the highest go first and the next highest last. Neighbouring threads then
/// hold neighbouring memory both when they load and when they store.
template <class Config>
class Hadamard {
  using Input = typename Config::Input;
  using Output = typename Config::Output;
  using Real = RealOf<Input>;
  using Value = Vector<Real, Config::kWidth>;
  using Place = Tile<Config>;
  using Arithmetic = Radix<Value, Config::kRadixBits>;
  using Mover = Exchange<Value, Config::kRadixBits, Place::kThreads>;

  static constexpr int kHeld = Arithmetic::kHeld;
  static constexpr int kPack = Config::kPacked ? Config::kWidth : 1;
  static constexpr int kTopLow = Config::kTileBits - Config::kRadixBits;
  static constexpr int kLaterRounds = kTopLow > Place::kLowestBit
                                          ? (kTopLow - Place::kLowestBit - 1) /
                                                    largest(Config::kRadixBits, 1) +
                                                1
                                          : 0;
  static constexpr int kLastLow = kLaterRounds > 0
                                      ? Place::kLowestBit + (kLaterRounds - 1) * Config::kRadixBits
                                      : kTopLow;
  static constexpr int kStoreLow =
      (sizeof(Output) * Config::kWidth << kLastLow) >= 64 ? kLastLow : kTopLow;

 public:
  using Arguments = HadamardArguments;
  static constexpr int kThreads = Place::kThreads;
  static constexpr int kOccupancy = Config::kOccupancy;

  static void run(const Arguments& arguments) {
    const Place tile(blockIdx.x);
    const i64 row = i64{blockIdx.x / Place::kCount} * Config::kTeams + Place::team();
    Value values[kHeld];
    load(arguments, tile, row, values);
    if (Config::kPrefetch > 0 && row + Config::kPrefetch < arguments.rows) {
      for_each_pack<Input>(arguments.input, tile, row + Config::kPrefetch, kTopLow,
                           [](int, int, const Input* address) { prefetch_to_l2(address); });
    }

    Arithmetic::add_and_subtract(values, Place::kLowestBit - kTopLow, Config::kRadixBits);
#pragma unroll
    for (int round = 0; round < kLaterRounds; ++round) {
      const int low = Place::kLowestBit + round * Config::kRadixBits;
      Mover::move(values, round == 0 ? kTopLow : low - Config::kRadixBits, low);
      Arithmetic::add_and_subtract(values, 0, kTopLow - low);
    }
    Mover::move(values, kLastLow, kStoreLow);

    if (row >= arguments.rows) return;
    const auto scale = static_cast<Real>(arguments.scale);
    for_each_pack<Output>(arguments.output, tile, row, kStoreLow,
                          [&](int i, int lane, Output* address) {
                            Pack<Output, kPack> pack;
#pragma unroll
                            for (int j = 0; j < kPack; ++j)
                              pack.set(j, narrow<Output>(values[i][lane + j] * scale));
                            pack.store(address);
                          });
  }

 private:
  /// Calls `visit(held position, lane, address)`.
  template <class T, class Visit>
  static void for_each_pack(const Rows& tensor, const Place& tile, i64 row, int low,
                            const Visit& visit) {
    const i64 stride = Config::kPacked ? 1 : tensor.stride;
    T* start = static_cast<T*>(tensor.data) + row * tensor.row_stride +
               tile.first(low) * Config::kWidth * stride;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
#pragma unroll
      for (int lane = 0; lane < Config::kWidth; lane += kPack) {
        visit(i, lane, start + (Place::offset(low, i) * Config::kWidth + lane) * stride);
      }
    }
  }

  static void load(const Arguments& arguments, const Place& tile, i64 row, Value (&values)[kHeld]) {
    Pack<Input, kPack> packs[kHeld][Config::kWidth / kPack];
    if (Config::kTeams == 1 || row < arguments.rows) {
      for_each_pack<Input>(
          arguments.input, tile, row, kTopLow,
          [&](int i, int lane, const Input* address) { packs[i][lane / kPack].load(address); });
    }
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
#pragma unroll
      for (int lane = 0; lane < Config::kWidth; ++lane)
        values[i][lane] = widen(packs[i][lane / kPack].get(lane % kPack));
      constexpr int kWidthBits = log2_of(Config::kWidth);
      if (Config::kShift == 0)
        Radix<Real, kWidthBits>::add_and_subtract(values[i].lanes, 0, kWidthBits);
    }
  }
};

}  // namespace structjit::kernels
