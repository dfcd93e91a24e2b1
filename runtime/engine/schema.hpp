#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <span>
#include <stdexcept>
#include <string_view>

#include <structjit/structjit.h>
#include <structjit/types.hpp>

// What a user's call takes. The common checks, the C entry, the Python binding and PyTorch's
// operators all follow from it.
namespace structjit {

class Call;

struct TypeSet {
  unsigned bits = 0;

  constexpr TypeSet(std::initializer_list<DType> types) {
    for (const DType dtype : types) bits |= 1U << static_cast<unsigned>(dtype);
  }
  [[nodiscard]] constexpr bool has(DType dtype) const {
    return (bits >> static_cast<unsigned>(dtype) & 1) != 0;
  }
};

inline constexpr TypeSet kAllNumbers{DType::f32,  DType::f64, DType::f16,
                                     DType::bf16, DType::c64, DType::c128};
inline constexpr TypeSet kReals{DType::f32, DType::f64, DType::f16, DType::bf16};
inline constexpr TypeSet kSingleOrHalf{DType::f32, DType::f16, DType::bf16};
inline constexpr TypeSet kSingleOrDouble{DType::f32, DType::f64};

/// A tensor's type, given that of the call's data.
enum class Holds {
  data,
  data_or_wide,  ///< Also float, beside 16-bit data.
  real,          ///< One part of the data's accumulator.
  complex,       ///< Two such parts.
  float32,
  int32,
  boolean,
  any,  ///< The family checks it.
};

/// Start from one of the functions below, and add to it: `input("bias").optional()`. Where a member
/// names other parameters, spaces separate them.
struct Parameter {
  enum class Type { tensor, flag, integer, real, choice, integers, function };

  std::string_view name;
  sj_role role;
  Type type = Type::tensor;
  bool is_required = true;

  Holds holds = Holds::data;
  std::string_view type_source{};
  std::string_view shape_source{};
  std::string_view aliases{};
  bool is_cache = false;
  bool has_gradient = false;
  bool has_loose_gradient = false;
  bool has_required_gradient = false;
  std::string_view gradient_aliases{};
  /// The inputs whose gradients need this tensor.
  std::string_view backward_users = kEveryInput;

  bool has_default = false;
  bool is_for_forward = true;
  bool is_for_backward = true;
  std::int64_t integer = 0;
  double real = 0;
  std::int64_t least = std::numeric_limits<std::int64_t>::min();
  std::int64_t most = std::numeric_limits<std::int64_t>::max();
  std::span<const std::string_view> choices{};

  static constexpr std::string_view kEveryInput = "*";

  template <class Value>
  [[nodiscard]] constexpr Parameter with(Value Parameter::* member, Value value) const {
    Parameter changed = *this;
    changed.*member = value;
    return changed;
  }

  /// A tensor that may be left out, or an option with no default.
  [[nodiscard]] constexpr Parameter optional() const {
    return with(&Parameter::is_required, false).with(&Parameter::has_default, false);
  }
  [[nodiscard]] constexpr Parameter of(Holds rule) const { return with(&Parameter::holds, rule); }
  [[nodiscard]] constexpr Parameter typed_like(std::string_view other) const {
    return of(Holds::data_or_wide).with(&Parameter::type_source, other);
  }
  [[nodiscard]] constexpr Parameter shaped_like(std::string_view other) const {
    return with(&Parameter::shape_source, other);
  }
  /// An output that may be the very same view as one of these. It overlaps nothing else.
  [[nodiscard]] constexpr Parameter may_be(std::string_view inputs) const {
    return with(&Parameter::aliases, inputs);
  }

  /// It is far larger than the part that one call uses, so it is refused rather than copied.
  [[nodiscard]] constexpr Parameter cache() const { return with(&Parameter::is_cache, true); }

  /// The backward pass writes `grad_NAME` for an input, and reads it for an output.
  [[nodiscard]] constexpr Parameter gradient() const {
    return with(&Parameter::has_gradient, true);
  }
  /// The same, where the gradient need not have the tensor's own shape and type.
  [[nodiscard]] constexpr Parameter loose_gradient() const {
    return gradient().with(&Parameter::has_loose_gradient, true);
  }
  /// The same, where the backward pass cannot do without writing it.
  [[nodiscard]] constexpr Parameter required_gradient() const {
    return gradient().with(&Parameter::has_required_gradient, true);
  }
  [[nodiscard]] constexpr Parameter gradient_may_be(std::string_view gradients) const {
    return with(&Parameter::gradient_aliases, gradients);
  }
  /// By default the backward pass reads every input and no output.
  [[nodiscard]] constexpr Parameter saved_for(std::string_view inputs = kEveryInput) const {
    return with(&Parameter::backward_users, inputs);
  }
  [[nodiscard]] constexpr Parameter not_saved() const { return saved_for({}); }
  [[nodiscard]] constexpr Parameter backward_only() const {
    return with(&Parameter::is_for_forward, false);
  }
  /// An option that the backward pass cannot honour, and so does not take.
  [[nodiscard]] constexpr Parameter forward_only() const {
    return with(&Parameter::is_for_backward, false);
  }

  template <class Number>
  [[nodiscard]] constexpr Parameter by_default(Number value) const {
    return optional()
        .with(&Parameter::has_default, true)
        .with(&Parameter::integer, static_cast<std::int64_t>(value))
        .with(&Parameter::real, static_cast<double>(value));
  }
  [[nodiscard]] constexpr Parameter within(std::int64_t low, std::int64_t high) const {
    return with(&Parameter::least, low).with(&Parameter::most, high);
  }
};

namespace parameters {

constexpr Parameter input(std::string_view name) { return {name, SJ_INPUT}; }
constexpr Parameter output(std::string_view name) { return Parameter{name, SJ_OUTPUT}.not_saved(); }
constexpr Parameter in_place(std::string_view name) { return Parameter{name, SJ_IN_PLACE}.cache(); }
constexpr Parameter indices(std::string_view name) { return input(name).of(Holds::int32); }

constexpr Parameter integer(std::string_view name) {
  return {name, SJ_OPTION, Parameter::Type::integer};
}
constexpr Parameter integers(std::string_view name) {
  return {name, SJ_OPTION, Parameter::Type::integers};
}
/// A user's function, or a list like it. The tensors in it are inputs, and those of its gradient
/// outputs. runtime/ops/common/user_function.hpp reads one.
constexpr Parameter function(std::string_view name) {
  return Parameter{name, SJ_INPUT, Parameter::Type::function}.of(Holds::any);
}
constexpr Parameter real(std::string_view name) { return {name, SJ_OPTION, Parameter::Type::real}; }
constexpr Parameter flag(std::string_view name) {
  return Parameter{name, SJ_OPTION, Parameter::Type::flag}.within(0, 1);
}
/// `choices` are in the order of an enumeration. The first is the default.
constexpr Parameter choice(std::string_view name, std::span<const std::string_view> choices) {
  return Parameter{name, SJ_OPTION, Parameter::Type::choice}
      .with(&Parameter::choices, choices)
      .within(0, std::ssize(choices) - 1)
      .by_default(0);
}

template <std::size_t kFirst, std::size_t kSecond>
constexpr auto joined(const std::array<Parameter, kFirst>& first,
                      const std::array<Parameter, kSecond>& second) {
  std::array<Parameter, kFirst + kSecond> all{};
  std::ranges::copy(second, std::ranges::copy(first, all.begin()).out);
  return all;
}

/// A negative one counts from the end.
inline constexpr Parameter kAxis = integer("axis").by_default(-1).within(
    std::numeric_limits<int>::min(), std::numeric_limits<int>::max());

}  // namespace parameters

/// If a parameter has a gradient there is also a `NAME_backward`, which takes the same arguments
/// and the gradients. A later release may add parameters, but changes none.
struct Schema {
  static constexpr std::size_t kMostParameters = 40;
  static constexpr std::string_view kGradientPrefix = "grad_";

  std::string_view name;
  TypeSet types;  ///< Of the data.
  std::span<const Parameter> parameters;
  /// Checks what the parameters do not say, and executes either pass. If it throws
  /// ErrorCode::unsupported_layout, it is run again on dense copies.
  void (*run)(const Call& call);
};

/// Where a call keeps the argument of this name. The gradients follow all the parameters.
constexpr std::size_t slot_of(std::span<const Parameter> parameters, std::string_view name) {
  const bool is_gradient = name.starts_with(Schema::kGradientPrefix);
  if (is_gradient) name.remove_prefix(Schema::kGradientPrefix.size());
  const auto found = std::ranges::find(parameters, name, &Parameter::name);
  if (found == parameters.end()) throw std::invalid_argument("no parameter has this name");
  return static_cast<std::size_t>(found - parameters.begin()) +
         (is_gradient ? parameters.size() : 0);
}

}  // namespace structjit
