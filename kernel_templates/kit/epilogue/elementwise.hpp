#pragma once

#include "kit/epilogue/elementwise_arguments.hpp"
#include "kit/epilogue/user_epilogue.hpp"
#include "kit/user/gradients.hpp"
#ifdef __CUDACC__
#include "kit/cuda/entry.hpp"
#else
#include "kit/cpu/entry.hpp"
#include "kit/epilogue/along_row.hpp"
#endif

// An epilogue as a pass over a product's result, and the backward pass of every epilogue.
namespace structjit::kernels {

/// An element of the matrices of ElementwiseArguments.
struct ElementPlace {
  u32 line;
  u32 index;
  bool exists;  ///< One that does not is moved onto the edge, where it is read but not written.

  int row(const ElementwiseArguments& all) const { return all.by_columns ? index : line; }
  int column(const ElementwiseArguments& all) const { return all.by_columns ? line : index; }

  template <class T>
  T& in(const Matrix& matrix) const {
    return static_cast<T*>(matrix.data)[line * matrix.row_stride + index * matrix.column_stride];
  }
};

template <class Config>
class EpilogueForward {
  using Data = typename Config::Data;

 public:
  using Arguments = WithEpilogue<ElementwiseArguments>;
  using Result = Wide<Data>;

  Result compute(const Arguments& all, ElementPlace at) const {
    return apply_epilogue<Config>(all, widen(at.in<Data>(all.value)), at.row(all), at.column(all));
  }
  void write(const Arguments& all, ElementPlace at, Result y) {
    if (at.exists) at.in<Data>(all.result) = narrow<Data>(y);
  }
  void flush() {}

#ifndef __CUDACC__
  static void rewrite_row(const Arguments& all, u32 row, u32 left, u32 right) {
    const auto start = [&](const Matrix& matrix) {
      return &ElementPlace{row, left, true}.in<Data>(matrix);
    };
    const Data* from = start(all.value);
    Data* to = start(all.result);
    const i64 count = right - left;
    Result values[Arguments::kThreads];
    for (i64 i = 0; i < count; ++i) values[i] = widen(from[i]);
    apply_epilogue_along_row<Config>(all.epilogue, values, count, row, left);
    for (i64 i = 0; i < count; ++i) to[i] = narrow<Data>(values[i]);
  }
#endif
};

/// The captures in the bit set `kPointwise` have an element for each result, which only that result
/// reads. So their gradients are stored, and only the others' are scattered. Those are the captures
/// that have a gradient in `Epilogue` and in `Scattered`, which are otherwise one function.
template <class Config>
class EpilogueBackward {
  using Data = typename Config::Data;
  using Base = Wide<Data>;
  using Dual = user::Dual<Base>;
  using Scattered = user::CaptureGradients<typename Config::Scattered, Base, Config::kSummation>;

 public:
  using Arguments = WithEpilogue<ElementwiseBackwardArguments>;

  struct Result {
    Base value;
    Base weight;
    Base grad_value;
    Base grad_captures[kMostCapturedTensors];
  };

  Result compute(const Arguments& all, ElementPlace at) const {
    const int row = at.row(all);
    const int column = at.column(all);
    Result own{widen(at.in<Data>(all.value)), widen(at.in<Data>(all.grad_y)), 0, {}};
    // As for the scattered terms: where it has no weight, the function may be anything.
    const auto weighted = [&](Dual y) { return own.weight == 0 ? 0 : own.weight * y.slope; };
    own.grad_value = weighted(user::evaluate<typename Config::Epilogue, Dual>(
        all.epilogue.captures, Dual(own.value, 1), row, column));
#pragma unroll
    for (int number = 0; number < kMostCapturedTensors; ++number) {
      if (!is_pointwise(number)) continue;
      ByTensor context{{all.epilogue.captures}, number};
      own.grad_captures[number] =
          weighted(Config::Epilogue::template call<Dual>(context, Dual(own.value), row, column));
    }
    return own;
  }

  /// On a GPU, the whole warp must call it.
  void write(const Arguments& all, ElementPlace at, const Result& own) {
    const int row = at.row(all);
    const int column = at.column(all);
    if constexpr (Scattered::kIsNeeded) {
      scattered_.add(all.epilogue.captures, at.exists ? own.weight : 0, [&](auto& context) {
        return Config::Scattered::template call<Dual>(context, Dual(own.value), row, column);
      });
      scattered_.gather_in_warp();
    }
    if (!at.exists) return;
    if (all.result.data != nullptr) at.in<Data>(all.result) = narrow<Data>(own.grad_value);
#pragma unroll
    for (int number = 0; number < kMostCapturedTensors; ++number) {
      if (is_pointwise(number))
        store(all.gradients[number], row, column, own.grad_captures[number]);
    }
  }

  void flush() { scattered_.flush(); }

 private:
  /// Takes the derivative by all the reads of one tensor together.
  struct ByTensor : user::Context<Base> {
    int seeded_tensor;

    template <class Element, int kRank, bool kHasGradient>
    auto tensor(int number) {
      const auto plain = user::Context<Base>::template tensor<Element, kRank, false>(number);
      if constexpr (kHasGradient) {
        const Base slope = number == seeded_tensor ? 1 : Dual::kNoSlope;
        return [=](int row, int column) { return Dual(plain(row, column), slope); };
      } else {
        return plain;
      }
    }
  };

  static constexpr bool is_pointwise(int number) { return (Config::kPointwise >> number & 1) != 0; }

  static void store(const RoundSumsArguments& to, int row, int column, Base term) {
    const CapturedTensor& gradient = to.gradient;
    char* address =
        const_cast<char*>(gradient.data) + row * gradient.strides[0] + column * gradient.strides[1];
    using Type = RoundSumsArguments::Type;
    switch (to.type) {
      case Type::f32: write_element<float>(address, 0, false, term); break;
      case Type::f64: write_element<double>(address, 0, false, term); break;
      case Type::f16: write_element<Half>(address, 0, false, term); break;
      case Type::bf16: write_element<BFloat>(address, 0, false, term); break;
    }
  }

  Scattered scattered_;
};

/// Takes the elements of a block through `Config::Step`, which is one of the two above. A thread
/// keeps to one place in the lines, so its terms for a capture of that axis follow one another.
template <class Config>
struct Elementwise {
  using Step = typename Config::Step;
  using Arguments = typename Step::Arguments;
  static constexpr int kThreads = Arguments::kThreads;

#ifdef __CUDACC__
  static void run(const Arguments& all) {
    constexpr int kInFlight = 4;
    const u32 lines = all.value.rows;
    const u32 length = all.value.columns;
    const u32 down = kThreads >> all.width_bits;
    const u32 index =
        (blockIdx.x % all.strips << all.width_bits) + (threadIdx.x & ((1 << all.width_bits) - 1));
    const u32 first = blockIdx.x / all.strips * down * Arguments::kLines;
    const u32 end = smallest(first + down * Arguments::kLines, lines);
    Step step;
#pragma unroll 1
    for (u32 top = first; top < end; top += kInFlight * down) {
      const auto place = [&](int i) -> ElementPlace {
        const u32 line = top + i * down + (threadIdx.x >> all.width_bits);
        return {smallest(line, lines - 1), smallest(index, length - 1),
                line < lines && index < length};
      };
      // All the loads come before the first store, so that they are in flight together.
      typename Step::Result results[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) results[i] = step.compute(all, place(i));
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) step.write(all, place(i), results[i]);
    }
    step.flush();
  }
#else
  // The arguments are copied so that the compiler knows that no store changes them.
  static void run(const Arguments all, i64 block) {
    const i64 lines = (kThreads >> all.width_bits) * Arguments::kLines;
    const i64 top = block / all.strips * lines;
    const i64 left = block % all.strips << all.width_bits;
    const u32 bottom = smallest(top + lines, all.value.rows);
    const u32 right = smallest(left + (1 << all.width_bits), all.value.columns);
    Step step;
    for (u32 line = top; line < bottom; ++line) {
      if constexpr (kSame<Step, EpilogueForward<Config> >) {
        if (!all.by_columns && all.value.column_stride == 1 && all.result.column_stride == 1) {
          Step::rewrite_row(all, line, left, right);
          continue;
        }
      }
      for (u32 index = left; index < right; ++index)
        step.write(all, {line, index, true}, step.compute(all, {line, index, true}));
    }
    step.flush();
  }
#endif
};

}  // namespace structjit::kernels
