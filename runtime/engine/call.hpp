#pragma once

#include <bit>
#include <bitset>
#include <optional>
#include <string>
#include <vector>

#include <structjit/stream.hpp>

#include "core/dtype.hpp"
#include "core/tensor_checks.hpp"
#include "core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/engine/schema.hpp"

namespace structjit {

inline constexpr std::size_t kMostSlots = 2 * Schema::kMostParameters;

inline constexpr Argument kAbsent{};

struct WithGradient {
  const Argument& tensor = kAbsent;
  const Argument& gradient = kAbsent;
};

/// One pass of a Schema, with its names turned into slots.
struct Function {
  static constexpr std::size_t kNoSlot = kMostSlots;

  struct Slot {
    std::string name{};  ///< Empty if this pass takes nothing here.
    Parameter parameter{};
    std::size_t type_source = kNoSlot;
    std::size_t shape_source = kNoSlot;
    std::bitset<kMostSlots> aliases{};
    std::bitset<kMostSlots> needs{};
  };

  Function(const Schema& of, bool backward);

  const Schema& schema;
  bool is_backward;
  std::string name;
  std::vector<Slot> slots;
  std::vector<std::size_t> required;
};

/// Arguments in their slots, which have passed the checks that the Schema implies.
class Call {
 public:
  /// Throws an Error that names the first argument that is wrong.
  Call(const Function& function, Device device, std::span<const sj_arg> args,
       const Stream* stream = nullptr);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() = default;

  /// A given tensor, in storage of the call's own.
  struct Tensor {
    Argument argument;
    Dims shape;
    Dims strides;
    std::size_t slot;
  };

  [[nodiscard]] const Function& function() const { return function_; }
  [[nodiscard]] const Stream& stream() const { return *stream_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  /// Whether any output has an element.
  [[nodiscard]] bool writes() const { return writes_; }
  [[nodiscard]] std::span<Tensor> tensors() { return {tensors_, tensor_count_}; }

  [[nodiscard]] bool has(std::size_t slot) const { return places_[slot] != 0; }
  [[nodiscard]] const Argument& tensor(std::size_t slot) const {
    return has(slot) ? tensors_[places_[slot] - 1].argument : kAbsent;
  }

  /// The parts of an argument that is a list, and those of them that are tensors.
  [[nodiscard]] std::span<const sj_arg> list(std::size_t slot) const;
  [[nodiscard]] std::span<const Tensor> tensors_in(std::size_t slot) const;

  struct Number {
    std::int64_t integer;
    double real;
    const void* items;  ///< Of a list. `integer` counts them.
  };
  [[nodiscard]] const Number& number(std::size_t slot) const { return numbers_[slot]; }

 private:
  void bind(std::span<const sj_arg> args, Device device, std::size_t& next, int depth);
  void bind_tensor(std::size_t slot, std::string_view name, const sj_tensor& given, Device device);
  void bind_list(std::size_t slot, const sj_arg& arg, Device device);
  void bind_number(std::size_t slot, const sj_arg& arg);
  void check_presence() const;
  void check_types();
  void check_shapes();
  void check_overlaps();

  const Function& function_;
  const Stream* stream_;
  DType dtype_{};
  bool writes_ = false;
  /// For a tensor, its position counted from 1.
  std::array<std::uint8_t, kMostSlots> places_{};
  std::size_t tensor_count_ = 0;
  // Clearing these two would be a large part of a warm call.
  union {
    Tensor tensors_[kMostSlots];
  };
  std::array<Number, kMostSlots> numbers_;
};

/// A Call by its parameters' names, which become slots at compile time.
template <const auto& kParameters>
class Args {
  struct Name {
    consteval Name(const char* name) : slot(slot_of(kParameters, name)) {}
    std::size_t slot;
  };

 public:
  explicit Args(const Call& call) : call_(call) {}

  [[nodiscard]] static std::size_t slot(Name name) { return name.slot; }
  [[nodiscard]] bool has(Name name) const { return call_.has(name.slot); }

  const Argument& operator[](Name name) const { return call_.tensor(name.slot); }
  [[nodiscard]] WithGradient with_gradient(Name name) const {
    return {call_.tensor(name.slot), call_.tensor(name.slot + kParameters.size())};
  }
  /// The tensor, or in a backward pass its gradient.
  [[nodiscard]] const Argument& of_pass(Name name) const {
    return call_.tensor(name.slot + (is_backward() ? kParameters.size() : 0));
  }

  /// An option, or its default.
  template <class T>
  [[nodiscard]] T get(Name name) const {
    const bool is_given = call_.has(name.slot);
    if constexpr (std::is_floating_point_v<T>) {
      return is_given ? call_.number(name.slot).real : kParameters[name.slot].real;
    } else {
      return static_cast<T>(is_given ? call_.number(name.slot).integer
                                     : kParameters[name.slot].integer);
    }
  }
  template <class T>
  [[nodiscard]] std::optional<T> find(Name name) const {
    return call_.has(name.slot) ? std::optional(get<T>(name)) : std::nullopt;
  }
  [[nodiscard]] std::optional<std::span<const std::int64_t>> list(Name name) const {
    if (!call_.has(name.slot)) return {};
    const Call::Number& given = call_.number(name.slot);
    return std::span(static_cast<const std::int64_t*>(given.items),
                     static_cast<std::size_t>(given.integer));
  }
  /// A list of integers, as the struct that they are the members of.
  template <class Struct>
  [[nodiscard]] std::optional<Struct> unpack(Name name) const {
    if (!call_.has(name.slot)) return {};
    std::array<std::int64_t, sizeof(Struct) / sizeof(std::int64_t)> members;
    const Call::Number& list = call_.number(name.slot);
    if (list.integer != std::ssize(members)) {
      fail(ErrorCode::invalid_argument, kParameters[name.slot].name, " has ", list.integer,
           " numbers, but needs ", members.size());
    }
    std::copy_n(static_cast<const std::int64_t*>(list.items), members.size(), members.begin());
    return std::bit_cast<Struct>(members);
  }

  [[nodiscard]] bool is_backward() const { return call_.function().is_backward; }

 private:
  const Call& call_;
};

}  // namespace structjit
