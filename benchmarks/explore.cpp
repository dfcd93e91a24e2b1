// Checks and times Configs that a policy may not offer yet, to find out what it should.
//
//   structjit_explore cuda|cpu < FILE
//
// FILE has a Problem's JSON on one line and Configs on the lines after it, any number of times.
// A Problem with no Configs gets its policy's. Each is printed with its time and its GB/s.

#include <cstdio>
#include <iostream>

#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/session.hpp"

using namespace structjit;

namespace {

void explore(const Stream& stream, const Problem& problem, std::vector<Config> configs) {
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  if (configs.empty())
    configs = problem.operation->candidates(bucket_of(problem), state.backend->target());
  const cache::Record record = tune(stream, state.session(), problem, configs,
                                    std::chrono::steady_clock::now() + std::chrono::minutes(5));
  std::printf("%s\n", to_minimal_json(problem).c_str());
  for (const auto& [config, seconds, verdict] : record.attempts) {
    const double rate = seconds > 0 ? problem.operation->bytes_moved(problem) / seconds : 0;
    std::printf("%10.1f us %7.0f GB/s  %s  (%s)\n", seconds * 1e6, rate / 1e9, config.c_str(),
                verdict.empty() ? "best" : verdict.c_str());
  }
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) try {
  const Stream stream(argc > 1 && argv[1] == std::string_view("cpu") ? Device::cpu()
                                                                     : Device::cuda());
  std::vector<std::pair<Problem, std::vector<Config>>> jobs;
  for (std::string line; std::getline(std::cin, line);) {
    if (line.empty()) continue;
    if (jobs.empty() || line.starts_with('{')) {
      jobs.emplace_back(problem_from_json(line, operations()), std::vector<Config>());
    } else {
      jobs.back().second.push_back(config_from_string(line));
    }
  }
  for (const auto& [problem, configs] : jobs) explore(stream, problem, configs);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
