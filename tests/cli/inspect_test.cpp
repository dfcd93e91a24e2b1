#include <nlohmann/json.hpp>

#include "cache/record.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/stream_state.hpp"
#include "tests/support/counting_scan.hpp"
#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
using nlohmann::json;

namespace {

constexpr const char* kScan = R"({"op":"linear_recurrence","sequences":2,"length":300000})";

std::string inspect(const std::string& arguments, const std::filesystem::path& cache = "",
                    const std::string& environment = "") {
  return tool(concat("inspect '", kScan, "' ", arguments), cache, environment);
}

}  // namespace

TEST_CASE("inspect: a GPU's kernel shows its resources, source and PTX, with no GPU") {
  if (!compiler_or_skip(named_target("sm_80"))) return;
  const json kernel =
      json::parse(expect(inspect("--target sm_80 --source --assembly --json"), 0))["kernels"].at(0);
  const std::string ptx = kernel["assembly"];
  CHECK(ptx.find(".target sm_80") != std::string::npos);
  CHECK(ptx.find(".entry " + kernel["name"].get<std::string>()) != std::string::npos);
  CHECK(ptx.find('\0') == std::string::npos);

  const Target target = named_target("sm_80");
  const CompileJob job = compile_job({kernel["name"], kernel["source"]}, target);
  CHECK(kernel["key"] == key_of(job));
  const Binary binary = compile(job, target, settings().nvrtc_library);
  CHECK(kernel["resources"]["binary_bytes"] == binary.bytes.size());
  CHECK(binary.log.find(concat("Used ", kernel["resources"]["registers"].get<int>(),
                               " registers")) != std::string::npos);
  CHECK(kernel["resources"]["threads"].get<int>() % 32 == 0);
}

TEST_CASE("inspect: a CPU's kernel shows its stack and its assembly, for any target") {
  if (!stream_or_skip(DeviceKind::cpu)) return;
  expect(inspect("--target aarch64 --assembly"), 0,
         {"the policy's first choice", "linear_recurrence:", "fmla"});
  const json kernel =
      json::parse(expect(inspect("--target x86-64-v3 --json"), 0))["kernels"].back();
  CHECK(kernel["resources"]["stack_bytes"] > 0);
  CHECK_FALSE(kernel.contains("assembly"));
  CHECK_FALSE(kernel.contains("source"));
}

DEVICE_TEST("inspect: it names the configuration that a call takes, and stores nothing") {
  const TemporaryFolder folder;
  const std::string bundle = folder.path() / "bundle";
  const std::string on_device = concat("--json --device ", stream.device());
  const json plain = json::parse(expect(inspect(on_device, folder.path()), 0));
  CHECK(files_under(folder.path()).empty());

  CountingScan scan(stream, 2, 300000);
  const auto check = [&](Settings settings, const std::string& environment, std::string_view from) {
    const json facts = json::parse(expect(inspect(on_device, folder.path(), environment), 0));
    CHECK(facts["from"].get<std::string>().starts_with(from));
    if (!environment.empty()) settings.bundles = {bundle};
    CHECK(facts["config"] == prepare(stream.with_settings(settings), std::ref(scan)).at(0).config);
  };
  const Target& device = backend_of(stream.device()).target();
  preseed("", bundle,
          {.targets = {named_targets_for(device).at(0).architecture}, .problems = {kScan}});
  check(folder.fresh_settings(), "", "the policy's first choice");
  check(folder.fresh_settings(), "STRUCTJIT_BUNDLES=" + bundle, "the first choice in the bundle");

  const cache::Record record{device.model, kScan, plain["candidates"].at(1)};
  const std::string records = folder.path() / "records.json";
  write_file(records, cache::to_records_file({&record, 1}));
  expect(tool("cache import " + records, folder.path()), 0);
  check(folder.fresh_settings(), "STRUCTJIT_BUNDLES=" + bundle, "the tuning record in the cache");
  Settings deterministic = folder.fresh_settings();
  deterministic.deterministic = true;
  check(deterministic, "STRUCTJIT_DETERMINISTIC=on STRUCTJIT_BUNDLES=" + bundle,
        "the first choice in the bundle");
  expect(inspect(concat(on_device, " --config '", record.config, "'")), 0,
         {concat(R"("config": ")", record.config)});
}

TEST_CASE("inspect: it refuses several problems, and a configuration that is not offered") {
  expect(tool(R"(inspect '{"op": "fft", "points": [4, 8]}' --target sm_80)", ""), 2,
         {"stands for 2 problems"});
  expect(inspect("--target sm_80 --config fastest"), 2, {R"("fastest", but must be one of ")"});
  expect(inspect("--target sm_80", "", "STRUCTJIT_NVRTC=absent"), 3, {"NVRTC"});
}
