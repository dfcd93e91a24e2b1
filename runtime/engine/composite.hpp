#pragma once

#include <vector>

#include <structjit/stream.hpp>

#include "runtime/engine/problem.hpp"

namespace structjit {

/// Marks, while it lives, a call on this thread that several Problems serve in turn. The first that
/// is new to the session then has the kernels of all of them compiled side by side.
class CompositeCall {
 public:
  CompositeCall(const CompositeCall&) = delete;
  CompositeCall& operator=(const CompositeCall&) = delete;

  /// The Problems of the outermost call, or none if there is no call or they were taken before.
  /// They are found by making that call again on a stream that neither launches nor allocates.
  static std::vector<Problem> take_problems(const Stream& stream);

 protected:
  CompositeCall();
  ~CompositeCall();

 private:
  virtual void repeat_on(const Stream& stream) const = 0;

  bool is_surveyed_ = false;
};

/// `Repeat` makes the same call on the stream that it is given.
template <class Repeat>
class Composite final : CompositeCall {
 public:
  explicit Composite(const Repeat& repeat) : repeat_(repeat) {}

 private:
  void repeat_on(const Stream& stream) const override { repeat_(stream); }

  Repeat repeat_;
};

}  // namespace structjit
