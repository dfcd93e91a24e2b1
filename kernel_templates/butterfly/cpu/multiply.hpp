#pragma once

#include "butterfly/arguments.hpp"
#include "butterfly/stages.hpp"
#include "kit/cpu/access.hpp"
#include "kit/cpu/entry.hpp"
#include "kit/epilogue/along_row.hpp"

namespace structjit::kernels {

/// An array of a worker, with a Value for each position.
template <class Value>
struct Positions {
  Value* slots;

  Value& operator[](int position) const { return slots[slot_of_position(position)]; }

  /// Indexed by the bits that are clear in `first`. Constant indices make constant offsets.
  Positions along_with(int first) const { return {&(*this)[first]}; }
};

/// Moves kRows rows of one stack to and from an array that has a vector for each position, with a
/// row in each lane. The array has kSize vectors, or kRows if that is more.
template <int kRows, int kSize>
class RowGroup {
 public:
  RowGroup(i64 first_row, i64 rows, i64 stack)
      : first_row_(first_row), count_(smallest<i64>(rows - first_row, kRows)), stack_(stack) {}

  i64 first_row() const { return first_row_; }

  /// What lies outside the tensor reads as 0.
  template <class T>
  void load(const Rows& tensor, Positions<Lanes<T, kRows>> values) const {
    const int whole = in_whole_squares(tensor);
    load_squares(start<T>(tensor, 0), tensor.row_stride, count_, whole, values);
    for (int position = whole; position < kSize; position += kRows) {
      T staged[kRows][kRows];
      for (int row = 0; row < count_; ++row) {
        stage(staged[row], 1, kRows, start<T>(tensor, position) + row * tensor.row_stride,
              tensor.stride, tensor.size - position, narrow<T>(Wide<T>(0)));
      }
      load_squares(staged[0], kRows, count_, kRows, values.along_with(position));
    }
  }

  template <class T>
  void store(const Rows& tensor, Positions<Lanes<T, kRows>> values) const {
    const int whole = in_whole_squares(tensor);
    store_squares(start<T>(tensor, 0), tensor.row_stride, count_, whole, values);
    for (int position = whole; position < tensor.size; position += kRows) {
      T staged[kRows][kRows];
      store_squares(staged[0], kRows, count_, kRows, values.along_with(position));
      for (int row = 0; row < count_; ++row) {
        unstage(staged[row], 1, start<T>(tensor, position) + row * tensor.row_stride, tensor.stride,
                smallest<i64>(tensor.size - position, kRows));
      }
    }
  }

  /// Asks for one cache line of the rows, numbered along each row in turn.
  template <class T>
  void prefetch(const Rows& tensor, u32 line) const {
    constexpr u32 kLine = kCacheLineBytes / sizeof(T);
    constexpr u32 kLines = (kSize + kLine - 1) / kLine;
    __builtin_prefetch(start<T>(tensor, line % kLines * kLine) + line / kLines * tensor.row_stride,
                       0, 2);
  }

 private:
  template <class T>
  T* start(const Rows& tensor, i64 position) const {
    return static_cast<T*>(tensor.data) + first_row_ * tensor.row_stride +
           stack_ * tensor.stack_stride + position * tensor.stride;
  }

  /// The leading positions that need no staging.
  int in_whole_squares(const Rows& tensor) const {
    return tensor.stride == 1 ? tensor.size / kRows * kRows : 0;
  }

  template <class T>
  [[gnu::noinline]] static void load_squares(const T* source, i64 row_stride, int rows,
                                             int positions, Positions<Lanes<T, kRows>> values) {
    for (int position = 0; position < positions; position += kRows) {
      Lanes<T, kRows> square[kRows];
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        square[row] = row < rows ? load_lanes<kRows>(source + row * row_stride + position)
                                 : Lanes<T, kRows>(0);
      }
      transpose<kRows>(square);
#pragma unroll
      for (int i = 0; i < kRows; ++i) values.along_with(position)[i] = square[i];
    }
  }

  template <class T>
  [[gnu::noinline]] static void store_squares(T* target, i64 row_stride, int rows, int positions,
                                              Positions<Lanes<T, kRows>> values) {
    for (int position = 0; position < positions; position += kRows) {
      Lanes<T, kRows> square[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) square[i] = values.along_with(position)[i];
      transpose<kRows>(square);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        if (row < rows) store_lanes<kRows>(target + row * row_stride + position, square[row]);
      }
    }
  }

  i64 first_row_;
  int count_;
  i64 stack_;
};

/// What one block of the grid does: some groups of rows of one stack, with a row in each vector
/// lane.
template <class Config>
struct Worker {
  using Twiddle = typename Config::Twiddle;
  using Element = Wide<Twiddle>;
  using Value = Lanes<Twiddle, Config::kRows>;
  using Array = Positions<Value>;
  using Arithmetic = Radix<Value, Config::kRadixBits, Config::kBase4>;

  static constexpr int kSize = 1 << Config::kSizeBits;
  static constexpr int kHeld = Arithmetic::kHeld;
  using Group = RowGroup<Config::kRows, kSize>;

  static constexpr Schedule schedule(bool reversed) {
    return {Config::kSizeBits, Config::kRadixBits, 0, Config::kSizeBits,
            Config::kDecreasing != reversed};
  }
  static constexpr int kRounds = schedule(false).rounds();

  ButterflyArguments arguments;
  i64 stack;
  i64 part;
  Value* work;

  Worker(const ButterflyArguments& given, i64 block)
      : arguments(given),
        stack(block % given.stacks),
        part(block / given.stacks),
        work(static_cast<Value*>(given.work) + block * given.work_size) {}

  Array array(i64 number) const {
    return {work + number * slot_of_position(largest(kSize, Config::kRows))};
  }

  /// Calls `visit(group, next group)`. Unless that is inlined, each store of a vector makes the
  /// compiler load the arguments again.
  template <class Visit>
  [[gnu::always_inline]] void for_each_group(const Visit& visit) const {
    const i64 groups = (arguments.rows + Config::kRows - 1) / Config::kRows;
    const auto group = [&](i64 number) {
      return Group(number * Config::kRows, arguments.rows, stack);
    };
    for (i64 i = groups * part / arguments.parts; i < groups * (part + 1) / arguments.parts; ++i) {
      visit(group(i), group(i + 1));
    }
  }

  /// Calls `visit(schedule)` with a constant. Odd blocks run the other way.
  template <class Visit>
  [[gnu::always_inline]] static void with_schedule(i64 block, const Visit& visit) {
    if (Config::kSeveralBlocks && block % 2 == 1) {
      visit(schedule(true));
    } else {
      visit(schedule(false));
    }
  }

  /// Where a matrix is, for the positions that are held along with `first`.
  template <class T>
  [[gnu::always_inline]] T* matrix(const Twiddles& twiddles, i64 block, Round round, int first,
                                   int stage, int pair) const {
    return static_cast<T*>(twiddles.data) + stack * twiddles.stack_stride +
           block * twiddles.block_stride +
           round.matrix_offset<Config::kBase4>(twiddles.step_stride, first, 0,
                                               round.lower(stage, pair) << round.low, stage, pair);
  }

  [[gnu::always_inline]] auto matrices(i64 block, Round round, int first) const {
    return [=, this](int stage, int pair) __attribute__((always_inline)) {
      const Twiddle* at = matrix<Twiddle>(arguments.twiddles, block, round, first, stage, pair);
      return Matrix<Element>{widen(at[0]), widen(at[1]), widen(at[2]), widen(at[3])};
    };
  }

  /// Takes one round from the array `from` to the array `to`, which may be the same.
  /// `meanwhile(set)` is called for each set of held positions.
  template <class Meanwhile>
  [[gnu::always_inline]] void take_round(i64 block, Round round, Array from, Array to,
                                         const Meanwhile& meanwhile) const {
#pragma nounroll
    for (int set = 0; set < kSize / kHeld; ++set) {
      const int first = insert_zero_bits(set, round.low, Config::kRadixBits);
      Value values[kHeld];
#pragma unroll
      for (int i = 0; i < kHeld; ++i) values[i] = from.along_with(first)[i << round.low];
      Arithmetic::forward(round, values, matrices(block, round, first));
#pragma unroll
      for (int i = 0; i < kHeld; ++i) to.along_with(first)[i << round.low] = values[i];
      meanwhile(set);
    }
  }
};

/// The whole butterfly product, in one array of `work`.
template <class Config>
class Forward {
  using Work = Worker<Config>;
  using Data = typename Config::Data;
  using Group = typename Work::Group;

 public:
  using Arguments = ArgumentsOf<Config, ButterflyArguments>;

  static void run(const Arguments& arguments, i64 grid_block) {
    const Work worker(arguments, grid_block);
    const auto values = worker.array(0);
    worker.for_each_group(
        [&](const Group& group, const Group& next) __attribute__((always_inline)) {
          group.template load<Data>(arguments.input, values);
          for (i64 block = 0; block < arguments.blocks; ++block) {
            Work::with_schedule(block, [&](Schedule schedule) __attribute__((always_inline)) {
#pragma unroll
              for (int round = 0; round < Work::kRounds; ++round) {
                worker.take_round(block, schedule[round], values, values,
                                  [&](int set) __attribute__((always_inline)) {
                                    prefetch_share(worker.arguments, group, next, round, set);
                                  });
              }
            });
          }
          if (arguments.bias.data != nullptr) add_bias(worker, arguments.bias);
          if constexpr (kHasEpilogue<Config>)
            finish(arguments, group.first_row() * arguments.stacks + worker.stack, values);
          group.template store<Data>(arguments.output, values);
        });
  }

 private:
  /// Spreads the traffic with memory evenly over the arithmetic.
  [[gnu::always_inline]] static void prefetch_share(const ButterflyArguments& arguments,
                                                    const Group& group, const Group& next,
                                                    int round, int set) {
    constexpr int kSets = Work::kSize / Work::kHeld;
    constexpr int kLines = Config::kRows * Work::kSize * sizeof(Data) / kCacheLineBytes;
    constexpr int kEach = (kLines + Work::kRounds * kSets - 1) / (Work::kRounds * kSets);
#pragma unroll
    for (int i = 0; i < kEach * Config::kPrefetch; ++i) {
      const int line = (round * kSets + set) * kEach + i;
      next.template prefetch<Data>(arguments.input, line);
      group.template prefetch<Data>(arguments.output, line);
    }
  }

  /// The epilogue reads along rows, so each stretch of positions is transposed for it, and back.
  static void finish(const Arguments& arguments, i64 top, typename Work::Array values) {
    constexpr int kRows = Config::kRows;
    constexpr int kSquares = clamp(Work::kSize / kRows, 1, 256 / kRows);
    using Value = typename Work::Value;
    for (int first = 0; first < arguments.output.size; first += kSquares * kRows) {
      Value lines[kRows][kSquares];
      Value square[kRows];
      for (int k = 0; k < kSquares; ++k) {
        for (int i = 0; i < kRows; ++i) square[i] = values[first + k * kRows + i];
        transpose<kRows>(square);
        for (int i = 0; i < kRows; ++i) lines[i][k] = square[i];
      }
      for (int i = 0; i < kRows; ++i) {
        apply_epilogue_along_row<Config>(arguments.epilogue,
                                         reinterpret_cast<typename Work::Element*>(lines[i]),
                                         kSquares * kRows, top + i * arguments.stacks, first);
      }
      for (int k = 0; k < kSquares; ++k) {
        for (int i = 0; i < kRows; ++i) square[i] = lines[i][k];
        transpose<kRows>(square);
        for (int i = 0; i < kRows; ++i) values[first + k * kRows + i] = square[i];
      }
    }
  }

  [[gnu::always_inline]] static void add_bias(const Work& worker, const Rows& bias) {
    const auto* of_stack =
        static_cast<const typename Config::Twiddle*>(bias.data) + worker.stack * bias.stack_stride;
    for (int position = 0; position < bias.size; ++position) {
      auto& value = worker.array(0)[position];
      value = value + broadcast<typename Work::Value>(widen(of_stack[position * bias.stride]));
    }
  }
};

/// The whole backward pass. The first array of `work` holds the gradient, and each of the others
/// what entered one round. The sums start as zeros.
template <class Config>
class Backward {
  using Work = Worker<Config>;
  using Value = typename Work::Value;
  using Array = typename Work::Array;
  using Element = typename Work::Element;
  using Group = typename Work::Group;
  using Data = typename Config::Data;
  static constexpr int kRounds = Work::kRounds;

 public:
  using Arguments = ButterflyArguments;

  static void run(const Arguments& arguments, i64 grid_block) {
    const Work worker(arguments, grid_block);
    worker.for_each_group([&](const Group& group, const Group&) __attribute__((always_inline)) {
      if constexpr (Config::kGradTwiddle) {
        group.template load<Data>(arguments.input, entering(worker, 0, 0));
        go_forward(worker);
      }
      group.template load<Data>(arguments.grad_output, worker.array(0));
      if (arguments.bias_sums.data != nullptr) add_to_bias_sums(worker, arguments.bias_sums);
      for (i64 block = arguments.blocks - 1; block >= 0; --block) {
        Work::with_schedule(block, [&](Schedule schedule) __attribute__((always_inline)) {
#pragma unroll
          for (int round = kRounds - 1; round >= 0; --round) {
            go_back(worker, block, schedule[round], entering(worker, block, round));
          }
        });
      }
      if (arguments.grad_input.data != nullptr) {
        group.template store<typename Config::GradInput>(arguments.grad_input, worker.array(0));
      }
    });
  }

 private:
  static Array entering(const Work& worker, i64 block, int round) {
    return worker.array(Config::kGradTwiddle ? 1 + block * kRounds + round : 0);
  }

  [[gnu::always_inline]] static void go_forward(const Work& worker) {
    for (i64 block = 0; block < worker.arguments.blocks; ++block) {
      Work::with_schedule(block, [&](Schedule schedule) __attribute__((always_inline)) {
#pragma unroll
        for (int round = 0; round < kRounds; ++round) {
          if (round + 1 == kRounds && block + 1 == worker.arguments.blocks) continue;
          worker.take_round(block, schedule[round], entering(worker, block, round),
                            entering(worker, block, round + 1), [](int) {});
        }
      });
    }
  }

  [[gnu::always_inline]] static void go_back(const Work& worker, i64 block, Round round,
                                             Array entered) {
#pragma nounroll
    for (int set = 0; set < Work::kSize / Work::kHeld; ++set) {
      const int first = insert_zero_bits(set, round.low, Config::kRadixBits);
      const auto add = [&](int stage, int pair, const Value(&g)[4],
                           const Value(&a)[4]) __attribute__((always_inline)) {
        if constexpr (Config::kGradTwiddle) {
          Element* sums = worker.template matrix<Element>(worker.arguments.twiddle_sums, block,
                                                          round, first, stage, pair) +
                          worker.part * worker.arguments.twiddle_sums_part_stride;
          store_lanes<4>(sums, load_lanes<4>(sums) +
                                   sum_each(g[0] * a[0], g[1] * a[1], g[2] * a[2], g[3] * a[3]));
        }
      };
      const Array held = worker.array(0).along_with(first);
      Value inputs[Work::kHeld];
      Value gradients[Work::kHeld];
#pragma unroll
      for (int i = 0; i < Work::kHeld; ++i) {
        inputs[i] = entered.along_with(first)[i << round.low];
        gradients[i] = held[i << round.low];
      }
      Work::Arithmetic::backward(round, inputs, gradients, worker.matrices(block, round, first),
                                 add);
#pragma unroll
      for (int i = 0; i < Work::kHeld; ++i) held[i << round.low] = gradients[i];
    }
  }

  [[gnu::always_inline]] static void add_to_bias_sums(const Work& worker, const Rows& target) {
    auto* row = static_cast<Element*>(target.data) + worker.part * target.row_stride +
                worker.stack * target.stack_stride;
    for (int position = 0; position < target.size; ++position) {
      const Value zero(0);
      row[position] =
          row[position] + get_lane(sum_each(worker.array(0)[position], zero, zero, zero), 0);
    }
  }
};

}  // namespace structjit::kernels
