// Both passes under a GPU's Config "strided", in one launch for each factor.

#include "core/arithmetic.hpp"
#include "runtime/ops/monarch/cuda/strided_products.hpp"
#include "runtime/ops/monarch/products.hpp"
#include "runtime/ops/monarch/schema.hpp"

namespace structjit::ops::monarch {
namespace {

using kernels::Matrix;

class StridedPlan final : public Plan {
 public:
  StridedPlan(const BlockProblem& bucket, const Config& config, const Target& target)
      : bucket_(bucket),
        transposes_(bucket.monarch && config["interleaves"] == 0),
        staging_{add(staging_kernel(bucket.dtype)), bucket.dtype} {
    const auto add_launch = [&](std::initializer_list<ProductShape> shapes) {
      launches_.emplace_back(shapes, bucket, config, target,
                             [this](Kernel kernel) { return add(std::move(kernel)); });
    };
    const ProductShapes shapes(bucket, transposes_);
    if (!bucket.monarch && !bucket.backward) {
      add_launch({shapes.first_by_rows});
    } else if (!bucket.monarch) {
      add_launch({shapes.of_first, shapes.of_x});
    } else if (!bucket.backward) {
      add_launch({shapes.first_by_features});
      add_launch({transposes_ ? shapes.second_by_features : shapes.second_by_rows});
    } else {
      add_launch({shapes.first_by_features, shapes.of_middle});
      add_launch({shapes.of_second, shapes.of_first, shapes.of_x});
    }
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const BlockCall*>(operands);
    const Products products{bucket_, call};
    if (!bucket_.monarch && !bucket_.backward) {
      launches_[0].issue(launcher, {products.first_by_rows()});
    } else if (!bucket_.monarch) {
      launches_[0].issue(launcher, {products.of_first(call.y), products.of_x(call.y)});
    } else if (!bucket_.backward) {
      monarch_forward(launcher, call);
    } else {
      monarch_backward(launcher, call);
    }
  }

 private:
  void monarch_forward(Launcher& launcher, const BlockCall& call) const {
    const Products products{bucket_, call};
    const Matrix middle = by_features(launcher, call.x.rows, bucket_.middle_features());
    launches_[0].issue(launcher, {products.first_by_features(middle)});
    if (transposes_) {
      const Matrix y = by_features(launcher, call.x.rows, bucket_.out_features());
      launches_[1].issue(launcher, {products.second_by_features(middle, y)});
      staging_.copy(launcher, y, call.y);
    } else {
      launches_[1].issue(launcher, {products.second_by_rows(middle, call.y)});
    }
  }

  void monarch_backward(Launcher& launcher, const BlockCall& call) const {
    const Products products{bucket_, call};
    Matrix grad_y = call.y;
    if (transposes_) {
      grad_y = by_features(launcher, call.y.rows, bucket_.out_features());
      staging_.copy(launcher, call.y, grad_y);
    }
    Matrix middle{};
    std::optional<kernels::ProductArguments> middle_again;
    if (call.grad_second) {
      middle = by_features(launcher, call.x.rows, bucket_.middle_features());
      middle_again = products.first_by_features(middle);
    }
    Matrix grad_middle{};
    std::optional<kernels::ProductArguments> of_middle;
    if (call.grad_first || call.grad_x) {
      grad_middle = by_features(launcher, call.x.rows, bucket_.middle_features());
      of_middle = products.of_middle(grad_y, grad_middle);
    }
    launches_[0].issue(launcher, {middle_again, of_middle});
    launches_[1].issue(launcher, {products.of_second(grad_y, middle),
                                  products.of_first(grad_middle), products.of_x(grad_middle)});
  }

  /// Each feature starts on a sector.
  Matrix by_features(Launcher& launcher, std::int64_t rows, std::int64_t features) const {
    constexpr int kSectorBytes = 32;
    const int size = size_of(bucket_.dtype);
    const std::int64_t pitch = round_up(rows, kSectorBytes / size);
    return {launcher.scratch(pitch * features * size), rows, features, 1, pitch};
  }

  BlockProblem bucket_;
  bool transposes_;
  Staging staging_;
  std::vector<StridedProducts> launches_;
};

}  // namespace

std::unique_ptr<const Plan> strided_plan(const BlockProblem& bucket, const Config& config,
                                         const Target& target) {
  return std::make_unique<StridedPlan>(bucket, config, target);
}

}  // namespace structjit::ops::monarch
