#include <algorithm>
#include <optional>

#include "core/arithmetic.hpp"
#include "core/dtype.hpp"
#include "kit/gemm/arguments.hpp"
#include "runtime/ops/common/staging.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/common/tiling.hpp"
#include "runtime/ops/monarch/products.hpp"
#include "runtime/ops/monarch/schema.hpp"

// Both passes as a few batched products, one after another.
namespace structjit::ops::monarch {
namespace {

using kernels::GemmJobs;
using kernels::Matrices;
using kernels::Matrix;

constexpr std::string_view kName = "blockdiag_product";

int fitted(std::int64_t extent, int least, int most) {
  return static_cast<int>(std::clamp<std::int64_t>(ceil_power_of_two(extent), least, most));
}

/// The Config gives the largest job, and each product takes no more of it than it can fill.
Tiling tiling_for(const ProductShape& shape, DType dtype, const Config& largest,
                  const Target& target) {
  const bool uses_wgmma = largest.kernel == "wgmma";
  const Tier tier = largest.kernel == "fma" ? Tier::portable : Tier::mma;
  const JobShape job{dtype, fitted(shape.rows, uses_wgmma ? 64 : 32, largest["rows"]),
                     fitted(shape.columns, 32, largest["columns"]),
                     uses_wgmma          ? fitted(shape.terms, 32, 64)
                     : tier == Tier::mma ? 32
                                         : 16};
  const int blocks = job.tile == 64 || job.columns <= 64 ? 2 : 1;
  return {dtype,
          job.tile,
          {"monarch/cuda/product_job.hpp",
           "ProductJob",
           {shape.left, job.tile},
           {shape.right, job.columns},
           true,
           shape.series,
           shape.terms != ProductShape::kBatch},
          uses_wgmma ? warpgroup_gemm_config(job, blocks, 1, target)
                     : multistage_gemm_config(job, tier, target),
          target};
}

/// The kernels of one batched product, under one of product_plan's Configs.
class Multiplier {
 public:
  Multiplier(const ProductShape& shape, DType dtype, const Config& config, const Target& target,
             const AddKernel& add, KernelSource source)
      : shape_(shape), dtype_(dtype) {
    if (target.kind == DeviceKind::cpu) {
      // A few terms are better taken where they lie, one by one.
      const bool pairs = multiplies_pairs(target, dtype) && (sums_batch() || shape.terms > 4);
      cpu_.emplace(dtype, target, CpuGemm::Options{.pairs = pairs, .thin = true});
      tile_ = cpu_->tile();
      kernel_ = add(cpu_->instantiate(kName));
    } else {
      tiling_ = tiling_for(shape, dtype, config, target);
      tile_ = {tiling_->tile(), tiling_->columns()};
      source.type("Data", dtype)
          .number("kTile", tile_.rows)
          .number("kSeries", shape.series)
          .flag("kAKMajor", shape.left)
          .flag("kBKMajor", shape.right)
          .flag("kRowsAreBatch", shape.rows == ProductShape::kBatch)
          .flag("kSumsBatch", sums_batch());
      kernel_ = add(tiling_->instantiate(source, kName));
      staging_ = {add(staging_kernel(dtype)), dtype};
    }
    if (sums_batch()) sum_ = {add(strided_sum_kernel(dtype, target)), target.kind, dtype};
  }

  /// If the shape has a series, the rows that the results make together must be packed. Only a
  /// GPU's kernel takes the epilogue.
  void issue(Launcher& launcher, const kernels::GemmArguments& product,
             const kernels::EpilogueArguments* epilogue = nullptr) const {
    const Matrices& result = product.result;
    GemmJobs jobs =
        cut_into_tiles(product, tile_, shape_.series, tiling_ ? DeviceKind::cuda : DeviceKind::cpu);
    const std::int64_t tiles = tile_count(jobs);
    if (tiles == 0) return;
    cut_into_parts(launcher, jobs, k_per_split(tiles, jobs.k_per_split), dtype_);
    const std::int64_t parts = part_count(jobs);
    const bool stages_result = tiling_ && parts == 1 && shape_.series == 1;
    if (stages_result) jobs.product.result = staging_.output(launcher, result);

    if (tiling_) {
      launch_tiles(launcher, jobs, tiles * parts, epilogue);
    } else {
      cpu_->launch(launcher, kernel_, jobs);
    }

    if (stages_result) staging_.finish(launcher, jobs.product.result, result);
    add_up_parts(launcher, jobs, sum_);
  }

 private:
  [[nodiscard]] bool sums_batch() const { return shape_.terms == ProductShape::kBatch; }
  [[nodiscard]] std::int64_t k_per_split(std::int64_t tiles, std::int64_t depth) const {
    if (!sums_batch()) return depth;
    if (tiling_) return tiling_->k_per_split(tiles, depth);
    constexpr int kWantedJobs = 64;           // The CPU's parts must not depend on its threads.
    constexpr std::int64_t kShortest = 2048;  // A shorter one costs more to add up than it gains.
    constexpr std::int64_t kLongest = 8192;   // It bounds the rounding error.
    return std::clamp(round_up(depth * tiles / kWantedJobs, kShortest), kShortest, kLongest);
  }

  void launch_tiles(Launcher& launcher, kernels::GemmJobs jobs, std::int64_t count,
                    const kernels::EpilogueArguments* epilogue) const {
    const auto lines_of = [&](const Matrices& side, ProductShape::Along along) {
      return staging_.input(launcher, along == ProductShape::depth ? side : side.each_transposed());
    };
    jobs.parking = launcher.scratch(tiling_->grid_for(count).blocks * (shape_.series - 1) *
                                    tile_.rows * tile_.columns * size_of(dtype_));
    const auto launch = [&]<class Product>(const Product& product) {
      kernels::TiledArguments<Product> arguments{{},
                                                 {},
                                                 lines_of(jobs.product.left, shape_.left),
                                                 lines_of(jobs.product.right, shape_.right),
                                                 product,
                                                 0};
      tiling_->launch(launcher, kernel_, count, arguments);
    };
    if (epilogue == nullptr) {
      launch(jobs);
    } else {
      launch(kernels::WithEpilogue<GemmJobs>{jobs, *epilogue});
    }
  }

  ProductShape shape_;
  DType dtype_;
  TileSize tile_{};
  std::optional<CpuGemm> cpu_;
  std::optional<Tiling> tiling_;  ///< On a GPU.
  std::size_t kernel_ = 0;
  Staging staging_{};
  StridedSum sum_{};
};

/// Otherwise the CPU takes the second factor's interleaved features one at a time.
bool transposes_on_cpu(const BlockProblem& bucket) {
  constexpr std::int64_t kMostUntransposed = 8;
  return bucket.second_blocks > 1 && bucket.rows > kMostUntransposed;
}

/// An odd number of cache lines, so that a tile's lines are aligned and share no set of the cache.
std::int64_t cpu_pitch(std::int64_t rows, int element_bytes) {
  const std::int64_t line = 64 / element_bytes;
  return rows <= line ? rows : (ceil_div(rows, line) | 1) * line;
}

/// How many of the second factor's blocks one kernel can interleave as it stores. 0 if it cannot.
int series_for(const BlockProblem& bucket, const Config& config, const Target& target) {
  if (target.kind == DeviceKind::cpu) return transposes_on_cpu(bucket) ? 0 : 1;
  if (bucket.second_blocks == 1) return 1;
  if (config.kernel != "wgmma" || config["interleaves"] == 0) return 0;
  return bucket.interleavable_blocks();
}

class ProductPlan final : public Plan {
 public:
  ProductPlan(const BlockProblem& bucket, const Config& config, const Target& target)
      : bucket_(bucket), on_cpu_(target.kind == DeviceKind::cpu) {
    const auto multiplier = [&](const ProductShape& shape, bool is_last = false) {
      return Multiplier(
          shape, bucket.dtype, config, target,
          [this](KernelInstance kernel) { return add(std::move(kernel)); },
          is_last ? with_epilogue({}, bucket) : KernelSource());
    };
    ProductShapes shapes(bucket, true);
    if (bucket.backward) {
      of_first_ = multiplier(shapes.of_first);
      of_x_ = multiplier(shapes.of_x);
    }
    if (!bucket.monarch) {
      if (!bucket.backward) first_ = multiplier(shapes.first_by_rows, true);
      return;
    }
    first_ = multiplier(shapes.first_by_features);
    if (bucket.backward) {
      of_second_ = multiplier(shapes.of_second);
      of_middle_ = multiplier(shapes.of_middle);
    } else {
      series_ = shapes.second_by_rows.series = series_for(bucket, config, target);
      second_ = multiplier(series_ == 0 ? shapes.second_by_features : shapes.second_by_rows, true);
    }
    if (!on_cpu_ || transposes_on_cpu(bucket)) {
      staging_ = {
          add(on_cpu_ ? cpu_staging_kernel(bucket.dtype, target) : staging_kernel(bucket.dtype)),
          bucket.dtype};
    }
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const BlockCall*>(operands);
    if (bucket_.backward) {
      through_first(launcher, call, bucket_.monarch ? through_second(launcher, call) : call.y);
    } else if (bucket_.monarch) {
      monarch_forward(launcher, call);
    } else {
      first_->issue(launcher, Products{bucket_, call}.first_by_rows(), call.epilogue);
    }
    if (on_cpu_) apply_any_epilogue(launcher, bucket_, call);
  }

 private:
  void monarch_forward(Launcher& launcher, const BlockCall& call) const {
    const Products products{bucket_, call};
    const Matrix middle =
        call.middle ? *call.middle : by_features(launcher, call.x, bucket_.middle_features());
    first_->issue(launcher, products.first_by_features(middle));
    if (series_ == 0) {
      const Matrix y = by_features(launcher, call.x, bucket_.out_features());
      second_->issue(launcher, products.second_by_features(middle, y), call.epilogue);
      staging_->copy(launcher, y, call.y);
    } else {
      const kernels::Matrices y = series_ > 1 ? staging_->output(launcher, call.y) : call.y;
      second_->issue(launcher, products.second_by_rows(middle, y), call.epilogue);
      if (series_ > 1) staging_->finish(launcher, y, call.y);
    }
  }

  /// Returns the gradient of the first factor's result, if another gradient needs it.
  Matrix through_second(Launcher& launcher, const BlockCall& call) const {
    Matrix gradient = call.y;
    if (staging_) {
      gradient = by_features(launcher, call.y, bucket_.out_features());
      staging_->copy(launcher, call.y, gradient);
    }
    // It holds the first factor's result unless that was kept, and then that result's gradient.
    const Matrix middle = by_features(launcher, call.x, bucket_.middle_features());
    const Products products{bucket_, call};
    if (const auto of_second = products.of_second(gradient, call.middle.value_or(middle))) {
      if (!call.middle) first_->issue(launcher, products.first_by_features(middle));
      of_second_->issue(launcher, *of_second);
    }
    if (call.grad_first || call.grad_x)
      of_middle_->issue(launcher, products.of_middle(gradient, middle));
    return middle;
  }

  void through_first(Launcher& launcher, const BlockCall& call, const Matrix& gradient) const {
    const Products products{bucket_, call};
    if (const auto product = products.of_first(gradient)) of_first_->issue(launcher, *product);
    if (const auto product = products.of_x(gradient)) of_x_->issue(launcher, *product);
  }

  /// Scratch with the rows of `like`, and any more that fill a pack.
  Matrix by_features(Launcher& launcher, const Matrix& like, std::int64_t features) const {
    const int size = size_of(bucket_.dtype);
    const std::int64_t rows = on_cpu_ ? like.rows : round_up(like.rows, kPackBytes / size);
    const std::int64_t pitch = on_cpu_ ? cpu_pitch(rows, size) : staged_pitch(rows, bucket_.dtype);
    return {launcher.scratch(pitch * features * size), rows, features, 1, pitch};
  }

  BlockProblem bucket_;
  bool on_cpu_;
  int series_ = 1;
  // Each is there if the bucket's pass uses it.
  std::optional<Multiplier> first_;
  std::optional<Multiplier> second_;
  std::optional<Multiplier> of_second_;
  std::optional<Multiplier> of_middle_;
  std::optional<Multiplier> of_first_;
  std::optional<Multiplier> of_x_;
  std::optional<Staging> staging_;
};

}  // namespace

std::unique_ptr<const Plan> product_plan(const BlockProblem& bucket, const Config& config,
                                         const Target& target) {
  return std::make_unique<ProductPlan>(bucket, config, target);
}

}  // namespace structjit::ops::monarch
