#pragma once

#include "butterfly/arguments.hpp"
#include "butterfly/stages.hpp"
#include "kit/cpu/access.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

/// The Hadamard transform, a row at a time. A position is a vector of kWidth adjacent elements.
template <class Config>
class Hadamard {
 protected:
  using Data = typename Config::Data;
  using Real = RealOf<Data>;
  static constexpr int kWidth = Config::kWidth;
  using Value = Vector<Real, kWidth>;
  using Arithmetic = Radix<Value, Config::kRadixBits>;
  static constexpr int kHeld = Arithmetic::kHeld;
  static constexpr int kPositions = 1 << Config::kSizeBits;
  static constexpr Schedule kSchedule{Config::kSizeBits, Config::kRadixBits, 0, Config::kSizeBits,
                                      false};

 public:
  using Arguments = HadamardArguments;

  // The arguments are copied so that the compiler knows that no store changes them.
  static void run(const Arguments arguments, i64 part) {
    Value* work = static_cast<Value*>(arguments.work) + part * kPositions;
    const i64 share = (arguments.rows + arguments.parts - 1) / arguments.parts;
    for (i64 row = part * share; row < smallest((part + 1) * share, arguments.rows); ++row)
      take_rounds<true>(arguments, row, work);
  }

 protected:
  /// The first round reads the input. The last writes the output if `kStores`, and else `work`.
  template <bool kStores>
  [[gnu::always_inline]] static void take_rounds(const Arguments& arguments, i64 row, Value* work) {
#pragma unroll
    for (int round = 0; round < kSchedule.rounds(); ++round)
      take_round<kStores>(arguments, row, round, work);
  }

  template <bool kStores>
  [[gnu::always_inline]] static void take_round(const Arguments& arguments, i64 row, int number,
                                                Value* work) {
    const Round round = kSchedule[number];
#pragma nounroll
    for (int set = 0; set < kPositions / kHeld; ++set) {
      const int first = insert_zero_bits(set, round.low, Config::kRadixBits);
      Value values[kHeld];
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        const int position = first + (i << round.low);
        values[i] = number == 0 ? within_lanes<1>(load(arguments.input, row, position),
                                                  IndicesBelow<kWidth>())
                                : work[position];
      }
      Arithmetic::add_and_subtract(values, round.first_bit - round.low, Config::kRadixBits);
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        const int position = first + (i << round.low);
        if (!kStores || number + 1 < kSchedule.rounds()) {
          work[position] = values[i];
        } else {
          store(arguments.output, row, position, values[i] * static_cast<Real>(arguments.scale));
        }
      }
    }
  }

  /// The transform of each kWidth adjacent lanes.
  template <int kDistance, class Lanes, int... kLane>
  static Lanes within_lanes(Lanes value, Indices<int, kLane...> lanes) {
    if constexpr (kDistance < kWidth) {
      const Lanes signs{Real(kLane & kDistance ? -1 : 1)...};
      const Lanes partners = __builtin_shufflevector(value, value, (kLane ^ kDistance)...);
      return within_lanes<2 * kDistance>(multiply_add(value, signs, partners), lanes);
    } else {
      return value;
    }
  }

  static Data* address(const Rows& tensor, i64 row, int position) {
    return static_cast<Data*>(tensor.data) + row * tensor.row_stride +
           position * kWidth * (Config::kUnitStride ? 1 : tensor.stride);
  }

  /// An unaligned bucket has both strided rows and adjacent ones, whose alignment costs nothing.
  static bool is_adjacent(const Rows& tensor) { return Config::kUnitStride || tensor.stride == 1; }

  static Value load(const Rows& tensor, i64 row, int position) {
    if (is_adjacent(tensor)) return load_lanes<kWidth>(address(tensor, row, position));
    Data staged[kWidth];
    stage(staged, 1, kWidth, address(tensor, row, position), tensor.stride, kWidth, Data{});
    return load_lanes<kWidth>(staged);
  }

  static void store(const Rows& tensor, i64 row, int position, Value value) {
    if (is_adjacent(tensor)) return store_lanes<kWidth>(address(tensor, row, position), value);
    Data staged[kWidth];
    store_lanes<kWidth>(staged, value);
    unstage(staged, 1, address(tensor, row, position), tensor.stride, kWidth);
  }
};

}  // namespace structjit::kernels
