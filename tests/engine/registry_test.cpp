// An operation that is registered while the program runs.

#include "runtime/engine/compilation.hpp"
#include "runtime/engine/stream_state.hpp"
#include "tests/support/affine.hpp"
#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;

namespace {

void check_sums(const Stream& stream, std::int64_t length) {
  const Buffer<float> x(stream, {length}, std::vector<float>(length, 1));
  Buffer<float> y(stream, {length}, std::vector<float>(length, -1));
  detail::call(stream, "affine", {{"x", x.view()}, {"y", y.view()}});
  std::vector<float> expected(length);
  for (float sum = 0; float& value : expected) value = sum += 3;
  CHECK((y.download(stream) == expected));
}

/// More fields than any of the library's operations.
struct Wide final : Operation {
  explicit Wide(std::string_view own_name) : name_(own_name) {
    for (int i = 0; i < 40; ++i) names_.push_back(concat("field", i));
    for (const std::string& field : names_) fields_.push_back({field, Field::Kind::count});
  }

  [[nodiscard]] std::string_view name() const override { return name_; }
  [[nodiscard]] std::span<const Field> fields() const override { return fields_; }
  [[nodiscard]] std::vector<Config> candidates(const Problem& /*bucket*/,
                                               const Target& /*target*/) const override {
    return {};
  }
  [[nodiscard]] std::unique_ptr<const Plan> plan(const Problem& /*bucket*/,
                                                 const Config& /*config*/,
                                                 const Target& /*target*/) const override {
    return {};
  }
  [[nodiscard]] double bytes_moved(const Problem& /*problem*/) const override { return 0; }
  [[nodiscard]] std::shared_ptr<const void> set_up(const Problem& /*problem*/,
                                                   Trial& /*trial*/) const override {
    return {};
  }

 private:
  std::string_view name_;
  std::vector<std::string> names_;
  std::vector<Field> fields_;
};

}  // namespace

DEVICE_TEST("registry: an outside operation is recorded with its child, tuned and preseeded") {
  register_family(kAffineFamily);
  const TemporaryFolder folder;
  const std::string workload = folder.path() / "workload.json";
  const std::string records = folder.path() / "records.json";
  const std::string bundle = folder.path() / "bundle";
  Settings recording = folder.fresh_settings();
  recording.record_file = workload;
  check_sums(stream.with_settings(recording), 5000);

  // This program is not its own worker, and the tool knows only the library's operations.
  const TuneResult refused = tune_workload(stream.device(), workload, {.again = true}).at(0);
  CHECK(refused.state == TuneResult::State::failed);
  CHECK(refused.faults.at(0).find("serve_if_worker") != std::string::npos);

  const char* kind = stream.device().kind == DeviceKind::cpu ? "cpu" : "cuda";
  const TemporaryFolder tuning_cache;
  expect(program("structjit_planted_worker", concat(kind, " ", workload, " ", records),
                 tuning_cache.path()),
         0, {"map block="});

  const Target& device = backend_of(stream.device()).target();
  CHECK(preseed(workload, bundle, {{named_targets_for(device).at(0).architecture}, {records}})
            .records_used == 2);
  const TemporaryFolder empty_cache;
  Settings deployed = empty_cache.fresh_settings();
  deployed.jit = false;
  deployed.bundles = {bundle};
  for (const std::int64_t length : {5000, 77}) check_sums(stream.with_settings(deployed), length);
}

DEVICE_TEST("registry: a bundle holds the children that its workload leaves out") {
  register_family(kAffineFamily);
  const TemporaryFolder folder;
  Settings deployed = folder.fresh_settings();
  deployed.jit = false;
  deployed.bundles = {folder.path() / "bundle"};
  preseed("", deployed.bundles[0],
          {.targets = {named_targets_for(backend_of(stream.device()).target()).at(0).architecture},
           .problems = {R"({"op": "affine", "sums": true, "length": 4096})"}});
  check_sums(stream.with_settings(deployed), 4096);
}

TEST_CASE("registry: a program that is its own worker is not one when a user runs it") {
  expect(program("structjit_planted_worker", "worker", ""), 2);
}

TEST_CASE("registry: a name must be new, and in lower case") {
  const Wide taken("fft");
  const Wide capital("Wide");
  const Wide fresh("wide");
  static constexpr Schema kTaken{"attention", {DType::f32}, affine::kParameters, affine::run};
  check_error(ErrorCode::invalid_argument, {"another operation is named fft"},
              [&] { register_family({{&taken}, {}}); });
  check_error(ErrorCode::invalid_argument, {"lower case", "Wide"},
              [&] { register_family({{&capital}, {}}); });
  check_error(ErrorCode::invalid_argument, {"another schema is named attention"},
              [&] { register_family({{&fresh}, {&kTaken}}); });
  CHECK(std::ranges::count(operations(), &fresh) == 0);
}

TEST_CASE("problems: an operation may have any number of fields") {
  const Wide wide("wide");
  const std::array<const Operation*, 1> known{&wide};
  const Problem problem = problem_from_json(R"({"op": "wide", "field39": 5})", known);
  CHECK(to_minimal_json(bucket_of(problem)) == R"({"op":"wide","field39":8})");
}
