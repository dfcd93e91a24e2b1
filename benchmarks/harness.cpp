#include "benchmarks/harness.hpp"

#include <algorithm>
#include <cstdio>

#include "runtime/engine/search.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit::benchmark {

std::vector<double> time_side_by_side(const Stream& stream, const std::vector<Work>& works) {
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  constexpr int kRounds = 9;
  const int calls = stream.device().kind == DeviceKind::cuda ? 16 : 2;
  std::vector<std::vector<double>> samples(works.size());
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t i = 0; i < works.size(); ++i) {
      works[i]();
      const auto repeat = [&] {
        for (int call = 0; call < calls; ++call) works[i]();
      };
      samples[i].push_back(state.backend->time(state.native_queue, repeat) / calls);
    }
  }
  std::vector<double> medians(works.size());
  std::ranges::transform(samples, medians.begin(), autotune::median);
  return medians;
}

bool report(const std::string& row, const std::string& measured, double value, double floor,
            bool lower_is_better) {
  const bool met = lower_is_better ? value <= floor : value >= floor;
  std::printf("%-22s %7.3f  floor %6.2f  %-6s  %s\n", row.c_str(), value, floor,
              met ? "met" : "MISSED", measured.c_str());
  std::fflush(stdout);
  return met;
}

}  // namespace structjit::benchmark
