#pragma once

#include "fft/cpu/callbacks.hpp"
#include "fft/cpu/paired_callbacks.hpp"
#include "fft/cpu/signal.hpp"
#include "fft/cpu/strip.hpp"
#include "kit/cpu/access.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

/// Moves successive signals of T to and from the lanes of an array of vectors. Where the signals
/// run out, the last one stands in the lanes that are left.
template <class T, int kLanes>
class SignalGroup {
  using Real = RealOf<T>;
  using Part = Vector<Real, kLanes>;
  static constexpr int kRealsInElement = sizeof(T) / sizeof(Real);

 public:
  SignalGroup(const Signals& all, SignalCount count, i64 first)
      : stride_(all.stride), length_(all.length), to_next_group_(kLanes * all.inner_stride) {
    SignalNumber number{first / count.inner, first % count.inner};
    const bool is_evenly_spaced = number.inner + kLanes <= count.inner;
    is_interleaved_ = is_evenly_spaced && all.inner_stride == 1;
    if (is_evenly_spaced) {
      T* start = Signal<T>(all, number).data;
      for (int lane = 0; lane < kLanes; ++lane) starts_[lane] = start + lane * all.inner_stride;
      return;
    }
#pragma nounroll
    for (int lane = 0; lane < kLanes; ++lane) {
      starts_[lane] = Signal<T>(all, number).data;
      if (first + lane + 1 < count.total() && ++number.inner == count.inner)
        number = {number.outer + 1, 0};
    }
  }

  /// For packed signals that lie anywhere. `next_start()` gives each lane's in turn.
  template <class NextStart>
  SignalGroup(int length, i64 to_next_group, const NextStart& next_start)
      : stride_(1), length_(length), to_next_group_(to_next_group), is_interleaved_(false) {
#pragma nounroll
    for (int lane = 0; lane < kLanes; ++lane) starts_[lane] = next_start();
  }

  [[gnu::noinline]] void read(Lanes<T, kLanes>* __restrict to) const {
    if (is_interleaved_) {
      for (int t = 0; t < length_; ++t) {
        prefetch<0>(starts_[0] + t * stride_);
        to[t] = load_lanes<kLanes>(starts_[0] + t * stride_);
      }
    } else if (has_squares()) {
      for_each_square([&, parts = reinterpret_cast<Part*>(to)](int first) {
        Part square[kLanes];
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
          prefetch<0>(reals_of(lane) + first);
          square[lane] = load_lanes<kLanes>(reals_of(lane) + first);
        }
        transpose<kLanes>(square);
#pragma unroll
        for (int i = 0; i < kLanes; ++i) parts[first + i] = square[i];
      });
    } else {
      for_each_real([parts = reinterpret_cast<Real*>(to)](int i, Real& real) { parts[i] = real; });
    }
  }

  [[gnu::noinline]] void write(const Lanes<T, kLanes>* __restrict from) const {
    if (is_interleaved_) {
      for (int t = 0; t < length_; ++t) {
        prefetch<1>(starts_[0] + t * stride_);
        store_lanes<kLanes>(starts_[0] + t * stride_, from[t]);
      }
    } else if (has_squares()) {
      for_each_square([&, parts = reinterpret_cast<const Part*>(from)](int first) {
        Part square[kLanes];
#pragma unroll
        for (int i = 0; i < kLanes; ++i) square[i] = parts[first + i];
        transpose<kLanes>(square);
#pragma unroll
        for (int lane = 0; lane < kLanes; ++lane) {
          prefetch<1>(reals_of(lane) + first);
          store_lanes<kLanes>(reals_of(lane) + first, square[lane]);
        }
      });
    } else {
      for_each_real(
          [parts = reinterpret_cast<const Real*>(from)](int i, Real& real) { real = parts[i]; });
    }
  }

 private:
  Real* reals_of(int lane) const { return reinterpret_cast<Real*>(starts_[lane]); }
  bool has_squares() const { return stride_ == 1 && length_ * kRealsInElement >= kLanes; }

  template <class Use>
  [[gnu::always_inline]] void for_each_square(const Use& use) const {
    cover<kLanes>(0, length_ * kRealsInElement, use, [](int) {});
  }

  /// Calls `use(place, real)`, where the place counts the lanes of the whole array.
  template <class Use>
  [[gnu::always_inline]] void for_each_real(const Use& use) const {
#pragma nounroll
    for (int t = 0; t < length_; ++t) {
#pragma clang loop vectorize(disable) unroll(disable)
      for (int lane = 0; lane < kLanes; ++lane) {
        Real* element = reinterpret_cast<Real*>(starts_[lane] + t * stride_);
#pragma unroll
        for (int part = 0; part < kRealsInElement; ++part)
          use((t * kRealsInElement + part) * kLanes + lane, element[part]);
      }
    }
  }

  /// Asks for the next group's memory at the same place as this one's.
  template <int kForWriting>
  void prefetch(const void* address) const {
    __builtin_prefetch(static_cast<const T*>(address) + to_next_group_, kForWriting, 2);
  }

  T* starts_[kLanes];
  i64 stride_;
  int length_;
  i64 to_next_group_;
  bool is_interleaved_;
};

/// As a Line, for a run-time number of points that are vectors. Its memory is two arrays.
template <class Real, int kLanes>
class LineOfVectors {
  using Value = Complex<Vector<Real, kLanes>>;

 public:
  /// As a Split, for callbacks that take one position at a time.
  struct Points {
    Value* values;

    Value operator[](int position) const { return values[position]; }
    void set(int position, Value value) const { values[position] = value; }

    template <int N>
    Value load(int position) const = delete;
    template <int N>
    void store(int position, Value value) const = delete;
  };

  LineOfVectors(int points, const Complex<Real>* roots, Value* data, Value* spare)
      : points_(points), strip_(points, roots), data_(data), spare_(spare) {}

  int points() const { return points_; }
  Points data() const { return {data_}; }

  void clear_from(int position) const {
    for (int t = position; t < points_; ++t) data_[t] = Value(0);
  }

  void forward() {
    Value* result = strip_(data_, spare_);
    if (result != data_) spare_ = data_;
    data_ = result;
  }

  /// Its frequency k is the forward transform's -k.
  void inverse() {
    forward();
    for (int k = 1; 2 * k < points_; ++k) {
      const Value own = data_[k];
      data_[k] = data_[points_ - k];
      data_[points_ - k] = own;
    }
  }

 private:
  int points_;
  StripTransform<Real, kLanes> strip_;
  Value* data_;
  Value* spare_;
};

/// The batch-vectorised transform (Config `abreast`), for a length that has only small prime
/// factors. With one signal in each lane, a group of signals becomes one signal of vectors, which
/// passes through the usual callbacks.
template <class Config>
class BatchVectorizedTransform {
  using Real = typename Config::Real;
  static constexpr int kLanes = Config::kLanes;
  static constexpr TransformKind kKind = Config::kKind;
  using Part = Vector<Real, kLanes>;
  using Value = Complex<Part>;
  using Core = LineOfVectors<Real, kLanes>;
  using Inputs = SignalGroup<InputOf<kKind, Real>, kLanes>;
  using Outputs = SignalGroup<OutputOf<kKind, Real>, kLanes>;

 public:
  using Arguments = Workers<TransformArguments>;

  static void run(const Arguments& workers, i64 worker) {
    const TransformArguments& call = workers.call;
    const int points = complex_points(kKind, call.n);
    const i64 size = batch_vectorized_array_size(kKind, call.n);
    auto* roots = static_cast<Complex<Real>*>(workers.common);
    const auto first = Split<Real>::in(roots + size, 0, call.n);
    const auto second = Split<Real>::in(roots + size, 1, call.n);
    if (workers.count == 0) {
      for (int j = 0; j < points; ++j) roots[j] = root_of_unity<Real>(j, points);
      return make_twiddles<kKind>(call, first, second);
    }

    auto* memory =
        static_cast<Value*>(workers.memory) + worker * workers.bytes_each / sizeof(Value);
    Core core(points, roots, memory, memory + size);
    if constexpr (kKind <= TransformKind::ifft) {
      for_each_group(workers, worker, [&](i64 signal) { complex_to_complex(call, signal, core); });
    } else {
      const TransformArguments gathered = in_place(call, memory + 2 * size);
      PairedCallbacks<Real, 1, kKind, Core, Part> paired(gathered, core, first, second,
                                                         memory + 3 * size);
      const TwiddledCallbacks<Real, 1, kKind, Part> twiddled(gathered, first, second);
      for_each_group(workers, worker, [&](i64 signal) {
        Inputs(call.input, call.count, signal)
            .read(static_cast<InputOf<kKind, Part>*>(gathered.input.data));
        takes_pairs(kKind, call.n) ? paired.transform({}) : twiddled.transform({}, core);
        Outputs(call.output, call.count, signal)
            .write(static_cast<const OutputOf<kKind, Part>*>(gathered.output.data));
      });
    }
  }

 private:
  /// Calls `use` with the first signal of each group in a worker's share.
  template <class Use>
  static void for_each_group(const Arguments& workers, i64 worker, const Use& use) {
    const i64 groups = (workers.call.count.total() + kLanes - 1) / kLanes;
    const i64 end = groups * (worker + 1) / workers.count;
    for (i64 group = groups * worker / workers.count; group < end; ++group) use(group * kLanes);
  }

  /// The same call for one signal, which lies in `array` before and after.
  static TransformArguments in_place(TransformArguments call, void* array) {
    call.count = {1, 1};
    call.input = {array, 0, 0, 1, call.input.length};
    call.output = {array, 0, 0, 1, call.output.length};
    return call;
  }

  static void complex_to_complex(const TransformArguments& call, i64 signal, Core& core) {
    Inputs(call.input, call.count, signal).read(core.data().values);
    core.clear_from(call.input.length);
    kKind == TransformKind::ifft ? core.inverse() : core.forward();
    Value* results = core.data().values;
    const auto scale = static_cast<Real>(call.scale);
    for (int k = 0; scale != 1 && k < call.output.length; ++k)
      results[k] = scaled(results[k], scale);
    Outputs(call.output, call.count, signal).write(results);
  }
};

}  // namespace structjit::kernels
