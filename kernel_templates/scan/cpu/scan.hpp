#pragma once

#include "kit/cpu/entry.hpp"
#include "scan/cpu/interior.hpp"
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
      sequence_end_ = smallest(sequence_end_, piece.steps_left(arguments));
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
  /// The steps that every piece has. The gradient of c also reads the step after each.
  i64 common_steps() const {
    const i64 steps = sequence_end_ - Config::kGradC;
    return Config::kSegment > 0 ? smallest<i64>(steps, Config::kSegment) : steps;
  }
  const Cursor<Data>& inputs() const { return inputs_; }
  const Cursor<Coefficient>& coefficients() const { return coefficients_; }
  Value constant_factor() const { return constant_factor_; }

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
      const i64 left = lanes_.piece(lane).steps_left(*arguments_) - first;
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
/// and has `take_tile(first)` and `finish()`. One of rows may have `take_interior()` too.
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
      if constexpr (requires { passes[0].take_interior(); }) {
        if (first == 0) first += passes[0].take_interior();
      }
    }
    for (int vector = 0; vector < vectors; ++vector) passes[vector].finish();
  }
};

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
  static constexpr int kWidth = Config::kWidth;
  using Inputs = Streams<Config, Data>;
  using Factors = Streams<Config, typename Math::Coefficient>;
  using Gradients = Streams<Config, Gradient>;
  static constexpr bool kSumsGradient = Config::kGradC && Math::kConstant;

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

  /// Takes the interior after the first tile, and returns its steps. Stores past the cache must
  /// fill a line at a time, so they keep to tiles. So does bf16, which measures faster there.
  i64 take_interior()
    requires(Config::kStrip == 0 && !Config::kBypassCache && !kSame<Data, BFloat>)
  {
    const i64 end = reader_.common_steps() / kSpan * kSpan;
    bool adjacent = Inputs::are_adjacent(reader_.inputs()) && Inputs::are_adjacent(outputs_);
    if constexpr (!Math::kConstant) adjacent &= Factors::are_adjacent(reader_.coefficients());
    if constexpr (Config::kGradC) {
      adjacent &=
          Inputs::are_adjacent(y_) && (kSumsGradient || Gradients::are_adjacent(gradients_));
    }
    if (!adjacent || end <= kSpan) return 0;
    // A stagger adds steps, which must be few beside the others.
    const bool staggered =
        end >= kWidth * (kWidth - 1) * kStagger && Inputs::need_stagger(outputs_);
#pragma nounroll
    for (int number = 0; number < Stretch<kWidth>::count(staggered); ++number) {
      take_stretch(Stretch<kWidth>(kSpan, end, staggered, number));
    }
    return end - kSpan;
  }

  void finish() const {
    const ScanArguments& arguments = reader_.arguments();
    reader_.for_each_lane([&](int lane, Piece<Config> piece, const Sequence& sequence) {
      if (piece.is_last(arguments)) sequence.write<Data>(arguments.leaving, get_lane(state_, lane));
      if constexpr (kSumsGradient) {
        sequence.start<Gradient>(arguments.grad_c)[piece.segment * arguments.grad_c.time_stride] =
            get_lane(gradient_sum_.total(), lane);
      }
    });
    if (Config::kBypassCache) finish_bypassing_stores();
  }

 private:
  [[gnu::always_inline]] void take_stretch(const Stretch<kWidth>& stretch) {
    static_assert(kStagger % kSpan == 0);
    Data spare_outputs[kStagger];
    Gradient spare_gradients[kStagger];
    const Inputs inputs(reader_.inputs(), stretch);
    const Factors coefficients(reader_.coefficients(), stretch);
    const Inputs outputs(outputs_, stretch, &spare_outputs);
    const Inputs y = Config::kGradC ? Inputs(y_, stretch) : Inputs();
    const Gradients gradients =
        Config::kGradC ? Gradients(gradients_, stretch, &spare_gradients) : Gradients();
    const Value constant_factor = reader_.constant_factor();
    Value state = state_;
    auto gradient_sum = gradient_sum_;
    for (i64 first = 0; first < stretch.steps; first += kSpan) {
      inputs.prefetch(first);
      if constexpr (!Math::kConstant) coefficients.prefetch(first);
      if constexpr (Config::kGradC) y.prefetch(first);
      Value sum(0);
#pragma nounroll
      for (i64 step = first; step < first + kSpan; step += kWidth) {
        Value factors[kWidth];
        Value values[kWidth];
        if constexpr (!Math::kConstant) coefficients.load(step, factors);
        inputs.load(step, values);
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          factors[i] = Math::kConstant ? constant_factor : Math::factor(factors[i]);
          values[i] = Math::emit(state, factors[i], values[i]);
        }
        outputs.store(step, values);
        if constexpr (Config::kGradC) {
          Value terms[kWidth];
          y.load(step + 1, terms);
#pragma unroll
          for (int i = 0; i < kWidth; ++i) {
            terms[i] = Math::coefficient_gradient(terms[i], factors[i], values[i]);
            sum = sum + terms[i];
          }
          if constexpr (!kSumsGradient) gradients.store(step, terms);
        }
      }
      if constexpr (kSumsGradient) {
#pragma unroll
        for (int lane = 0; lane < kWidth; ++lane) {
          if (stretch.idle[lane]) set_lane(sum, lane, Wide<Data>(0));
        }
        gradient_sum.add(sum);
      }
    }
    if constexpr (kSumsGradient) gradient_sum_ = gradient_sum;
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      if (!stretch.idle[lane]) set_lane(state_, lane, get_lane(state, lane));
    }
  }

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

// Too few sequences to fill the lanes and the cores are cut into segments. Two kernels then come
// before the scan: one folds each segment into a run, and one chains the runs to find its start.

/// Smaller gains become 0, or they would stick at a subnormal, on which many CPUs are very slow.
template <class Real>
inline constexpr Real kFlushedGain = kSame<Real, float> ? 0x1p-100 : 0x1p-960;

template <class Config>
class SummaryPass {
  using Math = Recurrence<Config, Config::kWidth>;
  using Value = typename Math::Value;
  using Run = typename Math::Run;

 public:
  SummaryPass() = default;
  explicit SummaryPass(const Reader<Config>& reader) : reader_(reader), run_(Run::empty()) {}

  [[gnu::always_inline]] void take_tile(i64 first) {
    typename Reader<Config>::Tile factors;
    typename Reader<Config>::Tile inputs;
    reader_.load(first, factors, inputs);
    Run run = run_;
#pragma unroll
    for (int i = 0; i < Config::kSpan; ++i) {
      guard_.watch_next_gain(factors[i]);
      run = run.then_step(factors[i], inputs[i]);
    }
    guard_.watch_state(run.offset);
    run_ = run;
    flush_tiny_gain();
  }

  void finish() const {
    reader_.for_each_lane([&](int lane, Piece<Config> piece, const Sequence&) {
      const Run run = guard_.tripped(lane) ? Run::unsafe() : run_;
      auto& exchange = piece.exchange(reader_.arguments());
      exchange.gain = get_lane(run.gain.rounded, lane);
      if constexpr (Math::kCompensated) exchange.gain_error = get_lane(run.gain.error, lane);
      exchange.offset = get_lane(run.offset, lane);
    });
  }

 private:
  void flush_tiny_gain() {
    using Reals = Vector<typename Math::Real, Config::kWidth>;
    const Reals tiny(kFlushedGain<typename Math::Real>);
    const Reals keep = magnitude(run_.gain.rounded) < tiny ? Reals(0) : Reals(1);
    const auto flush = [&](Value& value) {
      if constexpr (kIsComplex<Value>) {
        value = {value.re * keep, value.im * keep};
      } else {
        value = value * keep;
      }
    };
    flush(run_.gain.rounded);
    if constexpr (Math::kCompensated) flush(run_.gain.error);
  }

  Reader<Config> reader_;
  Run run_;
  typename Math::Guard guard_;
};

template <class Config>
using Summarize = TileLoop<Config, SummaryPass<Config>>;

/// A block is one sequence.
template <class Config>
class Chain {
  static_assert(!Config::kVarlen);
  using Math = Recurrence<Config, 1>;
  using Data = typename Math::Data;
  using Value = typename Math::Value;

 public:
  using Arguments = ScanArguments;

  static void run(const Arguments& arguments, i64 block) {
    const Sequence sequence(arguments, block);
    Value state = as_value(sequence.read<Data>(arguments.entering));
    for (Piece<Config> piece{block, 0};; ++piece.segment) {
      auto& exchange = piece.exchange(arguments);
      exchange.start = get_lane(state, 0);
      if (piece.is_last(arguments)) return;

      typename Math::Run run{Math::Gain::of(as_value(exchange.gain)), as_value(exchange.offset)};
      if constexpr (Math::kCompensated) run.gain.error = as_value(exchange.gain_error);
      typename Math::Guard guard;
      guard.watch_state(state);
      guard.watch_run(run);
      const Value after = run.apply(state);
      // What a flushed gain drops counts only if nothing much larger was added, and may grow back.
      constexpr auto kNoticed = kFlushedGain<typename Math::Real> * 0x1p60F;
      const bool lost = magnitude(after)[0] < magnitude(state)[0] * kNoticed;
      state = guard.tripped() || lost ? take_steps(arguments, sequence, piece, state) : after;
    }
  }

 private:
  static Value as_value(Wide<Data> element) {
    Value value;
    set_lane(value, 0, element);
    return value;
  }

  static Value take_steps(const Arguments& arguments, const Sequence& sequence, Piece<Config> piece,
                          Value state) {
    const auto* inputs = sequence.start<Data>(arguments.input);
    const auto* stored = sequence.start<typename Math::Coefficient>(arguments.c);
    const bool skips_first = !Config::kBackward && arguments.entering.data == nullptr;
    const i64 first = piece.first_step(arguments);
    for (i64 step = first; step < first + Config::kSegment; ++step) {
      const Value factor = Math::factor(as_value(widen(stored[step * arguments.c.time_stride])));
      state = Math::advance(state, step == 0 && skips_first ? Value(0) : factor,
                            as_value(widen(inputs[step * arguments.input.time_stride])));
    }
    return state;
  }
};

}  // namespace structjit::kernels
