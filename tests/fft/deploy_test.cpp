// The family through recording, tuning and preseeding.

#include <set>

#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/engine/workload.hpp"
#include "tests/fft/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;
using std::int64_t;

namespace {

/// A user's program, which returns its results. Every `length` from 17 to 32 has the same kernels.
std::vector<Values> program(const Stream& stream, int64_t signals, int64_t length) {
  std::mt19937_64 random(1);
  const RandomTensor x(stream, DType::f32, {signals, length}, random);
  const RandomTensor taps(stream, DType::f32, {length}, random);
  const TestTensor spectrum(stream, DType::c64, {signals, 32});
  const TestTensor reordered(stream, DType::c64, {signals, 32});
  const TestTensor filtered(stream, DType::f32, {signals, length});
  const TestTensor power(stream, DType::f32, {signals, 9});
  detail::call(stream, "rfft", {{"x", x.input()}, {"y", spectrum.view()}, {"n", 62 + length % 2}});
  detail::call(stream, "bit_reverse", {{"x", spectrum.input()}, {"y", reordered.view()}});
  detail::call(stream, "fftconv", {{"u", x.input()}, {"k", taps.input()}, {"y", filtered.view()}});
  detail::call(stream, "welch", {{"x", x.input()}, {"power", power.view()}, {"nperseg", 16}});
  return {reordered.read(), filtered.read(), power.read()};
}

}  // namespace

DEVICE_TEST("fft: recorded, tuned, preseeded, and run with no compiler") {
  const TemporaryFolder folder;
  const auto path = [&](const char* name) { return (folder.path() / name).string(); };
  Settings recording = settings();
  recording.record_file = path("workload.json");
  program(stream.with_settings(recording), 4, 32);
  const std::vector<Problem> problems = read_workload(path("workload.json"), operations());
  std::set<std::string_view> names;
  for (const Problem& problem : problems) names.insert(problem.operation->name());
  CHECK(join(names, " ") == "bit_reverse fft fft_steps fftconv welch");

  for (const TuneResult& result : tune_workload(stream.device(), path("workload.json"),
                                                {.output = path("records.json"), .again = true})) {
    CHECK(result.state == TuneResult::State::tuned);
    CHECK_MESSAGE(result.faults.empty(), join(result.faults, "\n"));
  }
  const Target target = named_targets_for(backend_of(stream.device()).target()).at(0);
  CHECK(preseed(path("workload.json"), path("bundle"),
                {{target.architecture}, {path("records.json")}})
            .records_used == problems.size());

  Settings deployed = folder.fresh_settings();
  deployed.jit = false;
  deployed.bundles = {path("bundle")};
  // The second call was not foreseen.
  for (const auto& [signals, length] : {std::pair(4, 32), std::pair(37, 21)}) {
    const std::vector<Values> expected = program(stream, signals, length);
    const Stats before = stats();
    const std::vector<Values> results = program(stream.with_settings(deployed), signals, length);
    CHECK(stats().compiles == before.compiles);
    CHECK(stats().record_hits == before.record_hits + (signals == 4 ? problems.size() : 0));
    for (std::size_t i = 0; i < results.size(); ++i)
      CHECK(error_of(results[i], expected[i]) <= tolerance_of(DType::f32));
  }
}
