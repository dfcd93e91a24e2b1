#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <numbers>
#include <optional>
#include <tuple>

#include "core/arithmetic.hpp"
#include "core/dtype.hpp"
#include "core/float_mode.hpp"
#include "core/locks.hpp"
#include "fft/cpu/arguments.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/ops/fft/cpu/factoring.hpp"
#include "runtime/ops/fft/cpu/workers.hpp"
#include "runtime/ops/fft/schema.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::ConvolutionPass;
using kernels::MatrixShape;
using kernels::TransformArguments;
using kernels::TransformKind;

constexpr std::int64_t kCacheLine = 64;

/// Memory that a Plan keeps between calls, aligned for any vector.
class TableMemory {
 public:
  explicit TableMemory(std::int64_t bytes)
      : lines_(static_cast<std::size_t>(ceil_div(bytes, kCacheLine))) {}

  [[nodiscard]] void* data() { return lines_.data(); }
  [[nodiscard]] std::int64_t bytes() const { return std::ssize(lines_) * kCacheLine; }

 private:
  struct alignas(kCacheLine) CacheLine {
    std::array<std::byte, kCacheLine> bytes;
  };
  std::vector<CacheLine> lines_;
};

/// A table whose entry k is exp(2 pi i (k + offset) turns / points).
struct Ramp {
  double turns;
  double offset = 0;
};

/// A kernel over Lines, and the tables that they read, which are made at the first call.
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
  [[nodiscard]] int lanes() const { return lanes_; }

  [[nodiscard]] std::int64_t array_bytes(DType real) const {
    return 2 * kernels::part_size(points_) * size_of(real);
  }
  [[nodiscard]] std::int64_t array_bytes() const { return array_bytes(real_); }

  /// Shares out `jobs`, each of which has `transforms` transforms.
  template <class Call>
  kernels::Workers<Call> hire(Launcher& launcher, const Call& call, std::int64_t jobs,
                              std::int64_t transforms, std::int64_t further_bytes) const {
    auto workers =
        hire_workers(launcher, call, jobs, std::max<std::int64_t>(transforms, 1) * points_,
                     2 * array_bytes() + further_bytes);
    workers.tables = tables();
    return workers;
  }

 private:
  const void* tables() const {
    if (const void* made = tables_.load(std::memory_order_acquire)) return made;
    const GatedLock lock(mutex_);
    if (tables_.load() == nullptr) tables_.store(make_tables());
    return tables_.load();
  }

  const void* make_tables() const {
    void* first = storage_.emplace((2 + std::ssize(ramps_)) * array_bytes()).data();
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
  int lanes_;
  std::vector<Ramp> ramps_;
  KernelSource source_;
  mutable std::mutex mutex_;
  mutable std::optional<TableMemory> storage_;
  mutable std::atomic<const void*> tables_{nullptr};
};

/// The tables of a Plan's latest few lengths and scales. Making one takes as long as many
/// transforms.
class RecentTables {
 public:
  using Tables = std::shared_ptr<TableMemory>;

  /// Null if they are not kept.
  [[nodiscard]] Tables find(const kernels::TransformArguments& call) const {
    const GatedLock lock(mutex_);
    const auto found = std::ranges::find(entries_, key_of(call), &Entry::key);
    return found == entries_.end() ? nullptr : found->tables;
  }

  void keep(const kernels::TransformArguments& call, Tables tables) {
    constexpr std::int64_t kMostEntries = 8;
    constexpr std::int64_t kMostBytes = std::int64_t{32} << 20;
    // A bucket's tables are all about as large.
    const std::int64_t room =
        std::clamp<std::int64_t>(kMostBytes / tables->bytes(), 1, kMostEntries);
    const GatedLock lock(mutex_);
    // Threads that made the same tables at once must not crowd out the others.
    if (std::ranges::count(entries_, key_of(call), &Entry::key) > 0) return;
    entries_.push_front({key_of(call), std::move(tables)});
    while (std::ssize(entries_) > room) entries_.pop_back();
  }

 private:
  using Key = std::tuple<int, double, double>;
  struct Entry {
    Key key;
    Tables tables;
  };

  static Key key_of(const kernels::TransformArguments& call) {
    return {call.n, call.scale, call.edge_scale};
  }

  mutable std::mutex mutex_;
  std::deque<Entry> entries_;  ///< The newest is first.
};

KernelSource& with_kind(KernelSource& source, kernels::TransformKind kind) {
  return source.enumerator("kKind", "TransformKind", kKindNames.at(static_cast<std::size_t>(kind)));
}

/// Its kernels take the length at run time, and make their own tables. Lengths with large prime
/// factors take a chirp.
class AnyLengthPlan : public LinePlan {
 protected:
  AnyLengthPlan(const TransformProblem& bucket, const Config& config)
      : LinePlan(bucket.dtype, bucket.points, config), bucket_(bucket) {
    if (bucket.padded || bucket.points == 1) {
      chirp_ = add(with_kind(source(), bucket.kind)
                       .instantiate("fft/cpu/chirp.hpp", "ChirpTransform", "fft"));
    }
  }

  [[nodiscard]] const TransformProblem& bucket() const { return bucket_; }
  [[nodiscard]] std::int64_t point_bytes() const {
    return 2 * std::int64_t{size_of(bucket_.dtype)};
  }

  /// It knows no length, so buckets share its kernel.
  [[nodiscard]] KernelSource shared_source(int lanes) const {
    return with_kind(KernelSource().type("Real", bucket_.dtype).number("kLanes", lanes),
                     bucket_.kind);
  }

  void run_chirp(Launcher& launcher, const TransformArguments& call) const {
    run(launcher, chirp_, hire(launcher, call, call.count.total(), 1, 0), 3 * array_bytes());
  }

  template <class Call>
  void run(Launcher& launcher, std::size_t kernel, kernels::Workers<Call> workers,
           std::int64_t table_bytes) const {
    if (launcher.is_rehearsal()) return;
    RecentTables::Tables tables = recent_.find(workers.call);
    if (tables == nullptr) {
      const FloatModeScope default_mode;  // Later callers, in any mode, get these tables too.
      tables = std::make_shared<TableMemory>(table_bytes);
      auto maker = workers;
      maker.count = 0;
      maker.common = tables->data();
      launcher.launch(kernel, {1}, &maker);
      recent_.keep(workers.call, tables);
    }
    workers.common = tables->data();
    launcher.launch(kernel, {workers.count}, &workers);
  }

 private:
  TransformProblem bucket_;
  std::size_t chirp_ = 0;
  mutable RecentTables recent_;
};

class FactoredPlan final : public AnyLengthPlan {
 public:
  FactoredPlan(const TransformProblem& bucket, const Config& config)
      : AnyLengthPlan(bucket, config),
        kernel_(add(shared_source(lanes())
                        .flag("kPrefetch", config["prefetch"] != 0)
                        .instantiate("fft/cpu/factored.hpp", "FactoredTransform", "fft"))) {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const TransformArguments*>(operands);
    const auto shape =
        best_matrix(kernels::complex_points(bucket().kind, call.n), bucket().points, lanes());
    if (!shape) {
      run_chirp(launcher, call);
      return;
    }
    const std::int64_t memory = shape->memory_size() + shape->array_size();
    const std::int64_t tables =
        shape->tables_size() + 2 * kernels::part_size(MatrixShape::padded(call.n));
    run(launcher, kernel_,
        hire_workers(launcher, kernels::FactoredArguments{call, *shape}, call.count.total(),
                     shape->points(), memory * point_bytes()),
        tables * point_bytes());
  }

 private:
  std::size_t kernel_;
};

class BatchVectorizedPlan final : public AnyLengthPlan {
 public:
  BatchVectorizedPlan(const TransformProblem& bucket, const Config& config)
      : AnyLengthPlan(bucket, config),
        width_(config["lanes"]),
        kernel_(add(shared_source(width_).instantiate("fft/cpu/batch_vectorized.hpp",
                                                      "BatchVectorizedTransform", "fft"))) {}

  void issue(const void* operands, Launcher& launcher) const override {
    constexpr std::int64_t kUsualGroups = 8;  // A worker's memory is as large as several.
    const auto& call = *static_cast<const TransformArguments*>(operands);
    const int points = kernels::complex_points(bucket().kind, call.n);
    if (bucket().padded && !abreast_beats_chirp(points, width_, bucket().points, lanes())) {
      run_chirp(launcher, call);
      return;
    }
    const std::int64_t groups = ceil_div(call.count.total(), width_);
    const std::int64_t bytes =
        kernels::batch_vectorized_array_size(bucket().kind, call.n) * point_bytes();
    run(launcher, kernel_,
        hire_workers(launcher, call, groups, width_ * points, 4 * width_ * bytes, kUsualGroups),
        3 * bytes);
  }

 private:
  int width_;
  std::size_t kernel_;
};

bool takes_pairs(const TransformProblem& bucket) { return bucket.kind > TransformKind::ifft; }

std::vector<Ramp> ramps_of(const TransformProblem& bucket) {
  if (!takes_pairs(bucket)) return {};
  if (bucket.kind <= TransformKind::irfft) return {{-0.5}};
  if (bucket.kind == TransformKind::dct4 || bucket.kind == TransformKind::dst4)
    return {{-0.25, 0.25}, {-0.25}};
  return {{-0.5}, {-0.125}};
}

class PowerOfTwoPlan final : public LinePlan {
 public:
  PowerOfTwoPlan(const TransformProblem& bucket, const Config& config)
      : LinePlan(bucket.dtype, takes_pairs(bucket) ? bucket.points / 2 : bucket.points, config,
                 ramps_of(bucket)),
        bucket_(bucket) {
    with_kind(source(), bucket.kind);
    if (takes_pairs(bucket)) {
      add(source().instantiate("fft/cpu/power_of_two.hpp", "RealTransform", "fft"));
    } else {
      add(source()
              .flag("kPrefetch", config["prefetch"] != 0)
              .instantiate("fft/cpu/power_of_two.hpp", "ComplexTransform", "fft"));
    }
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const kernels::TransformArguments*>(operands);
    const auto workers =
        hire(launcher, call, call.count.total(), 1, takes_pairs(bucket_) ? array_bytes() : 0);
    launcher.launch(0, {workers.count}, &workers);
  }

 private:
  TransformProblem bucket_;
};

class ConvolutionPlan final : public LinePlan {
 public:
  ConvolutionPlan(const ConvolutionProblem& bucket, const Config& config)
      : LinePlan(bucket.dtype, bucket.points / blocks_of(bucket), config, twiddles_of(bucket)),
        blocks_(blocks_of(bucket)),
        pass_(bucket.pass) {
    add(common::with_epilogue(source(), bucket.epilogue)
            .number("kBlocks", blocks_)
            .type("Data", bucket.dtype)
            .type("Tap", bucket.wide_taps ? accumulator_of(bucket.dtype) : bucket.dtype)
            .enumerator("kPass", "ConvolutionPass",
                        kPassNames.at(static_cast<std::size_t>(bucket.pass)))
            .instantiate("fft/cpu/convolution.hpp", "Convolution", "fftconv"));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& given = *static_cast<const ConvolutionCall*>(operands);
    const kernels::ConvolutionArguments& call = given;
    const std::int64_t arrays = pass_ == ConvolutionPass::spectrum ? 1 : 2;
    const std::int64_t bytes = blocks_ * arrays * array_bytes();
    const auto workers =
        pass_ == ConvolutionPass::correlation
            ? hire(launcher, call, call.count.inner, 2 * blocks_ * call.count.outer,
                   bytes + blocks_ * array_bytes(DType::f64))
            : hire(launcher, call, call.count.total(), 2 * blocks_, bytes);
    common::launch(launcher, 0, {workers.count}, workers, given.epilogue);
  }

 private:
  /// A block and what its transform reads fit in the L1 cache, as far as one round can split.
  static std::int64_t blocks_of(const ConvolutionProblem& bucket) {
    constexpr std::int64_t kBlockBytes = 8192;
    constexpr std::int64_t kLargestRadix = 16;
    const std::int64_t bytes = bucket.points * size_of(complex_of(bucket.dtype));
    return std::clamp<std::int64_t>(bytes / kBlockBytes, 1, kLargestRadix);
  }

  /// As TwistedTransform says.
  static std::vector<Ramp> twiddles_of(const ConvolutionProblem& bucket) {
    const auto blocks = static_cast<int>(blocks_of(bucket));
    std::vector<Ramp> ramps{{static_cast<double>(bucket.points) / (4 * blocks * blocks)}};
    for (int r = 0; r < blocks; ++r) ramps.push_back({(0.25 - r) / blocks});
    return ramps;
  }

  std::int64_t blocks_;
  ConvolutionPass pass_;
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
  if (config.kernel == kAbreast) return std::make_unique<BatchVectorizedPlan>(bucket, config);
  if (bucket.padded || bucket.points == 1) return std::make_unique<FactoredPlan>(bucket, config);
  return std::make_unique<PowerOfTwoPlan>(bucket, config);
}

std::unique_ptr<const Plan> cpu_plan(const ConvolutionProblem& bucket, const Config& config,
                                     const Target& /*target*/) {
  return std::make_unique<ConvolutionPlan>(bucket, config);
}

std::unique_ptr<const Plan> cpu_plan(const WelchProblem& bucket, const Config& config,
                                     const Target& /*target*/) {
  return std::make_unique<WelchPlan>(bucket, config);
}

}  // namespace structjit::ops::fft
