#include <algorithm>
#include <atomic>

#include "block_sparse/cpu/arguments.hpp"
#include "core/arithmetic.hpp"
#include "runtime/ops/block_sparse/schema.hpp"

// Each Plan first copies its dense inputs into panels of floats, so the kernels that multiply know
// neither their strides nor their edges.
namespace structjit::ops::block_sparse {
namespace {

using kernels::Matrix;
using kernels::PackArguments;
using kernels::Panels;

/// Less than this is not worth waking a thread for.
constexpr std::int64_t kLeastProductsForTask = 1 << 17;
constexpr std::int64_t kLeastCopiesForTask = 1 << 14;

KernelInstance pack_kernel(DType dtype, int lanes, bool pairs = false) {
  return KernelSource()
      .type("Data", dtype)
      .number("kLanes", lanes)
      .flag("kPairs", pairs)
      .instantiate("block_sparse/cpu/pack.hpp", "Pack", "pack_panels");
}

bool takes_pairs(DType dtype, const Config& config, const Target& target) {
  return config.kernel == "tiles" && multiplies_pairs(target, dtype) &&
         config["lanes"] * size_of(DType::f32) == target.vector_bytes;
}

/// Room for `count` panels, which `pack` fills.
class PanelBuffer {
 public:
  PanelBuffer(Launcher& launcher, std::int64_t count, std::int64_t rows, std::int64_t width)
      : panels_{static_cast<float*>(launcher.scratch(count * rows * width * size_of(DType::f32))),
                width, rows * width},
        rows_(rows) {}

  [[nodiscard]] PanelBuffer starting_at(std::int64_t panel) const {
    PanelBuffer rest = *this;
    rest.panels_.data += panel * panels_.panel_stride;
    return rest;
  }

  [[nodiscard]] Panels pack(Launcher& launcher, std::size_t kernel, const Matrix& from) const {
    const std::int64_t width = panels_.row_stride;
    if (from.columns == 0) return panels_;
    const PackArguments arguments{from, panels_, rows_, round_up(from.columns, width), width};
    const std::int64_t blocks = ceil_div(rows_, PackArguments::kBlockRows) *
                                ceil_div(arguments.columns, PackArguments::kBlockColumns);
    const std::int64_t copies =
        PackArguments::kBlockRows *
        std::min<std::int64_t>(arguments.columns, PackArguments::kBlockColumns);
    launcher.launch(kernel, {blocks, ceil_div(kLeastCopiesForTask, copies)}, &arguments);
    return panels_;
  }

 private:
  Panels panels_;
  std::int64_t rows_;
};

KernelSource with_register_tile(KernelSource source, const Config& config) {
  return source.number("kVectors", config["vectors"])
      .number("kRows", config["rows"])
      .number("kDepth", config["depth"]);
}

class SpmmPlan final : public Plan {
 public:
  SpmmPlan(const SpmmProblem& bucket, const Config& config, const Target& target)
      : bucket_(bucket), pairs_(takes_pairs(bucket.dtype(), config, target)) {
    KernelSource source = spmm_source(bucket);
    source.flag("kTransposed", bucket.transposed && bucket.tile > 1)
        .flag("kScattered", bucket.scattered)
        .flag("kPairs", pairs_)
        .number("kLanes", config["lanes"]);
    if (config.kernel == "vector") {
      pack_ = add(pack_kernel(bucket.dtype(), 1));
      multiply_ = add(source.instantiate("block_sparse/cpu/spmv.hpp", "Spmv", "spmv"));
      return;
    }
    source.flag("kBypassCache", !bucket.takes_rows() && config["bypass"]);
    width_ = config["lanes"] * config["vectors"];
    panels_at_once_ = config["panels"];
    pack_ = add(pack_kernel(bucket.dtype(), config["lanes"], pairs_));
    multiply_ = add((bucket.takes_rows() ? source.number("kVectors", config["vectors"])
                                         : with_register_tile(source, config))
                        .instantiate("block_sparse/cpu/spmm.hpp", "Spmm", "spmm"));
  }

  void issue(const void* untyped, Launcher& launcher) const override {
    const auto& operands = *static_cast<const SpmmOperands*>(untyped);
    const Matrix& b = operands.arguments.b;
    const std::int64_t count = ceil_div(b.columns, width_);
    if (can_read_in_place(b)) {
      multiply(launcher, operands, {static_cast<float*>(b.data), b.row_stride, width_}, 0, count);
      return;
    }
    const std::int64_t rows = round_up(b.rows, bucket_.tile) / (pairs_ ? 2 : 1);
    if (const int workers = workers_for(operands, count, launcher.threads()); workers > 0) {
      const PanelBuffer buffer(launcher, workers, rows, width_);
      std::atomic<std::int64_t> next{0};
      const auto work = [&](int worker, Launcher& own) {
        for (std::int64_t panel = next++; panel < count; panel = next++)
          pack_and_multiply(own, operands, buffer.starting_at(worker), panel, 1);
      };
      launcher.run_workers(workers, std::cref(work));
      return;
    }
    const PanelBuffer buffer(launcher, std::min(count, panels_at_once_), rows, width_);
    for (std::int64_t first = 0; first < count; first += panels_at_once_)
      pack_and_multiply(launcher, operands, buffer, first, panels_at_once_);
  }

 private:
  /// A worker packs one panel after another in the same memory, which so stays in its core's cache.
  /// Returns 0 if the panels are too few to keep that many workers equally busy.
  [[nodiscard]] int workers_for(const SpmmOperands& operands, std::int64_t panels,
                                int threads) const {
    constexpr std::int64_t kPanelsThatEvenOut = 4;
    if (products_in_panel(operands) * panels < threads * kLeastProductsForTask) return 0;
    const bool is_even = panels % threads == 0 || panels >= kPanelsThatEvenOut * threads;
    return panels > threads && is_even ? threads : 0;
  }

  [[nodiscard]] std::int64_t products_in_panel(const SpmmOperands& operands) const {
    constexpr std::int64_t kLeastWidth = 8;  // A narrower panel is no quicker.
    const std::int64_t values = operands.tiles * bucket_.tile * bucket_.tile;
    return (values + std::int64_t{operands.arguments.runs.count} * bucket_.tile) *
           std::max(width_, kLeastWidth);
  }

  void pack_and_multiply(Launcher& launcher, const SpmmOperands& operands,
                         const PanelBuffer& buffer, std::int64_t first_panel,
                         std::int64_t most_panels) const {
    Matrix part = operands.arguments.b;
    const std::int64_t first_column = first_panel * width_;
    part.columns = std::min<std::int64_t>(most_panels * width_, part.columns - first_column);
    if (part.rows > 0) {
      part.data = static_cast<char*>(part.data) +
                  first_column * part.column_stride * size_of(bucket_.dtype());
    }
    multiply(launcher, operands, buffer.pack(launcher, pack_, part), first_panel,
             ceil_div(part.columns, width_));
  }

  /// Scattered entries use each row of b so few times that a copy would not pay.
  [[nodiscard]] bool can_read_in_place(const Matrix& b) const {
    return bucket_.tile == 1 && bucket_.dtype() == DType::f32 && b.rows > 0 &&
           (b.column_stride == 1 || b.columns == 1) && b.columns % width_ == 0;
  }

  void multiply(Launcher& launcher, const SpmmOperands& operands, const Panels& panels,
                std::int64_t first_panel, std::int64_t panel_count) const {
    const std::int64_t runs = operands.arguments.runs.count;
    const std::int64_t products_in_run = products_in_panel(operands) / runs;
    // Single rows come in sixteens, which can be stored by columns.
    const std::int64_t runs_in_block =
        round_up(ceil_div(kLeastProductsForTask, products_in_run), bucket_.tile == 1 ? 16 : 1);
    const kernels::PanelSpmmArguments arguments{operands.arguments, panels, first_panel * width_,
                                                runs_in_block, ceil_div(runs, runs_in_block)};
    common::launch(launcher, multiply_, {panel_count * arguments.blocks_in_panel}, arguments,
                   operands.epilogue);
  }

  SpmmProblem bucket_;
  bool pairs_;
  std::int64_t width_ = 1;
  std::int64_t panels_at_once_ = 1;
  std::size_t pack_ = 0;
  std::size_t multiply_ = 0;
};

class SampledPlan final : public Plan {
 public:
  SampledPlan(const SampledProblem& bucket, const Config& config, const Target& target)
      : tile_(bucket.tile),
        lanes_(config["lanes"]),
        pairs_(takes_pairs(bucket.dtype(), config, target)),
        pack_(add(pack_kernel(bucket.dtype(), lanes_, pairs_))) {
    KernelSource source;
    source.type("Data", bucket.dtype())
        .number("kTile", tile_)
        .number("kLanes", lanes_)
        .flag("kPairs", pairs_);
    multiply_ = add((tile_ == 1 ? source : with_register_tile(source, config))
                        .instantiate("block_sparse/cpu/sampled.hpp", "Sampled", "sampled_product"));
  }

  void issue(const void* untyped, Launcher& launcher) const override {
    const auto& product = static_cast<const SampledOperands*>(untyped)->arguments;
    const kernels::PanelSampledArguments arguments{product, packed(launcher, product.left),
                                                   packed(launcher, product.right)};
    const std::int64_t values_in_group =
        product.tiles / std::max(product.group_count, 1) * tile_ * tile_;
    const std::int64_t products_in_group = 1 + values_in_group * (product.left.columns + lanes_);
    launcher.launch(multiply_,
                    {product.group_count, ceil_div(kLeastProductsForTask, products_in_group)},
                    &arguments);
  }

 private:
  Panels packed(Launcher& launcher, const Matrix& matrix) const {
    if (tile_ == 1) {
      return PanelBuffer(launcher, 1, matrix.rows, round_up(matrix.columns, lanes_))
          .pack(launcher, pack_, matrix);
    }
    return PanelBuffer(launcher, ceil_div(matrix.rows, tile_),
                       ceil_div(matrix.columns, pairs_ ? 2 : 1), tile_)
        .pack(launcher, pack_, matrix.transposed());
  }

  std::int64_t tile_;
  int lanes_;
  bool pairs_;
  std::size_t pack_;
  std::size_t multiply_ = 0;
};

}  // namespace

std::unique_ptr<const Plan> cpu_plan(const SpmmProblem& bucket, const Config& config,
                                     const Target& target) {
  return std::make_unique<SpmmPlan>(bucket, config, target);
}

std::unique_ptr<const Plan> cpu_plan(const SampledProblem& bucket, const Config& config,
                                     const Target& target) {
  return std::make_unique<SampledPlan>(bucket, config, target);
}

}  // namespace structjit::ops::block_sparse
