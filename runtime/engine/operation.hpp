#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/engine/config.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/engine/problem.hpp"

namespace structjit {

class Trial;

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

}  // namespace structjit
