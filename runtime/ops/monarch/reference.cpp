#include <algorithm>
#include <cmath>

#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/trial_data.hpp"
#include "runtime/ops/monarch/schema.hpp"

// The references are the definitions, for a few elements.
namespace structjit::ops::monarch {
namespace {

using kernels::Matrices;
using kernels::Matrix;
using std::int64_t;

/// The inputs of a call, with everything dense. A block-diagonal matrix never reads `second`.
struct Reference {
  BlockProblem shape;
  Trial::Input x;
  Trial::Input first;
  Trial::Input second;
  Trial::Input grad_y;

  [[nodiscard]] Exact middle(int64_t row, int64_t feature) const {
    const int64_t start = row * shape.in_features() + feature / shape.outputs * shape.inputs;
    Exact sum = 0;
    for (int64_t t = 0; t < shape.inputs; ++t)
      sum += first[feature * shape.inputs + t] * x[start + t];
    return sum;
  }

  [[nodiscard]] Exact second_weight(int64_t block, int64_t output, int64_t input) const {
    return second[(block * shape.second_outputs + output) * shape.second_inputs() + input];
  }

  [[nodiscard]] Exact y(int64_t row, int64_t feature) const {
    if (!shape.monarch) return middle(row, feature);
    const int64_t blocks = shape.second_blocks;
    const int64_t block = feature % blocks;
    Exact sum = 0;
    for (int64_t i = 0; i < shape.second_inputs(); ++i)
      sum += second_weight(block, feature / blocks, i) * middle(row, i * blocks + block);
    return sum;
  }

  [[nodiscard]] Exact grad_middle(int64_t row, int64_t feature) const {
    const int64_t start = row * shape.out_features();
    if (!shape.monarch) return grad_y[start + feature];
    const int64_t blocks = shape.second_blocks;
    const int64_t block = feature % blocks;
    Exact sum = 0;
    for (int64_t c = 0; c < shape.second_outputs; ++c)
      sum +=
          std::conj(second_weight(block, c, feature / blocks)) * grad_y[start + c * blocks + block];
    return sum;
  }

  [[nodiscard]] Exact grad_x(int64_t row, int64_t feature) const {
    Exact sum = 0;
    for (int64_t a = 0; a < shape.outputs; ++a) {
      const int64_t middle = feature / shape.inputs * shape.outputs + a;
      sum += std::conj(first[middle * shape.inputs + feature % shape.inputs]) *
             grad_middle(row, middle);
    }
    return sum;
  }

  /// The weights that make one feature share their costly term, so each gives a few samples.
  void expect_grad_first(Trial::Output& output, int64_t feature) const {
    std::vector<Exact> gradients(shape.rows);
    for (int64_t row = 0; row < shape.rows; ++row) gradients[row] = grad_middle(row, feature);
    for (const int64_t t : spread(8, shape.inputs)) {
      const int64_t input = feature / shape.outputs * shape.inputs + t;
      Exact sum = 0;
      for (int64_t row = 0; row < shape.rows; ++row)
        sum += gradients[row] * std::conj(x[row * shape.in_features() + input]);
      output.expected.emplace_back(feature * shape.inputs + t, sum);
    }
  }

  void expect_grad_second(Trial::Output& output, int64_t feature) const {
    const int64_t blocks = shape.second_blocks;
    const int64_t block = feature % blocks;
    std::vector<Exact> inputs(shape.rows);
    for (int64_t row = 0; row < shape.rows; ++row) inputs[row] = middle(row, feature);
    for (const int64_t c : spread(8, shape.second_outputs)) {
      Exact sum = 0;
      for (int64_t row = 0; row < shape.rows; ++row)
        sum += grad_y[row * shape.out_features() + c * blocks + block] * std::conj(inputs[row]);
      output.expected.emplace_back(
          (block * shape.second_outputs + c) * shape.second_inputs() + feature / blocks, sum);
    }
  }
};

Matrix dense_data(const void* data, int64_t rows, int64_t features) {
  return {const_cast<void*>(data), rows, features, features, 1};
}

Matrices dense_weights(const void* data, int64_t blocks, int64_t outputs, int64_t inputs) {
  return {dense_data(data, outputs, inputs), blocks, outputs * inputs};
}

}  // namespace

std::shared_ptr<const void> set_up_trial(const BlockProblem& problem, Trial& trial) {
  BlockProblem own = problem;
  const int64_t middle = own.middle_features();
  const int64_t widest = std::max({own.in_features(), middle, own.out_features()});
  own.rows = std::clamp<int64_t>(max_trial_elements(trial.device()) / widest, 1,
                                 std::max<int64_t>(own.rows, 1));
  const int64_t second_size = own.monarch ? middle * own.second_outputs : 1;
  // Scaled so that no sum leaves the range of f16.
  const auto input = [&](int64_t count, int64_t terms) {
    const double scale = 1 / std::sqrt(static_cast<double>(terms));
    return trial.input(own.dtype, count,
                       [&](std::mt19937_64& random) { return scale * draw_data(random); });
  };
  const Reference reference{own, input(own.rows * own.in_features(), 1),
                            input(middle * own.inputs, own.inputs),
                            input(second_size, own.second_inputs()),
                            input(own.backward ? own.rows * own.out_features() : 1, 1)};
  const auto first = [&](const void* data) {
    return dense_weights(data, own.blocks, own.outputs, own.inputs);
  };
  const auto second = [&](const void* data) {
    return dense_weights(data, own.second_blocks, own.second_outputs, own.second_inputs());
  };
  auto call = std::make_shared<BlockCall>(
      BlockCall{dense_data(reference.x.data, own.rows, own.in_features()),
                first(reference.first.data),
                second(reference.second.data),
                dense_data(reference.grad_y.data, own.rows, own.out_features()),
                {}});

  const int64_t features = own.backward ? own.in_features() : own.out_features();
  Trial::Output& result =
      trial.output(own.backward ? "grad_x" : "y", own.dtype, own.rows * features);
  const int64_t samples =
      std::clamp<int64_t>((1 << 24) / static_cast<int64_t>(own.weights()) * own.blocks, 16, 64);
  for (const int64_t at : spread(samples, result.count)) {
    result.expected.emplace_back(at, own.backward ? reference.grad_x(at / features, at % features)
                                                  : reference.y(at / features, at % features));
  }
  if (!own.backward) {
    call->y.data = result.data;
    return common::finish_trial(trial, kBlockdiagMultiply.erase(problem), *call, result,
                                common::Epilogue(own.epilogue, trial, own.rows, features));
  }
  call->grad_x = dense_data(result.data, own.rows, features);
  Trial::Output& grad_first = trial.output("grad_w1", own.dtype, middle * own.inputs);
  call->grad_first = first(grad_first.data);
  for (const int64_t feature : spread(2, middle)) reference.expect_grad_first(grad_first, feature);
  if (!own.monarch) return call;
  Trial::Output& grad_second = trial.output("grad_w2", own.dtype, second_size);
  call->grad_second = second(grad_second.data);
  for (const int64_t feature : spread(2, middle))
    reference.expect_grad_second(grad_second, feature);
  return call;
}

}  // namespace structjit::ops::monarch
