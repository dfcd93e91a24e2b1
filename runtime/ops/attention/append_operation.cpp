// append_to_pages: writes new tokens' keys and values into a paged KV cache.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "runtime/engine/call.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/attention/rowwise.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::attention {
namespace {

using namespace parameters;
using kernels::AppendArguments;
using kernels::StridedTensor;

DType stored_type(const AppendProblem& problem) {
  return problem.fp8 ? DType::e4m3 : dtype_of_rows(problem.type);
}

class AppendPlan final : public Plan {
 public:
  AppendPlan(const AppendProblem& bucket, const Target& target)
      : is_cpu_(target.kind == DeviceKind::cpu) {
    add(rowwise_kernel(KernelSource().type("Stored", stored_type(bucket)), bucket.type,
                       bucket.unaligned, target, "attention/rowwise/append.hpp", "AppendToPages",
                       "append_to_pages"));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& arguments = *static_cast<const AppendArguments*>(operands);
    // A call that is only prepared reads no tensor.
    if (is_cpu_ && !launcher.is_rehearsal()) check_slots(arguments);
    launcher.launch(0, grid_of_rows(arguments.rows), operands);
  }

 private:
  static void check_slots(const AppendArguments& arguments) {
    for (std::int64_t token = 0; token < arguments.rows / arguments.heads; ++token) {
      const int slot = arguments.slots[token * arguments.slot_stride];
      if (slot < arguments.capacity) continue;
      fail(ErrorCode::invalid_argument, "slots[", token, "] is ", slot, ", but k_pages has only ",
           arguments.capacity, " slots");
    }
  }

  bool is_cpu_;
};

std::vector<Config> candidates(const AppendProblem& /*bucket*/, const Target& /*target*/) {
  return {{"rows"}};
}

std::unique_ptr<const Plan> plan(const AppendProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  return std::make_unique<AppendPlan>(bucket, target);
}

double bytes_moved(const AppendProblem& problem) {
  return static_cast<double>(problem.elements) *
         (size_of(dtype_of_rows(problem.type)) + size_of(stored_type(problem)));
}

/// Keys alone, which fill a pool from its last slot to its first.
std::shared_ptr<const void> set_up_trial(const AppendProblem& problem, Trial& trial) {
  constexpr std::int64_t kPageSize = 16;
  const std::int64_t width = problem.unaligned ? 127 : 128;
  const std::int64_t tokens = round_up(
      ceil_div(std::clamp<std::int64_t>(problem.elements, 1, max_trial_elements(trial.device())),
               width),
      kPageSize);
  const float scale = problem.fp8 ? 0.25F : 1;
  std::vector<std::int32_t> slots(static_cast<std::size_t>(tokens));
  std::iota(slots.rbegin(), slots.rend(), 0);
  const Trial::Input k = trial.input(dtype_of_rows(problem.type), tokens * width, draw_data);
  Trial::Output& pages = trial.output("k_pages", stored_type(problem), tokens * width);
  for (const std::int64_t at : spread(64, tokens * width)) {
    const std::int64_t token = tokens - 1 - at / width;
    pages.expected.emplace_back(at, k[token * width + at % width] / double{scale});
  }
  const auto rows = [&](const void* data) {
    return StridedTensor{const_cast<void*>(data), {kPageSize * width, width, 0, 1}};
  };
  return std::make_shared<AppendArguments>(
      AppendArguments{{{rows(pages.data), rows(k.data), width, scale}, {}},
                      trial.indices(slots),
                      1,
                      tokens,
                      1,
                      kPageSize,
                      tokens});
}

constexpr std::array kParameters{in_place("k_pages").of(Holds::any),
                                 in_place("v_pages").of(Holds::any).optional(),
                                 input("k"),
                                 input("v").optional(),
                                 indices("slots"),
                                 real("k_scale").optional(),
                                 real("v_scale").optional()};

using Arguments = Args<kParameters>;

void check_tensors(const Arguments& args) {
  const Argument& pages = args["k_pages"];
  const Argument& k = args["k"];
  const Argument& v = args["v"];
  if (args.has("v_pages") != args.has("v"))
    fail(ErrorCode::invalid_argument, "v_pages and v must come together, or both be left out");
  if (pages.dtype != k.dtype && pages.dtype != DType::e4m3) {
    fail(ErrorCode::invalid_type, "k_pages is ", pages.dtype, ", but must be ", k.dtype,
         " like k, or e4m3");
  }
  check_dtype(args["v_pages"], pages);
  for (const Argument* pool : {&pages, &args["v_pages"]}) {
    if (!*pool || pool->rank() == 4) continue;
    fail(ErrorCode::invalid_argument, pool->name, " has shape ", *pool->shape,
         ", but needs [pages, page size, key heads, d]");
  }
  if (args["slots"].rank() != 1) {
    fail(ErrorCode::invalid_argument, "slots has shape ", *args["slots"].shape,
         ", but needs [tokens]");
  }
  const std::int64_t tokens = args["slots"].extent(0);
  check_shape(k, {tokens, pages.extent(2), pages.extent(3)},
              "a token for each of slots, with the heads and the width of k_pages");
  if (!v) return;
  const std::int64_t width = args["v_pages"].extent(3);
  check_shape(args["v_pages"], with_extent(pages, 3, width), "that of k_pages but for the width");
  check_shape(v, with_extent(k, 2, width), "that of k, with the width of v_pages");
}

AppendArguments::Pool pool_of(const Argument& pages, const Argument& rows, std::string_view name,
                              std::optional<double> given) {
  using Limits = std::numeric_limits<float>;
  const double scale = given.value_or(1);
  if (scale != 1 && !pages)
    fail(ErrorCode::invalid_argument, name, " is ", scale, ", but there are no values to append");
  if (scale != 1 && pages.dtype != DType::e4m3)
    fail(ErrorCode::invalid_argument, name, " is ", scale, ", but only pages of e4m3 have a scale");
  if (std::isnan(scale) || scale < Limits::min() || scale > Limits::max()) {
    fail(ErrorCode::invalid_argument, name, " is ", scale,
         ", but must be positive, and in the normal range of a float");
  }
  if (!pages) return {};
  const auto strided = [](const Argument& tensor) {
    StridedTensor own{const_cast<void*>(tensor.data), {}};
    for (int axis = 0; axis < kernels::kAxes; ++axis)
      own.strides[axis] = broadcast_stride(tensor, axis, kernels::kAxes);
    return own;
  };
  return {strided(pages), strided(rows), pages.extent(3), static_cast<float>(scale)};
}

void run(const Call& call) {
  const Arguments args(call);
  check_tensors(args);
  const Argument& pages = args["k_pages"];
  const Argument& slots = args["slots"];
  const AppendArguments arguments{
      {pool_of(pages, args["k"], "k_scale", args.find<double>("k_scale")),
       pool_of(args["v_pages"], args["v"], "v_scale", args.find<double>("v_scale"))},
      static_cast<const int*>(slots.data),
      broadcast_stride(slots, 0, 1),
      slots.extent(0) * pages.extent(2),
      pages.extent(2),
      pages.extent(1),
      pages.extent(0) * pages.extent(1)};
  const std::int64_t elements =
      arguments.rows * (arguments.pools[0].width + arguments.pools[1].width);
  if (elements == 0) return;
  const bool aligned = moves_in_packs(pages) && moves_in_packs(args["v_pages"]) &&
                       moves_in_packs(args["k"]) && moves_in_packs(args["v"]);
  const AppendProblem problem{row_type_of(call.dtype()), pages.dtype == DType::e4m3, !aligned,
                              elements};
  execute(call.stream(), kAppendToPages.erase(problem), &arguments);
}

}  // namespace

constexpr Schema kAppendToPagesSchema{"append_to_pages", kSingleOrHalf, kParameters, run};

constexpr OperationOf<AppendProblem, kAppendFields> kAppendToPages{{
    .name = "append_to_pages",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

}  // namespace structjit::ops::attention
