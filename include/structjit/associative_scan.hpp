#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include <structjit/user_function.hpp>

namespace structjit {

/// One tensor for each value of a scan's elements: a view, or up to four in braces. They share one
/// shape and one real type. `Void` is const for those that are only read.
template <class Void>
class ScanTensors {
 public:
  static constexpr std::size_t kMost = 4;

  template <class... T>
    requires(sizeof...(T) <= kMost && (std::is_const_v<Void> || !(std::is_const_v<T> || ...)))
  ScanTensors(const TensorView<T>&... views) : views_{TensorView<Void>(views.untyped())...} {}

  [[nodiscard]] std::array<detail::Arg, kMost> args(
      const std::array<const char*, kMost>& names) const {
    std::array<detail::Arg, kMost> all;
    for (std::size_t i = 0; i < kMost; ++i) all[i] = detail::Arg(names[i], views_[i]);
    return all;
  }

 private:
  std::array<std::optional<TensorView<Void>>, kMost> views_;
};

struct AssociativeScanOptions {
  /// A negative one counts from the end.
  int axis = -1;
  /// Run from the last step to the first: y[t] = combine(y[t+1], x[t]).
  bool reverse = false;
};

/// y[0] = x[0], and y[t] = combine(y[t-1], x[t]), along one axis. Every other axis is a batch.
///
/// `combine` must be associative, and need not commute. Its code reads `a`, the earlier, and `b`.
/// They are numbers or, with several tensors, tuples. Each of `ys` may be the view of its own x.
///
///     associative_scan(stream, UserFunction("return {a[0] * b[0], a[1] * b[0] + b[1]};"),
///                      {c, x}, {products, y});
inline void associative_scan(const Stream& stream, const UserFunction& combine,
                             const ScanTensors<const void>& xs, const ScanTensors<void>& ys,
                             const AssociativeScanOptions& options = {}) {
  using detail::Arg;
  detail::call(stream, "associative_scan",
               {Arg::group(xs.args({"x0", "x1", "x2", "x3"})),
                combine.arg("combine"),
                Arg::group(ys.args({"y0", "y1", "y2", "y3"})),
                {"reverse", options.reverse},
                {"axis", options.axis}});
}

/// The gradients of `associative_scan`: those of `xs`, and those of the captured tensors that
/// `grad_captures` names. They are summed so that every run gives the same bits.
inline void associative_scan_backward(const Stream& stream, const UserFunction& combine,
                                      const ScanTensors<const void>& grad_ys,
                                      const ScanTensors<const void>& xs,
                                      const ScanTensors<void>& grad_xs,
                                      const std::vector<CaptureGradient>& grad_captures = {},
                                      const AssociativeScanOptions& options = {}) {
  using detail::Arg;
  detail::call(stream, "associative_scan_backward",
               {Arg::group(xs.args({"x0", "x1", "x2", "x3"})),
                combine.arg("combine"),
                {"reverse", options.reverse},
                {"axis", options.axis},
                Arg::group(grad_xs.args({"grad_x0", "grad_x1", "grad_x2", "grad_x3"})),
                Arg::list("grad_combine", detail::args_of(grad_captures)),
                Arg::group(grad_ys.args({"grad_y0", "grad_y1", "grad_y2", "grad_y3"}))});
}

}  // namespace structjit
