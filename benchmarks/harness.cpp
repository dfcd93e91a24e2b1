#include "benchmarks/harness.hpp"

#include <cstdio>

#include "core/arithmetic.hpp"
#include "core/dtype.hpp"
#include "core/tensor_checks.hpp"
#include "core/text.hpp"
#include "runtime/engine/search.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/stream_state.hpp"

namespace structjit::benchmark {
namespace {

constexpr int kGpuAddThreads = 128;
constexpr std::int64_t kCpuAddBytes = 1 << 16;

// Both add 16-byte packs, of floats or of bfloats.
constexpr std::string_view kGpuAdd = R"(
#include "kit/cuda/pack.hpp"
using namespace structjit::kernels;
struct Arguments { const T* a; const T* b; T* sum; i64 packs; };
extern "C" __global__ void add(Arguments arguments) {
  constexpr int kPack = 16 / sizeof(T);
  const i64 pack = i64{blockIdx.x} * blockDim.x + threadIdx.x;
  if (pack >= arguments.packs) return;
  Pack<T, kPack> a, b;
  a.load(arguments.a + pack * kPack);
  b.load(arguments.b + pack * kPack);
  for (int i = 0; i < kPack; ++i) a.set(i, narrow<T>(widen(a.get(i)) + widen(b.get(i))));
  a.store(arguments.sum + pack * kPack);
})";

constexpr std::string_view kCpuAdd = R"(
#include "kit/cpu/access.hpp"
using namespace structjit::kernels;
struct Arguments { const T* a; const T* b; T* sum; i64 packs; };
extern "C" void add(const Arguments* given, i64 first_pack, i64 end_pack) {
  constexpr int kPack = 16 / sizeof(T);
  const auto [a, b, sum, packs] = *given;
  for (i64 i = first_pack * kPack; i < end_pack * kPack; ++i) {
    sum[i] = narrow<T>(widen(a[i]) + widen(b[i]));
  }
})";

}  // namespace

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

OwnKernel::OwnKernel(const Stream& stream, const Kernel& kernel) : stream_(stream) {
  const StreamState& state = StreamState::of(stream);
  const DeviceScope scope(*state.backend, state.native_queue);
  const auto loaded = state.session().kernels().load(*state.backend, std::span(&kernel, 1),
                                                     state.backend->target());
  if (!loaded) fail(ErrorCode::cache_miss, "the benchmark needs the JIT to be on");
  kernel_ = loaded->front();
}

void OwnKernel::launch(Grid grid, const void* arguments) const {
  const StreamState& state = StreamState::of(stream_);
  const DeviceScope scope(*state.backend, state.native_queue);
  state.backend->launch(state.queue(), kernel_, grid, arguments);
}

Work elementwise_add(const Stream& stream, const TensorView<const void>& a,
                     const TensorView<const void>& b, const TensorView<void>& sum) {
  struct Arguments {
    const void* a;
    const void* b;
    void* sum;
    std::int64_t packs;
  };
  const Arguments arguments{a.data(), b.data(), sum.data(),
                            element_count(a.shape()) * size_of(a.dtype()) / 16};
  const bool gpu = stream.device().kind == DeviceKind::cuda;
  const std::string source = concat(
      "#include \"kit/numbers.hpp\"\nusing T = ",
      a.dtype() == DType::bf16 ? "structjit::kernels::BFloat;" : "float;", gpu ? kGpuAdd : kCpuAdd);
  const Grid grid = gpu ? Grid{ceil_div(arguments.packs, kGpuAddThreads)}
                        : Grid{arguments.packs, kCpuAddBytes / 16};
  return [=, kernel = OwnKernel(stream, {"add", source, kGpuAddThreads})] {
    kernel.launch(grid, &arguments);
  };
}

bool compare(const Stream& stream, const std::string& row,
             const std::function<void(const Stream&)>& call, const Work& yardstick, double multiple,
             double floor) {
  // Deterministic mode takes the first choice, so one timing serves both of those targets.
  Settings deterministic = settings();
  deterministic.deterministic = true;
  const Stream untuned = stream.with_settings(deterministic);
  const std::vector<double> seconds =
      time_side_by_side(stream, {yardstick, [&] { call(stream); }, [&] { call(untuned); }});

  const auto microseconds = [](double time) { return concat(std::round(time * 1e7) / 10, " us"); };
  const double limit = multiple * seconds[0];
  const bool met = report(row,
                          concat(microseconds(seconds[1]), " against ", microseconds(limit), ": ",
                                 prepare(stream, call).front().config),
                          limit / seconds[1], floor);
  return report("  first choice", microseconds(seconds[2]), seconds[1] / seconds[2], 0.85) && met;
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
