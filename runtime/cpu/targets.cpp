#include <algorithm>
#include <array>
#include <fstream>
#include <span>

#include "core/locks.hpp"
#include "core/text.hpp"
#include "runtime/cpu/cpu.hpp"

namespace structjit::cpu {
namespace {

struct Architecture {
  std::string_view name;
  std::string_view triple;
  int vector_bytes;
  /// What a CPU needs, beyond that of the entry above with the same triple.
  std::span<const std::string_view> features;
};

constexpr auto kV2Features = std::to_array<std::string_view>(
    {"+cx16", "+popcnt", "+sahf", "+sse3", "+sse4.1", "+sse4.2", "+ssse3"});
constexpr auto kV3Features = std::to_array<std::string_view>(
    {"+avx", "+avx2", "+bmi", "+bmi2", "+f16c", "+fma", "+lzcnt", "+movbe", "+xsave"});
constexpr auto kV4Features = std::to_array<std::string_view>(
    {"+avx512bw", "+avx512cd", "+avx512dq", "+avx512f", "+avx512vl"});
constexpr auto kBfloatFeatures = std::to_array<std::string_view>({"+avx512bf16"});

/// No level of the psABI has AVX-512 BF16, so this name is ours.
constexpr std::string_view kWithBfloat = "x86-64-v4-bf16";

constexpr std::array<Architecture, 5> kArchitectures{
    {{"x86-64-v2", "x86_64-unknown-linux-gnu", 16, kV2Features},
     {"x86-64-v3", "x86_64-unknown-linux-gnu", 32, kV3Features},
     {"x86-64-v4", "x86_64-unknown-linux-gnu", 64, kV4Features},
     {kWithBfloat, "x86_64-unknown-linux-gnu", 64, kBfloatFeatures},
     {"aarch64", "aarch64-unknown-linux-gnu", 16, {}}}};

std::string_view family_of(std::string_view triple) { return triple.substr(0, triple.find('-')); }

/// Hypervisors often give a bare brand name, so the microarchitecture is added to it.
std::string host_model(const std::string& architecture) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const auto colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) {
      return concat(line.substr(colon + 2), " (", architecture, ")");
    }
  }
  return architecture;
}

}  // namespace

Target named_target(std::string_view architecture) {
  const auto* known = std::ranges::find(kArchitectures, architecture, &Architecture::name);
  if (known == kArchitectures.end()) {
    std::vector<std::string_view> names(kArchitectures.size());
    std::ranges::transform(kArchitectures, names.begin(), &Architecture::name);
    fail(ErrorCode::invalid_argument, "the target is \"", architecture, "\", but must be one of ",
         join(names, ", "), ", or a GPU such as sm_90");
  }
  Target target{.architecture = std::string(known->name),
                .model = std::string(known->name),
                .triple = std::string(known->triple),
                .vector_bytes = known->vector_bytes};
  if (architecture == "aarch64") target.features = {"+neon"};
  if (architecture == kWithBfloat) target.features = {"+avx512bf16"};
  return target;
}

std::vector<Target> named_targets_for(const Target& device) {
  const bool is_named = std::ranges::count(kArchitectures, device.model, &Architecture::name) > 0;
  const auto has = [&](std::string_view feature) {
    return is_named || std::ranges::count(device.features, feature) > 0;
  };
  std::vector<Target> targets;
  for (const Architecture& known : kArchitectures) {
    if (family_of(known.triple) != family_of(device.triple)) continue;
    if (!std::ranges::all_of(known.features, has)) break;
    targets.insert(targets.begin(), named_target(known.name));
    if (known.name == device.model) break;
  }
  return targets;
}

Target host_target() {
  HostCpu host = host_module().host();
  const auto has = [&](std::string_view feature) {
    return std::ranges::find(host.features, feature) != host.features.end();
  };
  int vector_bytes = has("+avx2") ? 32 : 16;
  if (has("+avx512f")) vector_bytes = 64;
  return {.architecture = host.name,
          .model = host_model(host.name),
          .triple = std::move(host.triple),
          .features = std::move(host.features),
          .vector_bytes = vector_bytes};
}

std::vector<std::string> compile_flags(const Target& target) {
  // LLVM calls the baseline of Arm "generic", and knows no x86 by that name.
  std::string cpu = target.architecture == "aarch64" ? "generic" : target.architecture;
  if (cpu == "generic" && target.triple.starts_with("x86_64")) cpu = "x86-64";
  if (cpu == kWithBfloat) cpu = "x86-64-v4";
  std::vector<std::string> flags{
      "-triple", target.triple, "-target-cpu", cpu, "-std=c++20", "-O2", "-ffreestanding",
      "-nostdsysteminc", "-nobuiltininc", "-nostdinc++", "-fno-rtti", "-fno-threadsafe-statics",
      "-mrelocation-model", "pic", "-pic-level", "2",
      // Fuse only within one expression: compensated sums rely on it.
      "-ffp-contract=on", "-funroll-loops", "-vectorize-loops", "-vectorize-slp", "-Wall",
      "-Wno-psabi",
      // Not every user's function can be vectorised.
      "-Wno-pass-failed", concat("-mprefer-vector-width=", 8 * target.vector_bytes)};
  for (const std::string& feature : target.features) {
    flags.insert(flags.end(), {"-target-feature", feature});
  }
  return flags;
}

Binary compile(const CompileJob& job) {
  const ForkGate gate;
  return llvm().compile(job);
}

}  // namespace structjit::cpu
