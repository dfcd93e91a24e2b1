#include "runtime/ops/attention/reference.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "attention/dropout.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::attention {
namespace {

/// The first `width` elements of a row of an input.
struct Row {
  const Trial::Input& input;
  std::int64_t start;
  std::int64_t width;

  double operator[](std::int64_t i) const { return input[start + i].real(); }
};

double dot(const Row& a, const Row& b) {
  double sum = 0;
  for (std::int64_t i = 0; i < a.width; ++i) sum += a[i] * b[i];
  return sum;
}

class RowSum {
 public:
  explicit RowSum(std::int64_t width) : sums_(static_cast<std::size_t>(width)) {}

  void add(double factor, const Row& row) {
    for (std::int64_t i = 0; double& sum : sums_) sum += factor * row[i++];
  }

  void expect(Trial::Output& output, std::int64_t row, double factor = 1) const {
    std::int64_t at = row * std::ssize(sums_);
    for (const double sum : sums_) output.expected.emplace_back(at++, factor * sum);
  }

 private:
  std::vector<double> sums_;
};

std::int64_t query_row(const Reference& call, Place query) {
  if (call.has_packed_queries())
    return (call.sequence(query.batch).offset + query.token) * call.heads() + query.head;
  return (query.batch * call.heads() + query.head) * call.problem.queries + query.token;
}

std::int64_t key_row(const Reference& call, Place key) {
  const AttentionProblem& problem = call.problem;
  if (!call.has_packed_queries())
    return (key.batch * problem.key_heads + key.head) * problem.keys + key.token;
  std::int64_t slot = key.batch * problem.keys + key.token;
  if (const std::int64_t size = problem.page_run; problem.is_paged())
    slot = call.page_table[static_cast<std::size_t>(slot / size)] * size + slot % size;
  return slot * problem.key_heads + key.head;
}

Row q_of(const Reference& call, Place query) {
  return {call.q, query_row(call, query) * call.problem.head_dim, call.problem.head_dim};
}

/// Of `out` or `grad_out`.
Row result_of(const Reference& call, const Trial::Input& input, Place query) {
  return {input, query_row(call, query) * call.problem.value_dim(), call.problem.value_dim()};
}

Row k_of(const Reference& call, Place query, std::int64_t key) {
  const std::int64_t row = key_row(call, {query.batch, query.head / call.problem.group, key});
  return {call.k, row * call.problem.head_dim, call.problem.head_dim};
}

Row v_of(const Reference& call, Place query, std::int64_t key) {
  const AttentionProblem& problem = call.problem;
  const std::int64_t row = key_row(call, {query.batch, query.head / problem.group, key});
  return {call.v, row * (problem.latent ? problem.head_dim : problem.value_dim()),
          problem.value_dim()};
}

std::int64_t bias_index(const Reference& call, Place query, std::int64_t key) {
  return (query.head % call.bias_heads * call.problem.queries + query.token) * call.problem.keys +
         key;
}

bool is_kept(const detail::HostBlockMask& mask, std::int64_t query, std::int64_t key) {
  const std::int32_t* span = mask.lists.data() + query / mask.layout.block * 2;
  const std::int32_t* kept = mask.lists.data() + spans_size(mask.layout) + span[0];
  return std::binary_search(kept, kept + span[1], key / mask.layout.block);
}

/// What a weight is multiplied by after the softmax.
double factor_of(const Reference& call, Place query, std::int64_t key) {
  using kernels::TokenHash;
  if (!call.problem.dropout) return call.out_scale;
  constexpr kernels::Dropout kDropout{nullptr,
                                      static_cast<kernels::u32>(Reference::kDropoutRate * 0x1p32)};
  const auto of_queries =
      TokenHash::of_queries(Reference::kDropoutSeed, query.batch, static_cast<int>(query.head));
  const auto of_keys = TokenHash::of_keys(Reference::kDropoutSeed);
  const bool is_dropped = !kernels::is_kept(kDropout, of_queries(static_cast<int>(query.token)),
                                            of_keys(static_cast<int>(key)));
  return is_dropped ? 0 : call.out_scale;
}

struct Score {
  double value;
  double slope;  ///< Its derivative by the dot product.
};

/// Nothing if the query does not see the key.
std::optional<Score> score(const Reference& call, Place query, std::int64_t key) {
  const AttentionProblem& problem = call.problem;
  const TrialSequence& own = call.sequence(query.batch);
  const std::int64_t behind = query.token + own.keys - own.queries - key;
  if (query.token >= own.queries || key < own.first_key || key >= own.keys ||
      (problem.band != BandKind::full && behind < 0) ||
      (problem.band == BandKind::window && behind >= problem.visible) ||
      (problem.block() != 0 && !is_kept(call.mask, query.token, key)) ||
      (problem.bias == BiasKind::boolean && call.bias[bias_index(call, query, key)].real() == 0)) {
    return {};
  }
  Score result{call.scale * dot(q_of(call, query), k_of(call, query, key)), call.scale};
  if (problem.softcap) {
    const double capped = std::tanh(result.value / call.softcap);
    result = {call.softcap * capped, call.scale * (1 - capped * capped)};
  }
  if (problem.alibi) {
    result.value -= call.slopes[query.head].real() * static_cast<double>(std::abs(behind));
  }
  if (problem.adds_bias()) result.value += call.bias[bias_index(call, query, key)].real();
  return result;
}

/// What the backward pass needs of a query.
struct QueryTerms {
  double lse;
  double delta;
};

QueryTerms terms_of(const Reference& call, Place query) {
  const std::int64_t at = query_row(call, query) * call.lse_parts();
  return {call.lse[at].real() + (call.lse_parts() == 2 ? call.lse[at + 1].real() : 0),
          dot(result_of(call, call.grad_out, query), result_of(call, call.out, query)) -
              call.grad_lse[at].real()};
}

/// The factor of a key's value, and the gradient of its score.
std::pair<double, double> differentiate(const Reference& call, Place query, std::int64_t key,
                                        Score seen) {
  const auto [lse, delta] = terms_of(call, query);
  const double weight = std::exp(seen.value - lse);
  const double factor = factor_of(call, query, key);
  const double grad_weight =
      factor * dot(result_of(call, call.grad_out, query), v_of(call, query, key));
  return {weight * factor, weight * (grad_weight - delta)};
}

}  // namespace

void Reference::expect_forward(Place query, Trial::Output& result,
                               Trial::Output& result_lse) const {
  RowSum sum(problem.value_dim());
  const bool has_sink = problem.sinks && query.token < sequence(query.batch).queries;
  double total = has_sink ? std::exp(sinks[query.head].real()) : 0;
  for (std::int64_t key = 0; key < problem.keys; ++key) {
    if (const auto seen = score(*this, query, key)) {
      total += std::exp(seen->value);
      sum.add(std::exp(seen->value) * factor_of(*this, query, key), v_of(*this, query, key));
    }
  }
  sum.expect(result, query_row(*this, query), total > 0 ? 1 / total : 0);
  if (total > 0 && !is_coarse())
    result_lse.expected.emplace_back(query_row(*this, query) * lse_parts(), std::log(total));
}

void Reference::expect_of_query(Place query, Trial::Output& grad_q) const {
  RowSum sum(problem.head_dim);
  for (std::int64_t key = 0; key < problem.keys; ++key) {
    if (const auto seen = score(*this, query, key))
      sum.add(differentiate(*this, query, key, *seen).second * seen->slope,
              k_of(*this, query, key));
  }
  sum.expect(grad_q, query_row(*this, query));
}

void Reference::expect_of_key(Place key, Trial::Output& grad_k, Trial::Output& grad_v) const {
  RowSum key_sum(problem.head_dim);
  RowSum value_sum(problem.value_dim());
  for (std::int64_t i = 0; i < problem.group * problem.queries; ++i) {
    const Place query{key.batch, key.head * problem.group + i / problem.queries,
                      i % problem.queries};
    if (const auto seen = score(*this, query, key.token)) {
      const auto [weight, gradient] = differentiate(*this, query, key.token, *seen);
      key_sum.add(gradient * seen->slope, q_of(*this, query));
      value_sum.add(weight, result_of(*this, grad_out, query));
    }
  }
  key_sum.expect(grad_k, key_row(*this, key));
  value_sum.expect(grad_v, key_row(*this, key));
}

void Reference::expect_of_bias(std::int64_t head, std::int64_t token,
                               Trial::Output& grad_bias) const {
  if (is_coarse() && grad_bias.dtype == DType::f32) return;
  // Those just behind the diagonal are seen under any band, unless a block mask drops them.
  constexpr std::int64_t kNearKeys = 4;
  const std::int64_t diagonal = token + sequence(0).keys - sequence(0).queries;
  std::set<std::int64_t> keys = spread(2, problem.keys);
  for (std::int64_t key = diagonal - kNearKeys + 1; key <= diagonal; ++key)
    keys.insert(std::clamp<std::int64_t>(key, 0, problem.keys - 1));
  for (const std::int64_t key : keys) {
    double sum = 0;
    for (std::int64_t i = head; i < problem.batch * heads(); i += bias_heads) {
      const Place query{i / heads(), i % heads(), token};
      if (const auto seen = score(*this, query, key))
        sum += differentiate(*this, query, key, *seen).second;
    }
    grad_bias.expected.emplace_back(bias_index(*this, {0, head, token}, key), sum);
  }
}

void Reference::expect_of_sink(std::int64_t head, Trial::Output& grad_sinks) const {
  double sum = 0;
  for (std::int64_t batch = 0; batch < problem.batch; ++batch) {
    for (std::int64_t token = 0; token < sequence(batch).queries; ++token) {
      const QueryTerms terms = terms_of(*this, {batch, head, token});
      sum -= std::exp(sinks[head].real() - terms.lse) * terms.delta;
    }
  }
  grad_sinks.expected.emplace_back(head, sum);
}

}  // namespace structjit::ops::attention
