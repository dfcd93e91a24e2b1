#pragma once

#include "attention/cpu/row_lanes.hpp"

namespace structjit::kernels {

/// e^x for x up to about 0. What is too small to count becomes 0, so that no product with it is
/// subnormal, which would be slow.
template <int N>
Vector<float, N> softmax_exp(Vector<float, N> x) {
  using Value = Vector<float, N>;
  constexpr float kRounder = 0x1.8p23F + 127;  // Adding it leaves the exponent in the low bits.
  const Value shifted = x * kLog2OfE + kRounder;
  const Value r = x * kLog2OfE - (shifted - kRounder);
  // A Chebyshev fit of 2^r on [-1/2, 1/2].
  Value series = r * 1.5461445e-4F + 1.3400428e-3F;
  series = series * r + 9.6180567e-3F;
  series = series * r + 5.5503272e-2F;
  series = series * r + 2.4022651e-1F;
  series = series * r + 6.9314721e-1F;
  series = series * r + 1;
  return x < -100 * kLogOf2 ? Value(0)
                            : series * bit_cast<Value>(bit_cast<Vector<u32, N>>(shifted) << 23);
}

/// Turns the dot products of one vector of a tile's rows into logits. Both passes round them alike,
/// so the weight of a key that dominates its row is exactly 1 in the backward pass, at any score.
template <class Config>
class Logits {
  static constexpr int kLanes = Config::kLanes;
  using Value = Vector<float, kLanes>;
  using Integers = Vector<int, kLanes>;

 public:
  struct Logit {
    Value value;
    Value slope;  ///< The derivative of the soft cap.
  };

  Logits() = default;

  /// A K tile gives the `query_head` that is being streamed. A Q tile has its own.
  Logits(const AttentionArguments& arguments, const Tile& tile, int vector, int query_head = -1)
      : inner_(Config::kSoftcap ? arguments.scale / arguments.softcap : 1),
        outer_(Config::kSoftcap ? arguments.softcap : arguments.scale) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto [head, token] = tile.row(vector * kLanes + lane);
      const Interval seen = tile.band.seen_by(token);
      begin_[lane] = seen.begin;
      end_[lane] = seen.end;
      if constexpr (Config::kAlibi) {
        diagonal_[lane] = tile.band.diagonal(token);
        alibi_[lane] = slope_of(arguments, tile.queries.batch, query_head < 0 ? head : query_head);
      }
    }
  }

  Logit of(Value dot, int column) const {
    Logit logit{dot * outer_, Value(1)};
    if constexpr (Config::kSoftcap) {
      const Value capped = hyperbolic_tangent<kLanes>(dot * inner_);
      logit = {capped * outer_, 1 - capped * capped};
    }
    if constexpr (Config::kAlibi) {
      logit.value -= alibi_ * magnitude(__builtin_convertvector(diagonal_ - column, Value));
    }
    return logit;
  }

  /// `value` in the rows that see `column`, and `otherwise` in the rest.
  Value where_seen(int column, Value value, float otherwise) const {
    return begin_ <= column && column < end_ ? value : Value(otherwise);
  }

 private:
  float inner_;
  float outer_;
  Integers begin_;
  Integers end_;
  Integers diagonal_;
  Value alibi_;
};

}  // namespace structjit::kernels
