#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/attention/call.hpp"
#include "runtime/ops/attention/mask_layout.hpp"
#include "runtime/ops/attention/reference.hpp"
#include "runtime/ops/attention/schema.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::attention {
namespace {

/// The reference follows this many tokens, each in this many heads.
constexpr std::int64_t kSampledTokens = 4;
constexpr std::int64_t kSampledHeads = 2;

/// A Problem like `problem` that takes no more than a fraction of a second.
AttentionProblem shrunk(AttentionProblem problem, Device device) {
  const auto real = [](std::int64_t count) { return static_cast<double>(count); };
  const bool gpu = device.kind == DeviceKind::cuda;
  const double most_products = std::exp2(!gpu ? 32 : is_16_bit(problem.dtype()) ? 42 : 37);
  const auto too_large = [&] {
    const double rows = real(problem.batch) * real(problem.key_heads) * real(problem.head_dim);
    const double queries = rows * real(problem.group) * real(problem.queries);
    // Decoding reads many keys for little work.
    return std::max(queries, rows * real(problem.keys) / 4) > real(max_trial_elements(device)) ||
           queries * real(problem.keys_seen()) > most_products;
  };
  const std::array counts{&problem.batch, &problem.key_heads, &problem.group};
  for (std::int64_t* count :
       {counts[0], counts[1], counts[2], &problem.queries, &problem.keys, &problem.visible}) {
    *count = std::max<std::int64_t>(*count, 1);
  }
  for (std::int64_t* count : counts) {
    while (*count > 1 && too_large()) *count = ceil_div(*count, 2);
  }
  while (too_large()) {
    for (std::int64_t* count : {&problem.queries, &problem.keys}) *count = ceil_div(*count, 2);
  }
  return problem;
}

/// The block at each row's diagonal, and others at random.
detail::HostBlockMask random_mask(const AttentionProblem& problem) {
  const int block = problem.block();
  const detail::BlockMaskLayout layout{1, 1, ceil_div(problem.queries, block),
                                       ceil_div(problem.keys, block), block};
  const std::int64_t count = ceil_div(problem.keys_seen(), block);
  std::uniform_int_distribution<std::int64_t> any_block(0, layout.key_blocks - 1);
  std::mt19937_64 random(1);  // NOLINT(cert-msc51-cpp): every trial is meant to be the same.
  return pack_lists(
      layout, [&](std::int64_t, std::int64_t row, std::vector<std::int32_t>& entries) {
        std::set kept{std::max<std::int64_t>(row + layout.key_blocks - layout.query_blocks, 0)};
        while (std::ssize(kept) < count) kept.insert(any_block(random));
        entries.insert(entries.end(), kept.begin(), kept.end());
      });
}

class AttentionTrial {
 public:
  /// The scale gives the scores a variance of 1.
  AttentionTrial(const AttentionProblem& problem, Trial& trial)
      : trial_(trial),
        call_{.problem = shrunk(problem, trial.device()),
              .scale = 3 / std::sqrt(static_cast<double>(problem.head_dim)),
              .softcap = problem.softcap ? 2.0 : 0.0},
        query_shape_(shape_of(call_.heads(), problem_.queries)),
        key_shape_(shape_of(problem_.key_heads, problem_.keys)),
        query_rows_(element_count(query_shape_) / problem_.head_dim) {
    call_.q = draw_rows(query_shape_);
    call_.k = draw_rows(key_shape_);
    call_.v = draw_rows(key_shape_);
    if (problem_.block() != 0) call_.mask = random_mask(problem_);
    if (problem_.alibi) {
      const auto farthest = static_cast<double>(std::max(problem_.queries, problem_.keys));
      call_.slopes = draw_between(call_.heads(), 0, 2 / farthest);
    }
  }

  kernels::AttentionArguments forward() {
    Trial::Output& out = output_rows("out", query_shape_);
    Trial::Output& lse = trial_.output("lse", DType::f32, query_rows_);
    for (const Place query : samples(call_.heads(), problem_.queries)) {
      call_.expect_forward(query, out, lse);
    }
    const detail::AttentionInputs given = inputs();
    const auto out_view = rows(out.data, query_shape_);
    const auto lse_view = numbers(lse.data);
    Tensors tensors(given);
    tensors.out = {"out", &out_view};
    tensors.lse = {"lse", &lse_view};
    return describe(tensors).arguments;
  }

  kernels::AttentionArguments backward() {
    call_.out = draw_rows(query_shape_);
    call_.grad_out = draw_rows(query_shape_);
    call_.lse = draw_between(query_rows_, 7, 8);  // Above every score.
    call_.grad_lse = draw_between(query_rows_, -1, 1);
    Trial::Output& grad_q = output_rows("grad_q", query_shape_);
    Trial::Output& grad_k = output_rows("grad_k", key_shape_);
    Trial::Output& grad_v = output_rows("grad_v", key_shape_);
    for (const Place query : samples(call_.heads(), problem_.queries)) {
      call_.expect_of_query(query, grad_q);
    }
    for (const Place key : samples(problem_.key_heads, problem_.keys)) {
      call_.expect_of_key(key, grad_k, grad_v);
    }
    const detail::AttentionBackwardTensors more{
        rows(call_.grad_out.data, query_shape_),
        rows(call_.out.data, query_shape_),
        numbers(call_.lse.data),
        numbers(call_.grad_lse.data),
        {rows(grad_q.data, query_shape_), rows(grad_k.data, key_shape_),
         rows(grad_v.data, key_shape_)}};
    return describe({inputs(), more}).arguments;
  }

 private:
  [[nodiscard]] bool is_packed() const { return problem_.lengths == Lengths::packed; }

  [[nodiscard]] Dims shape_of(std::int64_t heads, std::int64_t length) const {
    if (is_packed()) return {problem_.batch * length, heads, problem_.head_dim};
    return {problem_.batch, heads, length, problem_.head_dim};
  }

  [[nodiscard]] std::vector<Place> samples(std::int64_t heads, std::int64_t length) const {
    std::vector<Place> places;
    for (const std::int64_t head : spread(kSampledHeads, problem_.batch * heads)) {
      for (const std::int64_t token : spread(kSampledTokens, length)) {
        places.push_back({head / heads, head % heads, token});
      }
    }
    return places;
  }

  Trial::Input draw_rows(const Dims& shape) {
    return trial_.input(problem_.dtype(), element_count(shape), draw_data);
  }

  Trial::Input draw_between(std::int64_t count, double low, double high) {
    return trial_.input(DType::f32, count, [=](std::mt19937_64& random) {
      return std::uniform_real_distribution(low, high)(random);
    });
  }

  Trial::Output& output_rows(const char* name, const Dims& shape) {
    return trial_.output(name, problem_.dtype(), element_count(shape));
  }

  template <class Void>
  [[nodiscard]] TensorView<Void> rows(Void* data, const Dims& shape) const {
    return {trial_.device(), problem_.dtype(), data, shape, contiguous_strides(shape)};
  }

  /// One for each row of q, in the same order.
  [[nodiscard]] TensorView<const void> numbers(const void* data) const {
    const std::int64_t heads = call_.heads();
    if (is_packed())
      return {trial_.device(), DType::f32, data, {heads, query_shape_[0]}, {1, heads}};
    const Dims shape{problem_.batch, heads, problem_.queries};
    return {trial_.device(), DType::f32, data, shape, contiguous_strides(shape)};
  }

  TensorView<const void> integers(const std::vector<std::int32_t>& values) {
    return TensorView(trial_.device(), trial_.indices(values), {std::ssize(values)}).untyped();
  }

  TensorView<const void> tabulate(std::int64_t count, const auto& value_at) {
    std::vector<std::int32_t> values(static_cast<std::size_t>(count));
    std::ranges::generate(
        values, [&, n = 0]() mutable { return static_cast<std::int32_t>(value_at(n++)); });
    return integers(values);
  }

  TensorView<const void> offsets(std::int64_t length) {
    return tabulate(problem_.batch + 1, [&](std::int64_t n) { return n * length; });
  }

  detail::AttentionInputs inputs() {
    detail::AttentionInputs given{rows(call_.q.data, query_shape_), rows(call_.k.data, key_shape_),
                                  rows(call_.v.data, key_shape_)};
    given.causal = problem_.band != BandKind::full;
    if (problem_.band == BandKind::window) given.window.left = problem_.visible - 1;
    given.scale = call_.scale;
    given.softcap = call_.softcap;
    if (problem_.alibi) {
      given.alibi_slopes = {trial_.device(), DType::f32, call_.slopes.data, {call_.heads()}, {1}};
    }
    if (problem_.block() != 0) given.mask = {call_.mask.layout, integers(call_.mask.lists)};
    if (is_packed()) {
      given.query_offsets = offsets(problem_.queries);
      given.key_offsets = offsets(problem_.keys);
      given.max_query_length = problem_.queries;
      given.max_key_length = problem_.keys;
    } else if (problem_.lengths == Lengths::key_lengths) {
      given.key_lengths =
          tabulate(problem_.batch, [&](std::int64_t n) { return call_.keys_of(n); });
    }
    return given;
  }

  Trial& trial_;
  Reference call_;
  const AttentionProblem& problem_ = call_.problem;
  Dims query_shape_;
  Dims key_shape_;
  std::int64_t query_rows_;
};

}  // namespace

std::shared_ptr<const void> set_up_trial(const AttentionProblem& problem, Trial& trial) {
  AttentionTrial call(problem, trial);
  return std::make_shared<kernels::AttentionArguments>(problem.backward ? call.backward()
                                                                        : call.forward());
}

}  // namespace structjit::ops::attention
