#include <algorithm>
#include <limits>

#include "attention/cuda/groups/arguments.hpp"
#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "runtime/ops/attention/cuda/group_tier.hpp"
#include "runtime/ops/attention/cuda/plan.hpp"

namespace structjit::ops::attention {

int GroupShape::padded_dim(const AttentionProblem& bucket, GroupPass pass) const {
  // Where groups divide the columns of the queries' gradient, each takes a multiple of 32.
  const int shares = pass == GroupPass::all_gradients ? std::max(rows() / step, 1) : 1;
  return static_cast<int>(round_up(bucket.head_dim, std::int64_t{32} * shares));
}

int GroupShape::shared_bytes(const AttentionProblem& bucket, GroupPass pass) const {
  const int owned =
      tile_stages * rows() * (pass == GroupPass::forward || pass == GroupPass::values ? 1 : 2);
  const int tokens = owned + (stages + second_stages(pass)) * step;
  const int dim = padded_dim(bucket, pass);
  const int element = size_of(bucket.dtype());
  const int shares = pass == GroupPass::all_gradients
                         ? step * (2 * rows() * element + dim * size_of(DType::f32))
                         : 0;
  const int terms = pass >= GroupPass::values ? stages * step * int{sizeof(kernels::RowTerms)} : 0;
  return tokens * dim * element + shares + terms + kernels::kGroupBookkeepingBytes;
}

namespace {

using kernels::AttentionArguments;
using kernels::GroupArguments;
using kernels::HeadTensor;

class GroupPlan final : public CudaPlan {
 public:
  GroupPlan(const AttentionProblem& bucket, const Config& config, const Target& target)
      : CudaPlan(bucket, target, bucket.backward ? 0 : config["split"]),
        multiprocessors_(target.multiprocessors),
        tickets_(config["tickets"] != 0) {
    if (!bucket.backward) {
      of_queries_ = add_pass(GroupPass::forward, config, "", "attention");
    } else if (config.kernel == "wgmma") {
      of_queries_ = add_pass(GroupPass::queries, config, "query_", "attention_backward_queries");
      of_keys_ = add_pass(key_pass_for(bucket), config, "key_", "attention_backward_keys");
      if (of_keys_.kind == GroupPass::keys)
        of_values_ = add_pass(GroupPass::values, config, "value_", "attention_backward_values");
    } else {
      of_keys_ = add_pass(GroupPass::all_gradients, config, "key_", "attention_backward");
      round_ = add(row_source_for(bucket).instantiate(
          "attention/cuda/groups/round_sums.hpp", "RoundSums", "attention_backward_round",
          kernels::kSummedRows *
              static_cast<int>(ceil_div(bucket.head_dim, kernels::kSummedColumns))));
    }
  }

 private:
  struct Pass {
    GroupPass kind;
    GroupShape shape;
    std::size_t kernel;
  };

  Pass add_pass(GroupPass kind, const Config& config, std::string_view prefix,
                std::string_view name) {
    const auto number = [&](std::string_view parameter) {
      return config[concat(prefix, parameter)];
    };
    const GroupShape shape{number("groups"), number("step"), number("tile_stages"),
                           number("stages"), number("blocks")};
    const bool forward = kind == GroupPass::forward;

    // A lone group has no one to trade registers with.
    const int feeder_registers = shape.groups == 1 ? 0 : shape.groups == 2 ? 40 : 32;
    Kernel kernel =
        source_for(bucket())
            .flag("kBackward", !forward)
            .flag("kOwnsKeys", kind >= GroupPass::values)
            .flag("kSumsQueries", kind == GroupPass::all_gradients)
            .number("kPaddedDim", shape.padded_dim(bucket(), kind))
            .flag("kGradOwn", !forward && kind != GroupPass::values)
            .flag("kGradValues", kind == GroupPass::values || kind >= GroupPass::keys_and_values)
            .number("kWarpgroups", shape.groups)
            .number("kStep", shape.step)
            .number("kOwnedStages", shape.tile_stages)
            .number("kFirstStages", shape.stages)
            .number("kSecondStages", shape.second_stages(kind))
            .number("kOccupancy", shape.blocks)
            .number("kFeederRegisters", feeder_registers)
            .instantiate(forward ? "attention/cuda/groups/forward.hpp"
                                 : "attention/cuda/groups/backward.hpp",
                         forward ? "ForwardByGroups" : "BackwardByGroups", name,
                         128 * shape.groups + (feeder_registers > 0 ? 128 : 32));
    kernel.dynamic_shared_bytes = shape.shared_bytes(bucket(), kind);
    return {kind, shape, add(std::move(kernel))};
  }

  [[nodiscard]] TileLimits limits_of(const Pass& pass) const {
    return {pass.shape.rows(), 1, cache_bytes()};
  }

  void forward(AttentionArguments& arguments, Launcher& launcher) const override {
    arguments.order = order_queries(bucket(), arguments, limits_of(of_queries_));
    split_keys(arguments, launcher);
    launch(of_queries_, arguments, {}, launcher);
  }

  void backward(AttentionArguments& arguments, Launcher& launcher) const override {
    if (of_keys_.kind == GroupPass::all_gradients) {
      backward_summed(arguments, launcher);
      return;
    }
    arguments.order = order_queries(bucket(), arguments, limits_of(of_queries_));
    if (arguments.grad_q.data != nullptr) {
      launch(of_queries_, arguments, {}, launcher);
    } else {
      find_terms(arguments, launcher);
    }
    const auto launch_keys = [&](const Pass& pass) {
      arguments.order = order_keys(bucket(), arguments, limits_of(pass));
      launch(pass, arguments, {}, launcher);
    };
    const bool apart = of_keys_.kind == GroupPass::keys;
    if (apart ? arguments.grad_k.data != nullptr : wants_key_gradients(arguments))
      launch_keys(of_keys_);
    if (apart && arguments.grad_v.data != nullptr) launch_keys(of_values_);
  }

  void backward_summed(AttentionArguments& arguments, Launcher& launcher) const {
    find_terms(arguments, launcher);
    const int dim = of_keys_.shape.padded_dim(bucket(), of_keys_.kind);
    HeadTensor sums = scratch_rows(launcher, arguments.batch, arguments.heads, arguments.queries,
                                   dim, sizeof(float));
    const std::int64_t count =
        std::max(arguments.batch * sums.batch_stride, arguments.heads * sums.head_stride);
    launcher.fill(sums.data, 0, count * size_of(DType::f32));
    sums.token_stride = kernels::kSummedColumns;
    sums.stride = sums.token_stride * arguments.queries.extent;
    // The sums of a query take as much of the cache as its two rows of input.
    TileLimits limits = limits_of(of_keys_);
    limits.cache_bytes /= 2;
    arguments.order = order_keys(bucket(), arguments, limits);
    launch(of_keys_, arguments, sums, launcher);
    if (arguments.grad_q.data == nullptr) return;
    arguments.order =
        order_rows(arguments.batch, arguments.heads, arguments.queries, kernels::kSummedRows);
    const GroupArguments rounding{{}, arguments, false, nullptr, sums};
    launcher.launch(round_, {arguments.order.blocks()}, &rounding);
  }

  void describe_tensors(const Pass& pass, GroupArguments& arguments, Launcher& launcher) const {
    const AttentionArguments& call = arguments.attention;
    const bool owns_keys = pass.kind >= GroupPass::values;
    const int piece =
        bucket().block() == 0 ? pass.shape.step : std::min(pass.shape.step, bucket().block());
    const int chunk = pass.shape.padded_dim(bucket(), pass.kind) % 64 == 0 ? 64 : 32;
    const auto describe = [&](const HeadTensor& tensor, bool of_keys, int which) {
      const bool owned = of_keys == owns_keys;
      const int tokens = (of_keys ? call.keys : call.queries).extent;
      arguments.has_maps &= tokens == 1 || (tokens > 1 && tensor.token_stride != 0);
      if (!arguments.has_maps) return;
      const auto extent = [](std::int64_t count, std::int64_t stride) {
        return stride == 0 ? 1 : count;
      };
      const auto usable = [&](std::int64_t stride) {
        return stride == 0 ? bucket().head_dim : stride;
      };
      launcher.describe(
          {.data = tensor.data,
           .rank = 4,
           .extents = {bucket().head_dim, tokens,
                       extent(of_keys ? call.heads / call.group : call.heads, tensor.head_stride),
                       extent(call.batch, tensor.batch_stride)},
           .strides = {usable(tensor.token_stride), usable(tensor.head_stride),
                       usable(tensor.batch_stride)},
           .length = chunk,
           .lines = owned ? pass.shape.rows() : piece},
          arguments.maps[of_keys ? 1 : 0][which]);
    };
    describe(call.q, false, 0);
    describe(call.k, true, 0);
    describe(call.v, true, 1);
    if (pass.kind != GroupPass::forward) describe(call.grad_out, false, 1);
  }

  void launch(const Pass& pass, const AttentionArguments& call, const HeadTensor& grad_q_sums,
              Launcher& launcher) const {
    const std::int64_t tiles = call.order.blocks();
    if (tiles == 0) return;
    GroupArguments arguments{{}, call, true, nullptr, grad_q_sums};
    describe_tensors(pass, arguments, launcher);

    const std::int64_t resident = multiprocessors_ * pass.shape.blocks;
    if (tickets_ && tiles > resident) {
      arguments.tickets = static_cast<kernels::u32*>(launcher.scratch(sizeof(kernels::u32)));
      launcher.fill(arguments.tickets, 0, sizeof(kernels::u32));
    }
    // With few tiles for each block, starting the longest first matters more than the cache.
    if (bucket().band == BandKind::causal && tiles <= 4 * resident)
      arguments.attention.order.section_stacks = call.order.stacks;
    // Too many tiles to number become too many blocks, which the Launcher reports.
    launcher.launch(pass.kernel,
                    {tiles > std::numeric_limits<int>::max() ? tiles : std::min(tiles, resident)},
                    &arguments);
  }

  std::int64_t multiprocessors_;
  bool tickets_;
  Pass of_queries_{};
  Pass of_keys_{};
  Pass of_values_{};
  std::size_t round_ = 0;
};

}  // namespace

std::unique_ptr<const Plan> group_plan(const AttentionProblem& bucket, const Config& config,
                                       const Target& target) {
  return std::make_unique<GroupPlan>(bucket, config, target);
}

}  // namespace structjit::ops::attention
