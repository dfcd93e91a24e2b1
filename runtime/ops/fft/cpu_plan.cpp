#include <algorithm>
#include <atomic>
#include <mutex>
#include <numbers>

#include "fft/cpu/arguments.hpp"
#include "runtime/core/arithmetic.hpp"
#include "runtime/core/fork_gate.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/fft/operation.hpp"

namespace structjit::fourier {
namespace {

using kernels::ConvolutionPass;
using kernels::TransformKind;
using kernels::Workers;

constexpr std::int64_t kMostWorkers = 64;
constexpr std::int64_t kLeastPointsForWorker = 1 << 15;
constexpr std::int64_t kMostWorkerBytes = std::int64_t{512} << 20;
constexpr std::int64_t kCacheLine = 64;

/// A table whose entry k is exp(2 pi i (k + offset) turns / points).
struct Ramp {
  double turns;
  double offset = 0;
};

/// One kernel over Lines, and the tables that they read, which are made at the first call.
class LinePlan : public Plan {
 protected:
  LinePlan(DType data, std::int64_t points, const Config& config, std::vector<Ramp> ramps = {})
      : real_(accumulator_of(data)),
        points_(points),
        lanes_(std::min(config["lanes"], 1 << (kernels::log2_of(points) / 2))),
        ramps_(std::move(ramps)) {
    source_.type("Real", real_)
        .number("kPoints", points)
        .number("kLanes", lanes_)
        .number("kRadixBits", config["radix"]);
  }

  KernelSource& source() { return source_; }

  [[nodiscard]] std::int64_t array_bytes(DType real) const {
    return 2 * kernels::part_size(points_) * size_of(real);
  }
  [[nodiscard]] std::int64_t array_bytes() const { return array_bytes(real_); }

  /// Shares out `jobs`, each of which has `transforms` transforms.
  template <class Call>
  Workers<Call> hire(Launcher& launcher, const Call& call, std::int64_t jobs,
                     std::int64_t transforms, std::int64_t further_bytes) const {
    const std::int64_t bytes = round_up(2 * array_bytes() + further_bytes, kCacheLine);
    const std::int64_t least_jobs =
        ceil_div(kLeastPointsForWorker / points_ + 1, std::max<std::int64_t>(transforms, 1));
    const std::int64_t count = std::max<std::int64_t>(
        std::min({kMostWorkers, kMostWorkerBytes / bytes, jobs / least_jobs}), 1);
    return {call, tables(), count, launcher.scratch(count * bytes), bytes, nullptr};
  }

 private:
  const void* tables() const {
    if (const void* made = tables_.load(std::memory_order_acquire)) return made;
    const GatedLock lock(mutex_);
    if (tables_.load() == nullptr) tables_.store(make_tables());
    return tables_.load();
  }

  const void* make_tables() const {
    auto space = static_cast<std::size_t>((2 + std::ssize(ramps_)) * array_bytes());
    storage_.resize(space + kCacheLine);
    void* first =
        storage_.data() + (-reinterpret_cast<std::intptr_t>(storage_.data()) & (kCacheLine - 1));
    const std::int64_t part = kernels::part_size(points_);
    const auto set = [&](std::int64_t table, std::int64_t k, double numerator) {
      const Exact root =
          std::polar(1.0, 2 * std::numbers::pi * numerator / static_cast<double>(points_));
      write_element(real_, first, 2 * table * part + k, root.real());
      write_element(real_, first, (2 * table + 1) * part + k, root.imag());
    };
    for (std::int64_t row = 0; row < points_ / lanes_; ++row) {
      set(0, row, static_cast<double>(-row * lanes_));
      for (std::int64_t lane = 0; lane < lanes_; ++lane)
        set(1, row * lanes_ + lane, static_cast<double>(-row * lane));
    }
    std::int64_t table = 2;
    for (const Ramp& ramp : ramps_) {
      for (std::int64_t k = 0; k < points_; ++k)
        set(table, k, (static_cast<double>(k) + ramp.offset) * ramp.turns);
      ++table;
    }
    return first;
  }

  DType real_;
  std::int64_t points_;
  std::int64_t lanes_;
  std::vector<Ramp> ramps_;
  KernelSource source_;
  mutable std::mutex mutex_;
  mutable std::vector<char> storage_;
  mutable std::atomic<const void*> tables_{nullptr};
};

bool takes_chirp(const TransformProblem& bucket) { return bucket.padded || bucket.points == 1; }
bool takes_pairs(const TransformProblem& bucket) {
  return !takes_chirp(bucket) && bucket.kind > TransformKind::ifft;
}

std::vector<Ramp> ramps_of(const TransformProblem& bucket) {
  if (!takes_pairs(bucket)) return {};
  if (bucket.kind <= TransformKind::irfft) return {{-0.5}};
  if (bucket.kind == TransformKind::dct4 || bucket.kind == TransformKind::dst4)
    return {{-0.25, 0.25}, {-0.25}};
  return {{-0.5}, {-0.125}};
}

class TransformPlan final : public LinePlan {
 public:
  TransformPlan(const TransformProblem& bucket, const Config& config)
      : LinePlan(bucket.dtype, takes_pairs(bucket) ? bucket.points / 2 : bucket.points, config,
                 ramps_of(bucket)),
        bucket_(bucket) {
    source().enumerator("kKind", "TransformKind",
                        kKindNames.at(static_cast<std::size_t>(bucket.kind)));
    if (takes_chirp(bucket)) {
      add(source().instantiate("fft/cpu/chirp.hpp", "ChirpTransform", "fft"));
    } else if (takes_pairs(bucket)) {
      add(source().instantiate("fft/cpu/real.hpp", "RealTransform", "fft"));
    } else {
      add(source()
              .flag("kPrefetch", config["prefetch"] != 0)
              .instantiate("fft/cpu/complex.hpp", "ComplexTransform", "fft"));
    }
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const kernels::TransformArguments*>(operands);
    auto workers =
        hire(launcher, call, call.count.total(), 1, takes_pairs(bucket_) ? array_bytes() : 0);
    if (takes_chirp(bucket_)) {
      workers.common = launcher.scratch(3 * array_bytes());
      auto chirps = workers;
      chirps.count = 0;
      launcher.launch(0, {1}, &chirps);
    }
    launcher.launch(0, {workers.count}, &workers);
  }

 private:
  TransformProblem bucket_;
};

class ConvolutionPlan final : public LinePlan {
 public:
  ConvolutionPlan(const ConvolutionProblem& bucket, const Config& config)
      : LinePlan(bucket.dtype, bucket.points, config, {{0.25}}),
        correlates_(bucket.pass == ConvolutionPass::correlation) {
    add(source()
            .type("Data", bucket.dtype)
            .type("Tap", bucket.wide_taps ? accumulator_of(bucket.dtype) : bucket.dtype)
            .enumerator("kPass", "ConvolutionPass",
                        kPassNames.at(static_cast<std::size_t>(bucket.pass)))
            .instantiate("fft/cpu/convolution.hpp", "Convolution", "fftconv"));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const kernels::ConvolutionArguments*>(operands);
    const auto workers = correlates_ ? hire(launcher, call, call.count.inner, 2 * call.count.outer,
                                            array_bytes(DType::f64) + array_bytes())
                                     : hire(launcher, call, call.count.total(), 2, 0);
    launcher.launch(0, {workers.count}, &workers);
  }

 private:
  bool correlates_;
};

class WelchPlan final : public LinePlan {
 public:
  WelchPlan(const WelchProblem& bucket, const Config& config)
      : LinePlan(bucket.dtype, bucket.points, config) {
    add(source().instantiate("fft/cpu/welch.hpp", "Welch", "welch"));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const kernels::WelchArguments*>(operands);
    const auto workers =
        hire(launcher, call, call.count.total(), call.segments / 2, array_bytes(DType::f64));
    launcher.launch(0, {workers.count}, &workers);
  }
};

}  // namespace

std::unique_ptr<const Plan> cpu_plan(const TransformProblem& bucket, const Config& config,
                                     const Target& /*target*/) {
  return std::make_unique<TransformPlan>(bucket, config);
}

std::unique_ptr<const Plan> cpu_plan(const ConvolutionProblem& bucket, const Config& config,
                                     const Target& /*target*/) {
  return std::make_unique<ConvolutionPlan>(bucket, config);
}

std::unique_ptr<const Plan> cpu_plan(const WelchProblem& bucket, const Config& config,
                                     const Target& /*target*/) {
  return std::make_unique<WelchPlan>(bucket, config);
}

}  // namespace structjit::fourier
