#include "runtime/ops/attention/mask_operation.hpp"

#include <algorithm>
#include <cmath>

#include "attention/block_lists.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/attention/mask_layout.hpp"
#include "runtime/ops/attention/schema.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::attention {
namespace {

using kernels::BlockListArguments;
using kernels::ClassifyArguments;

/// Marks the blocks of given lists, evaluates a function, and lists what is kept.
class MaskPlan final : public Plan {
 public:
  MaskPlan(const BlockMaskProblem& bucket, bool gpu) : bucket_(bucket), gpu_(gpu) {
    const auto add_gpu_kernel = [&](std::string_view body, std::string_view name) {
      constexpr int kWarpThreads = 32;
      return add(
          KernelSource().instantiate("attention/cuda/block_lists.hpp", body, name, kWarpThreads));
    };
    if (gpu) list_ = add_gpu_kernel("ListBlocks", "block_mask_list");
    if (gpu && bucket.from_lists) mark_ = add_gpu_kernel("MarkBlocks", "block_mask_mark");
    if (bucket.mask_mod == nullptr) return;
    const auto add_kernel = [&](const KernelSource& source, std::string_view body,
                                std::string_view name) {
      return add(source.instantiate("attention/classify.hpp", body, name,
                                    gpu ? ClassifyArguments::kThreads : 0));
    };
    const KernelSource source = KernelSource().function("MaskMod", kMaskMod, bucket.mask_mod);
    classify_ = add_kernel(source, "ClassifyBlocks", "block_mask_classify");
    number_ = add_kernel({}, "NumberBlocks", "block_mask_number");
    record_ = add_kernel(source, "RecordBits", "block_mask_bits");
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& given = *static_cast<const BlockMaskOperands*>(operands);
    BlockListArguments lists = given.lists;
    if (bucket_.from_lists || bucket_.mask_mod != nullptr) {
      const std::int64_t matrix = std::int64_t{lists.query_blocks} * lists.key_blocks;
      const std::int64_t bytes = lists.batch * lists.heads * matrix;
      lists.keep = {launcher.scratch(bytes), lists.heads * matrix, matrix, lists.key_blocks, 1};
      if (bucket_.from_lists) launcher.fill(lists.keep.data, 0, bytes);
    }
    if (bucket_.from_lists) mark(lists, launcher);
    if (bucket_.mask_mod != nullptr) classify(given.blocks, lists, launcher);
    list(lists, launcher);
  }

 private:
  void mark(const BlockListArguments& lists, Launcher& launcher) const {
    const std::int64_t rows = lists.batch * lists.heads * lists.query_blocks;
    if (gpu_) launcher.launch(mark_, {rows}, &lists);
    if (gpu_ || launcher.is_rehearsal()) return;
    for (std::int64_t row = 0; row < rows; ++row) kernels::mark_given_blocks(lists, row, 0, 1);
  }

  void classify(ClassifyArguments blocks, const BlockListArguments& lists,
                Launcher& launcher) const {
    constexpr std::int64_t kBlocksPerTask = 16;
    const std::int64_t rows = lists.batch * lists.heads * lists.query_blocks;
    blocks.kinds = static_cast<kernels::BlockKind*>(lists.keep.data);
    blocks.counts = static_cast<int*>(launcher.scratch(rows * size_of(DType::i32)));
    launcher.launch(classify_, {rows * lists.key_blocks, kBlocksPerTask}, &blocks);
    for (const bool has_counts : {false, true}) {
      blocks.has_counts = has_counts;
      launcher.launch(number_, {rows, kBlocksPerTask}, &blocks);
    }
    launcher.launch(record_, {rows * lists.key_blocks, kBlocksPerTask}, &blocks);
  }

  void list(const BlockListArguments& lists, Launcher& launcher) const {
    const std::int64_t lines =
        lists.batch * lists.heads * (std::int64_t{lists.query_blocks} + lists.key_blocks);
    if (gpu_) launcher.launch(list_, {lines}, &lists);
    if (gpu_ || launcher.is_rehearsal()) return;
    for (std::int64_t number = 0; number < lines; ++number) {
      const kernels::KeepLine line(lists, number);
      int count = 0;
      for (int block = 0; block < line.size(); ++block) {
        if (line.keeps(block)) line.set_entry(count++, block);
      }
      line.set_count(count);
      for (int unused = count; unused < line.size(); ++unused) line.set_entry(unused, 0);
    }
  }

  BlockMaskProblem bucket_;
  bool gpu_;
  std::size_t list_ = 0;
  std::size_t mark_ = 0;
  std::size_t classify_ = 0;
  std::size_t number_ = 0;
  std::size_t record_ = 0;
};

std::vector<Config> candidates(const BlockMaskProblem& /*bucket*/, const Target& /*target*/) {
  return {{"lines"}};
}

std::unique_ptr<const Plan> plan(const BlockMaskProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  return std::make_unique<MaskPlan>(bucket, target.kind == DeviceKind::cuda);
}

double bytes_moved(const BlockMaskProblem& problem) {
  return static_cast<double>(problem.blocks) * (1 + 2 * sizeof(int));
}

/// No reference knows the function, so this only shows that the kernels run and repeat themselves.
std::shared_ptr<const void> set_up_function(const BlockMaskProblem& problem, Trial& trial) {
  constexpr std::int64_t kTokens = 1024;
  constexpr std::int64_t kBlocks = kTokens / kLargestBlock;
  const auto layout = detail::layout_of_function(1, 1, kTokens, kTokens, kLargestBlock);
  Trial::Output& lists = trial.output("lists", DType::i32, block_lists_size(layout));
  const TensorView result(trial.device(), static_cast<std::int32_t*>(lists.data), {lists.count});
  const std::int32_t* ones = trial.indices(std::vector<std::int32_t>(kBlocks, 1));
  const TensorView counts(trial.device(), ones, {1, 1, kBlocks});
  const TensorView indices(trial.device(), ones, {1, 1, kBlocks, 1});
  const common::MadeUpFunction function("mask_mod", problem.mask_mod, trial);
  const auto args =
      std::to_array<detail::Arg>({function.args()[0],
                                  {"counts", problem.from_lists ? &counts : nullptr},
                                  {"indices", problem.from_lists ? &indices : nullptr},
                                  {"mask_lists", result},
                                  {"mask_layout", detail::integers_of(layout)}});
  const detail::Arg all = detail::Arg::group(args);
  auto operands = std::make_shared<BlockMaskOperands>(
      describe_classify(Call(function_named("classify_blocks"), trial.device(), {&all.c, 1}))
          .second);
  trial.run_first_choice(kBlockMask.erase(problem), operands.get());
  trial.expect_as_is(lists, spread(spans_size(layout), spans_size(layout)));
  return operands;
}

std::shared_ptr<const void> set_up_trial(const BlockMaskProblem& problem, Trial& trial) {
  if (problem.mask_mod != nullptr) return set_up_function(problem, trial);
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
  return std::make_shared<BlockMaskOperands>(
      BlockMaskOperands{{rows(keep, side),
                         1,
                         1,
                         side,
                         side,
                         static_cast<int*>(spans.data),
                         static_cast<int*>(entries.data),
                         {{rows(counts, 1), rows(indices, side), side}, {}}},
                        {}});
}

}  // namespace

void prepare_host(const Stream& stream, const BlockMaskProblem& problem) {
  Session& session = StreamState::of(stream).session();
  const auto erased = kBlockMask.erase(problem);
  if (session.executables().find(stream.device(), kBlockMask, erased.bucket) != nullptr) return;
  session.record(erased);
  session.executables().insert(
      stream.device(), bucket_of(erased),
      {candidates(problem, {}).front(), std::make_unique<MaskPlan>(problem, false)});
}

constexpr OperationOf<BlockMaskProblem, kBlockMaskFields> kBlockMask{{
    .name = "block_mask",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

}  // namespace structjit::ops::attention
