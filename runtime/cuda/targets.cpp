#include <algorithm>
#include <array>
#include <charconv>

#include "core/text.hpp"
#include "runtime/cuda/cuda.hpp"

namespace structjit::cuda {
namespace {

struct Architecture {
  std::string_view name;
  int multiprocessors;
  int shared_kibibytes;
};

// The multiprocessor counts are those of the T4, A100, A10, L40S, H100, B200 and RTX 5090.
constexpr std::array<Architecture, 7> kArchitectures{{{"sm_75", 40, 64},
                                                      {"sm_80", 108, 163},
                                                      {"sm_86", 72, 99},
                                                      {"sm_89", 142, 99},
                                                      {"sm_90a", 132, 227},
                                                      {"sm_100", 148, 227},
                                                      {"sm_120", 170, 99}}};

}  // namespace

int capability_of(std::string_view architecture) {
  int capability = 0;
  if (architecture.starts_with("sm_")) {
    std::from_chars(architecture.begin() + 3, architecture.end(), capability);
  }
  return capability;
}

std::string best_known_architecture(const std::string& architecture, std::span<const int> known) {
  const int own = capability_of(architecture);
  if (std::ranges::count(known, own) > 0) return architecture;
  // Other minor versions may be Tegra's, whose cubins run on no other GPU.
  int best = 0;
  for (const int capability : known) {
    if (capability < own && capability % 10 == 0) best = std::max(best, capability);
  }
  if (best == 0) return architecture;
  return concat(best / 10 == own / 10 ? "sm_" : "compute_", best);
}

Target named_target(std::string_view architecture) {
  // Every GPU of capability 9.0 runs sm_90a, so that is the only one compiled for.
  if (architecture == "sm_90") architecture = "sm_90a";
  const auto* known = std::ranges::find(kArchitectures, architecture, &Architecture::name);
  if (known == kArchitectures.end()) {
    std::vector<std::string_view> names(kArchitectures.size());
    std::ranges::transform(kArchitectures, names.begin(), &Architecture::name);
    fail(ErrorCode::invalid_argument, "the GPU target is \"", architecture,
         "\", but must be one of ", join(names, ", "));
  }
  return {.kind = DeviceKind::cuda,
          .architecture = std::string(known->name),
          .model = std::string(known->name),
          .multiprocessors = known->multiprocessors,
          .shared_memory_limit = known->shared_kibibytes * 1024};
}

std::vector<Target> named_targets_for(const Target& device) {
  const int own = capability_of(device.architecture);
  std::vector<Target> targets;
  for (const Architecture& known : kArchitectures) {
    // A cubin runs on the later GPUs of its major version, unless its name ends in "a".
    const int built_for = capability_of(known.name);
    const bool later = own > built_for && own / 10 == built_for / 10 && !known.name.ends_with('a');
    if (own == built_for || later) targets.insert(targets.begin(), named_target(known.name));
  }
  return targets;
}

std::vector<std::string> compile_flags(const Target& target) {
  return {concat(kArchitectureFlag, target.architecture), "--std=c++20",
          "--device-as-default-execution-space", "--no-source-include", "--ptxas-options=-v"};
}

}  // namespace structjit::cuda
