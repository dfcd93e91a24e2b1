#include "runtime/ops/fft/several_axes.hpp"

#include <structjit/fftn.hpp>

#include "runtime/engine/compilation.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/engine/workload.hpp"
#include "tests/fft/scenario.hpp"

using namespace structjit;
using namespace structjit::testing;
using std::int64_t;

namespace {

/// The definition, for images of `shape` that are padded or cut to `rows` by `columns`.
Values planar_dft(const Values& x, const Dims& shape, int64_t rows, int64_t columns) {
  const Roots down(rows);
  const Roots across(columns);
  Values y(shape[0] * rows * columns);
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    const int64_t image = i / (shape[1] * shape[2]);
    const int64_t row = i / shape[2] % shape[1];
    const int64_t column = i % shape[2];
    for (int64_t k = 0; k < rows * columns && row < rows && column < columns; ++k)
      y[image * rows * columns + k] +=
          x[i] * down(k / columns * row) * across(k % columns * column);
  }
  return y;
}

/// With pieces of about `kibibytes`, in each way that the device has.
std::vector<Stream> in_pieces(const Stream& stream, int kibibytes) {
  const auto forced = [&](const Stream& on, const char* kernel) {
    return with_config(on, {kernel, {{"kib", kibibytes}}}, &ops::fft::kSeveralAxes);
  };
  std::vector<Stream> streams{forced(stream, "pieces")};
  if (stream.device().kind != DeviceKind::cpu) return streams;
  for (const int threads : {1, 3}) {
    Settings own = settings();
    own.num_threads = threads;
    streams.push_back(forced(stream.with_settings(own), "thread_pieces"));
  }
  return streams;
}

std::size_t count_problems(const std::vector<CallInfo>& listed, std::string_view name) {
  return std::ranges::count(listed, name, [](const CallInfo& info) {
    return problem_from_json(info.problem, operations()).operation->name();
  });
}

}  // namespace

DEVICE_TEST("fft: two axes, in every placement and in place") {
  std::mt19937_64 random(0);
  const Dims shape{3, 16, 12};
  for (const Placement placement : kPlacements) {
    RandomTensor x(stream, DType::c64, shape, random, placement);
    TestTensor cut(stream, DType::c64, {3, 12, 16}, placement);
    fftn(stream, x.input(), cut.view(), {.sizes = Dims{12, 16}});
    CHECK(error_of(cut.read(), planar_dft(x.values, shape, 12, 16)) <= tolerance_of(DType::c64));

    fft2(stream, x.input(), x.view());
    CHECK(error_of(x.read(), planar_dft(x.values, shape, 16, 12)) <= tolerance_of(DType::c64));
    // Divided by n, the adjoint is the inverse.
    fft2_backward(stream, x.input(), x.view(), {.norm = FftNorm::forward});
    CHECK(error_of(x.read(), x.values) <= tolerance_of(DType::c64));
  }
}

DEVICE_TEST("fft: two axes, under every candidate") {
  std::mt19937_64 random(1);
  const Dims shape{2, 32, 32};
  const RandomTensor x(stream, DType::c64, shape, random);
  TestTensor y(stream, DType::c64, shape);
  const Values expected = planar_dft(x.values, shape, 32, 32);
  for_each_transform_candidate(
      stream, [&](const Stream& on) { fft2(on, x.input(), y.view()); },
      [&] {
        CHECK(error_of(y.read(), expected) <= tolerance_of(DType::c64));
        y.poison();
      });
}

DEVICE_TEST("fft: many small images, whose columns share blocks") {
  std::mt19937_64 random(5);
  const auto check = [&](const Dims& shape, Placement placement) {
    CAPTURE(shape);
    const RandomTensor x(stream, DType::c64, shape, random, placement);
    TestTensor y(stream, DType::c64, shape, placement);
    const Values expected = planar_dft(x.values, shape, shape[1], shape[2]);
    for_each_transform_candidate(
        stream, [&](const Stream& on) { fft2(on, x.input(), y.view()); },
        [&] {
          CHECK(error_of(y.read(), expected) <= tolerance_of(DType::c64));
          y.poison();
        });
  };
  for (const Placement placement : kPlacements) check({701, 6, 5}, placement);
  check({301, 19, 3}, Placement::dense);
  // On a GPU so many have their lengths compiled in.
  if (stream.device().kind != DeviceKind::cpu) check({58301, 6, 3}, Placement::padded);
}

DEVICE_TEST("fft: real transforms along several axes are undone by their inverses") {
  std::mt19937_64 random(2);
  const Dims shape{12, 2, 16};
  const RandomTensor x(stream, DType::f32, shape, random);
  const TestTensor half(stream, DType::c64, {7, 2, 16});
  TestTensor back(stream, DType::f32, shape);
  rfftn(stream, x.input(), half.view(), {.axes = Dims{2, 0}});
  irfftn(stream, half.input(), back.view(), {.axes = Dims{2, 0}});
  CHECK(error_of(back.read(), x.values) <= tolerance_of(DType::f32));

  const DctnOptions options{.type = 3, .axes = Dims{0, 2}};
  dctn(stream, x.input(), back.view(), options);
  idctn(stream, back.input(), back.view(), options);
  CHECK(error_of(back.read(), x.values) <= tolerance_of(DType::f32));
}

DEVICE_TEST("fft: a batch in pieces, with a short last one, in every placement and in place") {
  std::mt19937_64 random(3);
  const Dims shape{29, 16, 12};
  for (const Stream& on : in_pieces(stream, 3)) {
    for (const Placement placement : kPlacements) {
      RandomTensor x(stream, DType::c64, shape, random, placement);
      TestTensor cut(stream, DType::c64, {29, 12, 16}, placement);
      fftn(on, x.input(), cut.view(), {.sizes = Dims{12, 16}});
      CHECK(error_of(cut.read(), planar_dft(x.values, shape, 12, 16)) <= tolerance_of(DType::c64));
      fft2(on, x.input(), x.view());
      CHECK(error_of(x.read(), planar_dft(x.values, shape, 16, 12)) <= tolerance_of(DType::c64));
    }
  }
}

DEVICE_TEST("fft: pieces change no bit of any transform or gradient") {
  struct Case {
    const char* name;
    DType from_type;
    Dims from;
    DType to_type;
    Dims to;
    Dims axes;
    Dims sizes;
  };
  using enum DType;
  const std::vector<Case> cases{
      {"rfftn", f32, {5, 1, 7, 16, 12}, c64, {5, 1, 7, 12, 9}, {3, 4}, {12, 16}},
      {"irfftn", c64, {37, 16, 9}, f32, {37, 12, 16}, {1, 2}, {12, 16}},
      {"rfftn", f32, {37, 16, 16, 3}, c64, {37, 9, 12, 3}, {2, 1}, {12, 16}},
      {"dctn", f32, {13, 16, 2, 12, 16}, f32, {13, 12, 2, 12, 16}, {1, 3, 4}, {12, 12, 16}}};
  std::mt19937_64 random(4);
  for (const Case& own : cases) {
    CAPTURE(own.from);
    const RandomTensor x(stream, own.from_type, own.from, random);
    const RandomTensor grad_y(stream, own.to_type, own.to, random);
    const detail::Arg axes("axes", std::span(own.axes.begin(), own.axes.end()));
    const detail::Arg sizes("sizes", std::span(own.sizes.begin(), own.sizes.end()));
    const auto results = [&](const Stream& on) {
      const TestTensor y(stream, own.to_type, own.to);
      const TestTensor grad_x(stream, own.from_type, own.from);
      detail::call(on, own.name, {{"x", x.input()}, {"y", y.view()}, axes, sizes});
      detail::call(on, concat(own.name, "_backward").c_str(),
                   {{"grad_y", grad_y.input()}, {"grad_x", grad_x.view()}, axes, sizes});
      return std::pair(y.read(), grad_x.read());
    };
    const auto whole = results(with_config(stream, {"whole"}, &ops::fft::kSeveralAxes));
    for (const int kibibytes : {1, 3, 30}) {
      for (const Stream& on : in_pieces(stream, kibibytes)) CHECK(results(on) == whole);
    }
  }
}

DEVICE_TEST("fft: only a batch whose items lie apart is cut, and then takes a piece's scratch") {
  const auto listed = [&](const Stream& on, const Dims& shape, Placement placement) {
    const TestTensor x(stream, DType::c64, shape, placement);
    const TestTensor y(stream, DType::f32, {shape[0], 16, 16}, placement);
    return prepare(on, [&](const Stream& own) { irfft2(own, x.input(), y.view()); });
  };
  CHECK(count_problems(listed(stream, {1, 16, 9}, Placement::dense), "fftn") == 0);
  CHECK(count_problems(listed(stream, {64, 16, 9}, Placement::transposed), "fftn") == 0);
  const auto whole = listed(with_config(stream, {"whole"}, &ops::fft::kSeveralAxes), {1024, 16, 9},
                            Placement::dense);
  for (const Stream& on : in_pieces(stream, 8)) {
    const auto cut = listed(on, {1024, 16, 9}, Placement::dense);
    CHECK(count_problems(cut, "fftn") == 1);
    CHECK(cut.front().scratch_bytes < whole.front().scratch_bytes / 8);
    CHECK(cut.back().problem == whole.back().problem);
  }
}

DEVICE_TEST("fft: a batch is recorded and tuned whole, and a bundle serves it with no entry too") {
  const TemporaryFolder folder;
  const auto path = [&](const char* name) { return (folder.path() / name).string(); };
  std::mt19937_64 random(5);
  const RandomTensor x(stream, DType::c64, {500, 32, 32}, random);
  const auto program = [&](const Settings& own) {
    const TestTensor y(stream, DType::c64, {500, 32, 32});
    fft2(stream.with_settings(own), x.input(), y.view());
    return y.read();
  };
  Settings recording = settings();
  recording.record_file = path("workload.json");
  const Values expected = program(recording);
  std::vector<Problem> problems = read_workload(path("workload.json"), operations());
  REQUIRE(problems.size() == 3);
  for (const TuneResult& result : tune_workload(stream.device(), path("workload.json"),
                                                {.output = path("records.json"), .again = true})) {
    CHECK(result.state == TuneResult::State::tuned);
    CHECK_MESSAGE(result.faults.empty(), join(result.faults, "\n"));
  }
  CHECK(std::erase_if(problems,
                      [](const Problem& own) { return own.operation->name() == "fftn"; }) == 1);
  write_file(path("axes.json"), to_workload(problems));

  const Target target = named_targets_for(backend_of(stream.device()).target()).at(0);
  for (const auto& [workload, records] :
       {std::pair("workload.json", 3U), std::pair("axes.json", 2U)}) {
    Settings deployed = folder.fresh_settings();
    deployed.jit = false;
    deployed.bundles = {path(workload) + ".bundle"};
    preseed(path(workload), deployed.bundles.front(),
            {{target.architecture}, {path("records.json")}});
    const Stats before = stats();
    CHECK(error_of(program(deployed), expected) <= tolerance_of(DType::c64));
    CHECK(stats().fallbacks == before.fallbacks);
    CHECK(stats().record_hits >= before.record_hits + records);
  }
}

DEVICE_TEST("fft: bad axes and sizes are named") {
  const TestTensor x(stream, DType::c64, {4, 4});
  const TestTensor y(stream, DType::c64, {4, 4});
  const auto refuses = [&](const FftnOptions& options, const char* words) {
    CHECK_THROWS_WITH_AS(fftn(stream, x.input(), y.view(), options), doctest::Contains(words),
                         Error);
  };
  refuses({.axes = Dims{0, -2}}, "axis 0 twice");
  refuses({.axes = Dims{int64_t{1} << 32}}, "axes has 4294967296");
  refuses({.axes = Dims{}}, "has 0 axes");
  refuses({.sizes = Dims{4, 4, 4}}, "has 3 axes");
  refuses({.axes = Dims{0}, .sizes = Dims{4, 4}}, "2 sizes for 1 axes");
  refuses({.sizes = Dims{4, 0}}, "n = 0");
  refuses({.sizes = Dims{4, 8}}, "y has shape");
}
