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

/// The functions of an operation whose Problems are the struct `Typed`. Operation describes each.
template <class Typed>
struct OperationParts {
  struct BackEnd {
    std::vector<Config> (*candidates)(const Typed& bucket, const Target& target);
    std::unique_ptr<const Plan> (*plan)(const Typed& bucket, const Config& config,
                                        const Target& target);
  };

  std::string_view name;
  BackEnd cuda;
  BackEnd cpu;
  double (*bytes_moved)(const Typed& problem);
  std::shared_ptr<const void> (*set_up)(const Typed& problem, Trial& trial);
  Problem (*fallback)(const Problem& bucket) = usual_fallback;
  /// Throws for a bucket that the fields allow, and so a file may hold, but that no call makes.
  void (*check)(const Typed& bucket) = nullptr;
};

/// An Operation made of such parts. `kMembers` is a tuple of the Members of `Typed`.
template <class Typed, const auto& kMembers>
class OperationOf final : public Operation {
 public:
  constexpr explicit OperationOf(const OperationParts<Typed>& parts) : parts_(parts) {}

  [[nodiscard]] std::string_view name() const override { return parts_.name; }
  [[nodiscard]] std::span<const Field> fields() const override { return kFields; }

  [[nodiscard]] std::vector<Config> candidates(const Problem& bucket,
                                               const Target& target) const override {
    if (parts_.check != nullptr) parts_.check(restore(bucket));
    return back_end(target).candidates(restore(bucket), target);
  }

  [[nodiscard]] std::unique_ptr<const Plan> plan(const Problem& bucket, const Config& config,
                                                 const Target& target) const override {
    return back_end(target).plan(restore(bucket), config, target);
  }

  [[nodiscard]] Problem fallback(const Problem& bucket) const override {
    return parts_.fallback(bucket);
  }

  [[nodiscard]] double bytes_moved(const Problem& problem) const override {
    return parts_.bytes_moved(restore(problem));
  }

  [[nodiscard]] std::shared_ptr<const void> set_up(const Problem& problem,
                                                   Trial& trial) const override {
    return parts_.set_up(restore(problem), trial);
  }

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

 private:
  static constexpr auto kFields =
      std::apply([](const auto&... member) { return std::array{member.field...}; }, kMembers);

  [[nodiscard]] const auto& back_end(const Target& target) const {
    return target.kind == DeviceKind::cuda ? parts_.cuda : parts_.cpu;
  }

  OperationParts<Typed> parts_;
};

}  // namespace structjit
