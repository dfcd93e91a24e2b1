#pragma once

#include <tuple>
#include <type_traits>

#include "runtime/engine/operation.hpp"

namespace structjit {

/// Ties a Field to a member of an operation's own problem struct.
template <class Typed, class Value>
struct Member {
  Field field;
  Value Typed::* pointer;
};

template <class Typed>
constexpr Member<Typed, bool> flag_field(std::string_view name, bool Typed::* pointer) {
  return {{name, Field::Kind::flag}, pointer};
}

/// `choices` are in the order of the enumeration.
template <class Typed, class Enum>
constexpr Member<Typed, Enum> choice_field(std::string_view name, Enum Typed::* pointer,
                                           std::span<const std::string_view> choices) {
  return {{name, Field::Kind::choice, choices}, pointer};
}

template <class Typed>
constexpr Member<Typed, std::int64_t> count_field(std::string_view name,
                                                  std::int64_t Typed::* pointer) {
  return {{name, Field::Kind::count}, pointer};
}

template <class Typed>
constexpr Member<Typed, std::int64_t> size_field(std::string_view name,
                                                 std::int64_t Typed::* pointer,
                                                 std::int64_t largest) {
  return {{name, Field::Kind::size, {}, largest}, pointer};
}

template <class Typed>
constexpr Member<Typed, std::int64_t> multiple_field(std::string_view name,
                                                     std::int64_t Typed::* pointer,
                                                     std::int64_t step, std::int64_t largest) {
  return {{name, Field::Kind::multiple, {}, largest, step}, pointer};
}

/// An Operation whose Problems are the struct `Typed`. `kMembers` is a tuple of its Members.
template <class Typed, const auto& kMembers>
class OperationOf : public Operation {
 public:
  [[nodiscard]] std::span<const Field> fields() const final { return kFields; }

  [[nodiscard]] Problem erase(const Typed& typed) const {
    return std::apply(
        [&](const auto&... member) {
          return Problem{this, {static_cast<std::int64_t>(typed.*member.pointer)...}};
        },
        kMembers);
  }

  static Typed restore(const Problem& problem) {
    Typed typed{};
    const std::int64_t* value = problem.values.data();
    const auto assign = [&]<class Value>(Value& member) { member = static_cast<Value>(*value++); };
    std::apply([&](const auto&... member) { (assign(typed.*member.pointer), ...); }, kMembers);
    return typed;
  }

 protected:
  ~OperationOf() = default;

 private:
  static constexpr auto kFields =
      std::apply([](const auto&... member) { return std::array{member.field...}; }, kMembers);
};

}  // namespace structjit
