#pragma once

#include "fft/cuda/factored/arguments.hpp"
#include "fft/cuda/factored/fixed_rounds.hpp"
#include "fft/cuda/factored/rounds.hpp"
#include "fft/cuda/register_transform.hpp"
#include "kit/cuda/entry.hpp"

namespace structjit::kernels {

// Every kind of transform, of a length with small factors, through one complex transform.
//
// If `kPaired` that has n/2 points, and the methods are those of real_callbacks.hpp. Otherwise it
// has n: real samples get no imaginary parts, and half a spectrum is completed by its mirror image.

/// A signal among a block's, whose offsets from the first fit 32 bits. Positions outside it read as
/// zero, and are not written. Complex elements are aligned to their size.
template <class T>
struct NearSignal {
  using Real = RealOf<T>;
  using Element = Conditional<kIsComplex<T>, PointSlot<Real>, T>;

  Element* first;
  int offset;
  int stride;
  u32 length;

  T get(u32 position) const {
    T value(0);
    if (position < length) value = *at(position);
    return value;
  }

  void set(u32 position, T value) const {
    if (position < length) *at(position) = value;
  }

  /// Reals 2 * pair and the next.
  void set_pair(u32 pair, Complex<Real> value) const {
    T* const address = at(2 * pair);
    const bool is_aligned = reinterpret_cast<u64>(address) % sizeof(value) == 0;
    if (stride == 1 && is_aligned && 2 * pair + 1 < length) {
      *reinterpret_cast<PointSlot<Real>*>(address) = value;
    } else {
      set(2 * pair, value.re);
      set(2 * pair + 1, value.im);
    }
  }

 private:
  Element* at(u32 position) const { return first + static_cast<int>(offset + position * stride); }
};

template <class Config, bool kPaired>
class FactoredCallbacks {
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  using enum TransformKind;
  static constexpr TransformKind kKind = Config::kKind;
  static constexpr bool kIsSine = kKind >= dst2;
  static constexpr bool kIsType2 = kKind == dct2 || kKind == dst2;
  static constexpr bool kIsType3 = kKind == dct3 || kKind == dst3;
  static constexpr auto kHalfRoot = static_cast<Real>(0.70710678118654752440);

 public:
  using Input = Conditional<kKind <= irfft && kKind != rfft, Point, Real>;
  using Output = Conditional<kKind <= rfft, Point, Real>;

  /// What one point is made from. Reading it is apart from using it, so that many loads overlap.
  struct Fetched {
    Point own;
    Point mirrored;
  };

  explicit FactoredCallbacks(const FactoredPassArguments& pass)
      : n_(pass.call.n),
        reciprocal_(static_cast<Real>(pass.reciprocal)),
        scale_(static_cast<Real>(pass.call.scale)),
        edge_scale_(static_cast<Real>(pass.call.edge_scale)) {}

  Fetched fetch(const NearSignal<Input>& x, u32 j) const {
    if constexpr (kKind <= ifft) {
      return {x.get(j)};
    } else if constexpr (kKind == irfft) {
      return kPaired ? Fetched{x.get(j), x.get(n_ / 2 - j)} : Fetched{x.get(min(j, n_ - j))};
    } else if constexpr (kIsType3) {
      const auto both = [&](u32 k) { return Point(x.get(flipped(k)), x.get(flipped(n_ - k))); };
      return kPaired ? Fetched{both(j), both(n_ / 2 - j)} : Fetched{both(j)};
    } else if constexpr (kKind == rfft || kIsType2) {
      const auto sample = [&](u32 t) { return x.get(kIsType2 ? reordered(t) : t); };
      return {kPaired ? Point(sample(2 * j), sample(2 * j + 1)) : Point(sample(j), 0)};
    } else {
      return {Point(x.get(2 * j), x.get(n_ - 1 - 2 * j))};
    }
  }

  /// Point j of the complex transform's input.
  Point point(Fetched fetched, u32 j) const {
    auto [own, mirrored] = fetched;
    if constexpr (kKind <= ifft || kKind == rfft) {
      return own;
    } else if constexpr (kKind == irfft) {
      if (j == 0) {
        own = {own.re * edge_scale_, 0};
        mirrored = {mirrored.re * edge_scale_, 0};
      }
      if (kPaired) return joined(own, mirrored, twiddle(2, j));
      return 2 * j > n_ ? conjugate(own) : own;
    } else if constexpr (kIsType3) {
      const Point eighth = twiddle(0.5, j);
      own = j == 0 ? Point(own.re * edge_scale_, 0) : conjugate(own) * eighth;
      if (!kPaired) return own;
      return joined(own, conjugate(eighth * mirrored) * Point(kHalfRoot, kHalfRoot), twiddle(2, j));
    } else if constexpr (kIsType2) {
      return {alternated(own.re, reordered(kPaired ? 2 * j : j)),
              alternated(own.im, reordered(2 * j + 1))};
    } else {
      return Point(own.re, alternated(own.im, 1)) * twiddle(-0.25, 4 * j + 1);
    }
  }

  /// Writes what follows from point k of the complex transform. `mirror()` gives point -k.
  template <class Mirror>
  void write(const NearSignal<Output>& y, u32 k, Point value, const Mirror& mirror) const {
    const auto set_sample = [&](u32 t, Real sample) {
      if constexpr (kIsType3) y.set(reordered(t), alternated(sample, reordered(t)));
      if constexpr (kKind == irfft) y.set(t, sample);
    };
    if constexpr (kKind <= ifft) {
      y.set(k, value * scale_);
    } else if constexpr (kKind == rfft || kIsType2) {
      if constexpr (kPaired) {
        const Point mirrored = conjugate(mirror());
        const Point even = value + mirrored;
        const Point odd = times_i(twiddle(-2, k) * (mirrored - value));
        write_frequency(y, k, (even + odd) * (scale_ / 2));
        if (k == 0) write_frequency(y, n_ / 2, (even - odd) * (scale_ / 2));
      } else if (2 * k <= n_) {
        write_frequency(y, k, value * scale_);
      }
    } else if constexpr (kKind == dct4 || kKind == dst4) {
      const Point twiddled = value * twiddle(-1, k) * (2 * scale_);
      y.set(flipped(2 * k), twiddled.re);
      y.set(flipped(n_ - 1 - 2 * k), -twiddled.im);
    } else if constexpr (!kPaired) {
      set_sample(k, value.re * scale_);
    } else if constexpr (kIsType3) {
      set_sample(2 * k, value.re * scale_);
      set_sample(2 * k + 1, value.im * scale_);
    } else {
      y.set_pair(k, value * scale_);
    }
  }

 private:
  /// The phase of `factor` * `position` / n half turns.
  Point twiddle(Real factor, u32 position) const {
    return phase(static_cast<Real>(position) * (factor * reciprocal_));
  }

  /// The sample that stands at place t in the order of DCT 2.
  u32 reordered(u32 t) const { return 2 * t < n_ ? 2 * t : 2 * (n_ - t) - 1; }
  u32 flipped(u32 frequency) const { return kIsSine ? n_ - 1 - frequency : frequency; }
  static Real alternated(Real value, u32 sample) {
    return kIsSine && sample % 2 != 0 ? -value : value;
  }

  /// `value` is frequency k, up to n/2, of real samples. It makes two terms of a DCT 2.
  void write_frequency(const NearSignal<Output>& y, u32 k, Point value) const {
    if constexpr (kIsType2) {
      const Point twiddled = value * twiddle(-0.5, k) * Real{2};
      y.set(flipped(k), k == 0 ? twiddled.re * edge_scale_ : twiddled.re);
      if (2 * k < n_) y.set(flipped(n_ - k), -twiddled.im);
    } else {
      y.set(k, k == 0 || 2 * k == n_ ? Point(value.re * edge_scale_, 0) : value);
    }
  }

  u32 n_;
  Real reciprocal_;
  Real scale_;
  Real edge_scale_;
};

/// A block reads its lines into shared memory, transforms them there, and writes them. Without
/// `Config::kStaged` they are always whole signals. A `Config::kLength` of 0 is given at run time.
template <class Config>
class FactoredPass {
 public:
  using Arguments = FactoredPassArguments;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kOccupancy = Config::kOccupancy;

  static void run(const Arguments& pass) {
    FactoredPass block(pass);
    if (!Kind::kMayRead || pass.from.data == nullptr) block.read();
    block.lines_.transform(
        {block.direct(pass.from), block.direct(pass.to), static_cast<Real>(pass.call.scale)});
    if (!Kind::kMayWrite || pass.to.data == nullptr) block.write();
  }

 private:
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  using Slot = PointSlot<Real>;
  using enum TransformKind;

  struct Kind {
    static constexpr TransformKind kKind = Config::kKind;
    static constexpr bool kInverse =
        kKind == ifft || kKind == irfft || kKind == dct3 || kKind == dst3;
    static constexpr bool kMayRead = kKind <= rfft;
    static constexpr bool kMayWrite = kKind <= ifft || kKind == irfft;
  };
  using Lines =
      Conditional<Config::kLength == 0, FactoredLines<Config, Kind>, FixedLines<Config, Kind>>;

  /// A thread's way through a Sweep. All that it needs grows by additions.
  template <class T>
  struct Cursor {
    NearSignal<T> signal;
    u32 position;  ///< In the signal, or in its transform.
    Slot* slot;
    int left;  ///< Slots up to the end.

    int offset_step;
    u32 position_step;
    int slot_step;

    bool exists() const { return left > 0; }
    void advance() {
      signal.offset += offset_step;
      position += position_step;
      slot += slot_step;
      left -= slot_step;
    }
  };

  explicit FactoredPass(const Arguments& pass)
      : pass_(pass),
        sheet_(blockIdx.x / pass.blocks_in_sheet),
        first_line_(i64{blockIdx.x - sheet_ * pass.blocks_in_sheet} * pass.rounds.lines),
        live_lines_(smallest<i64>(pass.lines_in_sheet - first_line_, pass.rounds.lines)),
        lines_(pass.rounds, live_lines_) {}

  void read() const {
    if (Config::kStaged && pass_.reads_between) return read_between();
    with_callbacks([&](const auto& callbacks) { read_signals(callbacks); });
  }

  void write() const {
    if (Config::kStaged && pass_.writes_between) return write_between();
    with_callbacks([&](const auto& callbacks) { write_signals(callbacks); });
  }

  template <class Use>
  void with_callbacks(const Use& use) const {
    if constexpr (Config::kKind <= ifft) {
      use(FactoredCallbacks<Config, false>(pass_));
    } else if constexpr (Config::kLength > 0) {
      use(FactoredCallbacks<Config, Config::kPaired>(pass_));
    } else if (Config::kKind == dct4 || Config::kKind == dst4 || pass_.points < pass_.call.n) {
      use(FactoredCallbacks<Config, true>(pass_));
    } else {
      use(FactoredCallbacks<Config, false>(pass_));
    }
  }

  bool is_staged() const {
    return Config::kStaged && (pass_.reads_between || pass_.writes_between);
  }

  template <class Tensor>
  i64 sheet_offset(const Tensor& all) const {
    if (!is_staged()) return sheet_ * all.outer_stride;
    const auto count = static_cast<u32>(pass_.call.count.inner);
    return sheet_ / count * all.outer_stride + sheet_ % count * all.inner_stride;
  }

  struct BlockLines {
    i64 first;
    LineOffsets offsets;
  };

  template <class Tensor>
  BlockLines block_lines(const Tensor& all, i64 line_stride) const {
    BlockLines own{sheet_offset(all) + first_line_ * line_stride, {static_cast<int>(line_stride)}};
    if constexpr (Config::kMayJoin) {
      const i64 jump = pass_.joined ? all.outer_stride - pass_.run.value * line_stride : 0;
      const auto line = static_cast<u32>(first_line_);
      const u32 runs = pass_.joined ? line / pass_.run.value : line;
      own.first += runs * jump;
      own.offsets = {own.offsets.stride, static_cast<int>(jump), line - runs * pass_.run.value,
                     pass_.run};
    }
    return own;
  }

  typename RoundEndpoints<Real>::Direct direct(const DirectLines& all) const {
    const BlockLines own = block_lines(all, all.line_stride);
    return {static_cast<Slot*>(all.data) + own.first, own.offsets, all.stride};
  }

  /// A line's positions start `line_shift` later than those of the one before, and lie `spacing`
  /// apart. Where `offsets` jump, the Sweep must keep each thread to one line.
  template <class T>
  Cursor<T> cursor(const Sweep& sweep, NearSignal<T> signal, LineOffsets offsets, u32 line_shift,
                   u32 spacing) const {
    const auto [line, index] = sweep.starts.item(threadIdx.x);
    const u32 pitch = pass_.rounds.pitch;
    const u32 place = line * pitch + index;
    const u32 end = sweep.line_step > 0 ? live_lines_ * pitch : line * pitch + pass_.rounds.length;
    const bool takes_part = threadIdx.x < sweep.starts.count && line < live_lines_;
    signal.offset = offsets(line);
    // Otherwise the compiler adds up the parts of this pointer again for each point.
    asm volatile("" : "+l"(signal.first));
    __builtin_assume(__isGlobal(signal.first));
    return {signal,
            (static_cast<u32>(first_line_) + line) * line_shift + index * spacing,
            lines_.points() + place,
            takes_part ? static_cast<int>(end - place) : 0,
            static_cast<int>(sweep.line_step * offsets.stride),
            sweep.line_step * line_shift + sweep.index_step * spacing,
            static_cast<int>(sweep.line_step * pitch + sweep.index_step)};
  }

  /// For lines that are the columns of a signal's matrix.
  template <class T>
  Cursor<T> cursor_in_columns(const Sweep& sweep, NearSignal<T> signal) const {
    return cursor(sweep, signal, {0}, 1, static_cast<u32>(pass_.lines_in_sheet));
  }

  template <class T>
  Cursor<T> cursor_in(const Sweep& sweep, const Signals& all) const {
    using Element = typename NearSignal<T>::Element;
    const BlockLines own = block_lines(all, is_staged() ? 0 : all.inner_stride);
    const NearSignal<T> signal{static_cast<Element*>(all.data) + own.first, 0,
                               static_cast<int>(all.stride), static_cast<u32>(all.length)};
    return is_staged() ? cursor_in_columns(sweep, signal)
                       : cursor(sweep, signal, own.offsets, 0, 1);
  }

  NearSignal<Point> between() const {
    return {static_cast<Slot*>(pass_.between) + i64{sheet_} * pass_.points, 0, 1,
            static_cast<u32>(pass_.points)};
  }

  /// Sets each point to `finish(fetch(signal, position), position)`, with kBatch fetches under way.
  template <int kBatch, class T, class Fetch, class Finish>
  void fill_lines(Cursor<T> at, const Fetch& fetch, const Finish& finish) const {
#pragma unroll 1
    while (at.exists()) {
      Cursor<T> ahead = at;
      decltype(fetch(at.signal, 0)) fetched[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i, ahead.advance()) {
        // An empty signal past the end needs no branch, which would keep the loads apart.
        if (!ahead.exists()) ahead.signal.length = 0;
        fetched[i] = fetch(ahead.signal, ahead.position);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i, at.advance()) {
        const Point value = finish(fetched[i], at.position);
        if (at.exists()) *at.slot = Lines::directed(value);
      }
    }
  }

  template <class Callbacks>
  void read_signals(const Callbacks& callbacks) const {
    fill_lines<(Config::kKind <= rfft ? 8 : 4)>(
        cursor_in<typename Callbacks::Input>(pass_.reading, pass_.call.input),
        [&](const auto& signal, u32 position) { return callbacks.fetch(signal, position); },
        [&](auto fetched, u32 position) { return callbacks.point(fetched, position); });
  }

  template <class Callbacks>
  void write_signals(const Callbacks& callbacks) const {
    auto at = cursor_in<typename Callbacks::Output>(pass_.writing, pass_.call.output);
#pragma unroll 2
    for (; at.exists(); at.advance()) {
      callbacks.write(at.signal, at.position, Lines::directed(*at.slot), [&]() -> Point {
        return at.slot[at.position == 0 ? 0 : static_cast<int>(pass_.points - 2 * at.position)];
      });
    }
  }

  void read_between() const {
    fill_lines<8>(
        cursor(pass_.reading, between(), {0}, pass_.rounds.length, 1),
        [](const auto& signal, u32 position) { return signal.get(position); },
        [](Point value, u32) { return value; });
  }

  /// With the twiddles that lie between the stages. Each thread keeps to one column.
  void write_between() const {
    const Real unit = Real{-2} / pass_.points;
    auto [line, row] = pass_.writing.starts.item(threadIdx.x);
    const u32 column = static_cast<u32>(first_line_) + line;
#pragma unroll 1
    for (auto at = cursor_in_columns(pass_.writing, between()); at.exists();
         at.advance(), row += pass_.writing.index_step) {
      at.signal.set(at.position,
                    Lines::directed(phase(static_cast<Real>(column * row) * unit) * *at.slot));
    }
  }

  const Arguments& pass_;
  u32 sheet_;
  i64 first_line_;
  u32 live_lines_;
  Lines lines_;
};

}  // namespace structjit::kernels
