#pragma once

#include "fft/cpu/callbacks.hpp"
#include "fft/cpu/paired_callbacks.hpp"
#include "fft/cpu/strip.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

/// As a Line, for a run-time number of points that has only small prime factors.
///
/// The points form a matrix. Its columns are transformed in strips as wide as a vector, and are
/// twiddled and transposed. Then its rows are transformed likewise. A last strip overlaps the one
/// before. If a side fills no vector, the lanes beyond it hold anything, and never mix with the
/// others.
template <class Real, int kLanes>
class PointMatrix {
  using Point = Complex<Real>;
  using Value = Complex<Vector<Real, kLanes>>;
  using Strip = StripTransform<Real, kLanes>;
  static_assert(kLanes <= MatrixShape::kMostLanes);

 public:
  PointMatrix(MatrixShape shape, Point* tables, Point* memory)
      : shape_(shape),
        twiddles_(reinterpret_cast<Value*>(tables)),
        column_roots_(tables + shape.matrix_size()),
        row_roots_(column_roots_ + MatrixShape::padded(shape.rows)),
        transposed_(reinterpret_cast<Value*>(memory)),
        strip_(transposed_ + shape.matrix_size() / kLanes),
        spare_(strip_ + shape.strip_size() / kLanes),
        data_(Split<Real>::in(spare_ + shape.strip_size() / kLanes, 0,
                              MatrixShape::padded(points()))) {}

  void make_tables() const {
    for (int j = 0; j < shape_.rows; ++j) column_roots_[j] = root_of_unity<Real>(j, shape_.rows);
    for (int j = 0; j < shape_.columns; ++j) row_roots_[j] = root_of_unity<Real>(j, shape_.columns);
    for (int strip = 0; strip < strips_of(shape_.columns); ++strip) {
      for (int k = 0; k < shape_.rows; ++k) {
        Value& twiddles = twiddles_[strip * shape_.rows + k];
#pragma nounroll
        for (int lane = 0; lane < kLanes; ++lane) {
          const i64 column = start_of(strip, shape_.columns) + lane;
          const Point twiddle = root_of_unity<Real>(k * column, points());
          twiddles.re[lane] = twiddle.re;
          twiddles.im[lane] = twiddle.im;
        }
      }
    }
  }

  int points() const { return shape_.points(); }
  Split<Real> data() const { return data_; }

  void clear_from(int position) const {
    for (int t = position; t < points(); ++t) data_.set(t, Point(0));
  }

  void forward() const { transform(data_); }
  void inverse() const { transform(data_.swapped()); }

  /// If not, the next function reaches up to a vector beyond the points.
  bool fills_vectors() const { return smallest(shape_.rows, shape_.columns) >= kLanes; }

  /// As Line's.
  template <class Source, class Sink>
  void forward(const Source source, const Sink sink) const {
    const auto [rows, columns] = shape_;
    Value* const gathered = strip_;
    for (int strip = 0; strip < strips_of(columns); ++strip) {
#pragma nounroll
      for (int row = 0, at = start_of(strip, columns); row < rows; ++row, at += columns)
        gathered[row] = source(at);
      transpose_strip(Strip(rows, column_roots_)(gathered, spare_), strip);
    }
    for (int strip = 0; strip < strips_of(rows); ++strip) {
      const Value* result = Strip(columns, row_roots_)(strip_of_rows(strip), spare_);
#pragma nounroll
      for (int k = 0, at = start_of(strip, rows); k < columns; ++k, at += rows) sink(at, result[k]);
    }
  }

 private:
  static int strips_of(int side) { return (side + kLanes - 1) / kLanes; }
  static int start_of(int strip, int side) {
    return largest(smallest(strip * kLanes, side - kLanes), 0);
  }

  Value* strip_of_rows(int strip) const {
    return transposed_ + strip * largest(shape_.columns, kLanes);
  }

  [[gnu::noinline]] void transform(Split<Real> data) const {
    forward([data](int t) { return data.template load<kLanes>(t); },
            [data](int k, Value value) { data.template store<kLanes>(k, value); });
  }

  [[gnu::noinline]] void transpose_strip(const Value* values, int column_strip) const {
    const auto [rows, columns] = shape_;
    const Value* twiddles = twiddles_ + column_strip * rows;
#pragma nounroll
    for (int strip = 0; strip < strips_of(rows); ++strip) {
      Value square[kLanes];
#pragma unroll
      for (int r = 0; r < kLanes; ++r) {
        const int row = smallest(start_of(strip, rows) + r, rows - 1);
        square[r] = values[row] * twiddles[row];
      }
      transpose<kLanes>(square);
      Value* to = strip_of_rows(strip) + start_of(column_strip, columns);
#pragma unroll
      for (int r = 0; r < kLanes; ++r) to[r] = square[r];
    }
  }

  MatrixShape shape_;
  Value* twiddles_;  ///< exp(-2 pi i k column / points), for each k of a strip and then the next
                     ///< strip.
  Point* column_roots_;
  Point* row_roots_;
  Value* transposed_;
  Value* strip_;
  Value* spare_;
  Split<Real> data_;
};

/// Any transform of a length that has only small prime factors.
template <class Config>
class FactoredTransform {
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  using Core = PointMatrix<Real, Config::kLanes>;
  using enum TransformKind;
  static constexpr TransformKind kKind = Config::kKind;

 public:
  using Arguments = Workers<FactoredArguments>;

  static void run(const Arguments& workers, i64 worker) {
    const FactoredArguments& call = workers.call;
    auto* tables = static_cast<Point*>(workers.common);
    Point* memory =
        static_cast<Point*>(workers.memory) + worker * workers.bytes_each / sizeof(Point);
    const Core core(call.shape, tables, memory);
    const auto first =
        Split<Real>::in(tables + call.shape.tables_size(), 0, MatrixShape::padded(call.n));
    const auto second =
        Split<Real>::in(tables + call.shape.tables_size(), 1, MatrixShape::padded(call.n));

    if (workers.count == 0) {
      core.make_tables();
      return make_twiddles<kKind>(call, first, second);
    }
    if constexpr (kKind > ifft) {
      if (takes_pairs(kKind, call.n)) {
        PairedCallbacks<Real, Config::kLanes, kKind, Core> paired(
            call, core, first, second, memory + call.shape.memory_size());
        return for_each_signal(call.count, worker, workers.count,
                               [&](SignalNumber number) { paired.transform(number); });
      }
    } else if constexpr (Config::kLanes > 1) {
      if (core.fills_vectors() && DirectCallbacks<Config>::serves(call)) {
        return for_each_signal(call.count, worker, workers.count, [&](SignalNumber number) {
          DirectCallbacks<Config>::transform(call, number, core);
        });
      }
    }
    const TwiddledCallbacks<Real, Config::kLanes, kKind> twiddled(call, first, second);
    for_each_signal(call.count, worker, workers.count,
                    [&](SignalNumber number) { twiddled.transform(number, core); });
  }
};

}  // namespace structjit::kernels
