#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace structjit {

class Operation;

/// One property of an operation's Problems. Its name and choices are stored in files, so they never
/// change, and the default of a new field must mean what the operation did without it.
struct Field {
  enum class Kind {
    flag,      ///< False by default.
    choice,    ///< The first one by default.
    count,     ///< Only counts work, so it is never compiled in. 1 by default.
    size,      ///< A power of two up to `largest`, which is compiled in. 1 by default.
    multiple,  ///< A multiple of `step` up to `largest`, which is compiled in. `least` by default.
    code,      ///< The address of a UserCode, which is compiled in. Null by default.
  };

  std::string_view name;
  Kind kind;
  std::span<const std::string_view> choices{};
  std::int64_t largest = 0;
  std::int64_t step = 1;
  std::int64_t least = step;  ///< Or 0, if a multiple may be left out.

  [[nodiscard]] std::int64_t default_value() const {
    return kind == Kind::flag || kind == Kind::choice || kind == Kind::code ? 0 : least;
  }
};

/// What a call asks for, with no pointer or stride in it: one value for each field of an operation.
struct Problem {
  const Operation* operation = nullptr;
  std::vector<std::int64_t> values{};

  friend bool operator==(const Problem&, const Problem&) = default;
};

/// A Problem and its bucket, as a warm call passes them: with no allocation.
struct ProblemView {
  const Operation* operation;
  std::span<const std::int64_t> values;
  std::span<const std::int64_t> bucket;

  [[nodiscard]] Problem to_problem() const { return {operation, {values.begin(), values.end()}}; }
};

/// What a ProblemView points to.
template <std::size_t kFields>
struct InlineProblem {
  const Operation* operation;
  std::array<std::int64_t, kFields> values;
  std::array<std::int64_t, kFields> bucket;

  operator ProblemView() const { return {operation, values, bucket}; }
  operator Problem() const { return ProblemView(*this).to_problem(); }
};

/// Rounds the counts up to powers of two. All Problems of a bucket share one Config and one Plan.
Problem bucket_of(Problem problem);

/// Sets every count to one middling number. If they all have it, sets any flag named "unaligned".
Problem usual_fallback(const Problem& bucket);

/// The steps of Operation::fallback from a bucket, the most general last.
std::vector<Problem> fallbacks_of(const Problem& bucket);

/// Whether it holds a user's code.
bool has_code(const Problem& problem);

/// One object on one line: {"op": NAME, FIELD: VALUE, ...}.
std::string to_json(const Problem& problem);

/// Leaves out the fields that have their default, so that it survives the addition of a field.
std::string to_minimal_json(const Problem& problem);

/// Throws an Error that names an unknown operation, an unknown field or a bad value.
Problem problem_from_json(std::string_view json, std::span<const Operation* const> operations);

}  // namespace structjit
