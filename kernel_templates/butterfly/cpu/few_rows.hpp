#pragma once

#include "butterfly/arguments.hpp"
#include "butterfly/cpu/pairing.hpp"
#include "kit/cpu/entry.hpp"
#include "kit/epilogue/along_row.hpp"

// The butterfly for fewer rows than a vector has lanes. A vector holds adjacent positions of one
// row, and each lane has a matrix of its own. The matrices are transposed once for all the rows.
namespace structjit::kernels {

/// What one block of the grid does: some groups of up to kRows rows of one stack. Each of its
/// arrays holds a group, row after row.
template <class Config>
struct FewRowsWorker {
  using Twiddle = typename Config::Twiddle;
  static constexpr int kWidth = Config::kWidth;
  using Value = Lanes<Twiddle, kWidth>;

  static constexpr int kStages = Config::kSizeBits;
  static constexpr int kLaneBits = log2_of(kWidth);
  static constexpr int kVectors = (1 << kStages) / kWidth;
  static constexpr i64 kPitch = pitch_of_row(kVectors);
  static_assert(kWidth >= 4 && kVectors >= 2);

  ButterflyArguments arguments;
  i64 stack;
  i64 part;
  Value* work;
  i64 first_row = 0;
  int rows = 0;

  FewRowsWorker(const ButterflyArguments& given, i64 block)
      : arguments(given),
        stack(block % given.stacks),
        part(block / given.stacks),
        work(static_cast<Value*>(given.work) + block * given.work_size) {}

  Value* array(i64 number) const { return work + number * rows * kPitch; }
  i64 steps() const { return arguments.blocks * kStages; }

  template <class Visit>
  [[gnu::always_inline]] void for_each_group(const Visit& visit) {
    const i64 groups = (arguments.rows + Config::kRows - 1) / Config::kRows;
    for (i64 i = groups * part / arguments.parts; i < groups * (part + 1) / arguments.parts; ++i) {
      first_row = i * Config::kRows;
      rows = clamp<i64>(arguments.rows - first_row, 1, Config::kRows);
      visit();
    }
  }

  /// Calls `visit(pairing, number, lower vector, upper vector)` for each kWidth pairs of a step.
  /// Steps are counted through all the blocks, of which the odd ones run the other way.
  template <class Visit, int kBit = 0>
  [[gnu::always_inline]] static void for_each_pair(i64 step, const Visit& visit) {
    const int stage = step % kStages;
    const int bit = Config::kDecreasing != (step / kStages % 2 == 1) ? kStages - 1 - stage : stage;
    if constexpr (kBit < kLaneBits) {
      if (bit != kBit) return for_each_pair<Visit, kBit + 1>(step, visit);
    }
    const int distance = kBit < kLaneBits ? 1 : 1 << (bit - kLaneBits);
#pragma nounroll
    for (int pair = 0; pair < kVectors / 2; ++pair) {
      const int lower = pair + (pair & -distance);
      visit(Pairing<kWidth, kBit>(), i64{pair} * 4 * kWidth, lower, lower + distance);
    }
  }

  template <class T>
  T* matrices(const Twiddles& twiddles, i64 step) const {
    return static_cast<T*>(twiddles.data) + stack * twiddles.stack_stride +
           step / kStages * twiddles.block_stride + step % kStages * twiddles.step_stride;
  }

  /// The arrays may be the same.
  [[gnu::always_inline]] void take_step(i64 step, const Value* from, Value* to) const {
    const Twiddle* twiddles = matrices<Twiddle>(arguments.twiddles, step);
    for_each_pair(
        step, [&](auto pairing, i64 offset, int lower, int upper) __attribute__((always_inline)) {
          const auto matrix = pairing.load(twiddles + offset);
#pragma nounroll
          for (i64 row = 0; row < rows * kPitch; row += kPitch) {
            Value a = from[row + lower];
            Value b = from[row + upper];
            pairing.exchange(a, b);
            matrix.multiply(a, b);
            pairing.exchange(a, b);
            to[row + lower] = a;
            to[row + upper] = b;
          }
        });
  }

  template <class T>
  T* start(const Rows& tensor, i64 row) const {
    return static_cast<T*>(tensor.data) + row * tensor.row_stride + stack * tensor.stack_stride;
  }

  /// Calls `visit(number, vector)` along a row. What lies outside the tensor reads as 0.
  template <class T, class Visit>
  [[gnu::always_inline]] void read_row(const Rows& tensor, i64 row, const Visit& visit) const {
    const T* source = start<T>(tensor, row);
    const int whole = tensor.stride == 1 ? tensor.size / kWidth : 0;
    for (int i = 0; i < whole; ++i) visit(i, load_lanes<kWidth>(source + i * kWidth));
    for (int i = whole; i < kVectors; ++i) {
      T staged[kWidth];
      stage(staged, 1, kWidth, source + i * kWidth * tensor.stride, tensor.stride,
            tensor.size - i * kWidth, narrow<T>(Wide<T>(0)));
      visit(i, load_lanes<kWidth>(staged));
    }
  }

  template <class T>
  [[gnu::always_inline]] void write_row(const Rows& tensor, i64 row, const Value* values) const {
    T* target = start<T>(tensor, row);
    const int whole = tensor.stride == 1 ? tensor.size / kWidth : 0;
    for (int i = 0; i < whole; ++i) store_lanes<kWidth>(target + i * kWidth, values[i]);
    for (int i = whole; i * kWidth < tensor.size; ++i) {
      T staged[kWidth];
      store_lanes<kWidth>(staged, values[i]);
      unstage(staged, 1, target + i * kWidth * tensor.stride, tensor.stride,
              smallest<i64>(tensor.size - i * kWidth, kWidth));
    }
  }

  template <class T>
  [[gnu::always_inline]] void load(const Rows& tensor, Value* values) const {
    for (int row = 0; row < rows; ++row) {
      read_row<T>(tensor, first_row + row,
                  [&](int i, Value value) { values[row * kPitch + i] = value; });
    }
  }

  template <class T>
  [[gnu::always_inline]] void store(const Rows& tensor, const Value* values) const {
    for (int row = 0; row < rows; ++row)
      write_row<T>(tensor, first_row + row, values + row * kPitch);
  }
};

/// The whole butterfly product, in one array of `work`.
template <class Config>
struct FewRowsForward {
  using Work = FewRowsWorker<Config>;
  using Value = typename Work::Value;
  using Arguments = ArgumentsOf<Config, ButterflyArguments>;

  static void run(const Arguments& arguments, i64 grid_block) {
    Work worker(arguments, grid_block);
    Value* values = worker.array(0);
    worker.for_each_group([&]() __attribute__((always_inline)) {
      worker.template load<typename Config::Data>(worker.arguments.input, values);
      for (i64 step = 0; step < worker.steps(); ++step) worker.take_step(step, values, values);
      for (int row = 0; row < worker.rows; ++row) {
        Value* own = values + row * Work::kPitch;
        if (worker.arguments.bias.data != nullptr) {
          worker.template read_row<typename Config::Twiddle>(
              worker.arguments.bias, 0, [&](int i, Value bias) { own[i] = own[i] + bias; });
        }
        if constexpr (kHasEpilogue<Config>) {
          apply_epilogue_along_row<Config>(
              arguments.epilogue, reinterpret_cast<Wide<typename Config::Data>*>(own),
              arguments.output.size, (worker.first_row + row) * arguments.stacks + worker.stack, 0);
        }
      }
      worker.template store<typename Config::Data>(worker.arguments.output, values);
    });
  }
};

/// The whole backward pass. The first array of `work` holds the gradient, and each of the others
/// what entered one step. The sums start as zeros.
template <class Config>
class FewRowsBackward {
  using Work = FewRowsWorker<Config>;
  using Value = typename Work::Value;
  using Data = typename Config::Data;
  using Twiddle = typename Config::Twiddle;
  using Element = Wide<Twiddle>;
  static constexpr i64 kPitch = Work::kPitch;

 public:
  using Arguments = ButterflyArguments;

  static void run(const Arguments& arguments, i64 grid_block) {
    Work worker(arguments, grid_block);
    worker.for_each_group([&]() __attribute__((always_inline)) {
      if (Config::kGradTwiddle && worker.steps() > 0) {
        worker.template load<Data>(worker.arguments.input, worker.array(1));
        for (i64 step = 0; step + 1 < worker.steps(); ++step) {
          worker.take_step(step, worker.array(step + 1), worker.array(step + 2));
        }
      }
      worker.template load<Data>(worker.arguments.grad_output, worker.array(0));
      if (arguments.bias_sums.data != nullptr) add_to_bias_sums(worker);
      for (i64 step = worker.steps() - 1; step >= 0; --step) go_back(worker, step);
      if (arguments.grad_input.data != nullptr) {
        worker.template store<typename Config::GradInput>(worker.arguments.grad_input,
                                                          worker.array(0));
      }
    });
  }

 private:
  [[gnu::always_inline]] static void go_back(const Work& worker, i64 step) {
    const ButterflyArguments& arguments = worker.arguments;
    const Twiddle* twiddles = worker.template matrices<Twiddle>(arguments.twiddles, step);
    Element* sums = worker.template matrices<Element>(arguments.twiddle_sums, step) +
                    worker.part * arguments.twiddle_sums_part_stride;
    Value* gradients = worker.array(0);
    const Value* entered = worker.array(Config::kGradTwiddle ? step + 1 : 0);
    Work::for_each_pair(
        step, [&](auto pairing, i64 offset, int lower, int upper) __attribute__((always_inline)) {
          const auto adjoint = pairing.load(twiddles + offset).adjoint();
          Matrix<Value> terms{Value(0), Value(0), Value(0), Value(0)};
#pragma nounroll
          for (i64 row = 0; row < worker.rows * kPitch; row += kPitch) {
            Value g[2] = {gradients[row + lower], gradients[row + upper]};
            pairing.exchange(g[0], g[1]);
            if constexpr (Config::kGradTwiddle) {
              Value a[2] = {conjugate(entered[row + lower]), conjugate(entered[row + upper])};
              pairing.exchange(a[0], a[1]);
#pragma unroll
              for (int i = 0; i < 4; ++i)
                terms.at[i] = multiply_add(g[i / 2], a[i % 2], terms.at[i]);
            }
            adjoint.multiply(g[0], g[1]);
            pairing.exchange(g[0], g[1]);
            gradients[row + lower] = g[0];
            gradients[row + upper] = g[1];
          }
          if constexpr (Config::kGradTwiddle) pairing.add_to(sums + offset, terms);
        });
  }

  [[gnu::always_inline]] static void add_to_bias_sums(const Work& worker) {
    const Rows& sums = worker.arguments.bias_sums;
    Element* target = worker.template start<Element>(sums, worker.part);
    for (int i = 0; i * Work::kWidth < sums.size; ++i) {
      Value sum(0);
      for (int row = 0; row < worker.rows; ++row) sum = sum + worker.array(0)[row * kPitch + i];
      Element* own = target + i * Work::kWidth;
      const i64 left = sums.size - i * Work::kWidth;
      if (left >= Work::kWidth) {
        store_lanes<Work::kWidth>(own, load_lanes<Work::kWidth>(own) + sum);
      } else {
        for (int lane = 0; lane < left; ++lane) own[lane] = own[lane] + get_lane(sum, lane);
      }
    }
  }
};

}  // namespace structjit::kernels
