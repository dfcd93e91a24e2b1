// Both passes as a few batched products.
//
// What lies between a Monarch matrix's factors is kept feature by feature. The permutation between
// them is then only a choice of strides.

#include "runtime/core/arithmetic.hpp"
#include "runtime/ops/monarch/multiplier.hpp"
#include "runtime/ops/monarch/operation.hpp"

namespace structjit::monarch {
namespace {

using kernels::Matrices;
using kernels::Matrix;
using enum ProductShape::Along;

constexpr std::int64_t kBatch = ProductShape::kBatch;

/// Otherwise the CPU takes the second factor's interleaved features one at a time.
bool transposes_on_cpu(const BlockProblem& bucket) {
  constexpr std::int64_t kFewRows = 8;
  return bucket.second_blocks > 1 && bucket.rows > kFewRows;
}

/// An odd number of cache lines, so that a tile's lines are aligned and share no set of the cache.
std::int64_t cpu_pitch(std::int64_t rows, int element_bytes) {
  const std::int64_t line = 64 / element_bytes;
  return rows <= line ? rows : (ceil_div(rows, line) | 1) * line;
}

class ProductPlan : public Plan {
 protected:
  ProductPlan(const BlockProblem& bucket, Config config, Target target)
      : bucket_(bucket), config_(std::move(config)), target_(std::move(target)) {}

  Multiplier multiplier(const ProductShape& shape) {
    return {shape, bucket_.dtype, config_, target_,
            [this](Kernel kernel) { return add(std::move(kernel)); }};
  }

  std::optional<Staging> staging() {
    if (target_.kind == DeviceKind::cuda)
      return Staging{add(staging_kernel(bucket_.dtype)), bucket_.dtype};
    if (!transposes_on_cpu(bucket_)) return {};
    return Staging{add(cpu_staging_kernel(bucket_.dtype, target_)), bucket_.dtype};
  }

  /// Scratch with the rows of `like`, and any more that fill a pack.
  Matrix by_features(Launcher& launcher, const Matrix& like, std::int64_t features) const {
    const int size = size_of(bucket_.dtype);
    const std::int64_t rows =
        round_up(like.rows, config_.kernel == "strided" ? 1 : kPackBytes / size);
    const std::int64_t pitch = target_.kind == DeviceKind::cpu ? cpu_pitch(rows, size) : rows;
    return {launcher.scratch(pitch * features * size), rows, features, 1, pitch};
  }

  [[nodiscard]] Matrices first_inputs(const Matrix& data) const {
    return in_runs(data, bucket_.blocks, bucket_.inputs);
  }
  [[nodiscard]] Matrices first_outputs(const Matrix& data) const {
    return in_runs(data, bucket_.blocks, bucket_.outputs);
  }
  [[nodiscard]] Matrices second_inputs(const Matrix& data) const {
    return in_turns(data, bucket_.second_blocks, bucket_.second_inputs());
  }
  [[nodiscard]] Matrices second_outputs(const Matrix& data) const {
    return in_turns(data, bucket_.second_blocks, bucket_.second_outputs);
  }

  BlockProblem bucket_;

 private:
  Config config_;
  Target target_;
};

class BlockdiagPlan final : public ProductPlan {
 public:
  BlockdiagPlan(const BlockProblem& bucket, const Config& config, const Target& target)
      : ProductPlan(bucket, config, target),
        product_(multiplier({kBatch, depth, bucket.outputs, depth, bucket.inputs})) {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const BlockCall*>(operands);
    product_.issue(launcher, {first_inputs(call.x), call.first, first_outputs(call.y),
                              first_outputs(call.bias)});
  }

 private:
  Multiplier product_;
};

/// All of a block-diagonal matrix's backward pass, and the end of a Monarch matrix's.
class BackwardPlan : public ProductPlan {
 public:
  BackwardPlan(const BlockProblem& bucket, const Config& config, const Target& target)
      : ProductPlan(bucket, config, target),
        of_first_(multiplier(
            {bucket.outputs, bucket.monarch ? depth : extent, bucket.inputs, extent, kBatch})),
        of_x_(multiplier(
            {kBatch, bucket.monarch ? extent : depth, bucket.inputs, extent, bucket.outputs})) {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const BlockCall*>(operands);
    through_first(launcher, call, call.y);
  }

 protected:
  void through_first(Launcher& launcher, const BlockCall& call, const Matrix& gradient) const {
    if (call.grad_first) {
      of_first_.issue(launcher, {.left = first_outputs(gradient).each_transposed(),
                                 .right = first_inputs(call.x).each_transposed(),
                                 .result = *call.grad_first,
                                 .conjugates_right = true});
    }
    if (call.grad_x) {
      of_x_.issue(launcher, {.left = first_outputs(gradient),
                             .right = call.first.each_transposed(),
                             .result = first_inputs(*call.grad_x),
                             .conjugates_right = true});
    }
  }

 private:
  Multiplier of_first_;
  Multiplier of_x_;
};

/// How many of the second factor's blocks one kernel can interleave as it stores. 0 if it cannot.
int series_for(const BlockProblem& bucket, const Config& config, const Target& target) {
  const std::int64_t blocks = bucket.second_blocks;
  if (target.kind == DeviceKind::cpu) return transposes_on_cpu(bucket) ? 0 : 1;
  if (blocks == 1) return 1;
  if (config.kernel != "wgmma" || config["interleaves"] == 0) return 0;
  if (blocks == 2 || blocks == 4) return static_cast<int>(blocks);
  return blocks % 8 == 0 ? 8 : 0;
}

class MonarchPlan final : public ProductPlan {
 public:
  MonarchPlan(const BlockProblem& bucket, const Config& config, const Target& target)
      : ProductPlan(bucket, config, target),
        series_(series_for(bucket, config, target)),
        first_(multiplier({bucket.outputs, depth, kBatch, depth, bucket.inputs})),
        second_(multiplier(series_ > 0 ? ProductShape{kBatch, extent, bucket.second_outputs, depth,
                                                      bucket.second_inputs(), series_}
                                       : ProductShape{bucket.second_outputs, depth, kBatch, extent,
                                                      bucket.second_inputs()})),
        staging_(staging()) {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const BlockCall*>(operands);
    const Matrix middle = by_features(launcher, call.x, bucket_.middle_features());
    first_.issue(launcher,
                 {call.first, first_inputs(call.x), first_outputs(middle).each_transposed()});

    const Matrices bias = second_outputs(call.bias);
    if (series_ == 0) {
      const Matrix y = by_features(launcher, call.x, bucket_.out_features());
      second_.issue(launcher, {call.second, second_inputs(middle),
                               second_outputs(y).each_transposed(), bias.each_transposed()});
      staging_->copy(launcher, y, call.y);
    } else {
      const Matrices y = series_ > 1 ? staging_->output(launcher, call.y) : call.y;
      second_.issue(launcher, {second_inputs(middle), call.second, second_outputs(y), bias});
      if (series_ > 1) staging_->finish(launcher, y, call.y);
    }
  }

 private:
  int series_;
  Multiplier first_;
  Multiplier second_;
  std::optional<Staging> staging_;
};

class MonarchBackwardPlan final : public BackwardPlan {
 public:
  MonarchBackwardPlan(const BlockProblem& bucket, const Config& config, const Target& target)
      : BackwardPlan(bucket, config, target),
        first_(multiplier({bucket.outputs, depth, kBatch, depth, bucket.inputs})),
        of_second_(
            multiplier({bucket.second_outputs, depth, bucket.second_inputs(), depth, kBatch})),
        of_middle_(
            multiplier({bucket.second_inputs(), extent, kBatch, extent, bucket.second_outputs})),
        staging_(staging()) {}

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const BlockCall*>(operands);
    Matrix gradient = call.y;
    if (staging_) {
      gradient = by_features(launcher, call.y, bucket_.out_features());
      staging_->copy(launcher, call.y, gradient);
    }
    // It holds the first factor's result, and then that result's gradient.
    const Matrix middle = by_features(launcher, call.x, bucket_.middle_features());
    if (call.grad_second) {
      first_.issue(launcher,
                   {call.first, first_inputs(call.x), first_outputs(middle).each_transposed()});
      of_second_.issue(launcher, {.left = second_outputs(gradient).each_transposed(),
                                  .right = second_inputs(middle).each_transposed(),
                                  .result = *call.grad_second,
                                  .conjugates_right = true});
    }
    if (!call.grad_first && !call.grad_x) return;
    of_middle_.issue(launcher, {.left = call.second.each_transposed(),
                                .right = second_outputs(gradient),
                                .result = second_inputs(middle).each_transposed(),
                                .conjugates_left = true});
    through_first(launcher, call, middle);
  }

 private:
  Multiplier first_;
  Multiplier of_second_;
  Multiplier of_middle_;
  std::optional<Staging> staging_;
};

}  // namespace

std::unique_ptr<const Plan> product_plan(const BlockProblem& bucket, const Config& config,
                                         const Target& target) {
  if (!bucket.monarch && !bucket.backward)
    return std::make_unique<BlockdiagPlan>(bucket, config, target);
  if (!bucket.monarch) return std::make_unique<BackwardPlan>(bucket, config, target);
  if (!bucket.backward) return std::make_unique<MonarchPlan>(bucket, config, target);
  return std::make_unique<MonarchBackwardPlan>(bucket, config, target);
}

}  // namespace structjit::monarch
