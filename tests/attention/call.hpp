#pragma once

#include <cmath>
#include <functional>
#include <vector>

#include "tests/support/testing.hpp"

namespace structjit::testing {

/// The typed calls on dense tensors with a closed form. Every element of a row is the same.
template <class T>
struct RowsCall {
  using RowValue = std::function<float(std::int64_t row)>;

  /// q and k start at 0, and grad_out at 1.
  RowsCall(const Stream& on, const Dims& query_shape, std::int64_t keys, const RowValue& value)
      : stream(on),
        q(filled(query_shape, [](std::int64_t) { return 0; })),
        k(filled({query_shape[0], query_shape[1], keys, query_shape[3]},
                 [](std::int64_t) { return 0; })),
        v(filled(k.shape(), value)),
        grad_out(filled(query_shape, [](std::int64_t) { return 1; })),
        out(poisoned(query_shape)),
        lse(stream.device(), {query_shape[0], query_shape[1], query_shape[2]}),
        grad_q(poisoned(query_shape)),
        grad_k(poisoned(k.shape())),
        grad_v(poisoned(k.shape())) {}

  [[nodiscard]] Buffer<T> filled(const Dims& shape, const RowValue& value) const {
    std::vector<T> values;
    for (std::int64_t row = 0; row < shape[0] * shape[1] * shape[2]; ++row) {
      values.insert(values.end(), shape[3], T(value(row)));
    }
    return {stream, shape, values};
  }

  [[nodiscard]] Buffer<T> poisoned(const Dims& shape) const {
    return filled(shape, [](std::int64_t) { return std::nanf(""); });
  }

  void forward(const Stream& on, const AttentionOptions& options) {
    const bool adds_bias = options.bias && options.bias->dtype() != DType::boolean;
    if ((options.score_mod != nullptr || adds_bias) && lse.shape().size() == 3)
      lse = Buffer<float>(on.device(), {q.shape()[0], q.shape()[1], q.shape()[2], 2});
    attention(on, q.view(), k.view(), v.view(), out.view(), lse.view(), options);
  }

  void backward(const Stream& on, const AttentionOptions& options,
                const AttentionBackwardOptions& more = {}) {
    attention_backward(on, grad_out.view(), q.view(), k.view(), v.view(), out.view(), lse.view(),
                       {grad_q.view(), grad_k.view(), grad_v.view()}, options, more);
  }

  /// Runs each candidate of the forward pass, and then each of the backward, with its check.
  void check_passes(const AttentionOptions& options, const std::function<void()>& after_forward,
                    const std::function<void()>& after_backward = {}) {
    for_each_candidate(
        stream, [&](const Stream& on) { forward(on, options); },
        [&](const Stream& on) {
          out = poisoned(out.shape());
          forward(on, options);
          after_forward();
        });
    if (!after_backward) return;
    for_each_candidate(
        stream, [&](const Stream& on) { backward(on, options); },
        [&](const Stream& on) {
          for (Buffer<T>* gradient : {&grad_q, &grad_k, &grad_v})
            *gradient = poisoned(gradient->shape());
          backward(on, options);
          after_backward();
        });
  }

  /// How many elements are further than `tolerance`, relative to 1 or more, from their row's value.
  /// A row that should be NaN is passed over.
  [[nodiscard]] std::int64_t wrong_in(const Buffer<T>& tensor,
                                      const std::function<double(std::int64_t)>& expected,
                                      double tolerance = 0) const {
    const std::vector<T> values = tensor.download(stream);
    const std::int64_t d = tensor.shape()[3];
    std::int64_t wrong = 0;
    for (std::int64_t row = 0; row < std::ssize(values) / d; ++row) {
      const double value = expected(row);
      for (std::int64_t i = 0; i < d && !std::isnan(value); ++i) {
        const double error = std::abs(static_cast<float>(values[row * d + i]) - value);
        wrong += error <= tolerance * std::max(1.0, std::abs(value)) ? 0 : 1;
      }
    }
    return wrong;
  }

  Stream stream;
  Buffer<T> q;
  Buffer<T> k;
  Buffer<T> v;
  Buffer<T> grad_out;
  Buffer<T> out;
  Buffer<float> lse;
  Buffer<T> grad_q;
  Buffer<T> grad_k;
  Buffer<T> grad_v;
};

}  // namespace structjit::testing
