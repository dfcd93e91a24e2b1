#include <nlohmann/json.hpp>

#include <algorithm>
#include <regex>

#include "autotune/cli/commands.hpp"
#include "autotune/records.hpp"
#include "cache/document.hpp"
#include "core/locks.hpp"
#include "runtime/cpu/cpu.hpp"
#include "runtime/cuda/cuda.hpp"
#include "runtime/engine/compilation.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/selection.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/workload.hpp"

// Shows what serves a Problem. It compiles the kernels, but loads, runs and stores nothing.
namespace structjit::cli {
namespace {

using cache::Json;

struct Choice {
  Problem bucket;
  Config config;
  Target target;
  std::string origin;
};

/// What selection takes if it starts no search, and every kernel loads.
Choice foresee(Session& session, const Target& device, const Problem& bucket) {
  const Settings& settings = session.settings();
  const BundledChoices bundled(session.bundles().sources_for(device, bucket, settings), device,
                               bucket);
  const auto from_bundle = [](const BundledChoice& choice, std::string_view what) {
    return Choice{choice.bucket, choice.config, choice.source.target,
                  concat(what, " in the bundle ", choice.source.bundle->folder().string())};
  };
  if (const auto recorded = bundled.recorded(); !recorded.empty())
    return from_bundle(recorded.front(), "the tuning record");
  const auto record = cached_record(session.store(), record_key(bucket, device.model));
  if (record && !settings.deterministic) {
    if (const auto config = offered_config(bucket, device, 0, record->config))
      return {bucket, *config, device, "the tuning record in the cache"};
  }
  if (const auto first = bundled.first_choices(); !first.empty())
    return from_bundle(first.front(), "the first choice");

  const auto is_cached = [&](const KernelInstance& kernel) {
    return session.store()
        .read(cache::Shelf::kernels, key_of(compile_job(kernel, device)))
        .has_value();
  };
  const std::vector<Config> ranked = bucket.operation->candidates(bucket, device);
  if (!settings.jit && !settings.deterministic) {
    for (const Config& config : ranked) {
      const auto plan = bucket.operation->plan(bucket, config, device);
      if (std::ranges::all_of(plan->kernels(), is_cached))
        return {bucket, config, device, "the best candidate in the cache"};
    }
  }
  if (!settings.jit || settings.deterministic) {
    if (const auto substitutes = bundled.substitutes(); !substitutes.empty())
      return from_bundle(substitutes.front(), "a fallback");
  }
  const bool may_change = settings.jit && !settings.deterministic &&
                          settings.tune != TuneMode::off && ranked.size() > 1;
  return {bucket, ranked.front(), device,
          concat("the policy's first choice", may_change ? ", which tuning may replace" : "")};
}

std::vector<std::string> candidates_of(const Problem& bucket, const Target& target) {
  std::vector<std::string> names;
  for (const Config& config : bucket.operation->candidates(bucket, target))
    names.push_back(to_string(config));
  return names;
}

Choice named_choice(const Target& device, const Problem& bucket, const std::string& name) {
  const std::optional<Config> config = offered_config(bucket, device, 0, name);
  if (!config) {
    fail(ErrorCode::invalid_argument, "--config is \"", excerpt(name), "\", but must be one of \"",
         join(candidates_of(bucket, device), "\", \""), "\"");
  }
  return {bucket, *config, device, "--config"};
}

/// The compiler's remarks have a figure for each function.
std::int64_t largest_before(const std::string& log, const std::string& words) {
  const std::regex pattern("([0-9]+) " + words);
  std::int64_t largest = 0;
  for (std::sregex_iterator match(log.begin(), log.end(), pattern), end; match != end; ++match)
    largest = std::max<std::int64_t>(largest, std::stoll(match->str(1)));
  return largest;
}

Json gpu_resources(const KernelInstance& kernel, const Binary& binary) {
  Json resources{{"threads", kernel.threads},
                 {"dynamic_shared_bytes", kernel.dynamic_shared_bytes}};
  // For a GPU that NVRTC does not know, only the driver assembles the PTX.
  if (const std::int64_t registers = largest_before(binary.log, "registers"); registers > 0) {
    resources["static_shared_bytes"] = largest_before(binary.log, "bytes smem");
    resources["registers"] = registers;
    resources["stack_bytes"] = largest_before(binary.log, "bytes stack frame");
    resources["spill_store_bytes"] = largest_before(binary.log, "bytes spill stores");
    resources["spill_load_bytes"] = largest_before(binary.log, "bytes spill loads");
  }
  return resources;
}

Json describe(const KernelInstance& kernel, const Target& target, const Arguments& arguments) {
  const bool is_gpu = target.kind == DeviceKind::cuda;
  const std::string nvrtc_library = settings().nvrtc_library;
  CompileJob job = compile_job(kernel, target);
  Json json{{"name", kernel.name}, {"key", key_of(job)}};
  if (!is_gpu) job.flags.emplace_back("-Rpass-analysis=prologepilog");
  const Binary binary = compile(job, target, nvrtc_library);
  json["compiler"] = concat(binary.compiler, " ", version_text(binary.compiler_version));
  json["resources"] = is_gpu ? gpu_resources(kernel, binary)
                             : Json{{"stack_bytes", largest_before(binary.log, "stack bytes")}};
  json["resources"]["binary_bytes"] = binary.bytes.size();
  if (arguments.source) json["source"] = kernel.source;
  if (arguments.assembly) {
    const ForkGate gate;
    json["assembly"] = is_gpu ? cuda::compile_to_ptx(job, target, nvrtc_library).bytes
                              : cpu::llvm().compile_to_assembly(job).bytes;
  }
  return json;
}

void print(const Json& facts) {
  std::vector<Row> rows{{"problem", cache::to_text(facts["problem"])},
                        {"target", facts["target"]},
                        {"config", facts["config"]},
                        {"from", facts["from"]}};
  for (const Json& candidate : facts["candidates"]) rows.push_back({"candidate", candidate});
  for (const Json& child : facts["children"]) rows.push_back({"child", cache::to_text(child)});
  print_table(rows);
  for (const Json& kernel : facts["kernels"]) {
    rows = {{"kernel", kernel["name"]}, {"key", kernel["key"]}, {"compiler", kernel["compiler"]}};
    for (const auto& [name, value] : kernel["resources"].items())
      rows.push_back({name, cache::to_text(value)});
    print_line("");
    print_table(rows);
    for (const char* listing : {"source", "assembly"}) {
      if (kernel.contains(listing)) print_line("\n" + kernel[listing].get<std::string>());
    }
  }
}

}  // namespace

Status inspect_problem(const Arguments& arguments) {
  const std::vector<Problem> problems = problems_named(arguments);
  if (problems.size() != 1) {
    fail(ErrorCode::invalid_argument, "that stands for ", problems.size(),
         " problems; give one entry, with one value in each field");
  }
  const Problem bucket = bucket_of(problems.front());
  const Target device = target_named(arguments);
  const Choice choice = arguments.config.empty() ? foresee(default_session(), device, bucket)
                                                 : named_choice(device, bucket, arguments.config);
  Json facts{{"problem", Json::parse(to_minimal_json(problems.front()))},
             {"target", choice.target.architecture},
             {"config", to_string(choice.config)},
             {"from", choice.origin},
             {"candidates", candidates_of(bucket, device)},
             {"children", Json::array()},
             {"kernels", Json::array()}};
  for (const Problem& child : bucket.operation->children(bucket))
    facts["children"].push_back(Json::parse(to_minimal_json(child)));
  const auto plan = bucket.operation->plan(choice.bucket, choice.config, choice.target);
  for (const KernelInstance& kernel : plan->kernels())
    facts["kernels"].push_back(describe(kernel, choice.target, arguments));
  if (arguments.json) {
    print_line(cache::to_text(facts, 2));
  } else {
    print(facts);
  }
  return Status::success;
}

}  // namespace structjit::cli
