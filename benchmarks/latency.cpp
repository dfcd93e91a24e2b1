#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "autotune/search.hpp"
#include "benchmarks/harness.hpp"
#include "benchmarks/suites.hpp"
#include "runtime/core/text.hpp"
#include "scan/arguments.hpp"

namespace structjit::benchmark {
namespace {

namespace fs = std::filesystem;

double host_seconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// A scan that moves data in place, with nothing in it to overflow.
Work scan_of_zeros(const Stream& stream, const Dims& shape) {
  const std::vector<float> zeros(static_cast<std::size_t>(shape[0] * shape[1]));
  const auto x = std::make_shared<Buffer<float>>(stream, shape, zeros);
  const auto c = std::make_shared<Buffer<float>>(stream, shape, zeros);
  return [=] { linear_recurrence(stream, x->view(), c->view(), x->view()); };
}

/// The host's time for a tiny call, less that for launching an empty kernel with the same
/// arguments.
double warm_overhead(const Stream& stream) {
  const std::string parameter =
      concat("struct Arguments { char bytes[", sizeof(kernels::ScanArguments), "]; };");
  const bool gpu = stream.device().kind == DeviceKind::cuda;
  const OwnKernel empty(stream, {"empty",
                                 concat(parameter, "extern \"C\" ", gpu ? "__global__" : "",
                                        " void empty(Arguments", gpu ? "" : "*", ") {}"),
                                 32});
  const kernels::ScanArguments arguments{};
  const Work bare = [&] { empty.launch({1}, &arguments); };
  const Work call = scan_of_zeros(stream, {4, 4});

  constexpr int kCalls = 200;  // Few enough that the driver's queue never fills.
  const auto time_one = [&](const Work& work) {
    work();
    stream.synchronize();
    return host_seconds([&] {
             for (int i = 0; i < kCalls; ++i) work();
           }) /
           kCalls;
  };
  std::vector<double> differences(101);
  for (double& difference : differences) difference = time_one(call) - time_one(bare);
  return autotune::median(differences);
}

double first_call_in_new_process(Device device, const fs::path& cache) {
  const std::string command =
      concat("STRUCTJIT_TUNE=off STRUCTJIT_CACHE_DIR='", cache.string(), "' /proc/", getpid(),
             "/exe --first-call --device ", device.kind == DeviceKind::cpu ? "cpu" : "cuda");
  // NOLINTNEXTLINE(cert-env33-c): the command is this program.
  const std::unique_ptr<FILE, int (*)(FILE*)> output(popen(command.c_str(), "r"), pclose);
  std::array<char, 64> line{};
  if (!output || std::fgets(line.data(), line.size(), output.get()) == nullptr) {
    throw std::runtime_error("could not run: " + command);
  }
  return std::stod(line.data());
}

}  // namespace

void time_first_call(const Stream& stream) {
  const Work call = scan_of_zeros(stream, {256, 4096});
  std::printf("%.9f\n", host_seconds(call));
  stream.synchronize();
}

bool run_latency_rows(const Stream& stream) {
  const fs::path cache = fs::temp_directory_path() / concat("structjit-benchmark-", getpid());
  std::vector<double> compiled;
  std::vector<double> cached;
  for (int round = 0; round < 3; ++round) {
    compiled.push_back(first_call_in_new_process(stream.device(), cache));
    cached.push_back(first_call_in_new_process(stream.device(), cache));
    fs::remove_all(cache);
  }
  bool met = report("warm call", "us above the launch", 1e6 * warm_overhead(stream), 1, true);
  met &= report("first call", "s, with tuning off", autotune::median(compiled), 1, true);
  met &= report("first call, cached", "ms, in a new process", 1e3 * autotune::median(cached), 20,
                true);
  return met;
}

}  // namespace structjit::benchmark
