#include "runtime/ops/monarch/cuda/tile_passes.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"

namespace structjit::ops::monarch {
namespace {

using kernels::FactorShape;
using kernels::kUnit;
using kernels::RowLayout;

/// A warp keeps all the inputs of a block in registers.
constexpr int kLargestBlock = 128;
constexpr int kLongestRow = 1 << 20;
/// The sums of a gradient, which then take half of a multiprocessor's registers.
constexpr int kMostPatches = 32;

/// What a slice has of one tensor.
struct Part {
  RowLayout layout{};
  TilePass::Access access{};
};

/// What a slice does with one factor.
struct Step {
  FactorShape shape{};
  Weights weights = Weights::none;
};

Step transposed(const Step& step) {
  const FactorShape& shape = step.shape;
  return {{shape.blocks, shape.outputs, shape.inputs, shape.interleaved, 1},
          step.weights == Weights::first ? Weights::first_transposed : Weights::second_transposed};
}

Part adjacent(Tensor tensor, int features) {
  const auto units = static_cast<int>(ceil_div(features, kUnit));
  return {{units, units, 0}, {tensor, features, 0}};
}

class PassWriter {
 public:
  PassWriter(const BlockProblem& bucket, const Config& config)
      : bucket_(bucket),
        config_(config),
        first_(first_factor(bucket)),
        second_(second_factor(bucket)) {}

  /// A thread block has whole rows, and what lies between the factors never leaves it.
  [[nodiscard]] std::vector<TilePass> fused() const {
    const Step first{first_, Weights::first};
    const Step second{second_, Weights::second};
    const int features = first_.blocks * first_.inputs;
    const Part x = adjacent(Tensor::x, features);
    const Part y = adjacent(Tensor::y, second_.blocks * second_.outputs);
    const int stride = second_.blocks;
    if (!bucket_.backward) return {pass(1, stride, x, first, {}, {}, second, y)};
    if (std::max(first_.patches(), second_.patches()) > kMostPatches) return {};
    return {pass(1, stride, x, first, y, second, {}, {}),
            pass(1, stride, y, transposed(second), x, first, transposed(first),
                 adjacent(Tensor::grad_x, features))};
  }

  /// The backward pass, where a thread block has a few blocks of one factor.
  [[nodiscard]] std::vector<TilePass> sliced() const {
    const Step first{first_slice(), Weights::first};
    if (first.shape.blocks == 0) return {};
    const int slices = first_.blocks / first.shape.blocks;
    const int outputs = first.shape.blocks * first_.outputs;
    const Part x = adjacent(Tensor::x, first.shape.blocks * first_.inputs);
    const Part grad_x = adjacent(Tensor::grad_x, first.shape.blocks * first_.inputs);
    const Step second{{kUnit, second_.inputs, second_.outputs, 1}, Weights::second};
    if (second_.blocks % kUnit != 0 || second.shape.patches() > kMostPatches) return {};
    // In `middle`, each of the second factor's slices has adjacent features.
    const int run = outputs / second_.blocks;
    const Part for_first{{outputs / kUnit, run, 1},
                         {Tensor::middle, run * kUnit, second_.inputs * kUnit}};
    const Part for_second = adjacent(Tensor::middle, second_.inputs * kUnit);
    const Part y{{second_.outputs, 1, 0}, {Tensor::y, kUnit, second_.blocks}};
    return {pass(slices, second_.blocks, x, {}, {}, {}, first, for_first),
            pass(second_.blocks / kUnit, kUnit, y, {}, for_second, second, transposed(second),
                 for_second),
            pass(slices, second_.blocks, for_first, {}, x, first, transposed(first), grad_x)};
  }

 private:
  /// The largest that the Config allows, and that starts and ends on whole units.
  [[nodiscard]] FactorShape first_slice() const {
    FactorShape slice = first_;
    for (slice.blocks = std::min(first_.blocks, config_["features"]); slice.blocks > 0;
         --slice.blocks) {
      const int outputs = slice.blocks * slice.outputs;
      if (first_.blocks % slice.blocks == 0 && slice.blocks * slice.inputs % kUnit == 0 &&
          outputs % (kUnit * kUnit) == 0 && outputs % second_.blocks == 0 &&
          slice.features() <= config_["features"] && slice.patches() <= kMostPatches)
        break;
    }
    return slice;
  }

  [[nodiscard]] TilePass pass(int slices, int stride, const Part& main, const Step& before,
                              const Part& other, const Step& summed, const Step& after,
                              const Part& result) const {
    const bool main_is_output = main.access.tensor != Tensor::x;
    return {{main.layout, before.shape, other.layout, summed.shape, main_is_output ? 1 : 0,
             after.shape, result.layout, config_["rows"] / kUnit, config_["warp_rows"] / kUnit,
             config_["warps"], stride % kUnit == 0 ? stride : 0, 1, other.layout.units > 0 ? 1 : 0},
            slices,
            main.access,
            other.access,
            result.access,
            before.weights,
            summed.weights,
            after.weights};
  }

  const BlockProblem& bucket_;
  const Config& config_;
  FactorShape first_;
  FactorShape second_;
};

/// Spends the room that the least program leaves: on a second stage, which lets loads overlap the
/// arithmetic, then on keeping the weights, and then on more stages.
bool fit(kernels::TileProgram& program, int most_stages, int room) {
  const auto grow = [&](int& member, int most) {
    if (member >= most) return;
    ++member;
    if (program.shared_bytes() > room) --member;
  };
  grow(program.main_stages, most_stages);
  grow(program.keeps_weights, 1);
  for (int stages = 2; stages <= most_stages; ++stages) {
    grow(program.main_stages, stages);
    if (program.other_stages > 0) grow(program.other_stages, program.main_stages);
  }
  return program.shared_bytes() <= room;
}

}  // namespace

std::vector<TilePass> tile_passes(const BlockProblem& bucket, const Config& config,
                                  const Target& target) {
  if (std::max({bucket.inputs, bucket.outputs, bucket.second_inputs(), bucket.second_outputs}) >
          kLargestBlock ||
      std::max({bucket.in_features(), bucket.middle_features(), bucket.out_features()}) >
          kLongestRow)
    return {};
  const PassWriter writer(bucket, config);
  std::vector<TilePass> passes = config.kernel == "sliced" ? writer.sliced() : writer.fused();
  constexpr int kReservedBytes = 1024;
  const int room =
      (target.shared_memory_limit + kReservedBytes) / config["occupancy"] - kReservedBytes;
  const auto fits = [&](TilePass& pass) { return fit(pass.program, config["stages"], room); };
  return std::ranges::all_of(passes, fits) ? passes : std::vector<TilePass>();
}

}  // namespace structjit::ops::monarch
