#pragma once

#include "scan/cpu/lanes.hpp"
#include "scan/recurrence.hpp"

namespace structjit::kernels {

template <class Config>
using LanesOf = Conditional<(Config::kStrip > 0), ChannelLanes<Config>, RowLanes<Config>>;

/// Reads the factors and inputs of one vector of pieces, a tile at a time.
template <class Config>
class Reader {
  using Math = Recurrence<Config, Config::kWidth>;
  using Data = typename Math::Data;
  using Coefficient = typename Math::Coefficient;
  using Value = typename Math::Value;
  static constexpr int kSpan = Config::kSpan;

 public:
  using Tile = Value[kSpan];
  template <class T>
  using Cursor = typename LanesOf<Config>::template Cursor<T>;

  Reader() = default;
  Reader(const ScanArguments& arguments, i64 block, int vector)
      : arguments_(&arguments), lanes_(arguments, block, vector) {
    inputs_ = lanes_.template cursor<Data>(arguments, arguments.input);
    coefficients_ = lanes_.template cursor<Coefficient>(arguments, arguments.c);
    steps_ = 0;
    sequence_end_ = arguments.length;
    constant_factor_ = Value(0);
    for_each_lane([&](int lane, Piece<Config> piece, const Sequence& sequence) {
      steps_ = largest(steps_, piece.steps(arguments));
      sequence_end_ = smallest(sequence_end_, arguments.length - piece.first_step());
      if constexpr (Math::kConstant) {
        set_lane(constant_factor_, lane, widen(*sequence.start<Coefficient>(arguments.c)));
      }
    });
    if constexpr (Math::kConstant) constant_factor_ = Math::factor(constant_factor_);
  }

  const ScanArguments& arguments() const { return *arguments_; }
  const LanesOf<Config>& lanes() const { return lanes_; }
  /// Of the longest piece.
  i64 steps() const { return steps_; }

  /// Calls `visit(lane, piece, sequence)`.
  template <class Visit>
  void for_each_lane(const Visit& visit) const {
    for (int lane = 0; lane < lanes_.count(); ++lane) {
      const Piece<Config> piece = lanes_.piece(lane);
      visit(lane, piece, Sequence(*arguments_, piece.number));
    }
  }

  /// Calls `visit(lane, steps left)` for each lane whose sequence has ended by the tile's end.
  template <class Visit>
  void for_each_ending_lane(i64 first, const Visit& visit) const {
    if (first + kSpan < sequence_end_) [[likely]]
      return;
    for (int lane = 0; lane < lanes_.count(); ++lane) {
      const i64 left = arguments_->length - lanes_.piece(lane).first_step() - first;
      if (left <= kSpan) visit(lane, static_cast<int>(largest<i64>(left, 0)));
    }
  }

  /// Steps past a sequence's end leave the state as it is.
  [[gnu::always_inline]] void load(i64 first, Tile& factors, Tile& inputs) const {
    lanes_.load(inputs_, first, narrow<Data>(Wide<Data>(0)), inputs);
    if constexpr (Math::kConstant) {
      for (Value& factor : factors) factor = constant_factor_;
      for_each_ending_lane(first, [&](int lane, int left) {
        for (int i = left; i < kSpan; ++i) set_lane(factors[i], lane, Wide<Data>(1));
      });
    } else {
      lanes_.load(coefficients_, first, Math::neutral_coefficient(), factors);
      for (Value& factor : factors) factor = Math::factor(factor);
    }
    // With no state to multiply, the first coefficient may be anything, even NaN.
    if (!Config::kBackward && first == 0 && arguments_->entering.data == nullptr) [[unlikely]] {
      for (int lane = 0; lane < lanes_.count(); ++lane) {
        if (lanes_.piece(lane).segment == 0) set_lane(factors[0], lane, Wide<Data>(0));
      }
    }
  }

 private:
  const ScanArguments* arguments_;
  LanesOf<Config> lanes_;
  Cursor<Data> inputs_;
  Cursor<Coefficient> coefficients_;
  i64 steps_;
  i64 sequence_end_;  ///< The soonest among the lanes, counted from the start of their pieces.
  Value constant_factor_;
};

/// A kernel that takes every vector of a block through its tiles. A `Pass` is made from a Reader,
/// and has `take_tile(first)` and `finish()`.
template <class Config, class Pass>
struct TileLoop {
  using Arguments = ScanArguments;

  static void run(const Arguments& arguments, i64 block) {
    Pass passes[LanesOf<Config>::kVectors];
    const int vectors = LanesOf<Config>::vectors_in(arguments, block);
    i64 steps = 0;
    for (int vector = 0; vector < vectors; ++vector) {
      const Reader<Config> reader(arguments, block, vector);
      steps = reader.steps();
      passes[vector] = Pass(reader);
    }
    for (i64 first = 0; first < steps; first += Config::kSpan) {
      for (int vector = 0; vector < vectors; ++vector) passes[vector].take_tile(first);
    }
    for (int vector = 0; vector < vectors; ++vector) passes[vector].finish();
  }
};

}  // namespace structjit::kernels
