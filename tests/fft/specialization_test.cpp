// The kernels that a GPU compiles for one length or one size of image, and who gets them.

#include <structjit/fftn.hpp>

#include "runtime/engine/compilation.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/engine/workload.hpp"
#include "runtime/ops/fft/several_axes.hpp"
#include "tests/fft/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;
using namespace structjit::ops::fft;
using kernels::TransformKind;
using std::int64_t;

namespace {

TransformProblem asked_of(Device device, int64_t signals, int n) {
  const kernels::Signals dense{nullptr, 0, n, 1, n};
  const kernels::TransformArguments call{{1, signals}, n, dense, dense, 1, 1};
  return specialized(problem_of(DType::f32, TransformKind::fft, call), call, device);
}

bool gets_own(const Stream& stream, int64_t signals, int n) {
  const StreamState& state = StreamState::of(stream);
  const Problem problem = kTransform.erase(asked_of(Device::cuda(), signals, n));
  return state.session().specializations().resolve(state, state.session(), problem) == problem;
}

/// The transform of one of `x`'s images, with its first `kept` columns.
Values planar_fft(const Values& x, int64_t image, int64_t height, int64_t width, int64_t kept) {
  std::vector<Values> columns(kept, Values(height));
  for (int64_t row = 0; row < height; ++row) {
    const auto first = x.begin() + (image * height + row) * width;
    const Values across = textbook_fft({first, first + width});
    for (int64_t column = 0; column < kept; ++column) columns[column][row] = across[column];
  }
  Values y(height * kept);
  for (int64_t column = 0; column < kept; ++column) {
    const Values down = textbook_fft(columns[column]);
    for (int64_t row = 0; row < height; ++row) y[row * kept + column] = down[row];
  }
  return y;
}

/// There and back under every fused Config, and the adjoints against one axis after another.
void check_images(const Stream& stream, DType dtype, int64_t height, int64_t width) {
  INFO(dtype, " ", height, " by ", width);
  const int64_t images = (32 << 20) / (height * width * size_of(dtype)) + 1;
  const bool is_real = !is_complex(dtype);
  const int64_t kept = is_real ? width / 2 + 1 : width;
  std::mt19937_64 random(height);
  const RandomTensor x(stream, dtype, {images, height, width}, random);
  TestTensor y(stream, complex_of(real_of(dtype)), {images, height, kept});
  TestTensor back(stream, dtype, {images, height, width});
  Values expected;
  for (int64_t image = 0; image < images; ++image)
    std::ranges::copy(planar_fft(x.values, image, height, width, kept),
                      std::back_inserter(expected));

  const FftnOptions options{.axes = Dims{1, 2}};
  const auto there = [&](const Stream& on) {
    is_real ? rfftn(on, x.input(), y.view(), options) : fftn(on, x.input(), y.view(), options);
  };
  const Problem bucket =
      bucket_of(problem_from_json(prepare(stream, there).at(0).problem, operations()));
  const Stream whole = with_config(stream, {"whole"}, &kSeveralAxes);
  int fused = 0;
  for (const Config& config :
       kSeveralAxes.candidates(bucket, backend_of(stream.device()).target())) {
    if (config.kernel != "fused") continue;
    INFO(to_string(config));
    ++fused;
    const Stream on = with_config(stream, config, &kSeveralAxes);
    y.poison();
    there(on);
    CHECK(error_of(y.read(), expected) <= tolerance_of(dtype));
    if (is_real) {
      back.poison();
      irfftn(on, y.input(), back.view(), options);
      CHECK(error_of(back.read(), x.values) <= tolerance_of(dtype));
      rfftn_backward(whole, y.input(), back.view(), options);
      const Values gradient = back.read();
      rfftn_backward(on, y.input(), back.view(), options);
      CHECK(error_of(back.read(), gradient) <= tolerance_of(dtype));
      irfftn_backward(whole, x.input(), y.view(), options);
      const Values inverse_gradient = y.read();
      irfftn_backward(on, x.input(), y.view(), options);
      CHECK(error_of(y.read(), inverse_gradient) <= tolerance_of(dtype));
    } else {
      ifftn(on, y.input(), y.view(), options);
      CHECK(error_of(y.read(), x.values) <= tolerance_of(dtype));
    }
  }
  CHECK(fused > 0);
}

void check_images(DType dtype, std::initializer_list<std::pair<int64_t, int64_t>> sides) {
  const auto stream = stream_or_skip(DeviceKind::cuda);
  if (!stream) return;
  for (const auto& [height, width] : sides) check_images(*stream, dtype, height, width);
}

}  // namespace

TEST_CASE("fft: a GPU is asked for a large batch's length, a small one's radices, or a chirp") {
  const Device gpu = Device::cuda();
  CHECK(asked_of(gpu, 5000, 1000).n == 1000);
  CHECK(asked_of(gpu, 5, 1000).radices == 1 << 10);
  CHECK(asked_of(gpu, 5000, 17 * 60).radices == (1 | 1 << 6 | 1 << 10));
  CHECK(asked_of(gpu, 5000, 44100).radices == (1 << 5 | 1 << 6 | 1 << 7));
  CHECK(asked_of(gpu, 5000, 1021).chirp);
  CHECK_FALSE(kTransform.generic(kTransform.erase(asked_of(gpu, 5000, 1024))));
  CHECK_FALSE(kTransform.generic(kTransform.erase(asked_of(Device::cpu(), 5000, 1000))));
}

TEST_CASE("fft: a length that a workload cannot have compiled in is named") {
  const auto refuses = [](const char* fields, std::string_view words) {
    const Problem bucket = problem_from_json(concat(R"({"op":"fft",)", fields, "}"), operations());
    check_error(ErrorCode::invalid_argument, {words},
                [&] { static_cast<void>(kTransform.candidates(bucket, named_target("sm_80"))); });
  };
  refuses(R"("points":1024,"n":1000)", "\"padded\": true");
  refuses(R"("padded":true,"points":2048,"n":1000,"chirp":true)", "one of chirp, radices and n");
  refuses(R"("padded":true,"points":1024,"n":1000)", "2n rounded up");
  refuses(R"("padded":true,"points":2048,"n":1020)", "no prime factor above 13");
}

DEVICE_TEST("fft: a session specialises a few lengths of a bucket, and a deterministic one none") {
  const TemporaryFolder folder;
  const Stream on = stream.with_settings(folder.fresh_settings());
  for (const int n : {1000, 729, 625}) CHECK(gets_own(on, 1, n));
  CHECK_FALSE(gets_own(on, 1, 768));
  for (const int n : {1000, 960, 900, 768, 720}) CHECK(gets_own(on, 5000, n));
  CHECK_FALSE(gets_own(on, 5000, 640));
  CHECK(gets_own(on, 50000, 1000));
  CHECK(gets_own(on, 5000, 1536));

  Settings deterministic = folder.fresh_settings();
  deterministic.deterministic = true;
  CHECK_FALSE(gets_own(stream.with_settings(deterministic), 5000, 1000));
}

TEST_CASE("fft: a stream of new lengths compiles few kernels, and changes no earlier one, on gpu") {
  const auto stream = stream_or_skip(DeviceKind::cuda);
  if (!stream) return;
  const TemporaryFolder folder;
  const Stream on = stream->with_settings(folder.fresh_settings());
  std::mt19937_64 random(0);
  const RandomTensor x(on, DType::c64, {2048, 1024}, random);
  const auto result = [&](int64_t n) {
    const TestTensor y(on, DType::c64, {2048, n});
    detail::call(on, "fft", {{"x", x.input()}, {"y", y.view()}, {"n", n}});
    return y.read();
  };
  const Stats before = stats();
  const Values first = result(1000);
  CHECK(stats().compiles == before.compiles + 1);
  const TestTensor room(on, DType::c64, {2048, 1024});
  for (int64_t n = 513; n < 1024; ++n) {
    const TensorView<void> y(on.device(), DType::c64, room.view().data(), {2048, n}, {n, 1});
    detail::call(on, "fft", {{"x", x.input()}, {"y", y}, {"n", n}});
  }
  // The specialised kernels, the generic rounds, and the chirp's two.
  CHECK(stats().compiles <= before.compiles + 8 + 3);
  CHECK(result(1000) == first);
}

TEST_CASE("fft: bundles and the cache serve lengths and images with no compiler, on gpu") {
  const auto stream = stream_or_skip(DeviceKind::cuda);
  if (!stream) return;
  const TemporaryFolder folder;
  const auto path = [&](const char* name) { return (folder.path() / name).string(); };
  std::mt19937_64 random(1);
  const RandomTensor x(*stream, DType::c64, {2048, 1024}, random);
  const RandomTensor images(*stream, DType::c64, {256, 128, 128}, random);
  const auto program = [&](const Settings& own, int64_t n) {
    const TestTensor y(*stream, DType::c64, {2048, n});
    const TestTensor planes(*stream, DType::c64, {256, 128, 128});
    detail::call(stream->with_settings(own), "fft", {{"x", x.input()}, {"y", y.view()}, {"n", n}});
    fft2(stream->with_settings(own), images.input(), planes.view());
    return std::pair(y.read(), planes.read());
  };
  Settings recording = folder.fresh_settings();
  recording.record_file = path("specialized.json");
  const auto expected = program(recording, 1000);
  const Values unforeseen = program(folder.fresh_settings(), 960).first;
  Settings generic = folder.fresh_settings();
  generic.record_file = path("generic.json");
  generic.deterministic = true;
  program(generic, 1000);

  Settings cached = folder.fresh_settings();
  cached.jit = false;
  CHECK(program(cached, 1000) == expected);

  const Target target = named_targets_for(backend_of(stream->device()).target()).at(0);
  const TemporaryFolder empty;
  for (const std::string& workload : {recording.record_file, generic.record_file}) {
    preseed(workload, workload + ".bundle", {{target.architecture}});
    for (const bool jit : {false, true}) {
      INFO(workload, jit ? " with the JIT" : "");
      Settings deployed = empty.fresh_settings();
      deployed.jit = deployed.deterministic = jit;
      deployed.bundles = {workload + ".bundle"};
      const Stats before = stats();
      const auto results = program(deployed, 1000);
      CHECK((workload == generic.record_file || results == expected));
      CHECK(error_of(results.first, expected.first) <= tolerance_of(DType::c64));
      CHECK(error_of(results.second, expected.second) <= tolerance_of(DType::c64));
      deployed.deterministic = false;
      CHECK(error_of(program(deployed, 960).first, unforeseen) <= tolerance_of(DType::c64));
      CHECK(stats().compiles == before.compiles);
      CHECK(stats().fallbacks == before.fallbacks);
    }
  }
}

TEST_CASE("fft: both axes of complex images in one kernel, on gpu") {
  check_images(DType::c64, {{1024, 1024}, {64, 64}, {128, 2048}});
}

TEST_CASE("fft: both axes of real images in one kernel, on gpu") {
  check_images(DType::f32, {{2048, 512}, {64, 128}});
}

TEST_CASE("fft: both axes of images of doubles in one kernel, on gpu") {
  check_images(DType::c128, {{512, 256}});
  check_images(DType::f64, {{256, 1024}});
}
