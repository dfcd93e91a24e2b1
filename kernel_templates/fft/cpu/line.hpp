#pragma once

#include "fft/cpu/points.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

/// A worker's transform of Config::kPoints points, with the memory for it: two arrays.
///
/// The points form a matrix whose rows are vectors. Its columns are transformed side by side, by
/// Stockham's method. Then each square of it is transposed, and its rows are transformed likewise.
template <class Config>
class Line {
 public:
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  static constexpr int kPoints = Config::kPoints;
  static constexpr int kLanes = Config::kLanes;
  using Value = Complex<Vector<Real, kLanes>>;

  template <class Call>
  Line(const Workers<Call>& workers, i64 worker)
      : tables_(workers.tables),
        memory_(static_cast<char*>(workers.memory) + worker * workers.bytes_each),
        data_(Split<Real>::in(memory_, 0, kPoints)),
        spare_(Split<Real>::in(memory_, 1, kPoints)) {}

  static constexpr int points() { return kPoints; }

  /// The points, before or after a transform. Each transform moves them.
  Split<Real> data() const { return data_; }
  Split<Real> table(Table which) const {
    return Split<Real>::in(tables_, static_cast<int>(which), kPoints);
  }
  /// Whatever memory the worker has beyond the line's.
  void* further_memory() const { return Split<Real>::in(memory_, 2, kPoints).re; }

  void clear_from(int position) const {
    for (int t = position; t < kPoints; ++t) data_.set(t, Point(0));
  }

  [[gnu::noinline]] void forward() {
    columns<1>(reader(data_));
    rows(writer(spare_));
    exchange();
  }

  /// It lacks the factor 1 / kPoints. Exchanging the two parts reverses a transform's direction.
  void inverse() {
    data_ = data_.swapped();
    forward();
    data_ = data_.swapped();
  }

  /// The forward transform from `source(position)` to `sink(position, value)`, a vector at a time.
  /// It reads everything before it writes anything.
  template <class Source, class Sink>
  void forward(const Source& source, const Sink& sink) {
    columns<1>(source);
    rows(sink);
  }

 private:
  static constexpr int kRows = kPoints / kLanes;
  static_assert(kRows >= kLanes && kLanes <= 16);

  static auto reader(Split<Real> from) {
    return [from](int position) { return from.template load<kLanes>(position); };
  }

  static auto writer(Split<Real> to) {
    return [to](int position, Value value) { to.template store<kLanes>(position, value); };
  }

  void exchange() {
    const Split<Real> written = spare_;
    spare_ = data_;
    data_ = written;
  }

  /// The rounds that are left, when those so far have radices whose product is kDone.
  template <int kDone, class Source>
  void columns(const Source source) {
    constexpr int kBitsLeft = log2_of(kRows / kDone);
    constexpr int kRoundsLeft =
        largest((kBitsLeft + Config::kRadixBits - 1) / Config::kRadixBits, 1);
    constexpr int kRadix = 1 << (kBitsLeft / kRoundsLeft);
    constexpr int kGroups = kRows / kDone / kRadix;
    const Split<Real> roots = table(Table::column_roots);
    const auto write = writer(spare_);
#pragma nounroll
    for (int group = 0; group < kGroups; ++group) {
#pragma nounroll
      for (int row = 0; row < kDone; ++row) {
        Value values[kRadix];
#pragma unroll
        for (int r = 0; r < kRadix; ++r)
          values[r] = source(((group + r * kGroups) * kDone + row) * kLanes);
        small_transform<kRadix, Real>(values);
#pragma unroll
        for (int r = 0; r < kRadix; ++r) {
          if (r > 0 && kGroups > 1)
            values[r] = values[r] * broadcast<Value>(roots[r * group * kDone]);
          write(((group * kRadix + r) * kDone + row) * kLanes, values[r]);
        }
      }
    }
    exchange();
    if constexpr (kGroups > 1) columns<kDone * kRadix>(reader(data_));
  }

  template <class Sink>
  void rows(const Sink sink) const {
    const auto read = reader(data_);
    const auto root = reader(table(Table::lane_roots));
#pragma nounroll
    for (int first = 0; first < kRows; first += kLanes) {
      Value square[kLanes];
#pragma unroll
      for (int r = 0; r < kLanes; ++r)
        square[r] = read((first + r) * kLanes) * root((first + r) * kLanes);
      transpose<kLanes>(square);
      small_transform<kLanes, Real>(square);
#pragma unroll
      for (int r = 0; r < kLanes; ++r) sink(r * kRows + first, square[r]);
    }
  }

  const void* tables_;
  void* memory_;
  Split<Real> data_;
  Split<Real> spare_;
};

}  // namespace structjit::kernels
