#pragma once

#include "fft/cuda/tensor_core/exchange.hpp"

namespace structjit::kernels {

/// Writes a warp's Energies for each of its signals in turn.
template <class Config>
class EnergyLog {
  using Exchange = TileExchange<Config>;
  static constexpr int kWarps = Exchange::kCluster * Exchange::kWarps;
  /// The four sums end up in the quarters of the warp. This lane has the fifth member.
  static constexpr u32 kFifthLane = 17;

 public:
  EnergyLog(const TensorCoreArguments& arguments, i64 first, int count)
      : to_(reinterpret_cast<float*>(arguments.energies + (first - lag()) * kWarps +
                                     Exchange::rank() * Exchange::kWarps + Exchange::warp()) +
            (lane_index() == kFifthLane ? 4 : lane_index() / 8)),
        count_(lane_index() == kFifthLane || lane_index() % 8 == 0 ? count : 0) {}

  /// `own` has the lane's parts. The input and the spectrum are those of `signal`, and the rest are
  /// of the one before.
  void write(const Energies& own, int signal) {
    float sum = halve(halve(own.input, own.product, 16), halve(own.spectrum, own.output, 16), 8);
#pragma unroll
    for (int bit = 4; bit > 0; bit /= 2) sum += shuffle_xor(sum, bit);
    const float strongest = __uint_as_float(warp_max(__float_as_uint(own.strongest)));
    store_if(signal - lag() < count_, to_, lane_index() == kFifthLane ? strongest : sum);
    advance_pointer(to_, kWarps * sizeof(Energies));
  }

 private:
  static u32 lag() { return lane_index() / 16; }

  /// Of two lanes that differ in `bit`, one gets the sum of `low` and the other that of `high`.
  static float halve(float low, float high, u32 bit) {
    const bool is_high = (lane_index() & bit) != 0;
    const float sent = is_high ? low : high;
    return (is_high ? high : low) + shuffle_xor(sent, bit);
  }

  float* to_;
  u32 count_;
};

}  // namespace structjit::kernels
