#include "runtime/ops/attention/reference.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "runtime/ops/attention/mask_layout.hpp"

namespace structjit::ops::attention {
namespace {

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

}  // namespace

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

}  // namespace structjit::ops::attention
