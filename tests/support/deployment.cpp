#include "tests/support/deployment.hpp"

#include "runtime/engine/compilation.hpp"
#include "runtime/engine/stream_state.hpp"
#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

namespace structjit::testing {

void check_deployment(const Stream& stream, int problems,
                      const std::function<void(const Stream&)>& program,
                      const std::function<void(const Stream&)>& unforeseen) {
  const TemporaryFolder folder;
  const std::string workload = folder.path() / "workload.json";
  const std::string records = folder.path() / "records.json";
  const std::string bundle = folder.path() / "bundle";
  Settings recording = folder.fresh_settings();
  recording.record_file = workload;
  program(stream.with_settings(recording));

  expect(tool(concat("tune ", workload, " --output ", records, " --device ", stream.device(),
                     " --allow-code"),
              folder.path()),
         0, {concat("[", problems, "/", problems, "] tuned")});
  const std::string target =
      named_targets_for(backend_of(stream.device()).target()).at(0).architecture;
  const Settings usual = settings();
  Settings trusting = usual;
  trusting.allow_code = true;
  set_settings(trusting);
  CHECK(preseed(workload, bundle, {{target}, {records}}).records_used == problems);
  set_settings(usual);

  const TemporaryFolder empty_cache;
  Settings deployed = empty_cache.fresh_settings();
  deployed.jit = false;
  deployed.bundles = {bundle};
  const auto fallbacks = stats().fallbacks;
  program(stream.with_settings(deployed));
  CHECK(stats().fallbacks == fallbacks);
  unforeseen(stream.with_settings(deployed));
}

}  // namespace structjit::testing
