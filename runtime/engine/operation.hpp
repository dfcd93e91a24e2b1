#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "core/arithmetic.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/engine/problem.hpp"
#include "runtime/engine/registry.hpp"

namespace structjit {

class Trial;
class UserCode;

/// A Problem whose Plans serve all the calls of a specialised one, and nearly as well.
struct Generic {
  Problem problem;
  /// The specialised one is compiled only while a session has fewer than this many of its kin.
  std::size_t places;
};

/// All that the engine knows about an operation. Every function is pure.
/// OperationOf makes one from functions that take the operation's own struct.
class Operation {
 public:
  [[nodiscard]] virtual std::string_view name() const = 0;
  [[nodiscard]] virtual std::span<const Field> fields() const = 0;

  /// The policy: at least one Config, best first. Each is right for the whole of `bucket`.
  [[nodiscard]] virtual std::vector<Config> candidates(const Problem& bucket,
                                                       const Target& target) const = 0;
  [[nodiscard]] virtual std::unique_ptr<const Plan> plan(const Problem& bucket,
                                                         const Config& config,
                                                         const Target& target) const = 0;

  /// A more general bucket, every Plan of which is right for all the calls that `bucket`'s are.
  /// Repeating this must come to rest, at one that takes any alignment and any counts. A bundle
  /// holds each step, and a call that it lacks takes the first of its own steps that is there.
  ///
  /// The default suits an operation whose Plans take any counts: see usual_fallback.
  [[nodiscard]] virtual Problem fallback(const Problem& bucket) const {
    return usual_fallback(bucket);
  }

  /// For a Problem that is specialised only to save time. The generic one is its first fallback,
  /// and takes its place with no warning: see Specializations.
  [[nodiscard]] virtual std::optional<Generic> generic(const Problem& /*problem*/) const {
    return {};
  }

  /// The buckets that run as part of this one's calls. A bundle holds them too, so a workload need
  /// not list them.
  [[nodiscard]] virtual std::vector<Problem> children(const Problem& /*bucket*/) const {
    return {};
  }

  /// Whether even the first choice must pass a Trial, however small the Problem is.
  [[nodiscard]] virtual bool needs_trial(const Problem& /*problem*/) const { return false; }

  /// The least memory traffic that serves the Problem.
  [[nodiscard]] virtual double bytes_moved(const Problem& problem) const = 0;

  /// Gives `trial` the seeded inputs, the outputs and the expected values of a call like `problem`,
  /// or of a smaller one if that is huge. Returns the call's operands, for Plan::issue.
  [[nodiscard]] virtual std::shared_ptr<const void> set_up(const Problem& problem,
                                                           Trial& trial) const = 0;

 protected:
  // Operations are constants that are never destroyed, so that they still work during exit.
  ~Operation() = default;
};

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

/// The same, but 0 by default.
template <class Typed>
constexpr Member<Typed, std::int64_t> optional_multiple_field(std::string_view name,
                                                              std::int64_t Typed::* pointer,
                                                              std::int64_t step,
                                                              std::int64_t largest) {
  return {{name, Field::Kind::multiple, {}, largest, step, 0}, pointer};
}

template <class Typed>
constexpr Member<Typed, const UserCode*> code_field(std::string_view name,
                                                    const UserCode* Typed::* pointer) {
  return {{name, Field::Kind::code}, pointer};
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
  std::optional<Generic> (*generic)(const Typed& problem) = nullptr;
  std::vector<Problem> (*children)(const Typed& bucket) = nullptr;
  /// Throws for a bucket that the fields allow, and so a file may hold, but that no call makes.
  void (*check)(const Typed& bucket) = nullptr;
  bool (*needs_trial)(const Typed& problem) = nullptr;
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
    const std::optional<Generic> first = generic(bucket);
    return first ? first->problem : parts_.fallback(bucket);
  }

  [[nodiscard]] std::optional<Generic> generic(const Problem& problem) const override {
    return parts_.generic != nullptr ? parts_.generic(restore(problem)) : std::nullopt;
  }

  [[nodiscard]] std::vector<Problem> children(const Problem& bucket) const override {
    return parts_.children != nullptr ? parts_.children(restore(bucket)) : std::vector<Problem>();
  }

  [[nodiscard]] bool needs_trial(const Problem& problem) const override {
    return parts_.needs_trial != nullptr && parts_.needs_trial(restore(problem));
  }

  [[nodiscard]] double bytes_moved(const Problem& problem) const override {
    return parts_.bytes_moved(restore(problem));
  }

  [[nodiscard]] std::shared_ptr<const void> set_up(const Problem& problem,
                                                   Trial& trial) const override {
    return parts_.set_up(restore(problem), trial);
  }

  [[nodiscard]] auto erase(const Typed& typed) const {
    const auto value = [&](const auto& member) {
      return convert<std::int64_t>(typed.*member.pointer);
    };
    [[maybe_unused]] const auto rounded = [&](const auto& member) {
      return member.field.kind == Field::Kind::count ? ceil_power_of_two(value(member))
                                                     : value(member);
    };
    return std::apply(
        [&](const auto&... member) {
          return InlineProblem<sizeof...(member)>{this, {value(member)...}, {rounded(member)...}};
        },
        kMembers);
  }

  static Typed restore(const Problem& problem) {
    Typed typed{};
    [[maybe_unused]] const std::int64_t* value = problem.values.data();
    [[maybe_unused]] const auto assign = [&]<class Value>(Value& member) {
      member = convert<Value>(*value++);
    };
    std::apply([&](const auto&... member) { (assign(typed.*member.pointer), ...); }, kMembers);
    return typed;
  }

 private:
  static constexpr auto kFields = std::apply(
      [](const auto&... member) { return std::array<Field, sizeof...(member)>{member.field...}; },
      kMembers);

  template <class To, class From>
  static To convert(From value) {
    if constexpr (std::is_pointer_v<To> || std::is_pointer_v<From>) {
      return std::bit_cast<To>(value);
    } else {
      return static_cast<To>(value);
    }
  }

  [[nodiscard]] const auto& back_end(const Target& target) const {
    return target.kind == DeviceKind::cuda ? parts_.cuda : parts_.cpu;
  }

  OperationParts<Typed> parts_;
};

}  // namespace structjit
