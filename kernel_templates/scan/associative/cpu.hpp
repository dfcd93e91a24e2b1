#pragma once

#include "kit/cpu/entry.hpp"
#include "scan/associative/combiner.hpp"
#include "scan/recurrence.hpp"

namespace structjit::kernels {

/// One pass of a user's scan. A block walks the tiles of one segment of `kSequences` sequences.
///
/// A tile has `kWidth` lanes, over which the compiler vectorises the user's function. Each is
/// `kSpan` consecutive steps of one sequence, so few sequences have several lanes each. The lanes
/// are reduced to runs, those are chained, and each lane takes its steps again from its prefix.
/// If `kReduces`, it only writes the segment's total.
template <class Config>
class AssociativeScan {
  using Math = Combiner<Config>;
  using Data = typename Math::Data;
  using Base = typename Math::Base;
  using Output = typename Math::Output;
  using Run = typename Math::Run;

  static constexpr int kValues = Config::kValues;
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kSpan = Config::kSpan;
  static constexpr int kSequences = Config::kSequences;
  static constexpr int kTileSteps = kWidth / kSequences * kSpan;

 public:
  using Arguments = AssociativeArguments;

  static void run(const Arguments& arguments, i64 block) {
    const i64 groups = (arguments.sequences + kSequences - 1) / kSequences;
    AssociativeScan(arguments, block % groups * kSequences).walk(static_cast<int>(block / groups));
  }

 private:
  using Plane = Base[kSpan][kWidth];

  /// A sequence's runs so far, joined in two levels: one at a time, float would lose them.
  class Total {
   public:
    bool is_empty() const { return count_ == 0; }
    const Run& get() const { return total_; }

    void add(const Math& math, const Run& run) {
      constexpr int kGroup = 256;
      const bool starts_group = count_ % kGroup == 0;
      if (starts_group) earlier_groups_ = total_;
      group_ = starts_group ? run : math.join(group_, run);
      total_ = count_++ < kGroup ? group_ : math.join(earlier_groups_, group_);
    }

   private:
    i64 count_ = 0;
    Run earlier_groups_{};
    Run group_{};
    Run total_{};
  };

  AssociativeScan(const Arguments& arguments, i64 first)
      : arguments_(arguments),
        first_sequence_(first),
        count_(static_cast<int>(smallest<i64>(kSequences, arguments.sequences - first))),
        is_one_strip_(kSequences == kWidth &&
                      first % arguments.extents[0] + count_ <= arguments.extents[0]),
        math_(arguments.captures) {
    for (int i = 0; i < count_; ++i) sequences_[i] = Sequence(arguments, first + i);
  }

  void walk(int segment) {
    for (int i = 0; i < count_ && !Config::kReduces; ++i) {
      for (int earlier = 0; earlier < segment; ++earlier) totals_[i].add(math_, stored(i)[earlier]);
    }
    const i64 begin = segment * arguments_.segment_steps;
    const i64 end = smallest(begin + arguments_.segment_steps, arguments_.length);
    for (first_step_ = begin; first_step_ < end; first_step_ += kTileSteps) {
      load();
      reduce();
      chain();
      if constexpr (!Config::kReduces) finish();
    }
    for (int i = 0; i < count_ && Config::kReduces; ++i) stored(i)[segment] = totals_[i].get();
    math_.flush();
  }

  Run* stored(int sequence) const {
    return static_cast<Run*>(arguments_.totals) +
           (first_sequence_ + sequence) * arguments_.segments;
  }

  i64 first_step_of(int lane) const { return first_step_ + lane / kSequences * kSpan; }

  /// Calls `visit(element, step, lane)`, in the order of the operand's memory where it can.
  template <class T, class Visit>
  void for_each_element(const ScanOperand& operand, const Visit& visit) const {
    const i64 stride = operand.time_stride;
    if (is_one_strip_ && operand.strides[0] == 1) {
      T* const start = sequences_[0].template start<T>(operand) + first_step_ * stride;
      for (int i = 0, steps = held(0), lanes = count_; i < steps; ++i) {
        for (int lane = 0; lane < lanes; ++lane) visit(start[i * stride + lane], i, lane);
      }
      return;
    }
    for (int lane = 0; lane < kWidth; ++lane) {
      const int steps = held(lane);
      if (steps == 0) continue;
      T* const start =
          sequences_[lane % kSequences].template start<T>(operand) + first_step_of(lane) * stride;
      for (int i = 0; i < steps; ++i) visit(start[i * stride], i, lane);
    }
  }

  template <class T>
  void read(const ScanOperand& operand, Plane& plane) const {
    if (operand.data == nullptr) {
      __builtin_memset(plane, 0, sizeof(Plane));
    } else {
      for_each_element<T>(operand, [&](T own, int i, int lane) { plane[i][lane] = widen(own); });
    }
  }

  int held(int lane) const { return smallest(left_[lane], kSpan); }

  void load() {
    for (int lane = 0; lane < kWidth; ++lane) {
      const i64 left = lane % kSequences < count_ ? arguments_.length - first_step_of(lane) : 0;
      left_[lane] = static_cast<int>(clamp<i64>(left, 0, kSpan + 1));
    }
    for (int value = 0; value < kValues; ++value) {
      read<Data>(arguments_.x[value], x_[value]);
      if constexpr (Math::kAdjoint) {
        read<Base>(arguments_.previous[value], previous_[value]);
        read<Data>(arguments_.grad_y[value], grad_y_[value]);
      }
    }
  }

  [[gnu::always_inline]] typename Math::Step step_at(int i, int lane) const {
    typename Math::Step step{};
#pragma unroll
    for (int value = 0; value < kValues; ++value) {
      step.x[value] = x_[value][i][lane];
      if constexpr (Math::kAdjoint) {
        step.previous[value] = previous_[value][i][lane];
        step.grad_y[value] = grad_y_[value][i][lane];
      }
    }
    step.starts_sequence = i == left_[lane] - 1;
    return step;
  }

  Run run_in(int lane) const {
    Run run;
#pragma unroll
    for (int i = 0; i < Math::kRunSize; ++i) run[i] = runs_[i][lane];
    return run;
  }

  void set_run(int lane, const Run& run) {
#pragma unroll
    for (int i = 0; i < Math::kRunSize; ++i) runs_[i][lane] = run[i];
  }

  /// Calls `visit(step, lane)` for the steps that exist. The first lane has the most, and the last
  /// the fewest.
  template <class Visit>
  [[gnu::always_inline]] void for_each_step(int begin, int end, const Visit& visit) {
    // Masked stores are slow, so the steps that every lane has go without.
    const int in_all = smallest(end, left_[kWidth - 1]);
    for (int i = begin; i < in_all; ++i) {
#pragma clang loop vectorize(enable)
      for (int lane = 0; lane < kWidth; ++lane) [[clang::always_inline]]
        visit(i, lane);
    }
    for (int i = largest(begin, in_all); i < smallest(end, left_[0]); ++i) {
#pragma clang loop vectorize(enable)
      for (int lane = 0; lane < kWidth; ++lane) {
        if (i < left_[lane]) [[clang::always_inline]]
          visit(i, lane);
      }
    }
  }

  void reduce() {
    for_each_step(0, 1, [&](int i, int lane) { set_run(lane, math_.run_of(step_at(i, lane))); });
    for_each_step(1, kSpan, [&](int i, int lane) {
      set_run(lane, math_.join(run_in(lane), math_.run_of(step_at(i, lane))));
    });
  }

  /// Replaces each lane's run by the prefix before it.
  void chain() {
    for (int lane = 0; lane < kWidth; ++lane) {
      if (left_[lane] == 0) continue;
      Total& total = totals_[lane % kSequences];
      const Run own = run_in(lane);
      is_first_[lane] = total.is_empty();
      set_run(lane, total.get());
      total.add(math_, own);
    }
  }

  void finish() {
    for_each_step(0, kSpan, [&](int i, int lane) {
      Run prefix = run_in(lane);
      const auto output = math_.advance(prefix, i == 0 && is_first_[lane] != 0, step_at(i, lane));
      set_run(lane, prefix);
#pragma unroll
      for (int value = 0; value < kValues; ++value) x_[value][i][lane] = output[value];
    });
    for (int value = 0; value < kValues; ++value) {
      if (arguments_.output[value].data == nullptr) continue;
      for_each_element<Output>(arguments_.output[value], [&](Output& to, int i, int lane) {
        to = narrow<Output>(x_[value][i][lane]);
      });
    }
  }

  const Arguments& arguments_;
  i64 first_sequence_;
  int count_;
  bool is_one_strip_;  ///< The lanes are neighbours along the innermost batch axis.
  Math math_;
  Sequence sequences_[kSequences];
  Total totals_[kSequences];

  // The tile.
  i64 first_step_ = 0;
  int left_[kWidth];  ///< The steps to the sequence's end, counted up to one past the span.
  int is_first_[kWidth]{};
  alignas(64) Base runs_[Math::kRunSize][kWidth];
  alignas(64) Plane x_[kValues];
  Plane previous_[Math::kAdjoint ? kValues : 1];
  Plane grad_y_[Math::kAdjoint ? kValues : 1];
};

}  // namespace structjit::kernels
