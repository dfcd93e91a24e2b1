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
  double* grad_bias = nullptr;  ///< Of a part of `shift`.
  double factor = 1;            ///< Of its weight, after the softmax.
};

struct QueryRow {
  const double* q;
  const double* grad_out;
  double grad_lse;
  double* out;
  double* lse;
  double* grad_q;  ///< Null for the forward pass alone.
  double sink = -std::numeric_limits<double>::infinity();
  double* grad_sink = nullptr;
};

struct HeadWidths {
  std::int64_t key;
  std::int64_t value;
};

/// The results start at 0, and the keys' gradients are added to.
inline void attend(const QueryRow& row, const std::vector<SeenKey>& keys, HeadWidths widths,
                   double scale, double softcap) {
  const auto dot = [](const double* a, const double* b, std::int64_t d) {
    return std::inner_product(a, a + d, b, 0.0);
  };
  const auto add = [](double* to, double factor, const double* from, std::int64_t d) {
    for (std::int64_t i = 0; i < d; ++i) to[i] += factor * from[i];
  };
  std::vector<double> scores;
  std::vector<double> slopes;
  std::vector<double> before_gain;
  for (const SeenKey& key : keys) {
    const double scaled = scale * dot(row.q, key.k, widths.key);
    before_gain.push_back((softcap == 0 ? scaled : softcap * std::tanh(scaled / softcap)) +
                          key.bias);
    scores.push_back(before_gain.back() * key.gain + key.shift);
    slopes.push_back(softcap == 0 ? scale : scale / std::pow(std::cosh(scaled / softcap), 2));
  }
  scores.push_back(row.sink);
  const double peak = *row.lse = std::ranges::max(scores);
  if (std::isinf(peak)) return;

  double total = 0;
  for (const double score : scores) total += std::exp(score - peak);
  *row.lse = peak + std::log(total);
  const auto weight = [&](std::size_t j) { return std::exp(scores[j] - peak) / total; };
  for (std::size_t j = 0; j < keys.size(); ++j)
    add(row.out, weight(j) * keys[j].factor, keys[j].v, widths.value);
  if (row.grad_q == nullptr) return;

  const double mean = dot(row.grad_out, row.out, widths.value);
  if (row.grad_sink != nullptr) *row.grad_sink += weight(keys.size()) * (row.grad_lse - mean);
  for (std::size_t j = 0; j < keys.size(); ++j) {
    const double grad_weight = keys[j].factor * dot(row.grad_out, keys[j].v, widths.value);
    const double grad_score = weight(j) * (grad_weight - mean + row.grad_lse);
    const double grad_dot = grad_score * keys[j].gain * slopes[j];
    if (keys[j].grad_gain != nullptr) *keys[j].grad_gain += grad_score * before_gain[j];
    if (keys[j].grad_shift != nullptr) *keys[j].grad_shift += grad_score;
    if (keys[j].grad_bias != nullptr) *keys[j].grad_bias += grad_score;
    add(row.grad_q, grad_dot, keys[j].k, widths.key);
    add(keys[j].grad_k, grad_dot, row.q, widths.key);
    add(keys[j].grad_v, weight(j) * keys[j].factor, row.grad_out, widths.value);
  }
}

}  // namespace structjit::testing
