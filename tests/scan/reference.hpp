#pragma once

#include <complex>
#include <cstdint>
#include <vector>

#include "tests/support/test_tensor.hpp"

namespace structjit::testing {

/// A linear recurrence on dense [outer, length, inner] tensors, as the textbook's loops.
struct PlainRecurrence {
  std::int64_t outer;
  std::int64_t length;
  std::int64_t inner;
  bool reverse;
  bool log;
  Values c;        ///< One for each element.
  Values initial;  ///< One for each sequence, or none.

  struct Forward {
    Values y;
    Values final_state;
  };
  struct Backward {
    Values grad_x;
    Values grad_c;
    Values grad_initial;
  };

  [[nodiscard]] std::int64_t at(std::int64_t sequence, std::int64_t step) const {
    const std::int64_t time = reverse ? length - 1 - step : step;
    return (sequence / inner * length + time) * inner + sequence % inner;
  }

  template <class Number>
  [[nodiscard]] Number factor(std::int64_t index) const {
    return log ? std::exp(Number(c[index])) : Number(c[index]);
  }

  template <class Number = Exact>
  [[nodiscard]] Forward forward(const Values& x) const {
    Forward result{Values(x.size()), Values(outer * inner)};
    for (std::int64_t sequence = 0; sequence < outer * inner; ++sequence) {
      Number state = initial.empty() ? Number() : Number(initial[sequence]);
      for (std::int64_t step = 0; step < length; ++step) {
        const std::int64_t i = at(sequence, step);
        state =
            step == 0 && initial.empty() ? Number(x[i]) : factor<Number>(i) * state + Number(x[i]);
        result.y[i] = state;
      }
      result.final_state[sequence] = state;
    }
    return result;
  }

  template <class Number = Exact>
  [[nodiscard]] Backward backward(const Values& grad_y, const Values& y,
                                  const Values& grad_final) const {
    Backward result{Values(y.size()), Values(y.size()), Values(outer * inner)};
    for (std::int64_t sequence = 0; sequence < outer * inner; ++sequence) {
      Number from_later = grad_final.empty() ? Number() : Number(grad_final[sequence]);
      for (std::int64_t step = length - 1; step >= 0; --step) {
        const std::int64_t i = at(sequence, step);
        const Number grad_x = Number(grad_y[i]) + from_later;
        result.grad_x[i] = grad_x;
        if (step == 0 && initial.empty()) break;
        const Number previous(step > 0 ? y[at(sequence, step - 1)] : initial[sequence]);
        result.grad_c[i] = std::conj(log ? previous * factor<Number>(i) : previous) * grad_x;
        from_later = std::conj(factor<Number>(i)) * grad_x;
      }
      result.grad_initial[sequence] = from_later;
    }
    return result;
  }
};

}  // namespace structjit::testing
