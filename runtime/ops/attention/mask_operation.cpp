#include "runtime/ops/attention/mask_operation.hpp"

#include <algorithm>
#include <cmath>

#include "attention/arguments.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::sparse_attention {
namespace {

using kernels::BlockListArguments;

class BlockMaskPlan final : public Plan {
 public:
  BlockMaskPlan(const BlockMaskProblem& bucket, const Target& target)
      : from_lists_(bucket.from_lists) {
    const auto kernel = [&](std::string_view body, std::string_view name) {
      constexpr int kWarpThreads = 32;
      const bool gpu = target.kind == DeviceKind::cuda;
      return KernelSource().instantiate(
          gpu ? "attention/cuda/block_lists.hpp" : "attention/cpu/block_lists.hpp", body, name,
          gpu ? kWarpThreads : 0);
    };
    list_ = add(kernel("ListBlocks", "block_mask_list"));
    if (from_lists_) mark_ = add(kernel("MarkBlocks", "block_mask_mark"));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    constexpr std::int64_t kLinesPerTask = 256;
    BlockListArguments arguments = *static_cast<const BlockListArguments*>(operands);
    const std::int64_t matrices = arguments.batch * arguments.heads;
    const std::int64_t rows = arguments.query_blocks;
    const std::int64_t columns = arguments.key_blocks;
    if (from_lists_) {
      arguments.keep = {launcher.scratch(matrices * rows * columns),
                        arguments.heads * rows * columns, rows * columns, columns, 1};
      launcher.fill(arguments.keep.data, 0, matrices * rows * columns);
      launcher.launch(mark_, {matrices * rows, kLinesPerTask}, &arguments);
    }
    launcher.launch(list_, {matrices * (rows + columns), kLinesPerTask}, &arguments);
  }

 private:
  bool from_lists_;
  std::size_t list_ = 0;
  std::size_t mark_ = 0;
};

std::vector<Config> candidates(const BlockMaskProblem& /*bucket*/, const Target& /*target*/) {
  return {{"lines"}};
}

std::unique_ptr<const Plan> plan(const BlockMaskProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  return std::make_unique<BlockMaskPlan>(bucket, target);
}

double bytes_moved(const BlockMaskProblem& problem) {
  return static_cast<double>(problem.blocks) * (1 + 2 * sizeof(int));
}

std::shared_ptr<const void> set_up_trial(const BlockMaskProblem& problem, Trial& trial) {
  constexpr double kLargestSide = 2048;
  const BlockMaskProblem own = problem;
  const int side =
      static_cast<int>(std::clamp(std::sqrt(static_cast<double>(own.blocks)), 1.0, kLargestSide));
  const auto below = [](int end) {
    return [=](std::mt19937_64& random) -> Exact {
      return std::uniform_int_distribution(0, end - 1)(random);
    };
  };
  const Trial::Input keep = trial.input(DType::boolean, side * side, below(2));
  const Trial::Input counts = trial.input(DType::i32, side, below(side + 1));
  const Trial::Input indices = trial.input(DType::i32, side * side, below(side));
  Trial::Output& spans = trial.output("spans", DType::i32, 4 * side);
  Trial::Output& entries = trial.output("entries", DType::i32, 2 * side * side);

  for (const std::int64_t row : spread(8, side)) {
    std::set<double> kept;
    for (int i = 0; i < side; ++i) {
      if (!own.from_lists && keep[row * side + i] != 0.0) kept.insert(i);
      if (own.from_lists && i < counts[row].real()) kept.insert(indices[row * side + i].real());
    }
    spans.expected.emplace_back(2 * row + 1, static_cast<double>(kept.size()));
    for (std::int64_t at = row * side; const double block : kept) {
      entries.expected.emplace_back(at++, block);
    }
  }
  const auto rows = [](const Trial::Input& input, int size) {
    return kernels::HeadTensor{const_cast<void*>(input.data), 0, 0, size, 1};
  };
  return std::make_shared<BlockListArguments>(
      BlockListArguments{rows(keep, side),
                         1,
                         1,
                         side,
                         side,
                         static_cast<int*>(spans.data),
                         static_cast<int*>(entries.data),
                         {{rows(counts, 1), rows(indices, side), side}, {}}});
}

}  // namespace

constexpr OperationOf<BlockMaskProblem, kBlockMaskFields> kBlockMask{{
    .name = "block_mask",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

}  // namespace structjit::sparse_attention
