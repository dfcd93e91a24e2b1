#include "tests/attention/paged_scenario.hpp"

#include <deque>
#include <numeric>
#include <ranges>

#include "core/arithmetic.hpp"
#include "tests/attention/reference.hpp"

namespace structjit::testing {
namespace {

using Sequences = PagedScenario::Sequences;

// What FP8 pages are multiplied by.
constexpr double kKeyScale = 0.03;
constexpr double kValueScale = 0.02;

std::int64_t sum_over(const Sequences& sequences, const auto& term) {
  std::int64_t sum = 0;
  for (const auto& [queries, keys] : sequences) sum += term(queries, keys);
  return sum;
}

std::int64_t most_keys(const Sequences& sequences) {
  return sequences.empty() ? 0 : std::ranges::max(sequences | std::views::values);
}

}  // namespace

PagedCall::PagedCall(const Stream& stream, PagedScenario scenario)
    : s_(std::move(scenario)),
      batch_(std::ssize(s_.sequences)),
      heads_(s_.key_heads * s_.group),
      tokens_(sum_over(s_.sequences, [](int queries, int) { return queries; }) + s_.spare_tokens),
      table_width_(ceil_div(most_keys(s_.sequences), s_.page_size) + 2),
      pool_pages_(
          sum_over(s_.sequences, [&](int, int keys) { return ceil_div(keys, s_.page_size); }) + 2),
      k_(pool_of(false)),
      v_(pool_of(true)),
      q_{{stream, s_.dtype, {tokens_, heads_, s_.d}, s_.placement}},
      pools_{{stream,
              s_.fp8 ? DType::e4m3 : s_.dtype,
              {pool_pages_ * s_.page_size * s_.key_heads * (s_.d + (s_.latent ? 0 : s_.value_d))}}},
      table_{{stream, DType::i32, {batch_, table_width_}, s_.placement}},
      lengths_{{stream, DType::i32, {batch_}, s_.placement}},
      offsets_{{stream, DType::i32, {batch_ + 1}, s_.placement}},
      slopes_{{stream, DType::f32, {batch_, heads_}, s_.placement}},
      sinks_{{stream, DType::f32, {heads_}, s_.placement}},
      out_{{stream, s_.dtype, {tokens_, heads_, s_.value_d}, s_.placement}},
      lse_{{stream, DType::f32, s_.score_mod ? Dims{heads_, tokens_, 2} : Dims{heads_, tokens_},
            s_.placement}} {
  slopes_.draw(random_, 0, 0.02);
  sinks_.draw(random_, 0, 7);
  load(s_.sequences);
}

PagedCall::Pool PagedCall::pool_of(bool values) const {
  const std::int64_t rows = s_.page_size * s_.key_heads;
  const bool is_second = values && !s_.latent;
  const std::int64_t pitch = is_second ? s_.value_d : s_.d;
  Pool pool{is_second ? pool_pages_ * rows * s_.d : 0,
            {pool_pages_, s_.page_size, s_.key_heads, values ? s_.value_d : s_.d},
            {rows * pitch, s_.key_heads * pitch, pitch, 1}};
  if (s_.layout == PoolLayout::hnd) pool.strides = {rows * pitch, pitch, s_.page_size * pitch, 1};
  if (s_.layout == PoolLayout::transposed)
    pool.strides = {rows * pitch, 1, s_.page_size * pitch, s_.page_size};
  if (s_.layout == PoolLayout::stacked && !s_.latent) {
    pool.start /= pool_pages_;
    pool.strides[0] = rows * (s_.d + s_.value_d);
  }
  return pool;
}

TensorView<const void> PagedCall::view_of(const Pool& pool) const {
  const TensorView<const void>& all = pools_.tensor.input();
  return {all.device(), all.dtype(),
          static_cast<const char*>(all.data()) + pool.start * size_of(all.dtype()), pool.shape,
          pool.strides};
}

double* PagedCall::row_of(const Pool& pool, std::int64_t n, std::int64_t head, std::int64_t key) {
  const auto page = static_cast<std::int64_t>(table_.values[n * table_width_ + key / s_.page_size]);
  if (page < 0 || page >= pool_pages_) return nullptr;
  return &pools_.values[pool.start + page * pool.strides[0] + key % s_.page_size * pool.strides[1] +
                        head * pool.strides[2]];
}

void PagedCall::draw_key(std::int64_t n, std::int64_t key) {
  std::uniform_real_distribution<double> uniform(s_.fp8 ? -40 : -1, s_.fp8 ? 40 : 1);
  for (std::int64_t head = 0; head < s_.key_heads; ++head) {
    for (const Pool* pool : {&k_, &v_}) {
      double* row = row_of(*pool, n, head, key);
      for (std::int64_t c = 0; row != nullptr && c < pool->shape[3]; ++c)
        row[c * pool->strides[3]] = uniform(random_);
    }
  }
}

void PagedCall::draw_pages(const Sequences& sequences) {
  const std::array<double, 4> garbage{-1, static_cast<double>(pool_pages_), 0x1p31 - 1, -0x1p31};
  for (double& entry : table_.values) entry = garbage[random_() % garbage.size()];
  std::ranges::fill(pools_.values, std::nan(""));
  std::vector<std::int32_t> free(pool_pages_);
  std::iota(free.begin(), free.end(), 0);
  std::ranges::shuffle(free, random_);
  std::optional<double> prefix;
  for (std::int64_t n = 0; n < batch_; ++n) {
    const auto [queries, keys] = sequences[n];
    if (queries == 0) continue;
    const std::int64_t first =
        s_.window.left < 0 ? 0 : std::max<std::int64_t>(keys - queries - s_.window.left, 0);
    for (std::int64_t entry = first / s_.page_size; entry * s_.page_size < keys; ++entry) {
      if (s_.lost_pages && (entry + n) % 3 == 1) continue;
      REQUIRE(!free.empty());
      double& page = table_.values[n * table_width_ + entry] = free.back();
      free.pop_back();
      if (entry == 0 && first == 0 && keys >= s_.page_size)
        page = prefix.emplace(prefix.value_or(page));
    }
    for (std::int64_t key = first; key < keys; ++key) draw_key(n, key);
  }
  table_.write();
  pools_.write();
}

void PagedCall::follow_query(std::int64_t n, std::int64_t head, std::int64_t token,
                             std::int64_t position) {
  const std::vector<double> zeros(std::max(s_.d, s_.value_d));
  std::deque<std::vector<double>> gathered;
  const auto keys = static_cast<std::int64_t>(lengths_.values[n]);
  const auto queries = static_cast<std::int64_t>(offsets_.values[n + 1] - offsets_.values[n]);
  const std::int64_t right = s_.causal ? 0 : s_.window.right;
  const std::int64_t i = position + std::max<std::int64_t>(queries - keys, 0);
  const double slope = s_.alibi ? slopes_.values[n * heads_ + head] : 0;
  std::vector<SeenKey> seen;
  for (std::int64_t key = 0; key < keys; ++key) {
    if ((s_.window.left >= 0 && position - key > s_.window.left) ||
        (right >= 0 && key - position > right))
      continue;
    const auto row = [&](const Pool& pool) -> const double* {
      const double* own = row_of(pool, n, head / s_.group, key);
      if (own == nullptr) return zeros.data();
      if (pool.strides[3] == 1) return own;
      std::vector<double>& copy = gathered.emplace_back(pool.shape[3]);
      for (std::int64_t c = 0; c < pool.shape[3]; ++c) copy[c] = own[c * pool.strides[3]];
      return copy.data();
    };
    seen.push_back(
        {.k = row(k_),
         .v = row(v_),
         .bias = -slope * static_cast<double>(std::abs(position - key)),
         .grad_k = nullptr,
         .grad_v = nullptr,
         .shift = s_.score_mod ? 0.25 * static_cast<double>((i + 2 * key + n + 3 * head) % 5) : 0,
         .factor = s_.fp8 ? kValueScale : 1});
  }
  const std::int64_t row = token * heads_ + head;
  const int parts = s_.score_mod ? 2 : 1;
  QueryRow own{&q_.values[row * s_.d],
               nullptr,
               0,
               &out_.values[row * s_.value_d],
               &lse_.values[(head * tokens_ + token) * parts],
               nullptr};
  if (s_.sinks) own.sink = sinks_.values[head];
  std::fill_n(own.out, s_.value_d, 0);
  std::fill_n(own.lse, parts, 0);
  attend(own, seen, {s_.d, s_.value_d}, (s_.fp8 ? kKeyScale : 1) / std::sqrt(s_.d), s_.softcap);
}

void PagedCall::load(const Sequences& sequences) {
  REQUIRE((std::ssize(sequences) == batch_ && most_keys(sequences) <= table_width_ * s_.page_size));
  for (std::int64_t n = 0; n < batch_; ++n) {
    offsets_.values[n + 1] = offsets_.values[n] + sequences[n].first;
    lengths_.values[n] = sequences[n].second;
  }
  REQUIRE(offsets_.values.back() <= tokens_);
  offsets_.write();
  lengths_.write();
  q_.draw(random_, -3, 3);
  draw_pages(sequences);
  for (Operand* result : {&out_, &lse_}) std::ranges::fill(result->values, Operand::kUntouched);
  std::int64_t token = 0;
  for (std::int64_t n = 0; n < batch_; ++n) {
    const auto [queries, keys] = sequences[n];
    for (std::int64_t position = keys - queries; position < keys; ++position, ++token) {
      for (std::int64_t head = 0; head < heads_; ++head) follow_query(n, head, token, position);
    }
  }
}

void PagedCall::run(const Stream& stream) const {
  detail::call(stream, "paged_attention",
               {{"q", q_.tensor.input()},
                {"k_pages", view_of(k_)},
                {"v_pages", view_of(v_)},
                {"page_table", table_.tensor.input()},
                {"key_lengths", lengths_.tensor.input()},
                {"query_offsets", s_.offsets ? &offsets_.tensor.input() : nullptr},
                {"alibi_slopes", s_.alibi ? &slopes_.tensor.input() : nullptr},
                {"sinks", s_.sinks ? &sinks_.tensor.input() : nullptr},
                detail::arg_of("score_mod", s_.score_mod ? &score_mod_ : nullptr),
                {"out", out_.tensor.view()},
                {"lse", lse_.tensor.view()},
                {"causal", s_.causal},
                {"window_left", s_.window.left},
                {"window_right", s_.window.right},
                {"softcap", s_.softcap},
                {"k_scale", s_.fp8 ? kKeyScale : 1},
                {"v_scale", s_.fp8 ? kValueScale : 1},
                {"batch_invariant", s_.batch_invariant}});
}

void PagedCall::check() {
  out_.check("out", tolerance_of(s_.dtype));
  lse_.check("lse", std::max(tolerance_of(s_.dtype) / 10, tolerance_of(DType::f32)));
}

void check_paged(const Stream& stream, const PagedScenario& scenario) {
  const PagedScenario& s = scenario;
  std::string sequences;
  for (const auto& [queries, keys] : s.sequences) sequences += concat(" ", queries, "/", keys);
  INFO(concat(s.dtype, " ", Dims{s.key_heads, s.group, s.d, s.value_d}, " pages of ", s.page_size,
              " layout ", static_cast<int>(s.layout), " placement ", static_cast<int>(s.placement),
              s.causal ? " causal" : "", " window ", Dims{s.window.left, s.window.right},
              s.offsets ? " offsets" : "", sequences));
  PagedCall call(stream, scenario);
  for_each_candidate(
      stream, [&](const Stream& on) { call.run(on); },
      [&](const Stream& on) {
        call.run(on);
        call.check();
      });
}

}  // namespace structjit::testing
