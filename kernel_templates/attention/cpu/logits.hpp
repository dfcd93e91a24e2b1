#pragma once

#include "attention/dropout.hpp"
#include "attention/score_mod.hpp"
#include "kit/cpu/access.hpp"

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
///
/// The functions are written for one score, and the compiler vectorises the loop over the lanes.
template <class Config>
class Logits {
  static constexpr int kLanes = Config::kLanes;
  using Value = Vector<float, kLanes>;
  using Integers = Vector<int, kLanes>;
  using Mod = ScoreMod<Config>;
  using Bias = Conditional<kSame<typename Config::Bias, bool>, u8, typename Config::Bias>;
  static constexpr bool kRowsAreKeys = requires { requires Config::kKvResident; };

 public:
  struct Logit {
    Value value;
    Value slope;  ///< The derivative by the scaled score.
  };

  Logits() = default;

  /// A K tile gives the `query_head` that is being streamed. A Q tile has its own.
  Logits(const AttentionArguments& arguments, const Tile& tile, int vector, int query_head = -1)
      : arguments_(&arguments), tile_(&tile), mod_(arguments) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto [head, token] = tile.row(vector * kLanes + lane);
      const Interval seen = tile.band.seen_by(token);
      begin_[lane] = seen.begin;
      end_[lane] = seen.end;
      lanes_ += token < tile.tokens.end;
      tokens_[lane] = existing_token(token, tile.tokens.end);
      heads_[lane] = query_head < 0 ? head : query_head;
      if constexpr (Config::kAlibi)
        alibi_[lane] = slope_of(arguments, tile.queries.batch, heads_[lane]);
    }
    if constexpr (Config::kHasBias) find_bias();
    if constexpr (Config::kDropout) hash_rows();
  }

  /// `Real` is float, or a dual number for the slope too.
  template <class Real>
  [[gnu::always_inline]] Logit of(Value dot, int column) const {
    if constexpr (Mod::kIsIdentity) return {dot * mod_.unit(), Value(1)};
    const auto dots = bit_cast<Floats>(dot);
    Floats values;
    Floats slopes;
    for_each_lane([&](int lane) {
      const user::Dual<float> logit =
          mod_.template apply<Real>(dots.at[lane], inputs_of(lane, column));
      values.at[lane] = logit.value * mod_.unit();
      slopes.at[lane] = logit.slope;
    });
    Logit result{bit_cast<Value>(values), bit_cast<Value>(slopes)};
    if constexpr (Config::kHasBias) result.value += bias_of(column);
    return result;
  }

  /// `value` in the rows where dropout keeps `column`, and 0 in the others.
  [[gnu::always_inline]] Value drop(Value value, int column) const {
    if constexpr (!Config::kDropout) return value;
    return is_kept(dropout_, row_hashes_, column_hash_(column)) ? value : Value(0);
  }

  /// All ones in the rows that see `column`. If `partial`, the mask's function has a say.
  [[gnu::always_inline]] Integers sees(int column, bool partial) const {
    const Integers in_band = begin_ <= column && column < end_;
    if constexpr (Config::kHasMaskMod) {
      if (!partial) return in_band;
      int keeps[kLanes];
      for_each_lane([&](int lane) {
        keeps[lane] = -int{mask_keeps<Config>(*arguments_, inputs_of(lane, column).position)};
      });
      return in_band & bit_cast<Integers>(keeps);
    }
    return in_band;
  }

  /// Adds the `gradient` of these logits to those of the captures.
  template <class Gradients>
  void scatter(Gradients& gradients, Value gradient, Value dot, int column) const {
#pragma clang loop unroll(disable)
    for (int lane = 0; lane < lanes_; ++lane) {
      if (gradient[lane] != 0)
        gradients.add(
            mod_.differentiate(gradients, gradient[lane], dot[lane], inputs_of(lane, column)));
    }
  }

 private:
  struct Floats {
    float at[kLanes];
  };

  void find_bias() {
    const HeadTensor& bias = arguments_->bias;
    bias_stride_ = kRowsAreKeys ? bias.token_stride : bias.stride;
    for (int lane = 0; lane < kLanes; ++lane) {
      bias_[lane] = bias.row<const Bias>(tile_->queries.batch, heads_[lane], 0) +
                    tokens_[lane] * (kRowsAreKeys ? bias.stride : bias.token_stride);
    }
    bias_is_adjacent_ = kRowsAreKeys && bias.stride == 1 && lanes_ == kLanes;
  }

  /// As bias_at, with one conversion for all the lanes.
  [[gnu::always_inline]] Value bias_of(int column) const {
    Bias elements[kLanes];
    if (kRowsAreKeys && bias_is_adjacent_) {
      __builtin_memcpy(elements, bias_[0] + column * bias_stride_, sizeof(elements));
    } else {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) elements[lane] = bias_[lane][column * bias_stride_];
    }
    if constexpr (kSame<Bias, u8>) {
      const auto is_seen =
          __builtin_convertvector(bit_cast<Vector<u8, kLanes>>(elements), Integers);
      return is_seen != 0 ? Value(0) : Value(-infinity());
    } else {
      return load_lanes<kLanes>(elements);
    }
  }

  void hash_rows() {
    dropout_ = arguments_->dropout;
    const TokenHash of_keys = TokenHash::of_keys(*dropout_.seed);
    const auto of_queries = [&](int lane) {
      return TokenHash::of_queries(*dropout_.seed, tile_->queries.batch, heads_[lane]);
    };
    column_hash_ = kRowsAreKeys ? of_queries(0) : of_keys;
#pragma clang loop unroll(disable)
    for (int lane = 0; lane < kLanes; ++lane)
      row_hashes_[lane] = (kRowsAreKeys ? of_keys : of_queries(lane))(tokens_[lane]);
  }

  template <class Visit>
  [[gnu::always_inline]] static void for_each_lane(const Visit& visit) {
#pragma clang loop vectorize(assume_safety) vectorize_width(kLanes) unroll(disable)
    for (int lane = 0; lane < kLanes; ++lane) [[clang::always_inline]]
      visit(lane);
  }

  typename Mod::Inputs inputs_of(int lane, int column) const {
    return {ScorePosition::of<Config>(*tile_, heads_[lane], tokens_[lane], column,
                                      tokens_[lane] - column),
            alibi_[lane], static_cast<float>(tile_->band.diagonal(tokens_[lane]) - column)};
  }

  const AttentionArguments* arguments_;
  const Tile* tile_;
  Mod mod_;
  Integers begin_;
  Integers end_;
  int lanes_ = 0;  ///< Those that are not padding.
  int tokens_[kLanes];
  int heads_[kLanes];
  float alibi_[kLanes] = {};
  const Bias* bias_[Config::kHasBias ? kLanes : 1];  ///< Each row's, at the first column.
  i64 bias_stride_;
  bool bias_is_adjacent_;
  Dropout dropout_;
  Vector<u32, kLanes> row_hashes_;
  TokenHash column_hash_;
};

}  // namespace structjit::kernels
