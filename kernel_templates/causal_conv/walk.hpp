#pragma once

#include "causal_conv/filter.hpp"

// The convolution as a sliding window in registers: one text for both back ends and every layout.
namespace structjit::kernels::causal_conv {

/// Takes some channels along a span of time, in either pass.
///
/// `Rows` is a cursor on those channels of one row of the batch. It loads a step as a `Raw`, and
/// widens that apart, so that Config::kDepth loads are in flight before the first is waited for.
template <class Config, class Rows>
class Walk {
  using Taps = Filter<Config, Config::kLanes>;
  using Value = typename Taps::Value;
  using Window = typename Taps::Window;
  using Raw = typename Rows::Raw;
  static constexpr int kHalo = Taps::kHalo;
  static constexpr int kDepth = Config::kDepth;

 public:
  using Channels = typename Taps::Channels;

  struct Tensors {
    Rows x;
    Rows grad_y;
    Rows result;
  };

  Walk(const Arguments& arguments, const Channels& channels)
      : arguments_(arguments), channels_(channels), filter_(arguments, channels) {}

  /// Writes the steps [first, last). It reads up to kHalo steps on either side of them.
  void run(const Tensors& tensors, i64 row, i64 first, i64 last) {
    const channelwise::Sequences& sequences = arguments_.sequences;
    const bool is_varlen = sequences.offsets != nullptr;
    const i64 end_index = is_varlen ? sequences.count : row + 1;
    for (i64 index = is_varlen ? first_ending_after(first) : row; first < last; ++index) {
      const channelwise::Sequence own =
          index < end_index ? sequences.at(index) : channelwise::Sequence{row, last, last};
#pragma unroll 1
      for (; first < smallest(own.begin, last); ++first)
        tensors.result.at(first).store(Value(0.0F));
      const int count = static_cast<int>(smallest(own.end, last) - first);
      if (count <= 0) continue;
      Window window = window_before(tensors.x, index, own.begin, first);
      if constexpr (Config::kBackward) {
        const i64 readable = smallest<i64>(count + kHalo, own.end - first);
        backward(tensors, window, first, count, static_cast<int>(readable));
      } else {
        forward(tensors, window, first, count);
      }
      first += count;
    }
  }

  void write_partials(i64 part) const {
    if constexpr (Config::kBackward) {
      const Operand& to = arguments_.partials;
#pragma unroll
      for (int i = 0; i <= kHalo; ++i) channels_.write(to, 2, to.offset(part, i), grad_taps_.at[i]);
      channels_.write(to, 2, to.offset(part, kHalo + 1), grad_bias_);
    }
  }

 private:
  i64 first_ending_after(i64 step) const {
    i64 low = 0;
    for (i64 high = arguments_.sequences.count; low < high;) {
      const i64 middle = (low + high) / 2;
      if (arguments_.sequences.edge(middle + 1) > step) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

  Window window_before(const Rows& x, i64 index, i64 begin, i64 first) const {
    Raw raw[kHalo + 1]{};
    Rows from = x.at(first - kHalo);
#pragma unroll
    for (int i = 0; i < kHalo; ++i, from.advance()) {
      if (first - kHalo + i >= begin) raw[i] = from.load();
    }
    Window window;
#pragma unroll
    for (int i = 0; i < kHalo; ++i) window.push(Rows::widened(raw[i]));
    const Operand& initial = arguments_.initial;
    if (initial.data == nullptr) return window;
#pragma unroll
    for (int i = 0; i < kHalo; ++i) {
      const i64 place = first - begin + i;
      if (place < kHalo)
        window.at[i + 1] = channels_.read(initial, 2, initial.offset(index, place));
    }
    return window;
  }

  void forward(const Tensors& tensors, Window& window, i64 first, int count) const {
    Rows from = tensors.x.at(first);
    Rows to = tensors.result.at(first);
#pragma unroll 1
    for (; count > 0; count -= kDepth) {
      Raw x[kDepth]{};
#pragma unroll
      for (int i = 0; i < kDepth; ++i, from.advance()) {
        if (i < count) x[i] = from.load();
      }
#pragma unroll
      for (int i = 0; i < kDepth; ++i, to.advance()) {
        window.push(Rows::widened(x[i]));
        const Value y = filter_.output(window);
        if (i < count) to.store(y);
      }
    }
  }

  /// A step's gradient is whole only kHalo steps later, so this runs that far past its own.
  void backward(const Tensors& tensors, Window& window, i64 first, int count, int readable) {
    Window gradients;
    Rows from_x = tensors.x.at(first);
    Rows from_grad_y = tensors.grad_y.at(first);
    Rows to = tensors.result.at(first - kHalo);
#pragma unroll 1
    for (int done = 0; done < count + kHalo; done += kDepth) {
      Raw x[kDepth]{};
      Raw grad_y[kDepth]{};
#pragma unroll
      for (int i = 0; i < kDepth; ++i, from_x.advance(), from_grad_y.advance()) {
        if (done + i < readable) x[i] = from_x.load();
        if (done + i < readable) grad_y[i] = from_grad_y.load();
      }
#pragma unroll
      for (int i = 0; i < kDepth; ++i, to.advance()) {
        window.push(Rows::widened(x[i]));
        const Value gradient = filter_.preactivation_gradient(window, Rows::widened(grad_y[i]));
        gradients.push(gradient);
        if (done + i < count) {
          grad_bias_ = grad_bias_ + gradient;
#pragma unroll
          for (int tap = 0; tap <= kHalo; ++tap)
            grad_taps_.at[tap] = multiply_add(gradient, window.at[tap], grad_taps_.at[tap]);
        }
        const Value grad_x = filter_.input_gradient(gradients);
        if (done + i >= kHalo && done + i < count + kHalo) to.store(grad_x);
      }
    }
  }

  const Arguments& arguments_;
  Channels channels_;
  Taps filter_;
  Window grad_taps_;
  Value grad_bias_ = Value(0.0F);
};

/// Walks are numbered through the channels first, and then through time.
struct Place {
  i64 pack;
  i64 part;
  i64 row;
  i64 first;
  i64 last;

  Place(const Arguments& arguments, i64 number)
      : pack(number % arguments.packs),
        part(number / arguments.packs),
        row(part / arguments.spans),
        first(part % arguments.spans * arguments.span),
        last(smallest(first + arguments.span, arguments.sequences.length)) {}
};

/// One walk over the tensors where they lie.
template <class Config, class Rows>
void walk_in_place(const Arguments& arguments, i64 number) {
  using Own = Walk<Config, Rows>;
  const Place place(arguments, number);
  if (place.row >= arguments.sequences.rows) return;
  const typename Own::Channels channels(place.pack * Config::kLanes, arguments.channels);
  const auto rows = [&](const Operand& of) { return Rows::of(of, place.row, channels); };
  Own walk(arguments, channels);
  walk.run({rows(arguments.x), rows(Config::kBackward ? arguments.grad_y : arguments.x),
            rows(arguments.result)},
           place.row, place.first, place.last);
  walk.write_partials(place.part);
}

}  // namespace structjit::kernels::causal_conv
