#include "autotune/sweep/contender.hpp"

#include <algorithm>
#include <chrono>

#include "runtime/engine/search.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit::sweep {
namespace {

/// The device's own pool, with a count of the most that was out at once. It serves one thread.
class ScratchMeter final : public Allocator {
 public:
  void* allocate(std::size_t bytes, const Stream& stream) override {
    const StreamState& state = StreamState::of(stream);
    held_ += bytes;
    peak_ = std::max(peak_, held_);
    return state.backend->allocate_scratch(state.queue(), bytes);
  }

  void deallocate(void* data, std::size_t bytes, const Stream& stream) noexcept override {
    const StreamState& state = StreamState::of(stream);
    held_ -= bytes;
    state.backend->free_scratch(state.native_queue, data);
  }

  [[nodiscard]] std::size_t peak() const { return peak_; }

 private:
  std::size_t held_ = 0;
  std::size_t peak_ = 0;
};

}  // namespace

void Contender::measure(double seconds) {
  constexpr double kMostTimings = 7;
  constexpr double kMostCalls = 1e6;
  constexpr double kShortestCall = 1e-9;
  call(stream);
  const double measured_error = error();

  const auto meter = std::make_shared<ScratchMeter>();
  call(stream.with_allocator(meter));
  row.memory_bytes += meter->peak();

  const double affordable = seconds / std::max(seconds_per_call(1), kShortestCall);
  const auto calls = static_cast<int>(std::clamp(affordable / kMostTimings, 1.0, kMostCalls));
  std::vector<double> timings(static_cast<std::size_t>(std::clamp(affordable, 1.0, kMostTimings)));
  for (double& timing : timings) timing = seconds_per_call(calls);
  row.seconds = autotune::median(timings);
  row.timings = static_cast<int>(timings.size());
  row.judge(measured_error);
}

double Contender::seconds_per_call(int calls) const {
  const auto work = [&] {
    for (int i = 0; i < calls; ++i) call(stream);
  };
  if (runs_on_host) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
  }
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  return state.backend->time(state.native_queue, work) / calls;
}

}  // namespace structjit::sweep
