#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "runtime/ops/block_sparse/schema.hpp"
#include "runtime/ops/common/staging.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/common/tiling.hpp"

namespace structjit::ops::block_sparse {
namespace {

using kernels::Matrix;
using kernels::SampledArguments;
using kernels::SpmmArguments;

constexpr std::string_view kSpmmName = "spmm";
constexpr int kMergeThreads = 256;

/// One trip to the L2 cache and back, with the arithmetic that follows it.
constexpr double kRoundSeconds = 0.4e-6;

/// Estimates that decide whether Stream-K pays.
struct Timing {
  double longest_row;
  double one_piece;
  double all_rows;  ///< If they were spread evenly over the GPU.
};

/// What all the kernels share: staging, and splitting and merging long rows.
class SpmmPlan : public Plan {
 public:
  void issue(const void* operands, Launcher& launcher) const final {
    const auto& given = *static_cast<const SpmmOperands*>(operands);
    SpmmArguments arguments = given.arguments;
    if (staged_) stage(launcher, given.tiles, arguments);
    const bool split = given.side.pieces > 0 && should_split(given);
    if (split) {
      const std::int64_t rows = given.side.pieces * bucket_.tile;
      const std::int64_t columns = round_up(arguments.c.columns, merge_width());
      arguments.runs = given.split_runs;
      arguments.partials = {launcher.scratch(rows * columns * size_of(DType::f32)), rows, columns,
                            columns, 1};
    }
    multiply(launcher, arguments, given);
    if (split) merge(launcher, given, arguments);
    if (stages_result())
      staging_.finish(launcher, lines_of(arguments.c), lines_of(given.arguments.c));
    check_pattern(launcher, check_, given.check);
  }

 protected:
  /// `column_major` is how the kernel wants its dense operands.
  SpmmPlan(const SpmmProblem& bucket, bool column_major, const Target& target)
      : bucket_(bucket),
        processors_(target.multiprocessors),
        column_major_(column_major),
        staged_(bucket.unaligned || (bucket.column_major && !column_major)),
        staging_{staged_ ? add(staging_kernel(bucket.dtype())) : 0, bucket.dtype()},
        merge_(add(spmm_source(bucket)
                       .number("kThreads", kMergeThreads)
                       .number("kWidth", merge_width())
                       .instantiate("block_sparse/cuda/merge.hpp", "Merge", "spmm_merge",
                                    kMergeThreads))) {}

  [[nodiscard]] virtual Timing estimate(const SpmmOperands& given) const = 0;
  virtual void multiply(Launcher& launcher, const SpmmArguments& arguments,
                        const SpmmOperands& given) const = 0;

  [[nodiscard]] KernelSource source() const {
    return spmm_source(bucket_).flag("kTransposed", bucket_.transposed && bucket_.tile > 1);
  }

  /// Whole tiles of float32 are stored a word at a time as quickly as through scratch.
  [[nodiscard]] bool stores_singly() const {
    return bucket_.unaligned && bucket_.dtype() == DType::f32 && !bucket_.takes_rows();
  }

  [[nodiscard]] Matrix lines_of(const Matrix& dense) const {
    return column_major_ ? dense.transposed() : dense;
  }

  [[nodiscard]] Matrix stacked(const void* values, std::int64_t tiles) const {
    return {const_cast<void*>(values), tiles * bucket_.tile, bucket_.tile, bucket_.tile, 1};
  }

  /// For a kernel whose time goes by the tile.
  [[nodiscard]] static Timing by_tiles(const SpmmOperands& given, double seconds,
                                       std::int64_t repeats, int workers) {
    return {static_cast<double>(given.side.most_tiles) * seconds,
            static_cast<double>(given.piece_length) * seconds,
            static_cast<double>(given.tiles * repeats) * seconds / workers};
  }

  SpmmProblem bucket_;
  int processors_;

 private:
  [[nodiscard]] int merge_width() const { return bucket_.vector ? 1 : 2; }

  [[nodiscard]] bool stages_result() const {
    return staged_ && !bucket_.vector && !stores_singly();
  }

  void stage(Launcher& launcher, std::int64_t tiles, SpmmArguments& arguments) const {
    if (bucket_.tile > 1) {
      arguments.values = staging_.input(launcher, stacked(arguments.values, tiles)).data;
    }
    if (!bucket_.vector) {
      arguments.b = lines_of(staging_.input(launcher, lines_of(arguments.b)));
    } else if (bucket_.tile > 1) {
      arguments.b.data = staging_.input(launcher, arguments.b.transposed()).data;
      arguments.b.row_stride = 1;
    }
    if (stages_result()) arguments.c = lines_of(staging_.output(launcher, lines_of(arguments.c)));
  }

  [[nodiscard]] bool should_split(const SpmmOperands& given) const {
    constexpr double kMergeSeconds = 3e-6;
    if (given.stream_k != StreamK::automatic) return given.stream_k == StreamK::on;
    const Timing timing = estimate(given);
    return timing.longest_row > std::max(timing.all_rows, timing.one_piece) + kMergeSeconds;
  }

  void merge(Launcher& launcher, const SpmmOperands& given, const SpmmArguments& product) const {
    const std::int64_t across = ceil_div(product.c.columns, merge_width());
    const std::int64_t slab = std::min<std::int64_t>(ceil_power_of_two(across), kMergeThreads);
    const std::int64_t slabs = ceil_div(across, slab);
    const kernels::MergeArguments arguments{given.arguments.runs.whole_rows,
                                            static_cast<int>(given.side.long_rows),
                                            static_cast<int>(given.piece_length),
                                            kernels::log2_of(slab),
                                            static_cast<int>(slabs),
                                            product.c,
                                            product.bias,
                                            product.partials};
    const std::int64_t lines = given.side.long_rows * bucket_.tile;
    common::launch(launcher, merge_, {ceil_div(lines, kMergeThreads / slab) * slabs}, arguments,
                   given.epilogue);
  }

  bool column_major_;
  bool staged_;
  Staging staging_;
  std::size_t merge_;
  std::size_t check_ = add(pattern_check_kernel());
};

class TilePlan final : public SpmmPlan {
 public:
  TilePlan(const SpmmProblem& bucket, const Config& config, const Target& target)
      : SpmmPlan(bucket, bucket.column_major, target),
        runs_in_job_(config.kernel == "shared" ? config["runs"] : 1),
        tiling_(bucket.dtype(), static_cast<int>(bucket.tile),
                {"block_sparse/cuda/jobs.hpp",
                 "SpmmJob",
                 {!bucket.transposed, static_cast<int>(bucket.tile)},
                 {bucket.column_major, config["columns"] / runs_in_job_}},
                config, target),
        band_(config["band"] * tiling_.cluster()),
        kernel_(add(instantiate(config))) {}

 private:
  [[nodiscard]] KernelInstance instantiate(const Config& config) const {
    KernelSource own = source();
    own.flag("kColumnMajor", bucket_.column_major).flag("kStoresSingly", stores_singly());
    if (config.kernel != "shared") return tiling_.instantiate(own, kSpmmName);
    KernelInstance kernel = own.number("kColumns", tiling_.columns())
                                .number("kStages", config["stages"])
                                .number("kRuns", runs_in_job_)
                                .cluster(tiling_.cluster())
                                .instantiate("block_sparse/cuda/shared_rows.hpp", "SharedRows",
                                             kSpmmName, (128 + 32) * runs_in_job_);
    kernel.dynamic_shared_bytes =
        config["stages"] *
        kernels::shared_stage_bytes(tiling_.tile(), runs_in_job_, tiling_.columns());
    return kernel;
  }

  [[nodiscard]] std::int64_t slabs_of(const Matrix& c) const {
    return round_up(ceil_div(c.columns, tiling_.columns()), tiling_.cluster());
  }

  [[nodiscard]] Timing estimate(const SpmmOperands& given) const override {
    const auto depth = static_cast<double>(bucket_.tile * runs_in_job_);
    return by_tiles(given, tiling_.seconds_per_depth() * depth, slabs_of(given.arguments.c),
                    processors_ * runs_in_job_);
  }

  void multiply(Launcher& launcher, const SpmmArguments& spmm,
                const SpmmOperands& given) const override {
    const auto slabs = static_cast<int>(slabs_of(spmm.c));
    const auto launch = [&]<class Product>(const Product& product) {
      kernels::TiledArguments<Product> arguments{
          {}, {}, stacked(spmm.values, given.tiles), lines_of(spmm.b), product, 0};
      tiling_.launch(launcher, kernel_, ceil_div(spmm.runs.count, runs_in_job_) * slabs, arguments);
    };
    const kernels::SlabbedSpmm plain{spmm, slabs, std::min(band_, slabs)};
    if (given.epilogue == nullptr) {
      launch(plain);
    } else {
      launch(kernels::WithEpilogue<kernels::SlabbedSpmm>{plain, *given.epilogue});
    }
  }

  int runs_in_job_;
  Tiling tiling_;
  int band_;
  std::size_t kernel_;
};

class VectorPlan final : public SpmmPlan {
 public:
  VectorPlan(const SpmmProblem& bucket, const Config& config, const Target& target)
      : SpmmPlan(bucket, false, target),
        slices_(bucket.tile / config["slice"]),
        bytes_in_flight_(config["threads"] * config["in_flight"] * kPackBytes),
        kernel_(add(source()
                        .flag("kSkipsZeros", bucket.scattered)
                        .number("kThreads", config["threads"])
                        .number("kSlice", config["slice"])
                        .number("kInFlight", config["in_flight"])
                        .instantiate("block_sparse/cuda/times_vector.hpp", "TimesVector", "spmv",
                                     config["threads"]))) {}

 private:
  [[nodiscard]] Timing estimate(const SpmmOperands& given) const override {
    constexpr int kBlocksThatFillTheBus = 2;
    const std::int64_t bytes = bucket_.tile * bucket_.tile / slices_ * size_of(bucket_.dtype());
    return by_tiles(given, 2 * kRoundSeconds * static_cast<double>(bytes) / bytes_in_flight_,
                    slices_, kBlocksThatFillTheBus * processors_);
  }

  void multiply(Launcher& launcher, const SpmmArguments& arguments,
                const SpmmOperands& given) const override {
    common::launch(launcher, kernel_, {arguments.runs.count * slices_}, arguments, given.epilogue);
  }

  std::int64_t slices_;
  int bytes_in_flight_;
  std::size_t kernel_;
};

class RowPlan final : public SpmmPlan {
 public:
  RowPlan(const SpmmProblem& bucket, const Config& config, const Target& target)
      : SpmmPlan(bucket, false, target),
        width_(bucket.vector ? 1 : kPackBytes / size_of(bucket.dtype())),
        slab_(width_ * config["column_lanes"]),
        team_(config["column_lanes"] * config["entry_lanes"]),
        teams_in_block_(config["threads"] / team_),
        entries_in_round_(config["entry_lanes"] * config["in_flight"]),
        // Where most rows are short, the kernel's own overhead counts for more.
        shares_rows_(config["queued"] != 0 && bucket.tile == 1 && bucket.tiles / bucket.rows >= 32),
        kernel_(add(source()
                        .flag("kQueued", config["queued"] != 0)
                        .flag("kSharesRows", shares_rows_)
                        .number("kThreads", config["threads"])
                        .number("kWidth", width_)
                        .number("kColumnLanes", config["column_lanes"])
                        .number("kEntryLanes", config["entry_lanes"])
                        .number("kInFlight", config["in_flight"])
                        .instantiate("block_sparse/cuda/by_rows.hpp", "ByRows", kSpmmName,
                                     config["threads"]))) {}

 private:
  [[nodiscard]] Timing estimate(const SpmmOperands& given) const override {
    Timing timing = with_one_team_each(given);
    if (shares_rows_) timing.longest_row /= teams_in_block_;
    return timing;
  }

  [[nodiscard]] Timing with_one_team_each(const SpmmOperands& given) const {
    constexpr double kElementsScannedInRound = 128;
    constexpr int kResidentThreads = 1024;
    const auto seconds = [&](std::int64_t nonzeros, std::int64_t tiles) {
      return kRoundSeconds * (static_cast<double>(nonzeros) / entries_in_round_ +
                              static_cast<double>(tiles * bucket_.tile) / kElementsScannedInRound);
    };
    const double longest = seconds(given.side.most_nonzeros, given.side.most_tiles);
    const auto slabs = static_cast<double>(ceil_div(given.arguments.c.columns, slab_));
    return {longest,
            longest * static_cast<double>(given.piece_length) /
                static_cast<double>(given.side.most_tiles),
            seconds(given.nonzeros, given.tiles * bucket_.tile) * slabs * team_ /
                (kResidentThreads * processors_)};
  }

  void multiply(Launcher& launcher, const SpmmArguments& spmm,
                const SpmmOperands& given) const override {
    SpmmArguments arguments = spmm;
    if (shares_rows_ && spmm.runs.piece_count == 0 && given.side.long_rows > 0) {
      const Timing timing = with_one_team_each(given);
      // More warps cost more in all, so they must shorten the wait by much.
      if (timing.longest_row > 2 * timing.all_rows)
        arguments.block_runs = static_cast<int>(given.side.long_rows);
    }
    const std::int64_t other_lines = spmm.runs.count * bucket_.tile - arguments.block_runs;
    common::launch(launcher, kernel_,
                   {(arguments.block_runs + ceil_div(other_lines, teams_in_block_)) *
                    ceil_div(spmm.c.columns, slab_)},
                   arguments, given.epilogue);
  }

  int width_;
  int slab_;
  int team_;
  int teams_in_block_;
  int entries_in_round_;
  bool shares_rows_;
  std::size_t kernel_;
};

constexpr std::string_view kSampledName = "sampled_product";

class SampledTilePlan final : public Plan {
 public:
  SampledTilePlan(const SampledProblem& bucket, const Config& config, const Target& target)
      : bucket_(bucket),
        tile_(static_cast<int>(bucket.tile)),
        tiling_(bucket.dtype(), tile_,
                {"block_sparse/cuda/jobs.hpp",
                 "SampledJob",
                 {!bucket.column_major, tile_},
                 {!bucket.column_major, tile_}},
                config, target),
        kernel_(add(tiling_.instantiate(KernelSource()
                                            .type("Data", bucket.dtype())
                                            .number("kTile", tile_)
                                            .flag("kColumnMajor", bucket.column_major),
                                        kSampledName))),
        sum_{add(strided_sum_kernel(bucket.dtype(), target)), DeviceKind::cuda, bucket.dtype()},
        staging_{bucket.unaligned ? add(staging_kernel(bucket.dtype())) : 0, bucket.dtype()} {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const SampledOperands*>(operands);
    const SampledArguments& given = call.arguments;
    const auto lines_of = [&](const Matrix& dense) {
      return staging_.input(launcher, bucket_.column_major ? dense.transposed() : dense);
    };
    const Matrix wanted{given.values, given.tiles * tile_, tile_, tile_, 1};
    const Matrix values = staging_.output(launcher, wanted);
    const std::int64_t jobs =
        std::int64_t{given.group_count} * kernels::group_limit(tile_) * tile_ / tiling_.columns();
    const std::int64_t depth = std::max<std::int64_t>(given.left.columns, 1);
    const std::int64_t k_per_split = tiling_.k_per_split(jobs, depth);
    const std::int64_t parts = ceil_div(depth, k_per_split);
    const std::int64_t elements = values.rows * tile_;
    void* partials = launcher.scratch(parts == 1 ? 0 : parts * elements * size_of(DType::f32));

    kernels::TiledArguments<kernels::PartedSampling> arguments{
        {},
        {},
        lines_of(given.left),
        lines_of(given.right),
        {given, static_cast<int>(given.left.columns), static_cast<int>(k_per_split),
         static_cast<float*>(partials)},
        0};
    arguments.product.sampled.values = values.data;
    tiling_.launch(launcher, kernel_, jobs * parts, arguments);
    if (parts > 1) {
      const std::array<kernels::SumAxis, 2> axes{{{elements, 1, 1}, {parts, elements, 0}}};
      sum_.issue(launcher, partials, values.data, axes);
    }
    staging_.finish(launcher, values, wanted);
    check_pattern(launcher, check_, call.check);
  }

 private:
  SampledProblem bucket_;
  int tile_;
  Tiling tiling_;
  std::size_t kernel_;
  StridedSum sum_;
  Staging staging_;
  std::size_t check_ = add(pattern_check_kernel());
};

class SampledEntryPlan final : public Plan {
 public:
  SampledEntryPlan(const SampledProblem& bucket, const Config& config)
      : kernel_(add(KernelSource()
                        .type("Data", bucket.dtype())
                        .number("kThreads", kThreads)
                        .number("kLanes", config["lanes"])
                        .instantiate("block_sparse/cuda/sampled_entries.hpp", "SampledEntries",
                                     kSampledName, kThreads))),
        staging_{bucket.unaligned || bucket.column_major ? add(staging_kernel(bucket.dtype())) : 0,
                 bucket.dtype()} {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const SampledOperands*>(operands);
    SampledArguments arguments = call.arguments;
    arguments.left = staging_.input(launcher, arguments.left);
    arguments.right = staging_.input(launcher, arguments.right);
    launcher.launch(kernel_, {ceil_div(arguments.group_count, kThreads / 32)}, &arguments);
    check_pattern(launcher, check_, call.check);
  }

 private:
  static constexpr int kThreads = 128;

  std::size_t kernel_;
  Staging staging_;
  std::size_t check_ = add(pattern_check_kernel());
};

}  // namespace

std::unique_ptr<const Plan> cuda_plan(const SpmmProblem& bucket, const Config& config,
                                      const Target& target) {
  if (config.kernel == "rows") return std::make_unique<RowPlan>(bucket, config, target);
  if (config.kernel == "vector") return std::make_unique<VectorPlan>(bucket, config, target);
  return std::make_unique<TilePlan>(bucket, config, target);
}

std::unique_ptr<const Plan> cuda_plan(const SampledProblem& bucket, const Config& config,
                                      const Target& target) {
  if (bucket.tile == 1) return std::make_unique<SampledEntryPlan>(bucket, config);
  return std::make_unique<SampledTilePlan>(bucket, config, target);
}

}  // namespace structjit::ops::block_sparse
