#include <algorithm>
#include <limits>
#include <utility>

#include "attention/cuda/warpgroup/arguments.hpp"
#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "runtime/ops/attention/cuda/plan.hpp"

namespace structjit::ops::attention {

int WarpgroupShape::padded_dim(const AttentionProblem& bucket, WarpgroupPass pass) const {
  // Where warpgroups divide the columns of the queries' gradient, each takes a multiple of 32.
  const int shares = pass == WarpgroupPass::all_gradients ? std::max(rows() / step, 1) : 1;
  return static_cast<int>(round_up(bucket.head_dim, std::int64_t{32} * shares));
}

namespace {

int padded_value_dim(const AttentionProblem& bucket) {
  return static_cast<int>(round_up(bucket.value_dim(), 32));
}

}  // namespace

int WarpgroupShape::shared_bytes(const AttentionProblem& bucket, WarpgroupPass pass) const {
  const bool keeps_values = pass != WarpgroupPass::forward && pass != WarpgroupPass::values;
  const int dim = padded_dim(bucket, pass);
  const int value_dim = padded_value_dim(bucket);
  const int element = size_of(bucket.dtype());
  const int elements = tile_stages * rows() * (dim + (keeps_values ? value_dim : 0)) +
                       step * (stages * dim + v_or_do_stages(bucket, pass) * value_dim);
  const int bias =
      has_bias_tiles(bucket) ? stages * step * rows() * size_of(bucket.bias_dtype()) : 0;
  const int shares = pass == WarpgroupPass::all_gradients
                         ? step * (2 * rows() * element + dim * size_of(DType::f32))
                         : 0;
  const int lse_delta =
      pass >= WarpgroupPass::values ? stages * step * int{sizeof(kernels::LseDelta)} : 0;
  return elements * element + bias + shares + lse_delta + kernels::kWarpgroupBookkeepingBytes;
}

namespace {

using kernels::AttentionArguments;
using kernels::HeadTensor;
using kernels::WarpgroupArguments;

class WarpgroupPlan final : public CudaPlan {
 public:
  WarpgroupPlan(const AttentionProblem& bucket, const Config& config, const Target& target)
      : CudaPlan(bucket, config, target), dynamic_scheduler_(config["tickets"] != 0) {
    if (!bucket.backward) {
      of_queries_ = add_pass(WarpgroupPass::forward, config, "", "attention");
    } else if (config.kernel == "wgmma") {
      of_queries_ =
          add_pass(WarpgroupPass::queries, config, "query_", "attention_backward_queries");
      of_keys_ = add_pass(key_pass_for(bucket), config, "key_", "attention_backward_keys");
      if (of_keys_.kind == WarpgroupPass::keys)
        of_values_ = add_pass(WarpgroupPass::values, config, "value_", "attention_backward_values");
    } else {
      of_keys_ = add_pass(WarpgroupPass::all_gradients, config, "key_", "attention_backward");
      round_ = add(row_source_for(bucket).instantiate(
          "attention/cuda/warpgroup/dq_accumulator.hpp", "ConvertDq", "attention_backward_round",
          kernels::kDqAccumRows * static_cast<int>(bucket.head_dim / kernels::kDqAccumColumns)));
    }
  }

 private:
  struct Pass {
    WarpgroupPass kind;
    WarpgroupShape shape;
    std::size_t kernel;
  };

  Pass add_pass(WarpgroupPass kind, const Config& config, std::string_view prefix,
                std::string_view name) {
    const auto number = [&](std::string_view parameter) {
      return config[concat(prefix, parameter)];
    };
    const WarpgroupShape shape{number("groups"), number("step"), number("tile_stages"),
                               number("stages"), number("blocks")};
    const bool forward = kind == WarpgroupPass::forward;

    // A lone warpgroup has no one to trade registers with.
    const int producer_registers = shape.warpgroups == 1 ? 0 : shape.warpgroups == 2 ? 40 : 32;
    KernelInstance kernel =
        cuda_source()
            .flag("kBackward", !forward)
            .flag("kKvResident", kind >= WarpgroupPass::values)
            .flag("kAccumulatesDq", kind == WarpgroupPass::all_gradients)
            .number("kPaddedDim", shape.padded_dim(bucket(), kind))
            .number("kPaddedValueDim", padded_value_dim(bucket()))
            .number("kPageRun", bucket().page_run)
            .flag("kBiasTiles", has_bias_tiles(bucket()))
            .flag("kGradResident", !forward && kind != WarpgroupPass::values)
            .flag("kGradValues",
                  kind == WarpgroupPass::values || kind >= WarpgroupPass::keys_and_values)
            .number("kWarpgroups", shape.warpgroups)
            .number("kStep", shape.step)
            .number("kResidentStages", shape.tile_stages)
            .number("kKOrQStages", shape.stages)
            .number("kVOrDoStages", shape.v_or_do_stages(bucket(), kind))
            .number("kOccupancy", shape.blocks)
            .number("kProducerRegisters", producer_registers)
            .instantiate(forward ? "attention/cuda/warpgroup/forward.hpp"
                                 : "attention/cuda/warpgroup/backward.hpp",
                         forward ? "WarpgroupForward" : "WarpgroupBackward", name,
                         128 * shape.warpgroups + (producer_registers > 0 ? 128 : 32));
    kernel.dynamic_shared_bytes = shape.shared_bytes(bucket(), kind);
    return {kind, shape, add(std::move(kernel))};
  }

  [[nodiscard]] TileLimits limits_of(const Pass& pass) const {
    return CudaPlan::limits_of(pass.shape.rows(), 1, pass.shape.blocks);
  }

  [[nodiscard]] TileLimits forward_limits() const override { return limits_of(of_queries_); }

  void forward(const AttentionArguments& arguments, Launcher& launcher) const override {
    launch(of_queries_, arguments, {}, launcher);
  }

  void backward(AttentionArguments& arguments, Launcher& launcher) const override {
    if (of_keys_.kind == WarpgroupPass::all_gradients) {
      backward_summed(arguments, launcher);
      return;
    }
    arguments.order = order_queries(bucket(), arguments, limits_of(of_queries_));
    if (arguments.grad_q.data != nullptr) {
      launch(of_queries_, arguments, {}, launcher);
    } else {
      preprocess(arguments, launcher);
    }
    const bool apart = of_keys_.kind == WarpgroupPass::keys;
    const bool of_values = arguments.grad_v.data != nullptr;
    const bool of_keys = needs_key_kernel(arguments) || (of_values && !apart);
    // Both passes have as many rows.
    launch_keys(arguments, limits_of(of_keys_), launcher, [&](const AttentionArguments& own) {
      if (of_keys) launch(of_keys_, own, {}, launcher);
      if (of_values && apart) launch(of_values_, own, {}, launcher);
    });
  }

  void backward_summed(AttentionArguments& arguments, Launcher& launcher) const {
    preprocess(arguments, launcher);
    const int dim = of_keys_.shape.padded_dim(bucket(), of_keys_.kind);
    HeadTensor sums = scratch_rows(launcher, arguments.batch, arguments.heads, arguments.queries,
                                   dim, sizeof(float));
    const std::int64_t count =
        std::max(arguments.batch * sums.batch_stride, arguments.heads * sums.head_stride);
    launcher.fill(sums.data, 0, count * size_of(DType::f32));
    sums.token_stride = kernels::kDqAccumColumns;
    sums.stride = sums.token_stride * arguments.queries.extent;
    // The sums of a query take as much of the cache as its two rows of input.
    TileLimits limits = limits_of(of_keys_);
    limits.cache_bytes /= 2;
    launch_keys(arguments, limits, launcher,
                [&](const AttentionArguments& own) { launch(of_keys_, own, sums, launcher); });
    if (arguments.grad_q.data == nullptr) return;
    arguments.order =
        order_rows(arguments.batch, arguments.heads, arguments.queries, kernels::kDqAccumRows);
    const WarpgroupArguments<AttentionArguments> rounding{{},    {},      arguments, false,
                                                          false, nullptr, sums};
    launcher.launch(round_, {arguments.order.blocks()}, &rounding);
  }

  /// A map has an extent of 1 along an axis that is broadcast.
  static TensorBox box_of(const HeadTensor& tensor, std::array<std::int64_t, 4> extents, int length,
                          int lines) {
    TensorBox box{tensor.data, 4,
                  extents,     {tensor.token_stride, tensor.head_stride, tensor.batch_stride},
                  length,      lines};
    for (std::size_t axis = 0; axis < box.strides.size(); ++axis) {
      if (box.strides[axis] != 0) continue;
      box.strides[axis] = round_up(extents[0], kHeadDimStep);
      box.extents[axis + 1] = 1;
    }
    return box;
  }

  /// Columns, tokens, heads and sequences. A pool's pages stand for sequences.
  [[nodiscard]] std::array<std::int64_t, 4> extents_of(const AttentionArguments& call, bool of_keys,
                                                       bool of_values, bool kv_resident) const {
    const std::int64_t width = of_values ? bucket().value_dim() : bucket().head_dim;
    if (!of_keys) return {width, call.queries.extent, call.heads, call.batch};
    const std::int64_t heads = call.heads / call.group / (kv_resident ? call.replicas : 1);
    if (!bucket().is_paged()) return {width, call.keys.extent, heads, call.batch};
    return {width, call.page_table.page_size, heads, call.page_table.pool_pages};
  }

  /// Returns false if TMA cannot describe one of them.
  bool describe_tensors(const Pass& pass, const AttentionArguments& call,
                        kernels::TensorMap (&maps)[2][2], Launcher& launcher) const {
    const bool kv_resident = pass.kind >= WarpgroupPass::values;
    const int run = bucket().is_paged() ? static_cast<int>(bucket().page_run) : bucket().block();
    const int piece = run == 0 ? pass.shape.step : std::min(pass.shape.step, run);
    const auto describe = [&](HeadTensor tensor, bool of_keys, bool of_values) {
      auto extents = extents_of(call, of_keys, of_values, kv_resident);
      if (tensor.data == nullptr || (extents[1] > 1 && tensor.token_stride == 0)) return false;
      const int lines = of_keys == kv_resident ? pass.shape.rows() : piece;
      if (bucket().lengths == Lengths::packed && !(of_keys && bucket().is_paged())) {
        // See TileLoader::kRagged.
        if (extents[1] < lines) return false;
        tensor.batch_stride = tensor.token_stride;
        extents[3] = std::exchange(extents[1], lines) - lines + 1;
      }
      const int dim =
          of_values ? padded_value_dim(bucket()) : pass.shape.padded_dim(bucket(), pass.kind);
      launcher.describe(box_of(tensor, extents, dim % 64 == 0 ? 64 : 32, lines),
                        maps[of_keys ? 1 : 0][of_values ? 1 : 0]);
      return true;
    };
    return describe(call.q, false, false) && describe(call.k, true, false) &&
           describe(call.v, true, true) &&
           (pass.kind == WarpgroupPass::forward || describe(call.grad_out, false, true));
  }

  /// The same. A map's elements are of two bytes, so it takes booleans in pairs.
  bool describe_bias(const Pass& pass, const AttentionArguments& call, kernels::TensorMap& map,
                     Launcher& launcher) const {
    HeadTensor bias = call.bias;
    if (!has_bias_tiles(bucket()) || bias.token_stride == 0 ||
        !has_packed_rows(bias, bucket().bias_dtype(), kHeadDimStep) || bias.data == nullptr)
      return false;
    const int together = 2 / size_of(bucket().bias_dtype());
    for (kernels::i64* stride : {&bias.batch_stride, &bias.head_stride, &bias.token_stride})
      *stride /= together;
    const auto [queries, keys] = pass.kind >= WarpgroupPass::values
                                     ? std::pair(pass.shape.step, pass.shape.rows())
                                     : std::pair(pass.shape.rows(), pass.shape.step);
    launcher.describe(
        box_of(bias,
               {ceil_div(call.keys.extent, together), call.queries.extent, call.heads, call.batch},
               std::min(keys / together, 64), queries),
        map);
    return true;
  }

  void launch(const Pass& pass, const AttentionArguments& call, const HeadTensor& dq_accum,
              Launcher& launcher) const {
    with_functions(call,
                   [&](const auto& all) { this->launch_with(pass, all, dq_accum, launcher); });
  }

  template <class Attention>
  void launch_with(const Pass& pass, const Attention& call, const HeadTensor& dq_accum,
                   Launcher& launcher) const {
    const std::int64_t tiles = call.order.blocks();
    if (tiles == 0) return;
    WarpgroupArguments<Attention> arguments{{}, {}, call, false, true, nullptr, dq_accum};
    arguments.has_maps = describe_tensors(pass, call, arguments.maps, launcher);
    arguments.has_bias_map = describe_bias(pass, call, arguments.bias_map, launcher);

    const std::int64_t resident = multiprocessors() * pass.shape.blocks;
    if (is_scheduled(bucket())) {
      arguments.tile_counter = call.work.count + 1;
    } else if (dynamic_scheduler_ && tiles > resident) {
      arguments.tile_counter = static_cast<kernels::u32*>(launcher.scratch(sizeof(kernels::u32)));
      launcher.fill(arguments.tile_counter, 0, sizeof(kernels::u32));
    }
    // Too many tiles to number become too many blocks, which the Launcher reports.
    launcher.launch(pass.kernel,
                    {tiles > std::numeric_limits<int>::max() ? tiles : std::min(tiles, resident)},
                    &arguments);
  }

  bool dynamic_scheduler_;
  Pass of_queries_{};
  Pass of_keys_{};
  Pass of_values_{};
  std::size_t round_ = 0;
};

}  // namespace

std::unique_ptr<const Plan> warpgroup_plan(const AttentionProblem& bucket, const Config& config,
                                           const Target& target) {
  return std::make_unique<WarpgroupPlan>(bucket, config, target);
}

}  // namespace structjit::ops::attention
