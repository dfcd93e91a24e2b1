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
  std::vector<std::int32_t> offsets{};

  struct Forward {
    Values y;
    Values final_state;
  };
  struct Backward {
    Values grad_x;
    Values grad_c;
    Values grad_initial;
  };

  [[nodiscard]] std::int64_t sequences() const {
    return outer * inner * (offsets.empty() ? 1 : std::ssize(offsets) - 1);
  }

  [[nodiscard]] std::int64_t edge(std::int64_t sequence, int side) const {
    return offsets.empty() ? side * length : offsets[sequence / (outer * inner) + side];
  }

  [[nodiscard]] std::int64_t steps(std::int64_t sequence) const {
    return edge(sequence, 1) - edge(sequence, 0);
  }

  [[nodiscard]] std::int64_t at(std::int64_t sequence, std::int64_t step) const {
    const std::int64_t time = reverse ? edge(sequence, 1) - 1 - step : edge(sequence, 0) + step;
    return (sequence / inner % outer * length + time) * inner + sequence % inner;
  }

  template <class Number>
  [[nodiscard]] Number factor(std::int64_t index) const {
    return log ? std::exp(Number(c[index])) : Number(c[index]);
  }

  template <class Number = Exact>
  [[nodiscard]] Forward forward(const Values& x) const {
    Forward result{Values(x.size()), Values(sequences())};
    for (std::int64_t sequence = 0; sequence < sequences(); ++sequence) {
      Number state = initial.empty() ? Number() : Number(initial[sequence]);
      for (std::int64_t step = 0; step < steps(sequence); ++step) {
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
    Backward result{Values(y.size()), Values(y.size()), Values(sequences())};
    for (std::int64_t sequence = 0; sequence < sequences(); ++sequence) {
      Number from_later = grad_final.empty() ? Number() : Number(grad_final[sequence]);
      for (std::int64_t step = steps(sequence) - 1; step >= 0; --step) {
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
