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
  EnergyLog(const TensorCoreArguments& arguments, i64 first)
      : to_(reinterpret_cast<float*>(arguments.energies + first * kWarps +
                                     Exchange::rank() * Exchange::kWarps + Exchange::warp()) +
            (lane_index() == kFifthLane ? 4 : lane_index() / 8)) {}

  /// `own` has the lane's parts. Without a branch, the shuffles overlap the work around them.
  void write_if(bool condition, const Energies& own) {
    float sum = halve(halve(own.input, own.product, 16), halve(own.spectrum, own.output, 16), 8);
#pragma unroll
    for (int bit = 4; bit > 0; bit /= 2) sum += shuffle_xor(sum, bit);
    const float strongest = __uint_as_float(warp_max(__float_as_uint(own.strongest)));
    // The lanes of a quarter all store the same value.
    store_if(condition, to_, lane_index() == kFifthLane ? strongest : sum);
    advance_pointer(to_, condition ? kWarps * sizeof(Energies) : 0);
  }

 private:
  /// Of two lanes that differ in `bit`, one gets the sum of `low` and the other that of `high`.
  static float halve(float low, float high, u32 bit) {
    const bool is_high = (lane_index() & bit) != 0;
    const float sent = is_high ? low : high;
    return (is_high ? high : low) + shuffle_xor(sent, bit);
  }

  float* to_;
};

}  // namespace structjit::kernels
