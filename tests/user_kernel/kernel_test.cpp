// Users' whole kernels.

#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "tests/support/deployment.hpp"
#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
using std::int64_t;

namespace {

/// A block takes ROWS rows.
KernelDefinition gathering() {
  return {
      .name = "gather",
      .inputs = "T x[rows, n], int32 order[m] < n",
      .outputs = "T y[rows, m]",
      .numbers = "real gain = 2, integer shift = 0",
      .candidates = {"ROWS=1 THREADS=64", "ROWS=4 THREADS=128"},
      .grid = "ceil_div(rows, ROWS)",
      .threads = "THREADS",
      .helpers = "template <class T> auto at(const T* row, int i) { return widen(row[i]); }",
      .code = R"(
            for (i64 row = block * ROWS; row < min(rows, (block + 1) * ROWS); ++row) {
              for (i64 i = thread; i < m; i += threads)
                y[row * m + i] = narrow<T>(gain * at(x + row * n, order[i]) + shift);
            })",
      .reference = "y[item] = narrow<T>(gain * at(x + item / m * n, order[item % m]) + shift);"};
}

void check_gathering(const Stream& stream, DType dtype, int64_t rows, Placement placement,
                     bool every_candidate = true) {
  constexpr int64_t kWidth = 150;
  std::mt19937_64 random(1);
  TestTensor x(stream, dtype, {rows, kWidth}, placement);
  const Values xs = x.write(random_values(x.size(), random));
  std::vector<std::int32_t> order(201);
  for (std::int32_t& index : order) index = static_cast<std::int32_t>(random() % kWidth);
  const Buffer<std::int32_t> indices(stream, {std::ssize(order)}, order);
  Values expected;
  for (int64_t row = 0; row < rows; ++row)
    for (const std::int32_t index : order) expected.push_back(2.0 * xs[row * kWidth + index] + 3.0);

  const Kernel kernel(gathering());
  TestTensor y(stream, dtype, {rows, std::ssize(order)}, placement);
  const auto call = [&](const Stream& on) {
    kernel(on, {{"x", x.input()}, {"order", indices.view()}}, {{"y", y.view()}}, {{"shift", 3}});
  };
  const auto check = [&](const Stream& on) {
    y.poison();
    call(on);
    CHECK(error_of(y.read(), expected) <= tolerance_of(dtype));
  };
  every_candidate ? for_each_candidate(stream, call, check) : check(stream);
}

/// It adds x to the first half of `sum`. Only FAULT=0 is right, and it is by far the slowest.
KernelDefinition planted(std::vector<std::string> candidates, std::string reference) {
  return {.name = "planted",
          .inputs = "f32 x[n]",
          .in_place = "f32 sum[2, n]",
          .candidates = std::move(candidates),
          .grid = "ceil_div(n, 1024)",
          .code = R"(
            for (i64 i = block * 1024 + thread; i < min(n, (block + 1) * 1024); i += threads) {
              for (volatile int wait = 0; FAULT == 0 && wait < 20;) wait = wait + 1;
              if (FAULT == 1 && i == n - 1) continue;
              sum[i] = (FAULT == 2 ? 0 : sum[i]) + x[i];
              if (FAULT == 3 && i == 0) sum[2 * n] = 7;
            })",
          .reference = std::move(reference)};
}

/// Tunes at first use, and checks that the caller's tensor was added to exactly once.
void check_planted_faults_lose(const Stream& stream, const KernelDefinition& definition) {
  constexpr int64_t kCount = 400'003;
  const TemporaryFolder folder;
  const Stream tuning = stream.with_settings(folder.fresh_settings(TuneMode::full));
  const Buffer<float> x(stream, {kCount}, std::vector<float>(kCount, 1));
  Buffer<float> sum(stream, {2, kCount}, std::vector<float>(2 * kCount, 2));
  const auto call = [&](const Stream& on) {
    Kernel{definition}(on, {{"x", x.view()}}, {{"sum", sum.view()}});
  };
  const Warnings warnings;
  call(tuning);
  CHECK(prepare(tuning, call).at(0).config == "candidate FAULT=0");
  CHECK_MESSAGE(warnings.messages.size() == 3, join(warnings.messages, "\n"));
  std::vector<float> expected(2 * kCount, 2);
  std::fill_n(expected.begin(), kCount, 3);
  CHECK((sum.download(stream) == expected));
}

}  // namespace

DEVICE_TEST("kernel: every candidate, for any type and strides") {
  check_gathering(stream, DType::f32, 7, Placement::dense);
  check_gathering(stream, DType::f32, 0, Placement::dense, false);
  check_gathering(stream, DType::f32, 9, Placement::transposed, false);
  check_gathering(stream, DType::f64, 5, Placement::offset);
  check_gathering(stream, DType::bf16, 5, Placement::dense);
  const auto compiles = stats().compiles;
  check_gathering(stream, DType::f32, 100, Placement::dense);
  CHECK(stats().compiles == compiles);
}

DEVICE_TEST("kernel: a wrong candidate loses to the first") {
  check_planted_faults_lose(stream, planted({"FAULT=0", "FAULT=1", "FAULT=2", "FAULT=3"}, ""));
}

DEVICE_TEST("kernel: a wrong first candidate loses to the reference") {
  check_planted_faults_lose(stream, planted({"FAULT=1", "FAULT=2", "FAULT=3", "FAULT=0"},
                                            "if (item < n) sum[item] += x[item];"));
}

DEVICE_TEST("kernel: the reference checks a small call, and an only candidate") {
  const TemporaryFolder folder;
  const Stream tuning = stream.with_settings(folder.fresh_settings(TuneMode::quick));
  const Buffer<float> x(stream, {3}, std::vector<float>(3, 1));
  Buffer<float> sum(stream, {2, 3}, std::vector<float>(6, 2));
  const auto call = [&](std::vector<std::string> candidates) {
    const Kernel kernel(planted(std::move(candidates), "if (item < n) sum[item] += x[item];"));
    kernel(tuning, {{"x", x.view()}}, {{"sum", sum.view()}});
  };
  const Warnings warnings;
  check_error(ErrorCode::device_error, {"right result"}, [&] { call({"FAULT=1"}); });
  call({"FAULT=1", "FAULT=0"});
  CHECK(sum.download(stream) == std::vector<float>{3, 3, 3, 2, 2, 2});
}

DEVICE_TEST("kernel: recorded, tuned, preseeded, and run with no compiler") {
  check_deployment(
      stream, 1,
      [](const Stream& on) { check_gathering(on, DType::f32, 64, Placement::dense, false); },
      [](const Stream& on) { check_gathering(on, DType::f32, 5, Placement::offset, false); });
}

DEVICE_TEST("kernel: its workload is refused without leave to run code") {
  const TemporaryFolder folder;
  Settings recording = folder.fresh_settings();
  recording.record_file = folder.path() / "workload.json";
  check_gathering(stream.with_settings(recording), DType::f32, 4, Placement::dense, false);
  check_error(ErrorCode::invalid_argument, {"--allow-code"},
              [&] { tune_workload(stream.device(), recording.record_file, {}); });
}

DEVICE_TEST("kernel: a compiler's message has the user's line, and nothing is cached") {
  const TemporaryFolder folder;
  Buffer<float> y(stream.device(), {1});
  const Kernel kernel(
      {.name = "broken", .outputs = "T y[1]", .grid = "1", .code = "y[0] = 1;\ny[0] = unknown;"});
  check_error(
      ErrorCode::compile_failed,
      {stream.device().kind == DeviceKind::cpu ? "broken:2:" : "broken(2)", "unknown"},
      [&] { kernel(stream.with_settings(folder.fresh_settings()), {}, {{"y", y.view()}}); });
  for (const auto& [path, bytes] : files_under(folder.path())) CHECK_MESSAGE(bytes.empty(), path);
}

DEVICE_TEST("kernel: bad definitions and calls are refused") {
  const Buffer<float> x(stream.device(), {2, 3});
  const Buffer<std::int32_t> order(stream.device(), {4});
  Buffer<float> y(stream.device(), {2, 4});
  const auto refused = [&](std::string KernelDefinition::* part, const std::string& text,
                           std::string_view message) {
    KernelDefinition definition = gathering();
    definition.*part = text;
    check_error(ErrorCode::invalid_argument, {message}, [&] {
      Kernel{definition}(stream, {{"x", x.view()}, {"order", order.view()}}, {{"y", y.view()}});
    });
  };
  using Part = KernelDefinition;
  refused(&Part::name, "two words", "identifier");
  refused(&Part::inputs, "T x[rows, n], int32 order[m]", "need a bound");
  refused(&Part::inputs, "T x[rows n]", "declared like");
  refused(&Part::inputs, "c64 x[rows, n]", "the types are");
  refused(&Part::inputs, "T x[rows, n]", "has no input \"order\"");
  refused(&Part::inputs, "T x[rows, n], int32 order[m] < n, T z[n]", "needs z");
  refused(&Part::outputs, "T y[rows, n]", "is declared [rows, n], and n is 3");
  refused(&Part::outputs, "T y[rows, 5]", "y has shape [2, 4]");
  refused(&Part::numbers, "real gain", "a number is declared like");
  refused(&Part::numbers, "real rows = 1", "declares rows twice");
  refused(&Part::numbers, "integer block = 1", "its code is given");
  refused(&Part::numbers, "size k", "needs k");
  refused(&Part::grid, "rows / (ROWS - 1)", "divides by 0");
  refused(&Part::grid, "rows - 3", "comes to -1");
  refused(&Part::grid, "columns", "cannot use columns");
  refused(&Part::grid, "4000000000 * 4000000000", "overflows");
  refused(&Part::grid, std::string(300, '('), "longer than 256");
  refused(&Part::threads, "THREADS * 16", "2048 threads");
  refused(&Part::code, std::string(1 << 16, ';'), "the most is 65536");
}

TEST_CASE("kernel: a candidate and a reference compile for devices that are absent") {
  const std::string text = "\n" + Kernel(gathering()).text();
  std::string escaped;
  for (const char letter : text) escaped += letter == '\n' ? "\\n" : std::string(1, letter);
  for (const char* architecture : {"sm_80", "sm_90a", "aarch64"}) {
    const Target target = named_target(architecture);
    if (!compiler_or_skip(target)) return;
    for (const char* reference : {"false", "true"}) {
      const Problem problem =
          problem_from_json(concat(R"({"op":"kernel","dtype":"f16","reference":)", reference,
                                   R"(,"definition":")", escaped, "\"}"),
                            operations());
      const Config config = problem.operation->candidates(problem, target).back();
      const KernelInstance kernel =
          problem.operation->plan(problem, config, target)->kernels().at(0);
      const Binary binary = compile(compile_job(kernel, target), target, settings().nvrtc_library);
      CHECK_MESSAGE(binary.log.find("warning") == std::string::npos, binary.log);
    }
  }
}
