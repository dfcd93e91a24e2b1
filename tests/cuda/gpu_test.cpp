// Contexts and graph capture, on a real driver.

#include <thread>

#include "runtime/cuda/driver.hpp"
#include "tests/attention/call.hpp"
#include "tests/attention/paged_scenario.hpp"
#include "tests/support/counting_scan.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

/// Calls a function of the driver, as an application would, and requires it to succeed.
#define DRIVER(name, version, ...)                                                        \
  REQUIRE(reinterpret_cast<PFN_##name##_v##version>(cuda::driver().find(#name, version))( \
              __VA_ARGS__) == CUDA_SUCCESS)

namespace {

CUcontext current_context() {
  CUcontext context = nullptr;
  DRIVER(cuCtxGetCurrent, 4000, &context);
  return context;
}

void check_first_call_in_capture(const Stream& stream, CUstreamCaptureMode mode) {
  const TemporaryFolder cache;
  const Stream captured = stream.with_settings(cache.fresh_settings(TuneMode::quick));
  const Stream second = Stream::create(stream.device());
  // Long rows are split, so their flags must be reset at every replay.
  CountingScan scan(stream, 2, 300000);
  CountingScan beside(second, 2, 300000);

  auto* handle = static_cast<CUstream>(stream.native_handle());
  const std::uint64_t tunings = stats().tunings;
  CUgraph graph = nullptr;
  DRIVER(cuStreamBeginCapture, 10010, handle, mode);
  scan(captured);
  DRIVER(cuStreamEndCapture, 10000, handle, &graph);
  CHECK(stats().tunings == tunings);
  CHECK(scan.is_untouched());
  scan.count(captured);

  CUgraphExec replay = nullptr;
  DRIVER(cuGraphInstantiateWithFlags, 11040, &replay, graph, 0);
  for (const float value : {2.F, 3.F, 4.F}) {
    scan.reset(value);
    beside.reset();
    DRIVER(cuGraphLaunch, 10000, replay, handle);
    beside(second);
    CHECK(scan.is_right(value));
    CHECK(beside.is_right());
  }
  DRIVER(cuGraphExecDestroy, 10000, replay);
  DRIVER(cuGraphDestroy, 10000, graph);
}

}  // namespace

TEST_CASE("cuda: the first call can come inside a graph capture on gpu") {
  const auto stream = stream_or_skip(DeviceKind::cuda);
  if (!stream) return;
  CUcontext primary = nullptr;
  DRIVER(cuDevicePrimaryCtxRetain, 7000, &primary, 0);
  DRIVER(cuCtxPushCurrent, 4000, primary);
  check_first_call_in_capture(*stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  check_first_call_in_capture(*stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  DRIVER(cuCtxPopCurrent, 4000, &primary);
}

TEST_CASE("cuda: one captured attention call serves every decoding step on gpu") {
  const auto stream = stream_or_skip(DeviceKind::cuda);
  if (!stream) return;
  RowsCall<f16> call(*stream, {1, 1, 1, 64}, 2048, [](std::int64_t row) { return row; });
  Buffer<std::int32_t> length(stream->device(), {1});
  auto* handle = static_cast<CUstream>(stream->native_handle());
  CUcontext primary = nullptr;
  CUgraph graph = nullptr;
  CUgraphExec replay = nullptr;
  DRIVER(cuDevicePrimaryCtxRetain, 7000, &primary, 0);
  DRIVER(cuCtxPushCurrent, 4000, primary);
  DRIVER(cuStreamBeginCapture, 10010, handle, CU_STREAM_CAPTURE_MODE_GLOBAL);
  call.forward(*stream, {.causal = true, .key_lengths = length.view()});
  DRIVER(cuStreamEndCapture, 10000, handle, &graph);
  DRIVER(cuGraphInstantiateWithFlags, 11040, &replay, graph, 0);
  for (const std::int32_t keys : {1, 700, 2048}) {
    length.upload(*stream, std::vector{keys});
    DRIVER(cuGraphLaunch, 10000, replay, handle);
    CHECK(call.wrong_in(call.out, [&](std::int64_t) { return (keys - 1) / 2.0; }, 1e-3) == 0);
  }
  DRIVER(cuGraphExecDestroy, 10000, replay);
  DRIVER(cuGraphDestroy, 10000, graph);
  DRIVER(cuCtxPopCurrent, 4000, &primary);
}

TEST_CASE("cuda: a new thread can call, and is left with no context on gpu") {
  const auto stream = stream_or_skip(DeviceKind::cuda);
  if (!stream) return;
  CountingScan scan(*stream, 2, 300000);
  std::thread([&] {
    scan.count(*stream);
    scan.count(Stream(stream->device()));
    CHECK(current_context() == nullptr);
  }).join();
}

TEST_CASE("cuda: calls work in the caller's own context, and leave it current on gpu") {
  const auto primary_stream = stream_or_skip(DeviceKind::cuda);
  if (!primary_stream) return;
  const Device device = primary_stream->device();
  CUcontext own = nullptr;
  CUstream handle = nullptr;
  DRIVER(cuCtxCreate, 3020, &own, 0, 0);
  DRIVER(cuStreamCreate, 2000, &handle, CU_STREAM_NON_BLOCKING);
  {
    const TemporaryFolder cache;
    CountingScan scan(*primary_stream, 2, 300000);
    CHECK(scan.count(Stream(device, handle).with_settings(cache.fresh_settings(TuneMode::quick)))
              .tunings == 1);
    scan.count(Stream(device));
    scan.count(*primary_stream);
  }
  CHECK(current_context() == own);
  DRIVER(cuCtxDestroy, 4000, own);
}

TEST_CASE("paged attention: one graph serves batches of any lengths on gpu") {
  const auto stream = stream_or_skip(DeviceKind::cuda);
  if (!stream) return;
  using Sequences = PagedScenario::Sequences;
  Sequences decodes;
  for (int n = 0; n < 18; ++n) decodes.emplace_back(1, n == 3 ? 3000 : 37 * n + 100);
  const auto changed = [&](const Sequences& first) {
    Sequences all(decodes.size(), {1, 50});
    std::ranges::copy(first, all.begin());
    return all;
  };
  CUcontext primary = nullptr;
  DRIVER(cuDevicePrimaryCtxRetain, 7000, &primary, 0);
  DRIVER(cuCtxPushCurrent, 4000, primary);
  for (const bool offsets : {false, true}) {
    PagedCall call(*stream, {.key_heads = 2,
                             .group = 4,
                             .sequences = decodes,
                             .offsets = offsets,
                             .spare_tokens = offsets ? 200 : 0});
    auto* handle = static_cast<CUstream>(stream->native_handle());
    CUgraph graph = nullptr;
    CUgraphExec replay = nullptr;
    DRIVER(cuStreamBeginCapture, 10010, handle, CU_STREAM_CAPTURE_MODE_GLOBAL);
    call.run(*stream);
    DRIVER(cuStreamEndCapture, 10000, handle, &graph);
    DRIVER(cuGraphInstantiateWithFlags, 11040, &replay, graph, 0);
    std::vector steps{decodes, changed({{1, 2900}, {1, 0}, {1, 2100}}), changed({})};
    if (offsets) steps.push_back(changed({{130, 130}, {0, 0}, {40, 2500}, {16, 1500}, {17, 17}}));
    steps.push_back(decodes);
    for (const Sequences& step : steps) {
      call.load(step);
      DRIVER(cuGraphLaunch, 10000, replay, handle);
      call.check();
    }
    DRIVER(cuGraphExecDestroy, 10000, replay);
    DRIVER(cuGraphDestroy, 10000, graph);
  }
  DRIVER(cuCtxPopCurrent, 4000, &primary);
}
