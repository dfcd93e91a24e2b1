#pragma once

#include "kit/cpu/entry.hpp"
#include "scan/cpu/reader.hpp"

namespace structjit::kernels {

/// The linear recurrence, or its backward pass. Each lane is a plain loop over its own piece.
template <class Config>
class ScanPass {
  using Math = Recurrence<Config, Config::kWidth>;
  using Data = typename Math::Data;
  using Gradient = typename Math::Gradient;
  using Value = typename Math::Value;
  using Tile = typename Reader<Config>::Tile;
  template <class T>
  using Cursor = typename Reader<Config>::template Cursor<T>;
  static constexpr int kSpan = Config::kSpan;

 public:
  ScanPass() = default;
  explicit ScanPass(const Reader<Config>& reader) : reader_(reader), state_(0) {
    const ScanArguments& arguments = reader.arguments();
    outputs_ = reader.lanes().template cursor<Data>(arguments, arguments.output);
    if constexpr (Config::kGradC) {
      y_ = reader.lanes().template cursor<Data>(arguments, arguments.y);
      gradients_ = reader.lanes().template cursor<Gradient>(arguments, arguments.grad_c);
    }
    reader.for_each_lane([&](int lane, Piece<Config> piece, const Sequence& sequence) {
      set_lane(state_, lane,
               Config::kSegment > 0 ? piece.exchange(arguments).start
                                    : sequence.read<Data>(arguments.entering));
    });
  }

  [[gnu::always_inline]] void take_tile(i64 first) {
    Tile factors;
    Tile values;
    reader_.load(first, factors, values);
    Value state = state_;
#pragma unroll
    for (int i = 0; i < kSpan; ++i) values[i] = Math::emit(state, factors[i], values[i]);
    state_ = state;
    reader_.lanes().store(outputs_, first, values);
    if constexpr (Config::kGradC) take_gradients(first, factors, values);
  }

  void finish() const {
    const ScanArguments& arguments = reader_.arguments();
    reader_.for_each_lane([&](int lane, Piece<Config> piece, const Sequence& sequence) {
      if (piece.is_last(arguments)) sequence.write<Data>(arguments.leaving, get_lane(state_, lane));
      if constexpr (Config::kGradC && Math::kConstant) {
        sequence.start<Gradient>(arguments.grad_c)[piece.segment * arguments.grad_c.time_stride] =
            get_lane(gradient_sum_.total(), lane);
      }
    });
    if (Config::kBypassCache) finish_bypassing_stores();
  }

 private:
  [[gnu::always_inline]] void take_gradients(i64 first, const Tile& factors, const Tile& grad_x) {
    const ScanArguments& arguments = reader_.arguments();
    Tile terms;
    reader_.lanes().load(y_, first + 1, narrow<Data>(Wide<Data>(0)), terms);
    const bool has_initial = arguments.initial.data != nullptr;
    if (has_initial) {
      reader_.for_each_ending_lane(first, [&](int lane, int left) {
        const Sequence sequence(arguments, reader_.lanes().piece(lane).number);
        if (left > 0) set_lane(terms[left - 1], lane, sequence.read<Data>(arguments.initial));
      });
    }
#pragma unroll
    for (int i = 0; i < kSpan; ++i) {
      terms[i] = Math::coefficient_gradient(terms[i], factors[i], grad_x[i]);
    }
    reader_.for_each_ending_lane(first, [&](int lane, int left) {
      for (int i = has_initial ? left : largest(left - 1, 0); i < kSpan; ++i) {
        set_lane(terms[i], lane, Wide<Data>(0));
      }
    });

    if constexpr (Math::kConstant) {
      Value sum(0);
      for (const Value& term : terms) sum = sum + term;
      gradient_sum_.add(sum);
    } else {
      reader_.lanes().store(gradients_, first, terms);
    }
  }

  Reader<Config> reader_;
  Value state_;
  Cursor<Data> outputs_;
  Cursor<Data> y_;
  Cursor<Gradient> gradients_;
  CompensatedSum<Value> gradient_sum_;
};

template <class Config>
using Scan = TileLoop<Config, ScanPass<Config>>;

}  // namespace structjit::kernels
