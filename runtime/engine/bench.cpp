#include "runtime/engine/bench.hpp"

#include <algorithm>

#include "runtime/engine/engine.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit {
namespace {

/// Short calls are repeated until one timing covers this many bytes, to rise above the timer's
/// noise.
constexpr std::size_t kBytesPerTiming = 256'000'000;
constexpr std::size_t kMaxRepeats = 16;

}  // namespace

Bench::Bench(const Stream& stream, const Problem& problem, CacheState cache)
    : stream_(stream), trial_(stream), operands_(problem.operation->set_up(problem, trial_)) {
  if (cache == CacheState::warm) return;
  const StreamState& state = StreamState::of(stream);
  const std::size_t cache_bytes = state.backend->cache_bytes();
  if (cache == CacheState::as_in_use && trial_.bytes() <= cache_bytes / 2) return;
  eviction_bytes_ = 2 * cache_bytes;
  eviction_.emplace(stream, eviction_bytes_);
  // Pages that were never written are all one page, and would evict nothing.
  state.backend->fill(state.native_queue, eviction_->data(), 1, eviction_bytes_);
}

std::string Bench::check(const Executable& executable) {
  trial_.poison();
  run_candidate(stream_, executable, operands_.get());
  return trial_.disagreement();
}

Assessment Bench::assess(const Executable& executable) {
  trial_.poison();
  const std::size_t scratch_bytes = run_candidate(stream_, executable, operands_.get());
  return {trial_.accuracy(), trial_.bytes() + scratch_bytes};
}

double Bench::measure(const Executable& executable) {
  return time([&] { run_candidate(stream_, executable, operands_.get()); });
}

double Bench::measure_copy() {
  const StreamState& state = StreamState::of(stream_);
  const Scratch memory(stream_, trial_.bytes());
  state.backend->fill(state.native_queue, memory.data(), 1, trial_.bytes());
  return time([&] { copy_within(memory, trial_.bytes()); });
}

double Bench::time(const std::function<void()>& run) {
  const StreamState& state = StreamState::of(stream_);
  const std::size_t repeats = std::clamp<std::size_t>(
      kBytesPerTiming / (trial_.bytes() + eviction_bytes_ + 1), 1, kMaxRepeats);
  // Either way a GPU is still busy when the timing starts, so the host's time to launch is hidden.
  double seconds = 0;
  if (is_cold()) {
    for (std::size_t round = 0; round < repeats; ++round) {
      copy_within(*eviction_, eviction_bytes_);
      seconds += state.backend->time(state.native_queue, run);
    }
  } else {
    if (state.device.kind == DeviceKind::cuda) run();
    seconds = state.backend->time(state.native_queue, [&] {
      for (std::size_t round = 0; round < repeats; ++round) run();
    });
  }
  return seconds / static_cast<double>(repeats);
}

void Bench::copy_within(const Scratch& memory, std::size_t bytes) {
  constexpr std::size_t kAlignment = 256;
  const std::size_t half = bytes / 2 / kAlignment * kAlignment;
  const StreamState& state = StreamState::of(stream_);
  state.backend->copy(state.queue(), static_cast<char*>(memory.data()) + half, memory.data(), half);
}

}  // namespace structjit
