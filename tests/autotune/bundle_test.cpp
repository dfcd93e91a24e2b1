#include "cache/bundle.hpp"
#include "autotune/records.hpp"
#include "runtime/engine/bundles.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/engine/workload.hpp"
#include "tests/attention/call.hpp"
#include "tests/support/counting_scan.hpp"
#include "tests/support/problems.hpp"
#include "tests/support/process.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;
using namespace structjit::testing;
namespace fs = std::filesystem;

namespace {

constexpr const char* kSmallScan = R"({"op":"linear_recurrence","sequences":4,"length":100})";

std::string best_target(const Stream& stream) {
  return named_targets_for(backend_of(stream.device()).target()).at(0).architecture;
}

Stream deployed(const Stream& stream, const TemporaryFolder& folder, const fs::path& bundle) {
  Settings settings = folder.fresh_settings();
  settings.jit = false;
  settings.bundles = {bundle};
  settings.allow_code = true;
  return stream.with_settings(settings);
}

std::string names_for(const Target& device) {
  std::vector<std::string> names;
  for (const Target& target : named_targets_for(device)) names.push_back(target.architecture);
  return join(names, " ");
}

}  // namespace

DEVICE_TEST("deploy: record, tune, preseed, and run with no compiler") {
  const TemporaryFolder folder;
  const std::string device = stream.device() == Device::cpu() ? "cpu" : "cuda";
  const std::string here = concat("cd '", folder.path().string(), "' && ");
  expect(here + program("structjit_model", device, "cache", "STRUCTJIT_RECORD=workload.json"), 0);
  CHECK(read_workload(folder.path() / "workload.json", operations()).size() == 4);
  expect(here + tool("tune workload.json --output records.json --device " + device, "cache"), 0,
         {"[4/4] tuned", "of limit"});
  expect(here + tool(concat("preseed workload.json --records records.json --output built --target ",
                            best_target(stream)),
                     ""),
         0, {"4 problems, 4 tuning records", version()});

  fs::rename(folder.path() / "built", folder.path() / "moved");
  const auto before = files_under(folder.path());
  // No cache can be made under a file, whoever runs this.
  const auto run = [&](const std::string& words, const std::string& more) {
    return here + program("structjit_model", concat(device, words), "workload.json/cache",
                          "STRUCTJIT_BUNDLES=moved STRUCTJIT_NVRTC=absent " + more);
  };
  expect(run("", "STRUCTJIT_TUNE=quick"), 0, {"compiles=0 disk_hits=0 tunings=0 record_hits=4"});
  const std::string output =
      expect(run(" warm unforeseen", "STRUCTJIT_JIT=off"), 0,
             {"ready=4 ok=1", "at offset 1", "compiles=0 disk_hits=0", "late_loads=0"});
  CHECK(output.find("fallbacks=0") == std::string::npos);
  CHECK(files_under(folder.path()) == before);
}

DEVICE_TEST("deploy: every operation is tuned and bundled, and falls back at other counts") {
  const TemporaryFolder folder;
  const auto write_workload = [&](const char* name, std::int64_t count, bool unaligned) {
    std::vector<Problem> problems;
    for (const Operation* operation : built_in_operations()) {
      const Problem problem = plain_problem(*operation, count);
      // Its last fallback has all that an unaligned call has.
      problems.push_back(unaligned ? with_counts(fallbacks_or_itself(problem).back(), count)
                                   : problem);
    }
    write_file(folder.path() / name, to_workload(problems));
    return (folder.path() / name).string();
  };
  const std::string workload = write_workload("workload.json", 16, false);
  const std::string records = folder.path() / "records.json";
  expect(tool(concat("tune ", workload, " --output ", records, " --device ", stream.device(),
                     " --allow-code"),
              ""),
         0);
  const fs::path bundle = folder.path() / "bundle";
  expect(tool(concat("preseed ", workload, " --records ", records, " --output ", bundle.string(),
                     " --target ", best_target(stream), " --allow-code"),
              ""),
         0, {concat(built_in_operations().size(), " tuning records")});

  const Stream running = deployed(stream, folder, bundle);
  for (const std::string& calls : {workload, write_workload("larger.json", 5000, false),
                                   write_workload("odd.json", 3, true)}) {
    const WarmUpReport report = warm_up(running, calls);
    CHECK_MESSAGE(report.ready == built_in_operations().size(), join(report.misses, "\n"));
  }
}

TEST_CASE("preseed: building twice gives the same bytes, which anyone can read") {
  if (!compiler_or_skip(named_target("sm_90")) || !compiler_or_skip(named_target("aarch64")))
    return;
  const TemporaryFolder folder;
  const auto build = [&](const char* name, const char* targets) {
    expect(concat("umask 077; ", tool(concat("preseed --add '", kSmallScan, "' ", targets,
                                             " --output ", (folder.path() / name).string()),
                                      "")),
           0, {"at least CUDA 1"});
    return files_under(folder.path() / name);
  };
  CHECK(build("a", "--target sm_90 --target aarch64") ==
        build("b", "--target aarch64 --target sm_90a"));
  for (const auto& file : fs::recursive_directory_iterator(folder.path())) {
    CHECK(file.status().permissions() == static_cast<fs::perms>(file.is_directory() ? 0755 : 0644));
  }
}

TEST_CASE("preseed: each architecture is built, unless NVRTC is too old for it") {
  const Target oldest = named_target("sm_75");
  if (!compiler_or_skip(oldest)) return;
  if (compile(compile_job({"nothing", ""}, oldest), oldest, settings().nvrtc_library)
          .compiler_version < 13000) {
    skip("some of these need NVRTC 13");
    return;
  }
  const TemporaryFolder folder;
  PreseedOptions options{.targets = {"sm_87", "sm_88", "sm_103", "sm_110", "sm_121"},
                         .problems = {R"({"op": "strided_copy"})"}};
  preseed("", folder.path(), options);
  const cache::Bundle bundle(folder.path());
  std::set<std::string> built;
  for (const std::string& key : bundle.keys(cache::Shelf::kernels)) {
    const cache::Entry entry = bundle.read(cache::Shelf::kernels, key).value();
    CHECK(entry.payload.starts_with("\177ELF"));
    built.insert(cache::kernel_facts_from_json(entry.metadata).value().target);
  }
  CHECK(built == std::set(options.targets.begin(), options.targets.end()));

  const auto build = [&] { preseed("", folder.path() / "other", options); };
  options.targets = {"sm_990"};
  check_error(ErrorCode::unavailable, {"cannot compile for sm_990"}, build);
  for (const char* name : {"sm_", "sm_91", "sm_120a", "sm_0120"}) {
    options.targets = {name};
    check_error(ErrorCode::invalid_argument, {name, "sm_110"}, build);
  }
}

TEST_CASE("preseed: what cannot be built or replaced is named, and nothing is written") {
  const TemporaryFolder folder;
  const fs::path output = folder.path() / "bundle";
  const auto check = [&](ErrorCode code, std::string_view words, const PreseedOptions& options) {
    const auto before = files_under(folder.path());
    check_error(code, {words}, [&] { preseed("", output, options); });
    CHECK(files_under(folder.path()) == before);
  };
  const PreseedOptions sound{.targets = {"sm_80"}, .problems = {kSmallScan}};
  check(ErrorCode::invalid_argument, "no problems", {.targets = {"sm_80"}});
  check(ErrorCode::invalid_argument, "no target", {.problems = {kSmallScan}});
  check(ErrorCode::invalid_argument, "sm_75, sm_80",
        {.targets = {"sm_70"}, .problems = {kSmallScan}});
  expect(tool(concat("preseed --add '", kSmallScan, "' --target sm_80 --output ", output.string()),
              "", "STRUCTJIT_NVRTC=absent"),
         3, {"for sm_80"});
  CHECK_FALSE(fs::exists(output));

  fs::create_directory(output);
  write_file(output / "thesis.tex", "mine");
  check(ErrorCode::invalid_argument, "neither a bundle nor an empty folder", sound);
  fs::create_directory(output / "kernels");
  write_file(output / "kernels/my.cu", "mine");
  write_file(output / "workload.json", "mine");
  check(ErrorCode::invalid_argument, "neither a bundle nor an empty folder",
        {.targets = {"sm_80"}, .problems = {kSmallScan}, .replace = true});
  write_file(output / "bundle.json", R"({"format": 2})");
  check(ErrorCode::invalid_argument, "bundle.json: it has format 2", sound);
}

TEST_CASE("preseed: tens of thousands of problems share a few kernels, and all warm up") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  const TemporaryFolder folder;
  const char* entry = R"({"op": "linear_recurrence", "sequences": {"from": 1, "to": 1e9},
      "length": {"from": 1, "to": 1e9}, "channels": {"from": 1, "to": 1e6}})";
  const PreseedResult built = preseed("", folder.path() / "bundle",
                                      {.targets = {best_target(*stream)}, .problems = {entry}});
  CHECK(built.problems == 31 * 31 * 21);
  CHECK(built.kernels < 50);
  const Stream running = deployed(*stream, folder, folder.path() / "bundle");
  const WarmUpReport report = warm_up(running);
  CHECK(report.ready == built.problems);
  CHECK(report.fallbacks.empty());
  const std::uint64_t loaded = stats().bundle_hits;
  CountingScan(*stream, 2, 300000).count(running);
  CHECK(stats().bundle_hits == loaded);
}

TEST_CASE("preseed: a bundle loses nothing unless it is told to") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  const TemporaryFolder folder;
  const std::string bundle = folder.path() / "bundle";
  const auto add = [&](std::string_view dtype, const std::string& more) {
    return tool(concat("preseed ", more, R"( --add '{"op":"linear_recurrence","dtype":")", dtype,
                       R"("}' --target )", best_target(*stream), " --output ", bundle),
                "");
  };
  const auto problems = [&] {
    return read_workload(bundle + "/workload.json", operations()).size();
  };
  expect(add("f32", ""), 0);
  expect(add("f32", ""), 0);

  Process first(add("f64", bundle));
  Process second(add("c64", bundle));
  CHECK(first.wait().status == 0);
  CHECK(second.wait().status == 0);
  CHECK(problems() == 3);
  const TemporaryFolder cache;
  CHECK(warm_up(deployed(*stream, cache, bundle)).ready == 3);

  const auto before = files_under(bundle);
  expect(add("f32", ""), 2, {"would lose 2 problems", "--replace"});
  CHECK(files_under(bundle) == before);
  expect(add("f32", "--replace"), 0);
  CHECK(problems() == 1);
}

DEVICE_TEST("bundles: in deterministic mode a fallback serves with the JIT on too") {
  const TemporaryFolder folder;
  const fs::path bundle = folder.path() / "bundle";
  const auto wavy = [](std::int64_t row) { return std::sin(static_cast<float>(row)); };
  RowsCall<float> bundled(stream, {1, 8, 512, 64}, 512, wavy);
  const auto calls = prepare(stream, [&](const Stream& on) { bundled.forward(on, {}); });
  preseed("", bundle, {.targets = {best_target(stream)}, .problems = {calls.at(0).problem}});

  RowsCall<float> decode(stream, {1, 1, 1, 64}, 20000, wavy);
  decode.q = decode.filled(decode.q.shape(), [](std::int64_t) { return 0.3; });
  decode.k = decode.filled(decode.k.shape(), wavy);
  const auto result_with = [&](bool jit) {
    Settings settings = folder.fresh_settings();
    settings.bundles = {bundle};
    settings.deterministic = true;
    settings.jit = jit;
    const Stats before = stats();
    decode.out = decode.poisoned(decode.out.shape());
    decode.forward(stream.with_settings(settings), {});
    CHECK(stats().fallbacks == before.fallbacks + 1);
    CHECK(stats().compiles == before.compiles);
    return decode.out.download(stream);
  };
  CHECK(result_with(false) == result_with(true));
}

DEVICE_TEST("bundles: a miss names the command that adds its problem, and that works") {
  const TemporaryFolder folder;
  const fs::path bundle = folder.path() / "it's a bundle";
  preseed("", bundle,
          {.targets = {best_target(stream)},
           .problems = {R"({"op":"linear_recurrence","dtype":"f64"})"}});
  const fs::path workload = folder.path() / "workload.json";
  write_file(workload, concat(R"({"problems": [)", kSmallScan, "]}"));
  const WarmUpReport before = warm_up(deployed(stream, folder, bundle), workload);
  CHECK_FALSE(before.ok());
  REQUIRE(before.misses.size() == 1);

  CountingScan scan(stream, 4, 100);
  check_error(ErrorCode::cache_miss, {before.misses[0]},
              [&] { scan(deployed(stream, folder, bundle)); });
  CHECK(scan.is_untouched());
  const std::string& message = before.misses[0];
  expect(tool(message.substr(message.find("preseed '")), ""), 0, {"2 problems"});
  CHECK(scan.count(deployed(stream, folder, bundle)).compiles == 0);

  write_file(workload, R"({"problems": [{"op": "linear_recurrence", "unaligned": true,
                                         "coefficients": "strided", "length": 2}]})");
  const WarmUpReport after = warm_up(deployed(stream, folder, bundle), workload);
  CHECK(after.ok());
  CHECK(after.fallbacks.size() == 1);
}

DEVICE_TEST("bundles: a record is followed on its own model of device, even when deterministic") {
  const TemporaryFolder folder;
  const Target& device = backend_of(stream.device()).target();
  const Target target = named_target(best_target(stream));
  CountingScan scan(stream, 2, 300000);
  const std::string json = prepare(stream, std::ref(scan)).at(0).problem;
  const Problem bucket = bucket_of(problem_from_json(json, operations()));
  const std::vector<Config> ranked = bucket.operation->candidates(bucket, target);

  const auto config_under = [&](const std::string& model, const std::string& winner) {
    const fs::path records = folder.path() / "records.json";
    write_file(records, cache::to_records_file(std::vector{cache::Record{model, json, winner}}));
    preseed("", folder.path() / "bundle",
            {{target.architecture}, {records}, {json}, /*replace=*/true});
    Settings settings = folder.fresh_settings();
    settings.bundles = {folder.path() / "bundle"};
    settings.deterministic = true;
    CHECK(scan.count(stream.with_settings(settings)).compiles == 0);
    return prepare(stream.with_settings(settings), std::ref(scan)).at(0).config;
  };
  CHECK(config_under(device.model, to_string(ranked.at(1))) == to_string(ranked[1]));
  CHECK(config_under("another", to_string(ranked[1])) == to_string(ranked[0]));
  CHECK(config_under(device.model, "retired") == to_string(ranked[0]));
  // Each build replaced the last, and left none of its files behind.
  CHECK(files_under(folder.path() / "bundle").size() ==
        2 + cache::Bundle(folder.path() / "bundle").manifest().kernels.size());
}

DEVICE_TEST("bundles: a damaged kernel is reported at start-up, and never loaded") {
  const TemporaryFolder folder;
  const fs::path bundle = folder.path() / "bundle";
  const std::size_t kernels =
      preseed("", bundle, {.targets = {best_target(stream)}, .problems = {kSmallScan}}).kernels;
  for (auto [path, bytes] : files_under(bundle / "kernels")) {
    bytes[bytes.size() - 100] ^= 1;
    write_file(bundle / "kernels" / path, bytes);
  }
  const std::uint64_t loaded = stats().bundle_hits;
  const Warnings warnings;
  const WarmUpReport report = warm_up(deployed(stream, folder, bundle));
  CHECK(report.mismatches.size() == kernels);
  CHECK(std::set(warnings.messages.begin(), warnings.messages.end()).size() ==
        warnings.messages.size());
  REQUIRE(report.misses.size() == 1);
  CHECK(report.misses[0].find(" is damaged; copy the bundle again") != std::string::npos);
  CHECK(report.misses[0].find("--add") == std::string::npos);
  CHECK(stats().bundle_hits == loaded);
  expect(tool("cache verify", "", "STRUCTJIT_BUNDLES=" + bundle.string()), 1,
         {" is damaged; copy the bundle again"});

  Settings with_jit = folder.fresh_settings();
  with_jit.bundles = {bundle};
  CHECK(CountingScan(stream, 4, 100).count(stream.with_settings(with_jit)).compiles == 1);
}

TEST_CASE("bundles: format 1 opens, and all its mismatches are reported at once") {
  const cache::Bundle bundle(fixture("bundle-1"));
  CHECK(bundle.damaged_files().empty());
  CHECK(bundle.manifest().targets.at(0).minimum_driver == 13000);
  const auto entry = bundle.read(cache::Shelf::kernels, "0123456789abcdef0123456789abcdef");
  CHECK(binary_from_entry(entry.value()).value().bytes == "A cubin would be here.\n");
  CHECK(bundled_records(bundle).begin()->second.config == "walk span=4");
  CHECK(read_workload(bundle.workload_path(), operations()).size() == 1);

  if (!stream_or_skip(DeviceKind::cpu)) return;
  expect(
      tool("warm --device cpu", "", concat("STRUCTJIT_BUNDLES=absent::", bundle.folder().string())),
      1,
      {"absent does not open: there is no such folder", "built by structjit 0.0.1",
       "has code for sm_90a, but none that"});
}

TEST_CASE("bundles: a device runs the targets at or below its own") {
  const auto gpu = [](const char* name) { return names_for({DeviceKind::cuda, name}); };
  CHECK(gpu("sm_89") == "sm_89 sm_86 sm_80");
  CHECK(gpu("sm_87") == "sm_87");
  CHECK(gpu("sm_101") == "sm_101");
  CHECK(gpu("sm_110") == "sm_110");
  CHECK(gpu("sm_121") == "sm_121 sm_120");
  CHECK(gpu("sm_131") == "sm_131 sm_130");
  CHECK(gpu("sm_90a") == "sm_90a");
  CHECK(gpu("sm_103") == "sm_103 sm_100");
  CHECK(gpu("sm_91").empty());

  CHECK(names_for(named_target("x86-64-v3")) == "x86-64-v3 x86-64-v2");
  CHECK(names_for(named_target("x86-64-v4")) == "x86-64-v4 x86-64-v3 x86-64-v2");
  CHECK(multiplies_pairs(named_target("x86-64-v4-bf16"), DType::bf16));
  CHECK(names_for({.model = "Graviton", .triple = "aarch64-linux-gnu"}) == "aarch64");
  // A hypervisor may hide AVX2 and leave the rest.
  CHECK(names_for({.triple = "x86_64-pc-linux-gnu",
                   .features = {"+cx16", "+popcnt", "+sahf", "+sse3", "+sse4.1", "+sse4.2",
                                "+ssse3", "+avx", "-avx2", "+bmi", "+bmi2", "+f16c", "+fma",
                                "+lzcnt", "+movbe", "+xsave"}}) == "x86-64-v2");
}

TEST_CASE("bundles: a CPU takes the best target that it runs") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  const TemporaryFolder folder;
  preseed("", folder.path() / "bundle",
          {.targets = {"x86-64-v2", "aarch64", best_target(*stream)}, .problems = {kSmallScan}});
  expect(tool("warm --device cpu", "",
              concat("STRUCTJIT_LOG=debug STRUCTJIT_JIT=off STRUCTJIT_BUNDLES=",
                     folder.path().string(), "/bundle")) +
             " 2>&1 | grep -m1 loaded",
         0, {concat("loaded linear_recurrence for ", best_target(*stream))});
}

TEST_CASE("bundles: with the JIT on, a CPU's generic code gives way to its own") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  if (!best_target(*stream).starts_with("x86-64-v") || best_target(*stream) == "x86-64-v2") {
    skip("this CPU runs only one target");
    return;
  }
  const TemporaryFolder folder;
  const auto compiles_with = [&](const std::string& target, bool jit, bool deterministic) {
    const fs::path bundle = folder.path() / target;
    if (!fs::exists(bundle)) preseed("", bundle, {.targets = {target}, .problems = {kSmallScan}});
    const Settings settings{.jit = jit, .deterministic = deterministic, .bundles = {bundle}};
    return CountingScan(*stream, 4, 100).count(stream->with_settings(settings)).compiles;
  };
  CHECK(compiles_with("x86-64-v2", true, false) == 1);
  CHECK(compiles_with("x86-64-v2", false, false) == 0);
  CHECK(compiles_with("x86-64-v2", true, true) == 0);
  CHECK(compiles_with(best_target(*stream), true, false) == 0);
  expect(tool(concat("cache explain --device cpu '", kSmallScan, "'"), "",
              concat("STRUCTJIT_BUNDLES=", folder.path().string(), "/x86-64-v2")),
         1, {"generic code gives way", "--target " + best_target(*stream)});
}

TEST_CASE("bundles: code for AVX-512 gives way only where bf16 instructions change the kernels") {
  const TemporaryFolder folder;
  write_file(folder.path() / "bundle.json",
             to_json(cache::Manifest{std::string(version()), {{"x86-64-v4", "LLVM"}}, {}, {}}));
  const Bundles bundles({folder.path()});
  const auto serves = [&](std::string_view dtype) {
    const Problem bucket = problem_from_json(
        concat(R"({"op": "spmm", "tile": 32, "dense_columns": 512, "dtype": ")", dtype, "\"}"),
        operations());
    return !bundles.sources_for(named_target("x86-64-v4-bf16"), bucket, {}).empty();
  };
  CHECK(serves("f32"));
  CHECK_FALSE(serves("bf16"));
}

TEST_CASE("bundles: each lost file is named as missing or damaged, and its cure works") {
  const auto stream = stream_or_skip(DeviceKind::cpu);
  if (!stream) return;
  const TemporaryFolder folder;
  const fs::path bundle = folder.path() / "bundle";
  const Problem bucket = bucket_of(problem_from_json(kSmallScan, operations()));
  const Config first =
      bucket.operation->candidates(bucket, named_target(best_target(*stream))).at(0);
  const cache::Record record{device_info(Device::cpu()).model, kSmallScan, to_string(first)};
  const fs::path records = folder.path() / "records.json";
  write_file(records, cache::to_records_file({&record, 1}));
  const std::string from_sources =
      tool(concat("preseed --add '", kSmallScan, "' --replace --target ", best_target(*stream),
                  " --records ", records.string(), " --output ", bundle.string()),
           "");
  expect(from_sources, 0, {"[0/", "kernels compiled for " + best_target(*stream)});
  const auto whole = files_under(bundle);
  const auto faults = [&] {
    return join(warm_up(deployed(*stream, folder, bundle)).mismatches, "\n");
  };
  const auto any_of = [&](const char* shelf) {
    return fs::directory_iterator(bundle / shelf)->path();
  };

  const fs::path kernel = any_of("kernels");
  fs::remove(kernel);
  const std::string message = faults();
  CHECK(message.starts_with(kernel.string() + " is missing; "));
  expect(tool(message.substr(message.find("preseed '")), ""), 0);
  CHECK(files_under(bundle) == whole);

  write_file(any_of("records"), "");
  {
    const Warnings warnings;
    CountingScan(*stream, 4, 100).count(deployed(*stream, folder, bundle));
    CHECK(join(warnings.messages, "").starts_with(any_of("records").string() + " is damaged; "));
  }
  fs::remove(bundle / "workload.json");
  CHECK(faults().find("workload.json is missing; ") != std::string::npos);
  write_file(bundle / "workload.json", "{");
  expect(tool("cache verify", "", "STRUCTJIT_BUNDLES=" + bundle.string()), 1,
         {"workload.json: it is not JSON", "with --replace", "2 faults"});
  expect(from_sources, 0);
  CHECK(files_under(bundle) == whole);

  write_file(bundle / "bundle.json", "{");
  CHECK(faults().ends_with("remove it and preseed it afresh"));
  fs::remove(bundle / "bundle.json");
  CHECK(faults().find("not a folder with a bundle.json") != std::string::npos);
}

DEVICE_TEST(
    "bundles: a fallback and an absent bundle each cost one warning, and fail a strict warm") {
  const TemporaryFolder folder;
  const fs::path bundle = folder.path() / "bundle";
  preseed("", bundle, {.targets = {best_target(stream)}, .problems = {kSmallScan}});
  const fs::path workload = folder.path() / "workload.json";
  write_file(workload, R"({"problems": [{"op": "linear_recurrence", "unaligned": true,
                           "coefficients": "strided", "length": 2, "sequences": [1, 2]}]})");
  Settings settings = folder.fresh_settings();
  settings.jit = false;
  settings.bundles = {folder.path() / "typo", bundle};
  const Warnings warnings;
  CHECK(warm_up(stream.with_settings(settings), workload).fallbacks.size() == 2);
  REQUIRE(warnings.messages.size() == 2);
  CHECK(warnings.messages[0].find("typo does not open: there is no such folder") !=
        std::string::npos);

  const auto warm = [&](const std::string& words) {
    return tool(concat("warm --device ", stream.device(), " ", words), "",
                "STRUCTJIT_JIT=off STRUCTJIT_BUNDLES=" + bundle.string());
  };
  expect(warm("--strict"), 0);
  expect(warm(workload), 0, {"warning: ", "runs on a fallback"});
  expect(warm("--strict " + workload.string()), 1, {"fallback: "});
  const std::string& message = warnings.messages[1];
  expect(tool(message.substr(message.find("preseed '")), ""), 0, {"2 problems"});
  expect(warm("--strict " + workload.string()), 0);

  // A kernel in this machine's cache will not be on the next one.
  write_file(workload, R"({"problems": [{"op": "linear_recurrence", "dtype": "f16"}]})");
  const auto warm_with_cache = [&](const char* jit, const char* option) {
    return tool(concat("warm --device ", stream.device(), option, workload.string()),
                folder.path() / "cache",
                concat("STRUCTJIT_JIT=", jit, " STRUCTJIT_BUNDLES=", bundle.string()));
  };
  expect(warm_with_cache("on", " --strict "), 1, {"in no bundle: "});
  expect(warm_with_cache("off", " "), 0, {"1 problem ready"});
  expect(warm_with_cache("off", " --strict "), 1, {"in no bundle: "});
}
