#pragma once

#include "attention/tile.hpp"
#include "kit/user/gradients.hpp"

// The functions of a score and of a mask, as every tier and the CPU evaluate them.
namespace structjit::kernels {

/// Where a score lies. `i` and `j` count from the start of the sequence.
struct ScorePosition {
  int b;
  int h;
  int i;
  int j;
  /// Given apart, so that the compiler can see which scores of a fragment share it.
  int i_minus_j;

  /// `row` is one of the tile's own tokens, and `column` one that streams past it.
  template <class Config>
  static ScorePosition of(const Tile& tile, int head, int row, int column, int row_minus_column) {
    constexpr bool kRowsAreKeys = requires { requires Config::kKvResident; };
    const int sequence = static_cast<int>(tile.queries.batch);
    if constexpr (kRowsAreKeys) return {sequence, head, column, row, -row_minus_column};
    // A paged call's queries are the end of a longer sequence.
    const int cached = Config::kPaged ? largest(tile.band.diagonal(0), 0) : 0;
    return {sequence, head, row + cached, column, row_minus_column + cached};
  }
};

/// A user's function never sees padding, which takes the place of the last token.
inline int existing_token(int token, int length) { return smallest(token, largest(length - 1, 0)); }

/// tanh(x), for x = score / softcap. The result is in units of the cap.
template <class Data>
struct SoftCap {
  template <class Real>
  static Real call(Real x) {
#ifdef __CUDACC__
    // The instruction is good to 11 bits, which is enough for bf16 alone.
    if constexpr (kSame<Data, BFloat>) {
      const float y = tanh_approx(user::detach(x));
      if constexpr (user::kIsDual<Real>) return {y, x.times(1 - y * y)};
      return y;
    }
#endif
    return user::tanh(x);
  }
};

/// score - slope * |distance|, for a score of `x` times `unit`. Both passes must round it alike.
struct Alibi {
  static float call(float x, float unit, float slope, float distance) {
#ifdef __CUDACC__
    return fmaf(x, unit, -__fmul_rn(slope, fabsf(distance)));
#else
    const float score = x * unit;
    return score - slope * __builtin_fabsf(distance);
#endif
  }
  static user::Dual<float> call(user::Dual<float> x, float unit, float slope, float distance) {
    return {call(x.value, unit, slope, distance), x.slope};
  }
};

/// From a dot product to a logit: the scale, and then the soft cap, ALiBi and the user's function.
/// On dual numbers it also gives the derivative by the scaled score.
template <class Config>
class ScoreMod {
  using Dual = user::Dual<float>;
  using Function = typename Config::ScoreMod;

 public:
  /// Whether `apply` gives whole logits, to which a bias can be added.
  static constexpr bool kIsScaled = Config::kAlibi || Config::kHasScoreMod || Config::kHasBias;
  static constexpr bool kIsIdentity = !Config::kSoftcap && !kIsScaled;

  /// What a score's functions take besides it.
  struct Inputs {
    ScorePosition position;
    float alibi_slope;
    float distance;  ///< From the diagonal.
  };

  ScoreMod() = default;
  explicit ScoreMod(const AttentionArguments& arguments)
      : arguments_(&arguments),
        inner_(Config::kSoftcap ? arguments.scale / arguments.softcap : 1),
        outer_(Config::kSoftcap ? arguments.softcap : arguments.scale) {}

  /// A logit is this times the result of `apply`. A GPU folds it into the exponential's
  /// multiply-add.
  float unit() const { return kIsScaled ? 1 : outer_; }

  template <class Real>
  Real apply(float dot, const Inputs& inputs) const {
    const Real score = built_in<Real>(dot, inputs);
    if constexpr (Config::kHasScoreMod) {
      const auto [b, h, i, j, i_minus_j] = inputs.position;
      return user::evaluate<Function, Real>(captures(), score, b, h, i, j, i_minus_j);
    }
    return score;
  }

  /// From the gradient of one logit to those of the elements that the user's function reads.
  template <class Gradients>
  auto differentiate(Gradients& gradients, float gradient, float dot, const Inputs& inputs) const {
    const Dual score = built_in<float>(dot, inputs);
    const ScorePosition at = inputs.position;
    return gradients.differentiate(captures(), gradient, [&](auto& context) {
      return Function::template call<Dual>(context, score, at.b, at.h, at.i, at.j, at.i_minus_j);
    });
  }

 private:
  const Captures& captures() const { return functions_of(*arguments_).score_mod; }

  template <class Real>
  Real built_in(float dot, const Inputs& inputs) const {
    const auto with_slope = [](float value, [[maybe_unused]] float slope) -> Real {
      if constexpr (user::kIsDual<Real>) return {value, slope};
      return value;
    };
    Real x = with_slope(Config::kSoftcap ? dot * inner_ : dot, 1);
    if constexpr (Config::kSoftcap) x = SoftCap<typename Config::Data>::call(x);
    if constexpr (Config::kAlibi)
      return Alibi::call(x, outer_, inputs.alibi_slope, inputs.distance);
    if constexpr (kIsScaled) {
      if constexpr (user::kIsDual<Real>) return {x.value * outer_, x.slope};
      return user::detach(x) * outer_;
    }
    return x;
  }

  const AttentionArguments* arguments_;
  float inner_;
  float outer_;
};

/// What is added to a logit, after the score's functions. A boolean says whether the key is seen.
template <class Config>
float bias_at(const AttentionArguments& arguments, ScorePosition at) {
  using Bias = typename Config::Bias;
  const HeadTensor& bias = arguments.bias;
  if constexpr (kSame<Bias, bool>) {
    return bias.row<const u8>(at.b, at.h, at.i)[at.j * bias.stride] != 0 ? 0 : -infinity();
  } else {
    return widen(bias.row<const Bias>(at.b, at.h, at.i)[at.j * bias.stride]);
  }
}

template <class Config>
void add_to_bias_gradient(const AttentionArguments& arguments, ScorePosition at, float gradient) {
  const HeadTensor& sums = arguments.bias_sums;
  user::atomic_add(sums.row<SumOf<Config::kSummation>>(at.b, at.h, at.i) + at.j * sums.stride,
                   static_cast<TermOf<Config::kSummation>>(gradient));
}

/// Only the kernel that gives the keys' gradient scatters those of the captures.
template <class Config, bool kScatters>
using ScoreGradients =
    user::CaptureGradients<Conditional<kScatters, typename Config::ScoreMod, user::NoFunction>,
                           float, Config::kSummation>;

template <class Config>
bool mask_keeps(const AttentionArguments& arguments, ScorePosition at) {
  return user::evaluate<typename Config::MaskMod, float>(functions_of(arguments).mask_mod, at.b,
                                                         at.h, at.i, at.j);
}

/// The partial blocks that one head of a tile meets.
template <class Config>
class PartialLine {
  static constexpr bool kRowsAreKeys = requires { requires Config::kKvResident; };

 public:
  PartialLine(const AttentionArguments& arguments, const Tile& tile, int query_head)
      : arguments_(arguments),
        matrix_(static_cast<int>(tile.queries.batch) * partial().batch_stride +
                query_head * partial().head_stride),
        first_row_(tile.tokens.begin) {}

  /// That of the block which holds the token `column`.
  int slot_of(int column) const {
    if constexpr (!Config::kHasMaskMod) {
      return kNotPartial;
    } else {
      const u32 rows = arguments_.by_query.row_blocks;
      const u32 columns = arguments_.by_key.row_blocks;
      const u32 query = u32(kRowsAreKeys ? column : first_row_) / Config::kBlock;
      const u32 key = u32(kRowsAreKeys ? first_row_ : column) / Config::kBlock;
      if (query >= rows || key >= columns) return kNotPartial;
      return partial().slots[(matrix_ * rows + query) * columns + key];
    }
  }

  /// Null unless the slot has bits.
  const u32* bits_in(int slot) const {
    if (u32(slot) >= u32(partial().capacity)) return nullptr;
    return partial().bits + (matrix_ * partial().capacity + slot) * words_of_block(Config::kBlock) +
           (kRowsAreKeys ? Config::kBlock : 0) * kWordsInRow;
  }

 private:
  const PartialBlocks& partial() const { return functions_of(arguments_).partial; }

  const AttentionArguments& arguments_;
  int matrix_;
  int first_row_;
};

/// The partial blocks among the pieces of a Walk's step.
template <int kPieces>
struct PartialPieces {
  const u32* bits[kPieces];  ///< Those of the block's first row, or null if it has none.
  u32 partial;               ///< A bit for each piece.

  template <class Line, class Step>
  static PartialPieces of(const Line& line, const Step& step) {
    PartialPieces pieces{};
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const int slot = line.slot_of(step.first[i]);
      if (slot == kNotPartial) continue;
      pieces.partial |= 1U << i;
      pieces.bits[i] = line.bits_in(slot);
    }
    return pieces;
  }

  bool is_partial() const { return partial != 0; }
};

}  // namespace structjit::kernels
