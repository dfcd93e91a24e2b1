#include "runtime/engine/engine.hpp"

#include "core/float_mode.hpp"
#include "runtime/engine/recording.hpp"
#include "runtime/engine/rehearsals.hpp"
#include "runtime/engine/scratch.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/session.hpp"

namespace structjit {
namespace {

Launcher::Call call_on(const StreamState& state) {
  const Queue queue = state.queue();
  // A caller's own pool is taken to use every core.
  const bool is_limited = queue.num_threads > 0 && queue.parallel_for == nullptr;
  return {state.device, state.backend, &state.session(), queue,
          is_limited ? queue.num_threads : state.backend->processors()};
}

void serve(const Stream& stream, Session& session, std::span<const Problem> asked) {
  // What is chosen and compiled here also serves callers in other modes.
  const FloatModeScope default_mode;
  std::vector<Problem> problems;
  for (const Problem& problem : asked)
    problems.push_back(
        session.specializations().resolve(StreamState::of(stream), session, problem));
  // Recording comes first, so that it also collects the Problems that miss.
  for (const Problem& problem : problems) session.record(problem);
  if (problems.size() > 1) compile_ahead(stream, session, problems);
  for (std::size_t i = 0; i < problems.size(); ++i) {
    Executable chosen = select(stream, session, problems[i]);
    session.count_calls(problems[i], chosen);
    session.executables().insert(stream.device(), bucket_of(asked[i]), std::move(chosen));
  }
}

/// Returns the scratch bytes. Each round serves one more level of nested Plans.
template <class Steps>
std::size_t rehearse(const Stream& stream, const Launcher::Call& call, const Steps& steps) {
  for (;;) {
    Launcher::Needs needs;
    Launcher rehearsal(call, needs);
    steps(rehearsal);
    if (needs.missing.empty()) [[likely]]
      return needs.scratch_bytes;
    serve(stream, *call.session, needs.missing);
  }
}

template <class Steps>
std::size_t rehearse_once(const Call& bound, const Launcher::Call& call, const Steps& steps) {
  const RehearsalKey key(bound, call);
  if (const std::optional<std::size_t> known = key.recall()) return *known;
  const std::size_t bytes = rehearse(bound.stream(), call, steps);
  key.remember(bytes);
  return bytes;
}

template <class Steps>
std::size_t run(const Stream& stream, const Steps& steps, const Call* keyed_by = nullptr) {
  const Launcher::Call call = call_on(StreamState::of(stream));
  const std::size_t bytes =
      keyed_by != nullptr ? rehearse_once(*keyed_by, call, steps) : rehearse(stream, call, steps);
  const Scratch scratch(stream, bytes);
  Launcher launcher(call, scratch.data());
  steps(launcher);
  return bytes;
}

void describe(const Stream& stream, const Issue& issue, std::vector<CallInfo>& prepared) {
  const Launcher::Call call = call_on(StreamState::of(stream));
  const std::size_t bytes = rehearse(stream, call, issue);
  const std::size_t first = prepared.size();
  Launcher::Needs needs{.listed = &prepared};
  Launcher listing(call, needs);
  issue(listing);
  for (CallInfo& info : std::span(prepared).subspan(first)) info.scratch_bytes = bytes;
}

template <class Steps>
void run_or_describe(const Stream& stream, const Steps& steps, const Call* keyed_by = nullptr) {
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  if (state.prepared) [[unlikely]] {
    describe(stream, steps, *state.prepared);
  } else {
    run(stream, steps, keyed_by);
  }
}

}  // namespace

void execute(const Stream& stream, const Issue& issue) { run_or_describe(stream, issue); }

void execute(const Stream& stream, const ProblemView& problem, const void* operands) {
  run_or_describe(stream, [&](Launcher& launcher) { launcher.run(problem, operands); });
}

void execute_rehearsed_once(const Call& call, const Issue& issue) {
  run_or_describe(call.stream(), issue, &call);
}

std::size_t run_candidate(const Stream& stream, const Executable& candidate, const void* operands) {
  const UncountedScope uncounted;
  return run(stream, [&](Launcher& launcher) { launcher.run(candidate, operands); });
}

const Executable& executable_for(const Stream& stream, const Problem& problem) {
  Session& session = StreamState::of(stream).session();
  const Problem bucket = bucket_of(problem);
  const auto find = [&] {
    return session.executables().find(stream.device(), *bucket.operation, bucket.values);
  };
  if (find() == nullptr) serve(stream, session, {&problem, 1});
  return *find();
}

}  // namespace structjit
