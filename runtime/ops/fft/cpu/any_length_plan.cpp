#include "runtime/ops/fft/cpu/any_length_plan.hpp"

#include "core/float_mode.hpp"
#include "runtime/ops/fft/cpu/factoring.hpp"
#include "runtime/ops/fft/cpu/line_plan.hpp"
#include "runtime/ops/fft/cpu/recent_tables.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::MatrixShape;
using kernels::TransformArguments;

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
    // A worker's memory starts cold, and is as large as several groups.
    constexpr std::int64_t kLeastGroupsForWorker = 8;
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
        hire_workers(launcher, call, ceil_div(groups, kLeastGroupsForWorker),
                     kLeastGroupsForWorker * width_ * points, 4 * width_ * bytes),
        3 * bytes);
  }

 private:
  int width_;
  std::size_t kernel_;
};

}  // namespace

std::unique_ptr<const Plan> any_length_plan(const TransformProblem& bucket, const Config& config) {
  if (config.kernel == kAbreast) return std::make_unique<BatchVectorizedPlan>(bucket, config);
  return std::make_unique<FactoredPlan>(bucket, config);
}

}  // namespace structjit::ops::fft
