#include "runtime/ops/fft/several_axes.hpp"

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "runtime/engine/engine.hpp"
#include "runtime/engine/recording.hpp"
#include "runtime/ops/fft/cuda/two_axes.hpp"

// The Configs. `whole` takes the batch through one axis after another. `pieces` takes about `kib`
// of it through all the axes, and then the next piece. With `thread_pieces`, each of the CPU's
// threads does that with pieces of its own. For a GPU's `fused`, see cuda/two_axes.hpp.
namespace structjit::ops::fft {
namespace {

using kernels::TransformKind;
using std::int64_t;

constexpr std::string_view kWhole = "whole";
constexpr std::string_view kPieces = "pieces";
constexpr std::string_view kThreadPieces = "thread_pieces";
constexpr int64_t kKibibyte = 1024;

std::span<const Pass> passes_of(const SeveralAxesCall& call) {
  return {call.passes.data(), call.count};
}

TensorView<void> scratch_tensor(Launcher& launcher, DType dtype, const Dims& shape) {
  check_extents("the tensor between two axes' transforms", shape);
  return {launcher.device(), dtype, launcher.scratch(element_count(shape) * size_of(dtype)), shape,
          contiguous_strides(shape)};
}

/// Calls `visit` with each Step from `from` to `output`. They work in the output where its shape
/// and type allow, and otherwise in scratch.
template <class Visit>
void for_each_step(Launcher& launcher, const SeveralAxesCall& call, TensorView<void> from,
                   const TensorView<void>& output, const Visit& visit) {
  const Launcher::Scope scope(launcher);
  const std::span<const Pass> passes = passes_of(call);
  const DType between = is_complex(from.dtype()) ? from.dtype() : output.dtype();
  for (const Pass& pass : passes) {
    Dims extents = from.shape();
    extents[pass.axis] = output.shape()[pass.axis];
    TensorView<void> to = output;
    if (&pass != &passes.back() && (extents != to.shape() || between != to.dtype())) {
      const bool is_in_place = &pass != &passes.front() && extents == from.shape();
      to = is_in_place ? from : scratch_tensor(launcher, between, extents);
    }
    const Argument target(call.adjoint ? "grad_x" : "y", &to);
    if (target.has_elements())
      visit(Step(pass, call.adjoint, {call.adjoint ? "grad_y" : "x", &from}, target));
    from = to;
  }
}

TensorView<void> items_of(const TensorView<void>& batch, int64_t first, int64_t count) {
  Dims shape = batch.shape();
  shape[0] = count;
  return {batch.device(), batch.dtype(),
          static_cast<char*>(batch.data()) + first * batch.strides()[0] * size_of(batch.dtype()),
          shape, batch.strides()};
}

template <class Visit>
void for_each_step_of_piece(Launcher& launcher, const SeveralAxesCall& call, int64_t first,
                            int64_t count, const Visit& visit) {
  for_each_step(launcher, call, items_of(call.input, first, count),
                items_of(call.output, first, count), [&](Step step) {
                  step.take_as_piece(count, call.batch_items);
                  visit(step);
                });
}

/// What one axis leaves for the next.
int64_t item_bytes(const SeveralAxesCall& call) {
  const auto bytes = [](const TensorView<void>& batch) {
    return element_count(batch.shape()) / batch.shape()[0] * size_of(batch.dtype());
  };
  return std::max(bytes(call.input), bytes(call.output));
}

class PiecesPlan final : public Plan {
 public:
  explicit PiecesPlan(const Config& config)
      : is_per_thread_(config.kernel == kThreadPieces),
        piece_bytes_(is_per_thread_ || config.kernel == kPieces ? config["kib"] * kKibibyte : 0) {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const SeveralAxesCall*>(operands);
    const int64_t items = call.input.shape()[0];
    const int64_t each = items_in_piece(call, launcher.threads());
    const int64_t pieces = ceil_div(items, each);
    const auto run_piece = [&](int64_t piece, Launcher& own) {
      // A recording counts each child once for the batch.
      std::optional<UncountedScope> uncounted;
      if (piece > 0) uncounted.emplace();
      for_each_step_of_piece(own, call, piece * each, std::min(each, items - piece * each),
                             [&](const Step& step) { step(own); });
    };
    if (is_per_thread_ && pieces > 1) {
      launcher.run_tasks(pieces, std::cref(run_piece));
      return;
    }
    for (int64_t piece = 0; piece < pieces; ++piece) {
      // Only a short last piece can need anything that the first does not.
      if (!launcher.is_rehearsal() || piece == 0 || (piece + 1) * each > items)
        run_piece(piece, launcher);
    }
  }

 private:
  [[nodiscard]] int64_t items_in_piece(const SeveralAxesCall& call, int threads) const {
    constexpr int64_t kLeastPiecesForThread = 4;
    const int64_t items = call.input.shape()[0];
    if (piece_bytes_ == 0) return items;
    const int64_t bytes = item_bytes(call);
    const int64_t fitting = std::clamp<int64_t>((piece_bytes_ + bytes / 2) / bytes, 1, items);
    if (!is_per_thread_ || threads == 1) return fitting;
    const int64_t each = std::clamp<int64_t>(items / (kLeastPiecesForThread * threads), 1, fitting);
    // If many threads would be idle during the last pieces, they do better to share each axis.
    const int64_t pieces = ceil_div(items, each);
    return round_up(pieces, threads) - pieces > pieces / kLeastPiecesForThread ? items : each;
  }

  bool is_per_thread_;
  int64_t piece_bytes_;  ///< 0 for the whole batch.
};

double item_bytes(const SeveralAxesProblem& problem) {
  double bytes = size_of(problem.dtype) * (problem.kind <= TransformKind::ifft ? 2 : 1);
  for (const int64_t extent : {problem.planes, problem.rows, problem.columns, problem.channels})
    bytes *= static_cast<double>(extent);
  return bytes;
}

double batch_bytes(const SeveralAxesProblem& problem) {
  return static_cast<double>(problem.items) * item_bytes(problem);
}

double bytes_moved(const SeveralAxesProblem& problem) { return 2 * batch_bytes(problem); }

Config in_pieces(std::string_view kernel, int kibibytes) {
  return {std::string(kernel), {{"kib", kibibytes}}};
}

std::vector<Config> gpu_pieces(const SeveralAxesProblem& bucket, const Target& target) {
  // A bucket's rows and columns are each up to twice those of its calls.
  constexpr double kRounding = 4;
  std::vector<Config> configs = fused_candidates(bucket, target);
  configs.push_back({std::string(kWhole)});
  if (configs.size() > 1) return configs;
  // A piece shares the L2 cache with its input. An H100 has 50 MB.
  for (const int mebibytes : {16, 8, 24}) {
    const auto bytes = static_cast<double>(mebibytes * kKibibyte * kKibibyte);
    if (batch_bytes(bucket) > 2 * bytes && item_bytes(bucket) <= kRounding * bytes)
      configs.push_back(in_pieces(kPieces, mebibytes << 10));
  }
  return configs;
}

std::vector<Config> cpu_pieces(const SeveralAxesProblem& bucket, const Target& /*target*/) {
  // A piece, its input and the kernels' own arrays fit in an L2 cache of 1 MB.
  constexpr int kForL2 = 256;
  constexpr int kForL3 = 8192;
  const double kibibytes = batch_bytes(bucket) / kKibibyte;
  std::vector<Config> configs;
  if (kibibytes > 8 * kForL2) configs.push_back(in_pieces(kThreadPieces, kForL2));
  configs.push_back({std::string(kWhole)});
  if (kibibytes > 2 * kForL3) configs.push_back(in_pieces(kPieces, kForL3));
  return configs;
}

std::unique_ptr<const Plan> plan(const SeveralAxesProblem& bucket, const Config& config,
                                 const Target& target) {
  if (config.kernel == kFused) return fused_plan(bucket, config, target);
  return std::make_unique<PiecesPlan>(config);
}

/// A workload that was recorded with a fused kernel lists no transform of one axis, but any other
/// Config and the fallback need them.
std::vector<Problem> children(const SeveralAxesProblem& bucket) {
  using enum TransformKind;
  if (!can_fuse(bucket)) return {};
  const TransformKind down = bucket.kind == fft || bucket.kind == rfft ? fft : ifft;
  const int64_t columns = bucket.kind <= ifft ? bucket.width : bucket.width / 2 + 1;
  return {
      kTransform.erase(
          {bucket.dtype, bucket.kind, false, bucket.width, false, bucket.items * bucket.height}),
      kTransform.erase({bucket.dtype, down, false, bucket.height, true, bucket.items * columns})};
}

std::optional<Generic> generic(const SeveralAxesProblem& problem) {
  if (problem.height * problem.width == 1) return {};
  SeveralAxesProblem any = problem;
  any.height = any.width = 1;
  // The sides are powers of two, so there are few kernels in any case.
  return Generic{kSeveralAxes.erase(any), SIZE_MAX};
}

/// Merges the axes before the transformed ones into the first, as far as both tensors allow.
/// Returns false if that gives no batch whose items lie apart in memory.
bool gather_batch(SeveralAxesCall& call) {
  const std::span<const Pass> passes = passes_of(call);
  const int first_transformed = std::ranges::min(passes, {}, &Pass::axis).axis;
  const std::array tensors{&call.input, &call.output};
  int64_t items = 1;
  int last = 0;  // The innermost of the merged axes.
  for (int axis = 0; axis < first_transformed; ++axis) {
    const int64_t extent = call.input.shape()[axis];
    if (extent == 1) continue;
    const auto merges = [&](const TensorView<void>* tensor) {
      return tensor->strides()[last] == extent * tensor->strides()[axis];
    };
    if (items > 1 && !std::ranges::all_of(tensors, merges)) break;
    items *= extent;
    last = axis;
  }
  const auto lies_apart = [&](const TensorView<void>* tensor) {
    const Dims& strides = tensor->strides();
    for (int axis = last + 1; axis < strides.size(); ++axis) {
      if (tensor->shape()[axis] > 1 && std::abs(strides[axis]) > std::abs(strides[last]))
        return false;
    }
    return true;
  };
  if (items == 1 || !std::ranges::all_of(tensors, lies_apart)) return false;
  for (TensorView<void>* tensor : tensors) {
    Dims shape = tensor->shape();
    Dims strides = tensor->strides();
    for (int axis = 0; axis <= last; ++axis) shape[axis] = axis == 0 ? items : 1;
    strides[0] = strides[last];
    *tensor = {tensor->device(), tensor->dtype(), tensor->data(), shape, strides};
  }
  call.batch_items = items;
  return true;
}

SeveralAxesProblem problem_of(const SeveralAxesCall& call) {
  SeveralAxesProblem problem{
      real_of(call.input.dtype()), TransformKind::fft, call.batch_items, 1, 1, 1, 1};
  int found = 0;
  for (int axis = call.input.shape().size() - 1; axis > 0; --axis) {
    const std::span<const Pass> passes = passes_of(call);
    const auto pass = std::ranges::find(passes, axis, &Pass::axis);
    if (pass == passes.end()) {
      problem.channels *= call.input.shape()[axis];
      continue;
    }
    // The real kinds come after the complex ones.
    problem.kind = std::max(problem.kind, pass->kernel_kind(call.adjoint));
    int64_t& length = found == 0 ? problem.columns : found == 1 ? problem.rows : problem.planes;
    length *= pass->n;
    ++found;
  }
  return problem;
}

SeveralAxesProblem specialized(const SeveralAxesProblem& problem, const SeveralAxesCall& call) {
  // A smaller batch stays in the L2 cache between two launches too.
  constexpr double kLeastBytesWorthFusing = 32 << 20;
  const auto is_side = [](int64_t n) {
    return n <= kLongestFusedSide && n == ceil_power_of_two(n);
  };
  if (call.input.device().kind != DeviceKind::cuda || !is_side(problem.rows) ||
      !is_side(problem.columns) || batch_bytes(problem) < kLeastBytesWorthFusing)
    return problem;
  SeveralAxesProblem fixed = problem;
  fixed.height = problem.rows;
  fixed.width = problem.columns;
  return can_fuse(fixed) && has_plain_images(call, problem) ? fixed : problem;
}

}  // namespace

void transform_axes(const Stream& stream, std::span<const Pass> passes, bool adjoint,
                    const Argument& input, const Argument& output) {
  SeveralAxesCall call{
      .input = input.view(), .output = output.view(), .count = passes.size(), .adjoint = adjoint};
  std::ranges::copy(passes, call.passes.begin());
  // Type 1 cuts each axis' signals into groups of its own.
  if (passes.size() == 1 || passes.front().transform.is_type1 || !input.has_elements() ||
      !output.has_elements() || !gather_batch(call)) {
    execute(stream, [&](Launcher& launcher) {
      for_each_step(launcher, call, call.input, call.output,
                    [&](const Step& step) { step(launcher); });
    });
    return;
  }
  const SeveralAxesProblem problem = specialized(problem_of(call), call);
  execute(stream, [&](Launcher& launcher) {
    // The children are served first, or their searches would use up the time of this one's.
    // A fused kernel has none.
    if (launcher.is_rehearsal() && problem.height == 1) {
      for_each_step_of_piece(launcher, call, 0, 1, [&](const Step& step) {
        launcher.require(kTransform.erase(step.problem(launcher.device())));
      });
    }
    launcher.run(kSeveralAxes.erase(problem), &call);
  });
}

constexpr OperationOf<SeveralAxesProblem, kSeveralAxesFields> kSeveralAxes{{
    .name = "fftn",
    .cuda = {gpu_pieces, plan},
    .cpu = {cpu_pieces, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .generic = generic,
    .children = children,
}};

}  // namespace structjit::ops::fft
