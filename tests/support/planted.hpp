#pragma once

#include <csignal>

#include "core/text.hpp"
#include "runtime/ops/scan/schema.hpp"

namespace structjit::testing {

/// The linear recurrence's first choice, behind these Configs that a tuner must see through:
///
///   slow    is right, but does the work four times.
///   idle    computes nothing, and so takes no time.
///   fault   writes to an address that is not there.
///   hang    runs for a long time on a GPU, and for ever on the CPU.
///   broken  does not compile.
///   flaky   is right once, and then takes its process down.
class Planted final : public Operation {
 public:
  constexpr explicit Planted(std::span<const std::string_view> plants) : plants_(plants) {}

  [[nodiscard]] std::string_view name() const override { return "planted"; }
  [[nodiscard]] std::span<const Field> fields() const override {
    return ops::scan::kLinearRecurrence.fields();
  }

  [[nodiscard]] std::vector<Config> candidates(const Problem& bucket,
                                               const Target& target) const override {
    std::vector<Config> configs;
    for (const std::string_view plant : plants_) configs.push_back({std::string(plant)});
    configs.push_back(ops::scan::kLinearRecurrence.candidates(bucket, target).front());
    return configs;
  }

  [[nodiscard]] std::unique_ptr<const Plan> plan(const Problem& bucket, const Config& config,
                                                 const Target& target) const override {
    const bool gpu = target.kind == DeviceKind::cuda;
    if (config.kernel == "idle") return std::make_unique<OneLine>(gpu, "");
    if (config.kernel == "broken") return std::make_unique<OneLine>(gpu, "oops;");
    if (config.kernel == "fault") return std::make_unique<OneLine>(gpu, "*(volatile int*)8 = 0;");
    if (config.kernel == "hang") {
      return std::make_unique<OneLine>(
          gpu, gpu ? "for (auto end = clock64() + 30000000000; clock64() < end;) {}"
                   : "for (volatile bool always = true; always;) {}");
    }
    auto real =
        ops::scan::kLinearRecurrence.plan(bucket, candidates(bucket, target).back(), target);
    return std::make_unique<Wrapped>(std::move(real), config.kernel);
  }

  [[nodiscard]] double bytes_moved(const Problem& problem) const override {
    return ops::scan::kLinearRecurrence.bytes_moved(problem);
  }
  [[nodiscard]] std::shared_ptr<const void> set_up(const Problem& problem,
                                                   Trial& trial) const override {
    return ops::scan::kLinearRecurrence.set_up(problem, trial);
  }

  [[nodiscard]] Problem square_problem(std::int64_t extent) const {
    ops::scan::RecurrenceProblem typed{};
    typed.sequences = typed.length = extent;
    typed.channels = 1;
    return {this, Problem(ops::scan::kLinearRecurrence.erase(typed)).values};
  }

 private:
  struct OneLine final : Plan {
    OneLine(bool gpu, std::string_view line) {
      add({"planted",
           concat("extern \"C\" ", gpu ? "__global__ " : "", "void planted() {", line, "}"), 1});
    }
    void issue(const void* operands, Launcher& launcher) const override {
      launcher.launch(0, {1}, operands);
    }
  };

  struct Wrapped final : Plan {
    Wrapped(std::unique_ptr<const Plan> plan, std::string plant)
        : real(std::move(plan)), kind(std::move(plant)) {
      for (const KernelInstance& kernel : real->kernels()) add(kernel);
    }
    void issue(const void* operands, Launcher& launcher) const override {
      if (kind == "flaky" && ++issues > 2) std::raise(SIGKILL);  // One call issues twice.
      for (int i = 0; i < (kind == "slow" ? 4 : 1); ++i) real->issue(operands, launcher);
    }

    std::unique_ptr<const Plan> real;
    std::string kind;
    mutable int issues = 0;
  };

  std::span<const std::string_view> plants_;
};

inline constexpr auto kAllPlants =
    std::to_array<std::string_view>({"slow", "idle", "fault", "hang", "broken", "flaky"});
inline constexpr Planted kPlanted{kAllPlants};

}  // namespace structjit::testing
