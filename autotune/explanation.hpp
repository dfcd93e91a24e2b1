#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/engine/problem.hpp"
#include "runtime/engine/session.hpp"

namespace structjit {

/// Whether a Problem would be served without a compile, and if not, why.
struct Explanation {
  std::string problem;
  bool hit = false;
  std::string config{};
  /// For a hit, where it is. For a miss, how each absent kernel differs from the nearest that
  /// exists.
  std::vector<std::string> reasons{};
};

/// Loads and compiles nothing, so `device` may be a named target.
std::vector<Explanation> explain(Session& session, const Target& device,
                                 std::span<const Problem> problems);

}  // namespace structjit
