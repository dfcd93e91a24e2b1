#include "runtime/ops/attention/mask_operation.hpp"

#include <algorithm>
#include <cmath>

#include "attention/block_lists.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::attention {
namespace {

using kernels::BlockListArguments;

/// Gives lists that are to be merged a cleared `keep` to be marked in.
BlockListArguments with_keep(const void* operands, bool from_lists, Launcher& launcher) {
  BlockListArguments arguments = *static_cast<const BlockListArguments*>(operands);
  if (!from_lists) return arguments;
  const std::int64_t matrix = std::int64_t{arguments.query_blocks} * arguments.key_blocks;
  const std::int64_t bytes = arguments.batch * arguments.heads * matrix;
  arguments.keep = {launcher.scratch(bytes), arguments.heads * matrix, matrix, arguments.key_blocks,
                    1};
  launcher.fill(arguments.keep.data, 0, bytes);
  return arguments;
}

class CudaPlan final : public Plan {
 public:
  explicit CudaPlan(const BlockMaskProblem& bucket) : from_lists_(bucket.from_lists) {
    const auto kernel = [](std::string_view body, std::string_view name) {
      constexpr int kWarpThreads = 32;
      return KernelSource().instantiate("attention/cuda/block_lists.hpp", body, name, kWarpThreads);
    };
    list_ = add(kernel("ListBlocks", "block_mask_list"));
    if (from_lists_) mark_ = add(kernel("MarkBlocks", "block_mask_mark"));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const BlockListArguments arguments = with_keep(operands, from_lists_, launcher);
    const std::int64_t matrices = arguments.batch * arguments.heads;
    const std::int64_t rows = arguments.query_blocks;
    if (from_lists_) launcher.launch(mark_, {matrices * rows}, &arguments);
    launcher.launch(list_, {matrices * (rows + arguments.key_blocks)}, &arguments);
  }

 private:
  bool from_lists_;
  std::size_t list_ = 0;
  std::size_t mark_ = 0;
};

class HostPlan final : public Plan {
 public:
  explicit HostPlan(const BlockMaskProblem& bucket) : from_lists_(bucket.from_lists) {}

  void issue(const void* operands, Launcher& launcher) const override {
    const BlockListArguments arguments = with_keep(operands, from_lists_, launcher);
    if (launcher.is_rehearsal()) return;
    const std::int64_t matrices = arguments.batch * arguments.heads;
    const std::int64_t rows = arguments.query_blocks;
    for (std::int64_t row = 0; from_lists_ && row < matrices * rows; ++row)
      kernels::mark_given_blocks(arguments, row, 0, 1);
    for (std::int64_t number = 0; number < matrices * (rows + arguments.key_blocks); ++number) {
      const kernels::KeepLine line(arguments, number);
      int count = 0;
      for (int block = 0; block < line.size(); ++block) {
        if (line.keeps(block)) line.set_entry(count++, block);
      }
      line.set_count(count);
      for (int unused = count; unused < line.size(); ++unused) line.set_entry(unused, 0);
    }
  }

 private:
  bool from_lists_;
};

std::vector<Config> candidates(const BlockMaskProblem& /*bucket*/, const Target& /*target*/) {
  return {{"lines"}};
}

std::unique_ptr<const Plan> plan(const BlockMaskProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  if (target.kind == DeviceKind::cpu) return std::make_unique<HostPlan>(bucket);
  return std::make_unique<CudaPlan>(bucket);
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

void prepare_host(const Stream& stream, const BlockMaskProblem& problem) {
  Session& session = StreamState::of(stream).session();
  const auto erased = kBlockMask.erase(problem);
  if (session.executables().find(stream.device(), kBlockMask, erased.bucket) != nullptr) return;
  session.record(erased);
  session.executables().insert(
      stream.device(), bucket_of(erased),
      {candidates(problem, {}).front(), std::make_unique<HostPlan>(problem)});
}

constexpr OperationOf<BlockMaskProblem, kBlockMaskFields> kBlockMask{{
    .name = "block_mask",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

}  // namespace structjit::ops::attention
