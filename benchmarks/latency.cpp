#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "benchmarks/harness.hpp"
#include "benchmarks/idle_backend.hpp"
#include "benchmarks/samples.hpp"
#include "benchmarks/suites.hpp"
#include "core/text.hpp"
#include "runtime/engine/search.hpp"

namespace structjit::benchmark {
namespace {

namespace fs = std::filesystem;

double host_seconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

struct WarmCall {
  double seconds;  ///< On the host, without the launches.
  std::int64_t launches;
};

WarmCall time_warm_call(const Stream& stream, const Call& call) {
  call(stream);
  stream.synchronize();
  IdleBackend idle(stream);
  const Stream on = idle.stream();
  call(on);
  const std::int64_t launches = idle.launches();

  constexpr int kCalls = 200;
  const Work calls = [&] {
    for (int i = 0; i < kCalls; ++i) call(on);
  };
  std::vector<double> rounds(101);
  for (double& seconds : rounds) seconds = host_seconds(calls) / kCalls;
  return {autotune::median(rounds), launches};
}

double first_call_in_new_process(Device device, const Family& family, const fs::path& cache) {
  const std::string command = concat("STRUCTJIT_TUNE=off STRUCTJIT_CACHE_DIR='", cache.string(),
                                     "' /proc/", getpid(), "/exe --first-call ", family.name,
                                     " --device ", device.kind == DeviceKind::cpu ? "cpu" : "cuda");
  // NOLINTNEXTLINE(cert-env33-c): the command is this program.
  const std::unique_ptr<FILE, int (*)(FILE*)> output(popen(command.c_str(), "r"), pclose);
  std::array<char, 64> line{};
  if (!output || std::fgets(line.data(), line.size(), output.get()) == nullptr) {
    throw std::runtime_error("could not run: " + command);
  }
  return std::stod(line.data());
}

bool run_family(const Stream& stream, const Family& family) {
  const fs::path cache = fs::temp_directory_path() / concat("structjit-benchmark-", getpid());
  const double compiled = first_call_in_new_process(stream.device(), family, cache);
  const double cached = first_call_in_new_process(stream.device(), family, cache);
  fs::remove_all(cache);
  const Sample sample = family.sample(stream, 1);
  const WarmCall warm = time_warm_call(stream, sample.forward);

  bool met = report(concat(family.name, " warm call"), concat("us, launches: ", warm.launches),
                    1e6 * warm.seconds, 1, true);
  met &=
      report("  first call", "s, with tuning off", compiled, family.first_call_floor_seconds, true);
  return report("  first call, cached", "ms, in a new process", 1e3 * cached, 20, true) && met;
}

}  // namespace

/// On a CPU the work itself would be counted, so the call is made ready and not run.
void time_first_call(const Stream& stream, std::string_view family_name) {
  const auto family = std::ranges::find(families(), family_name, &Family::name);
  if (family == families().end()) throw std::runtime_error(concat("no family is ", family_name));
  const Sample sample = family->sample(stream, 1);
  std::printf("%.9f\n", host_seconds([&] { prepare(stream, sample.forward); }));
}

bool run_latency_rows(const Stream& stream) {
  Settings untuned = settings();
  untuned.tune = TuneMode::off;
  bool met = true;
  for (const Family& family : families()) met &= run_family(stream.with_settings(untuned), family);
  return met;
}

}  // namespace structjit::benchmark
