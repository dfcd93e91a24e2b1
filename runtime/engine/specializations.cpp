#include "runtime/engine/specializations.hpp"

#include <algorithm>

#include "core/locks.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/session.hpp"

namespace structjit {
namespace {

Problem without_counts(Problem problem) {
  for (std::size_t i = 0; const Field& field : problem.operation->fields()) {
    if (field.kind == Field::Kind::count) problem.values[i] = 1;
    ++i;
  }
  return problem;
}

bool is_bundled(Session& session, const Target& device, const Problem& bucket) {
  const BundledChoices choices(session.bundles().sources_for(device, bucket, session.settings()),
                               device, bucket);
  return !choices.first_choices().empty();
}

/// With the JIT off, this compiles nothing.
bool is_cached(const StreamState& stream, Session& session, const Problem& bucket) {
  return std::ranges::any_of(
      bucket.operation->candidates(bucket, stream.backend->target()),
      [&](const Config& config) { return build(stream, session, bucket, config).has_value(); });
}

}  // namespace

Problem Specializations::resolve(const StreamState& stream, Session& session,
                                 const Problem& problem) {
  const std::optional<Generic> generic = problem.operation->generic(problem);
  if (!generic) return problem;
  const ForkGate gate;
  const Target& device = stream.backend->target();
  const Settings& settings = session.settings();
  if (is_bundled(session, device, bucket_of(problem))) return problem;
  // Neither the cache nor the order of earlier calls may change a deterministic result, and a
  // program that has a bundle expects no compile.
  if (settings.deterministic || is_bundled(session, device, bucket_of(generic->problem)))
    return generic->problem;
  const bool has_own = settings.jit ? take_place(problem, generic->problem, generic->places)
                                    : is_cached(stream, session, bucket_of(problem));
  return has_own ? problem : generic->problem;
}

bool Specializations::take_place(const Problem& problem, const Problem& generic,
                                 std::size_t places) {
  Taken own{without_counts(problem), without_counts(generic)};
  const GatedLock lock(mutex_);
  if (std::ranges::count(taken_, own.specialized, &Taken::specialized) > 0) return true;
  if (std::cmp_greater_equal(std::ranges::count(taken_, own.generic, &Taken::generic), places))
    return false;
  taken_.push_back(std::move(own));
  return true;
}

}  // namespace structjit
