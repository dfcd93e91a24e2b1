#pragma once

#include "kit/basics.hpp"

namespace structjit::kernels {

/// The tokens from `begin` up to, but not including, `end`. It may be empty or inside out.
struct Interval {
  int begin;
  int end;

  bool is_empty() const { return end <= begin; }
  bool holds(int token) const { return begin <= token && token < end; }
  Interval within(Interval other) const {
    return {largest(begin, other.begin), smallest(end, other.end)};
  }
  /// The same tokens, counted from `origin`.
  Interval from(int origin) const { return {begin - origin, end - origin}; }
};

/// The causal or sliding-window mask of one sequence. The rows are its queries and the columns its
/// keys, or the other way round. A row sees the columns from `left` before its diagonal to `right`
/// after it.
struct Band {
  int rows;
  int columns;
  int left;
  int right;

  Band transposed() const { return {columns, rows, right, left}; }

  /// The mask is aligned to the bottom right: the last row stands at the last column.
  int diagonal(int row) const { return row + (columns - rows); }

  Interval seen_by(int row) const {
    return Interval{diagonal(row) - left, diagonal(row) + right + 1}.within({0, columns});
  }
  Interval seen_by_any(Interval some) const {
    return some.is_empty() ? Interval{0, 0}
                           : Interval{seen_by(some.begin).begin, seen_by(some.end - 1).end};
  }
  Interval seen_by_all(Interval some) const {
    return {seen_by(some.end - 1).begin, seen_by(some.begin).end};
  }
};

}  // namespace structjit::kernels
