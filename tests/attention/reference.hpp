#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <vector>

// Attention for one query in float64, straight from its definition.
namespace structjit::testing {

struct SeenKey {
  const double* k;
  const double* v;
  double bias;
  double* grad_k;
  double* grad_v;
  /// A last function of the score: times `gain`, plus `shift`.
  double gain = 1;
  double shift = 0;
  double* grad_gain = nullptr;
  double* grad_shift = nullptr;
};

struct QueryRow {
  const double* q;
  const double* grad_out;
  double grad_lse;
  double* out;
  double* lse;
  double* grad_q;
};

/// The results start at 0, and the keys' gradients are added to.
inline void attend(const QueryRow& row, const std::vector<SeenKey>& keys, std::int64_t d,
                   double scale, double softcap) {
  const auto dot = [&](const double* a, const double* b) {
    return std::inner_product(a, a + d, b, 0.0);
  };
  const auto add = [&](double* to, double factor, const double* from) {
    for (std::int64_t i = 0; i < d; ++i) to[i] += factor * from[i];
  };
  std::vector<double> scores;
  std::vector<double> slopes;
  std::vector<double> before_gain;
  for (const SeenKey& key : keys) {
    const double scaled = scale * dot(row.q, key.k);
    before_gain.push_back((softcap == 0 ? scaled : softcap * std::tanh(scaled / softcap)) +
                          key.bias);
    scores.push_back(before_gain.back() * key.gain + key.shift);
    slopes.push_back(softcap == 0 ? scale : scale / std::pow(std::cosh(scaled / softcap), 2));
  }
  *row.lse = -std::numeric_limits<double>::infinity();
  if (keys.empty()) return;

  const double peak = std::ranges::max(scores);
  double total = 0;
  for (const double score : scores) total += std::exp(score - peak);
  *row.lse = peak + std::log(total);
  const auto weight = [&](std::size_t j) { return std::exp(scores[j] - peak) / total; };
  for (std::size_t j = 0; j < keys.size(); ++j) add(row.out, weight(j), keys[j].v);

  const double mean = dot(row.grad_out, row.out);
  for (std::size_t j = 0; j < keys.size(); ++j) {
    const double grad_score = weight(j) * (dot(row.grad_out, keys[j].v) - mean + row.grad_lse);
    const double grad_dot = grad_score * keys[j].gain * slopes[j];
    if (keys[j].grad_gain != nullptr) *keys[j].grad_gain += grad_score * before_gain[j];
    if (keys[j].grad_shift != nullptr) *keys[j].grad_shift += grad_score;
    add(row.grad_q, grad_dot, keys[j].k);
    add(keys[j].grad_k, grad_dot, row.q);
    add(keys[j].grad_v, weight(j), row.grad_out);
  }
}

}  // namespace structjit::testing
