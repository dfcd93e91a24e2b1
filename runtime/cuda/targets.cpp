#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "core/text.hpp"
#include "runtime/cuda/cuda.hpp"

namespace structjit::cuda {
namespace {

struct Architecture {
  int capability;
  int multiprocessors;
  int shared_kibibytes;
  /// NVIDIA promises no binary compatibility between these and any other GPU.
  bool is_tegra = false;
};

// The multiprocessors are those of a typical card.
constexpr auto kArchitectures = std::to_array<Architecture>({
    {75, 40, 64},         // T4
    {80, 108, 163},       // A100
    {86, 72, 99},         // A10
    {87, 16, 163, true},  // Jetson Orin
    {88, 12, 99, true},
    {89, 142, 99},         // L40S
    {90, 132, 227},        // H100
    {100, 148, 227},       // B200
    {101, 20, 227, true},  // Jetson Thor, before CUDA 13
    {103, 148, 227},       // B300
    {110, 20, 227, true},  // Jetson Thor
    {120, 170, 99},        // RTX 5090
    {121, 48, 99},         // GB10
});

/// Only a later NVRTC knows what follows the table. It gets the shared memory of the smallest GPUs
/// since sm_80.
std::optional<Architecture> architecture_of(int capability) {
  if (capability > kArchitectures.back().capability) return Architecture{capability, 128, 99};
  const auto* known = std::ranges::find(kArchitectures, capability, &Architecture::capability);
  return known == kArchitectures.end() ? std::nullopt : std::optional(*known);
}

bool is_tegra(int capability) {
  const std::optional<Architecture> known = architecture_of(capability);
  return known && known->is_tegra;
}

/// A cubin runs on the later GPUs of its major version, unless its name ends in "a".
bool runs_cubin(int capability, int built_for) {
  return capability == built_for ||
         (capability > built_for && capability / 10 == built_for / 10 && built_for != 90 &&
          !is_tegra(capability) && !is_tegra(built_for));
}

/// Every GPU of capability 9.0 runs sm_90a, so that is the only one compiled for.
std::string name_of(int capability) {
  return concat("sm_", capability, capability == 90 ? "a" : "");
}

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
  return concat(runs_cubin(own, best) ? "sm_" : "compute_", best);
}

Target named_target(std::string_view architecture) {
  const int capability = capability_of(architecture);
  const std::string name = name_of(capability);
  const std::optional<Architecture> known = architecture_of(capability);
  if (!known || (architecture != name && architecture != "sm_90")) {
    std::vector<std::string> names(kArchitectures.size());
    std::ranges::transform(kArchitectures, names.begin(), name_of, &Architecture::capability);
    fail(ErrorCode::invalid_argument, "the GPU target is \"", architecture,
         "\", but must be one of ", join(names, ", "), ", or a later one that NVRTC knows");
  }
  return {.kind = DeviceKind::cuda,
          .architecture = name,
          .model = name,
          .multiprocessors = known->multiprocessors,
          .shared_memory_limit = known->shared_kibibytes * 1024};
}

std::vector<Target> named_targets_for(const Target& device) {
  const int own = capability_of(device.architecture);
  std::vector<Target> targets;
  for (int built_for = own; built_for >= own / 10 * 10; --built_for) {
    if (architecture_of(built_for) && runs_cubin(own, built_for))
      targets.push_back(named_target(name_of(built_for)));
  }
  return targets;
}

std::vector<std::string> compile_flags(const Target& target) {
  return {concat(kArchitectureFlag, target.architecture), "--std=c++20",
          "--device-as-default-execution-space", "--no-source-include", "--ptxas-options=-v"};
}

}  // namespace structjit::cuda
