#pragma once

#include "fft/cpu/signal.hpp"
#include "kit/cpu/access.hpp"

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

}  // namespace structjit::kernels
