#include "runtime/ops/fft/cpu/any_length_plan.hpp"

#include "runtime/ops/fft/cpu/factoring.hpp"
#include "runtime/ops/fft/cpu/line_plan.hpp"
#include "runtime/ops/fft/cpu/recent_tables.hpp"

namespace structjit::fourier {
namespace {

using kernels::MatrixShape;
using kernels::TransformArguments;

KernelSource& with_kind(KernelSource& source, kernels::TransformKind kind) {
  return source.enumerator("kKind", "TransformKind", kKindNames.at(static_cast<std::size_t>(kind)));
}

class AnyLengthPlan final : public LinePlan {
 public:
  AnyLengthPlan(const TransformProblem& bucket, const Config& config)
      : LinePlan(bucket.dtype, bucket.points, config),
        bucket_(bucket),
        chirp_(add(with_kind(source(), bucket.kind)
                       .instantiate("fft/cpu/chirp.hpp", "ChirpTransform", "fft"))),
        // It knows no length, so buckets share it.
        factored_(add(with_kind(KernelSource()
                                    .type("Real", bucket.dtype)
                                    .number("kLanes", lanes())
                                    .flag("kPrefetch", config["prefetch"] != 0),
                                bucket.kind)
                          .instantiate("fft/cpu/factored.hpp", "FactoredTransform", "fft"))) {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const TransformArguments*>(operands);
    const auto shape =
        best_matrix(kernels::complex_points(bucket_.kind, call.n), bucket_.points, lanes());
    if (!shape) {
      run(launcher, chirp_, hire(launcher, call, call.count.total(), 1, 0), 3 * array_bytes());
      return;
    }
    const std::int64_t point_bytes = 2 * std::int64_t{size_of(bucket_.dtype)};
    const std::int64_t memory = shape->memory_size() + shape->array_size();
    const std::int64_t tables =
        shape->tables_size() + 2 * kernels::part_size(MatrixShape::padded(call.n));
    run(launcher, factored_,
        hire_workers(launcher, kernels::FactoredArguments{call, *shape}, call.count.total(),
                     shape->points(), memory * point_bytes),
        tables * point_bytes);
  }

 private:
  template <class Call>
  void run(Launcher& launcher, std::size_t kernel, kernels::Workers<Call> workers,
           std::int64_t table_bytes) const {
    if (launcher.is_rehearsal()) return;
    RecentTables::Tables tables = recent_.find(workers.call);
    if (tables == nullptr) {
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

  TransformProblem bucket_;
  std::size_t chirp_;
  std::size_t factored_;
  mutable RecentTables recent_;
};

}  // namespace

std::unique_ptr<const Plan> any_length_plan(const TransformProblem& bucket, const Config& config) {
  return std::make_unique<AnyLengthPlan>(bucket, config);
}

}  // namespace structjit::fourier
