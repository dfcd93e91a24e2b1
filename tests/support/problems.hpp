#pragma once

#include <algorithm>
#include <bit>

#include "runtime/engine/operation.hpp"
#include "runtime/engine/user_code.hpp"

// Problems for tests that cover every operation.
namespace structjit::testing {

inline Problem with_counts(Problem problem, std::int64_t count) {
  const std::span<const Field> fields = problem.operation->fields();
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (fields[i].kind == Field::Kind::count) problem.values[i] = count;
  }
  return problem;
}

/// It has the default flags and choices, and small sizes.
inline Problem plain_problem(const Operation& operation, std::int64_t count) {
  Problem problem{&operation};
  for (const Field& field : operation.fields()) {
    problem.values.push_back(std::min<std::int64_t>(field.largest, 64));
    // Its lengths are never equal.
    if (operation.name() == "paged_attention" && field.name == "lengths") problem.values.back() = 1;
    // It has nothing to do without a function.
    if (operation.name() == "apply_epilogue" && field.kind == Field::Kind::code) {
      problem.values.back() =
          std::bit_cast<std::int64_t>(&UserCode::from_text(field.name, "\nreturn value + row;"));
    }
  }
  // The fields that specialise one exclude each other, or must agree with its sizes.
  if (const auto generic = operation.generic(problem)) problem = generic->problem;
  return with_counts(problem, count);
}

/// The fallbacks of its bucket. One with no counts has none, and stands in for them itself.
inline std::vector<Problem> fallbacks_or_itself(const Problem& problem) {
  std::vector<Problem> fallbacks = fallbacks_of(bucket_of(problem));
  if (fallbacks.empty()) fallbacks.push_back(problem);
  return fallbacks;
}

}  // namespace structjit::testing
