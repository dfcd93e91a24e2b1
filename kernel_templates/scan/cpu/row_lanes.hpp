#pragma once

#include "kit/cpu/access.hpp"
#include "scan/cpu/piece.hpp"

namespace structjit::kernels {

/// Gives each lane a piece of its own, wherever it lies. Steps that are adjacent in memory are
/// loaded as vectors and transposed.
template <class Config>
class RowLanes {
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kSpan = Config::kSpan;
  static constexpr int kDirection = Config::kDescending ? -1 : 1;
  static_assert(kSpan % kWidth == 0);

 public:
  /// Where each lane's piece starts in one operand.
  template <class T>
  struct Cursor {
    T* starts[kWidth];
    i64 stride;
  };

  /// A block is one vector. Lanes past the last piece repeat it, and so store the same values.
  static constexpr int kVectors = 1;
  static int vectors_in(const ScanArguments&, i64) { return 1; }

  RowLanes() = default;
  RowLanes(const ScanArguments& arguments, i64 block, int) {
    for (int lane = 0; lane < kWidth; ++lane) {
      const i64 number =
          smallest(block * kWidth + lane, arguments.sequences * arguments.pieces - 1);
      pieces_[lane] = {number, 0};
      if (Config::kSegment > 0)
        pieces_[lane] = {number / arguments.pieces, number % arguments.pieces};
      steps_[lane] = pieces_[lane].steps(arguments);
      readable_[lane] = arguments.length - pieces_[lane].first_step();
    }
  }

  int count() const { return kWidth; }
  Piece<Config> piece(int lane) const { return pieces_[lane]; }

  template <class T>
  Cursor<T> cursor(const ScanArguments& arguments, const ScanOperand& operand) const {
    Cursor<T> result{.stride = operand.time_stride};
    for (int lane = 0; lane < kWidth; ++lane) {
      result.starts[lane] = Sequence(arguments, pieces_[lane].number).template start<T>(operand) +
                            pieces_[lane].first_step() * operand.time_stride;
    }
    return result;
  }

  /// Reads kSpan steps from `first`. Those past the sequence's end read as `padding`.
  template <class T>
  [[gnu::always_inline]] void load(const Cursor<T>& cursor, i64 first, T padding,
                                   Lanes<T, kWidth> (&tile)[kSpan]) const {
    T staged[kWidth][kSpan];
    const T* sources[kWidth];
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      const T* address = cursor.starts[lane] + first * cursor.stride;
      if (cursor.stride == kDirection && first + kSpan <= readable_[lane]) [[likely]] {
        sources[lane] = address - slot(0);
        if (Config::kPrefetch > 0) __builtin_prefetch(address + kDirection * Config::kPrefetch);
      } else {
        sources[lane] = staged[lane];
        stage(staged[lane] + slot(0), kDirection, kSpan, address, cursor.stride,
              readable_[lane] - first, padding);
      }
    }
#pragma unroll
    for (int column = 0; column < kSpan; column += kWidth) {
      Lanes<T, kWidth> square[kWidth];
#pragma unroll
      for (int i = 0; i < kWidth; ++i) square[i] = load_lanes<kWidth>(sources[i] + column);
      transpose<kWidth>(square);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) tile[slot(column + i)] = square[i];
    }
  }

  template <class T>
  [[gnu::always_inline]] void store(const Cursor<T>& cursor, i64 first,
                                    const Lanes<T, kWidth> (&tile)[kSpan]) const {
    Lanes<T, kWidth> rows[kSpan];
#pragma unroll
    for (int i = 0; i < kSpan; ++i) rows[i] = tile[slot(i)];
#pragma unroll
    for (int column = 0; column < kSpan; column += kWidth) transpose<kWidth>(rows + column);

#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      T* address = cursor.starts[lane] + first * cursor.stride;
      T* lowest = address - slot(0);
      if (cursor.stride != kDirection || first + kSpan > steps_[lane]) [[unlikely]] {
        T staged[kSpan];
        store_row<false>(staged, rows + lane);
        unstage(staged + slot(0), kDirection, address, cursor.stride,
                smallest<i64>(steps_[lane] - first, kSpan));
      } else if (Config::kBypassCache && bit_cast<u64>(lowest) % (kWidth * sizeof(T)) == 0) {
        store_row<true>(lowest, rows + lane);
      } else {
        store_row<false>(lowest, rows + lane);
      }
    }
  }

 private:
  /// Where in memory order a tile keeps its step `i`.
  static constexpr int slot(int i) { return Config::kDescending ? kSpan - 1 - i : i; }

  template <bool kBypassCache, class T>
  [[gnu::always_inline]] static void store_row(T* address, const Lanes<T, kWidth>* row) {
#pragma unroll
    for (int column = 0; column < kSpan; column += kWidth) {
      store_lanes<kWidth, kBypassCache>(address + column, row[column]);
    }
  }

  Piece<Config> pieces_[kWidth];
  i64 steps_[kWidth];
  i64 readable_[kWidth];  ///< To the end of the sequence, not of the piece.
};

}  // namespace structjit::kernels
