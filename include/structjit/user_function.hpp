#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <structjit/call.hpp>

namespace structjit {

/// A tensor or a number that a UserFunction reads by name. Its type is compiled in, as is a
/// tensor's number of axes. Its value and its extents are not.
class Capture {
 public:
  /// The view must be on the device of the calls, and outlive the work that they queue.
  template <class T>
  Capture(std::string name, const TensorView<T>& tensor)
      : name_(std::move(name)), value_(TensorView<const void>(tensor.untyped())) {}
  template <std::integral Integer>
  Capture(std::string name, Integer value)
      : name_(std::move(name)), value_(static_cast<std::int64_t>(value)) {}
  Capture(std::string name, double value) : name_(std::move(name)), value_(value) {}

  [[nodiscard]] detail::Arg arg() const {
    return std::visit([&](const auto& value) { return detail::Arg(name_.c_str(), value); }, value_);
  }

 private:
  std::string name_;
  std::variant<std::int64_t, double, TensorView<const void>> value_;
};

/// Your own line in our kernels: the body of a C++ function, and what it captures. The operation
/// that takes it names its arguments. docs/extending.md lists what the code may call.
///
///     UserFunction bias("return score + table(h, i - j + last);", {{"table", view}, {"last",
///     511}});
class UserFunction {
 public:
  explicit UserFunction(std::string code, std::vector<Capture> captures = {})
      : parts_(std::make_shared<const Parts>(std::move(code), std::move(captures))) {}

  /// What the C entry takes for the parameter `name`. It lasts as long as any copy of this.
  [[nodiscard]] detail::Arg arg(const char* name) const {
    return detail::Arg::list(name, parts_->args);
  }

 private:
  struct Parts {
    Parts(std::string own_code, std::vector<Capture> own_captures)
        : code(std::move(own_code)), captures(std::move(own_captures)) {
      args.push_back(detail::Arg::text("code", code.c_str()));
      for (const Capture& capture : captures) args.push_back(capture.arg());
    }

    std::string code;
    std::vector<Capture> captures;
    std::vector<detail::Arg> args;
  };

  std::shared_ptr<const Parts> parts_;
};

/// Where the gradient of the captured tensor of this name goes. It has that tensor's type and
/// shape.
struct CaptureGradient {
  template <class T>
  CaptureGradient(const char* captured, const TensorView<T>& to)
      : name(captured), gradient(to.untyped()) {}

  std::string name;
  TensorView<void> gradient;
};

namespace detail {

inline Arg arg_of(const char* name, const UserFunction* function) {
  return function != nullptr ? function->arg(name) : Arg();
}

/// For Arg::list.
inline std::vector<Arg> args_of(const std::vector<CaptureGradient>& gradients) {
  std::vector<Arg> args;
  args.reserve(gradients.size());
  for (const auto& [name, gradient] : gradients) args.emplace_back(name.c_str(), gradient);
  return args;
}

}  // namespace detail
}  // namespace structjit
