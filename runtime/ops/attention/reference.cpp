#include <algorithm>
#include <cmath>
#include <deque>
#include <optional>
#include <ranges>

#include "core/arithmetic.hpp"
#include "runtime/engine/call.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/attention/mask_layout.hpp"
#include "runtime/ops/attention/schema.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::attention {
namespace {

using detail::Arg;

/// One row of a tensor of queries or of keys.
struct Place {
  std::int64_t batch;
  std::int64_t head;
  std::int64_t token;
};

/// The inputs of a trial, and plain float64 loops over them. A window is causal, and a block mask
/// is shared.
///
/// Going backward, `out` and `lse` are made up too. The pass is a plain function of them, so a
/// key's gradient needs no forward pass over all the queries.
struct Reference {
  AttentionProblem problem;
  double scale;
  double softcap;
  Trial::Input q{};
  Trial::Input k{};
  Trial::Input v{};
  Trial::Input slopes{};
  detail::HostBlockMask mask{};
  Trial::Input out{};
  Trial::Input lse{};
  Trial::Input grad_out{};
  Trial::Input grad_lse{};

  [[nodiscard]] std::int64_t heads() const { return problem.key_heads * problem.group; }
  [[nodiscard]] std::int64_t keys_of(std::int64_t batch) const;

  // Each adds the expected values of one row.
  void expect_forward(Place query, Trial::Output& result, Trial::Output& result_lse) const;
  void expect_of_query(Place query, Trial::Output& grad_q) const;
  void expect_of_key(Place key, Trial::Output& grad_k, Trial::Output& grad_v) const;
};

/// A sum of rows of `head_dim` elements.
class RowSum {
 public:
  explicit RowSum(const Reference& call) : sums_(static_cast<std::size_t>(call.problem.head_dim)) {}

  void add(double factor, const Trial::Input& rows, std::int64_t row) {
    std::int64_t at = row * std::ssize(sums_);
    for (double& sum : sums_) sum += factor * rows[at++].real();
  }

  void expect(Trial::Output& output, std::int64_t row, double factor = 1) const {
    std::int64_t at = row * std::ssize(sums_);
    for (const double sum : sums_) output.expected.emplace_back(at++, factor * sum);
  }

 private:
  std::vector<double> sums_;
};

std::int64_t row_of(const Reference& call, Place place, std::int64_t heads, std::int64_t length) {
  return call.problem.lengths == Lengths::packed
             ? (place.batch * length + place.token) * heads + place.head
             : (place.batch * heads + place.head) * length + place.token;
}

std::int64_t query_row(const Reference& call, Place query) {
  return row_of(call, query, call.heads(), call.problem.queries);
}

std::int64_t key_row(const Reference& call, Place query, std::int64_t key) {
  return row_of(call, {query.batch, query.head / call.problem.group, key}, call.problem.key_heads,
                call.problem.keys);
}

double dot(const Reference& call, const Trial::Input& a, std::int64_t a_row, const Trial::Input& b,
           std::int64_t b_row) {
  const std::int64_t d = call.problem.head_dim;
  double sum = 0;
  for (std::int64_t i = 0; i < d; ++i) sum += a[a_row * d + i].real() * b[b_row * d + i].real();
  return sum;
}

bool is_kept(const detail::HostBlockMask& mask, std::int64_t query, std::int64_t key) {
  const std::int32_t* span = mask.lists.data() + query / mask.layout.block * 2;
  const std::int32_t* kept = mask.lists.data() + spans_size(mask.layout) + span[0];
  return std::binary_search(kept, kept + span[1], key / mask.layout.block);
}

struct Score {
  double value;
  double slope;  ///< Its derivative by the dot product.
};

/// Nothing if the query does not see the key.
std::optional<Score> score(const Reference& call, Place query, std::int64_t key) {
  const AttentionProblem& problem = call.problem;
  const std::int64_t keys = call.keys_of(query.batch);
  const std::int64_t behind = query.token + keys - problem.queries - key;
  if (key >= keys || (problem.band != BandKind::full && behind < 0) ||
      (problem.band == BandKind::window && behind >= problem.visible) ||
      (problem.block() != 0 && !is_kept(call.mask, query.token, key))) {
    return {};
  }
  const double product =
      dot(call, call.q, query_row(call, query), call.k, key_row(call, query, key));
  Score result{call.scale * product, call.scale};
  if (problem.softcap) {
    const double capped = std::tanh(result.value / call.softcap);
    result = {call.softcap * capped, call.scale * (1 - capped * capped)};
  }
  if (problem.alibi) {
    result.value -= call.slopes[query.head].real() * static_cast<double>(std::abs(behind));
  }
  return result;
}

/// The weight of a key, and the gradient of its dot product.
std::pair<double, double> differentiate(const Reference& call, Place query, std::int64_t key,
                                        Score seen) {
  const std::int64_t row = query_row(call, query);
  const double weight = std::exp(seen.value - call.lse[row].real());
  const double delta = dot(call, call.grad_out, row, call.out, row) - call.grad_lse[row].real();
  const double grad_weight = dot(call, call.grad_out, row, call.v, key_row(call, query, key));
  return {weight, weight * seen.slope * (grad_weight - delta)};
}

std::int64_t Reference::keys_of(std::int64_t batch) const {
  const bool shorter = problem.lengths == Lengths::key_lengths;
  return problem.keys - (shorter ? (batch + 1) * 37 % (problem.keys / 8 + 1) : 0);
}

void Reference::expect_forward(Place query, Trial::Output& result,
                               Trial::Output& result_lse) const {
  RowSum sum(*this);
  double total = 0;
  for (std::int64_t key = 0; key < problem.keys; ++key) {
    if (const auto seen = score(*this, query, key)) {
      total += std::exp(seen->value);
      sum.add(std::exp(seen->value), v, key_row(*this, query, key));
    }
  }
  sum.expect(result, query_row(*this, query), total > 0 ? 1 / total : 0);
  // A bf16 kernel's tanh is as coarse as its data, which the float log-sum-exp would show.
  const bool coarse = problem.softcap && problem.precision == Precision::bf16;
  if (total > 0 && !coarse)
    result_lse.expected.emplace_back(query_row(*this, query), std::log(total));
}

void Reference::expect_of_query(Place query, Trial::Output& grad_q) const {
  RowSum sum(*this);
  for (std::int64_t key = 0; key < problem.keys; ++key) {
    if (const auto seen = score(*this, query, key)) {
      sum.add(differentiate(*this, query, key, *seen).second, k, key_row(*this, query, key));
    }
  }
  sum.expect(grad_q, query_row(*this, query));
}

void Reference::expect_of_key(Place key, Trial::Output& grad_k, Trial::Output& grad_v) const {
  RowSum key_sum(*this);
  RowSum value_sum(*this);
  for (std::int64_t i = 0; i < problem.group * problem.queries; ++i) {
    const Place query{key.batch, key.head * problem.group + i / problem.queries,
                      i % problem.queries};
    if (const auto seen = score(*this, query, key.token)) {
      const auto [weight, gradient] = differentiate(*this, query, key.token, *seen);
      key_sum.add(gradient, q, query_row(*this, query));
      value_sum.add(weight, grad_out, query_row(*this, query));
    }
  }
  const std::int64_t row = row_of(*this, key, problem.key_heads, problem.keys);
  key_sum.expect(grad_k, row);
  value_sum.expect(grad_v, row);
}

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

/// Makes the blocks on the diagonal partial, with all their bits set. The CPU asks the function.
void add_partial_blocks(detail::HostBlockMask& mask, const AttentionProblem& problem) {
  auto& [layout, lists] = mask;
  layout.queries = problem.queries;
  layout.keys = problem.keys;
  const std::size_t size = lists.size() + partial_size(layout);
  for (std::int64_t row = 0; row < layout.query_blocks; ++row) {
    for (std::int64_t column = 0; column < layout.key_blocks; ++column)
      lists.push_back(
          column - row == layout.key_blocks - layout.query_blocks ? 0 : kernels::kNotPartial);
  }
  lists.resize(size, -1);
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
        given_(problem),
        score_mod_("score_mod", problem.score_mod, trial),
        mask_mod_("mask_mod", problem.mask_mod, trial),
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

  AttentionCall forward() {
    Trial::Output& out = output_rows("out", query_shape_);
    Trial::Output& lse = trial_.output("lse", DType::f32, query_rows_ * lse_parts());
    for (const Place query : samples(call_.heads(), problem_.queries)) {
      call_.expect_forward(query, out, lse);
    }
    AttentionCall call = forward_call(out.data, lse.data);
    if (call.functions) expect_first_choice(call, {&out, &lse});
    return call;
  }

  AttentionCall backward() {
    call_.out = draw_rows(query_shape_);
    call_.grad_out = draw_rows(query_shape_);
    call_.lse = draw_between(query_rows_ * lse_parts(), 7, 8);  // Above every score.
    call_.grad_lse = draw_between(query_rows_ * lse_parts(), -1, 1);
    Trial::Output& grad_q = output_rows("grad_q", query_shape_);
    Trial::Output& grad_k = output_rows("grad_k", key_shape_);
    Trial::Output& grad_v = output_rows("grad_v", key_shape_);
    for (const Place query : samples(call_.heads(), problem_.queries)) {
      call_.expect_of_query(query, grad_q);
    }
    for (const Place key : samples(problem_.key_heads, problem_.keys)) {
      call_.expect_of_key(key, grad_k, grad_v);
    }
    AttentionCall call =
        arguments("attention_backward", {score_mod_.args()[1],
                                         {"grad_out", rows(call_.grad_out.data, query_shape_)},
                                         {"out", rows(call_.out.data, query_shape_)},
                                         {"lse", numbers(call_.lse.data)},
                                         {"grad_lse", numbers(call_.grad_lse.data)},
                                         {"grad_q", rows(grad_q.data, query_shape_)},
                                         {"grad_k", rows(grad_k.data, key_shape_)},
                                         {"grad_v", rows(grad_v.data, key_shape_)}});
    if (!call.functions) return call;
    // Nothing bounds a user's scores, so the log-sum-exp must be their own.
    const AttentionCall before = forward_call(call_.out.data, call_.lse.data);
    AttentionProblem of_forward = given_;
    of_forward.backward = of_forward.repeatable = false;
    of_forward.score_mod = before.problem.score_mod;
    trial_.run_first_choice(kAttention.erase(of_forward), &before);
    expect_first_choice(call, {&grad_q, &grad_k, &grad_v});
    return call;
  }

 private:
  AttentionCall forward_call(const void* out, const void* lse) {
    return arguments("attention", {{"out", rows(out, query_shape_)}, {"lse", numbers(lse)}});
  }

  /// The plain reference knows nothing of a user's functions, so it only picks the elements.
  void expect_first_choice(const AttentionCall& call,
                           std::initializer_list<Trial::Output*> outputs) {
    trial_.run_first_choice(kAttention.erase(given_), &call);
    for (Trial::Output* output : outputs) {
      const auto indices = std::views::keys(output->expected);
      trial_.expect_as_is(*output, {indices.begin(), indices.end()});
    }
  }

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
    Dims shape =
        is_packed() ? Dims{heads, query_shape_[0]} : Dims{problem_.batch, heads, problem_.queries};
    Dims strides = is_packed() ? Dims{1, heads} : contiguous_strides(shape);
    if (lse_parts() == 2) {
      shape.push_back(2);
      strides.push_back(query_rows_);
    }
    return {trial_.device(), DType::f32, data, shape, strides};
  }

  /// The remainders come after all the values.
  [[nodiscard]] int lse_parts() const { return problem_.score_mod != nullptr ? 2 : 1; }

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

  /// `own` are what only this pass takes.
  AttentionCall arguments(std::string_view pass, std::initializer_list<Arg> own) {
    std::deque<TensorView<const void>> views;
    std::vector<Arg> args = own;
    const auto add = [&](const char* name, const TensorView<const void>& view) {
      args.emplace_back(name, views.emplace_back(view));
    };
    add("q", rows(call_.q.data, query_shape_));
    add("k", rows(call_.k.data, key_shape_));
    add("v", rows(call_.v.data, key_shape_));
    args.insert(args.end(), {{"causal", problem_.band != BandKind::full},
                             {"scale", call_.scale},
                             {"softcap", call_.softcap}});
    if (problem_.band == BandKind::window) args.emplace_back("window_left", problem_.visible - 1);
    if (problem_.alibi)
      add("alibi_slopes", {trial_.device(), DType::f32, call_.slopes.data, {call_.heads()}, {1}});
    args.insert(args.end(), {score_mod_.args()[0], mask_mod_.args()[0]});
    detail::HostBlockMask mask = call_.mask;
    if (problem_.mask_mod != nullptr) add_partial_blocks(mask, problem_);
    if (problem_.block() != 0) {
      add("mask_lists", integers(mask.lists));
      args.emplace_back("mask_layout", detail::integers_of(mask.layout));
    }
    if (is_packed()) {
      add("query_offsets", offsets(problem_.queries));
      add("key_offsets", offsets(problem_.keys));
      args.insert(args.end(),
                  {{"max_query_length", problem_.queries}, {"max_key_length", problem_.keys}});
    } else if (problem_.lengths == Lengths::key_lengths) {
      add("key_lengths",
          tabulate(problem_.batch, [&](std::int64_t n) { return call_.keys_of(n); }));
    }
    const Arg all = Arg::group(args);
    return describe(Call(function_named(pass), trial_.device(), {&all.c, 1}));
  }

  Trial& trial_;
  AttentionProblem given_;
  common::MadeUpFunction score_mod_;
  common::MadeUpFunction mask_mod_;
  Reference call_;
  const AttentionProblem& problem_ = call_.problem;
  Dims query_shape_;
  Dims key_shape_;
  std::int64_t query_rows_;
};

}  // namespace

std::shared_ptr<const void> set_up_trial(const AttentionProblem& problem, Trial& trial) {
  AttentionTrial call(problem, trial);
  return std::make_shared<AttentionCall>(problem.backward ? call.backward() : call.forward());
}

}  // namespace structjit::ops::attention
