#include "tests/attention/scenario.hpp"

#include <algorithm>
#include <cmath>

#include "attention/dropout.hpp"
#include "core/arithmetic.hpp"
#include "tests/attention/operand.hpp"
#include "tests/attention/reference.hpp"

namespace structjit::testing {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::int64_t kDropoutSeed = -0x123456789abc;

class Run {
 public:
  Run(const Stream& stream, const AttentionScenario& scenario)
      : stream_(stream),
        s_(scenario),
        batch_(is_packed() ? std::ssize(s_.packed) : s_.batch),
        heads_(s_.key_heads * s_.group),
        query_offsets_(offsets(&std::pair<std::int32_t, std::int32_t>::first, s_.queries)),
        key_offsets_(offsets(&std::pair<std::int32_t, std::int32_t>::second, s_.keys)) {
    q_.draw(random_, -3, 3);
    for (Operand* input : {&k_, &v_, &grad_out_}) input->draw(random_, -1, 1);
    if (s_.grad_lse) grad_lse_.draw(random_, -1, 1);
    slopes_.draw(random_, 0, 0.1);
    if (s_.sinks) sinks_.draw(random_, 0, 5);
    if (s_.bias) draw_bias();
    if (s_.score_mod) make_score_mod();
    if (s_.mask_mod) {
      make_mask_mod();
    } else if (s_.block != 0 && s_.mask == nullptr) {
      draw_mask();
    }
    follow_reference();
  }

  void check_forward() {
    const auto call = [&](const Stream& stream) { run(stream, "attention", {}); };
    for_each_candidate(stream_, call, [&](const Stream& stream) {
      call(stream);
      out_.check("out", tolerance_of(s_.dtype));
      lse_.check("lse", std::max(tolerance_of(s_.dtype) / 10, tolerance_of(DType::f32)));
    });
  }

  void check_backward() {
    out_.write();
    lse_.write();
    const auto captures = std::to_array<detail::Arg>(
        {{"gain", grad_gain_.tensor.view()}, {"table", grad_table_.tensor.view()}});
    const auto call = [&](const Stream& stream) {
      run(stream, "attention_backward",
          {s_.score_mod ? detail::Arg::list("grad_score_mod", captures) : detail::Arg(),
           {"repeatable", s_.repeatable},
           {"grad_out", heads_first(grad_out_.tensor.input())},
           {"grad_lse", s_.grad_lse ? &grad_lse_.tensor.input() : nullptr},
           {"grad_q", heads_first(grad_q_.tensor.view())},
           {"grad_k", heads_first(grad_k_.tensor.view())},
           {"grad_v", heads_first(grad_v_.tensor.view())},
           {"grad_bias", adds_bias() ? &grad_bias_.tensor.view() : nullptr},
           {"grad_sinks", s_.sinks ? &grad_sinks_.tensor.view() : nullptr}});
    };
    for_each_candidate(stream_, call, [&](const Stream& stream) {
      call(stream);
      if (s_.repeatable) {
        const auto sums = [&] {
          return std::array{grad_gain_.tensor.read(), grad_table_.tensor.read(),
                            adds_bias() ? grad_bias_.tensor.read() : Values(),
                            grad_sinks_.tensor.read()};
        };
        const auto first = sums();
        call(stream);
        CHECK(first == sums());
      }
      grad_q_.check("grad_q", tolerance_of(s_.dtype));
      grad_k_.check("grad_k", tolerance_of(s_.dtype));
      grad_v_.check("grad_v", tolerance_of(s_.dtype));
      if (adds_bias()) grad_bias_.check("grad_bias", tolerance_of(s_.dtype));
      if (s_.sinks) grad_sinks_.check("grad_sinks", tolerance_of(s_.dtype));
      if (!s_.score_mod) return;
      grad_gain_.check("grad_gain", tolerance_of(s_.dtype));
      grad_table_.check("grad_table", tolerance_of(s_.dtype));
    });
  }

 private:
  using Offsets = std::vector<std::int32_t>;

  [[nodiscard]] bool is_packed() const { return !s_.packed.empty(); }
  [[nodiscard]] bool adds_bias() const { return s_.bias && s_.bias->dtype != DType::boolean; }
  [[nodiscard]] bool has_remainders() const { return s_.score_mod || adds_bias(); }

  [[nodiscard]] Offsets offsets(auto member, std::int64_t length) const {
    Offsets result{0};
    for (std::int64_t n = 0; n < batch_; ++n) {
      result.push_back(result.back() + (is_packed() ? s_.packed[n].*member : length));
    }
    return result;
  }

  [[nodiscard]] Operand rows(std::int64_t heads, std::int64_t length, const Offsets& starts,
                             std::int64_t d) const {
    Dims shape = s_.heads_last ? Dims{batch_, length, heads, d} : Dims{batch_, heads, length, d};
    if (is_packed()) shape = {starts.back(), heads, d};
    return {{stream_, s_.dtype, shape, s_.placement}};
  }
  [[nodiscard]] Operand like_q(std::int64_t d) const {
    return rows(heads_, s_.queries, query_offsets_, d);
  }
  [[nodiscard]] Operand like_k(std::int64_t d) const {
    return rows(s_.key_heads, s_.keys, key_offsets_, d);
  }
  [[nodiscard]] Operand like_lse() const {
    Dims shape =
        is_packed() ? Dims{heads_, query_offsets_.back()} : Dims{batch_, heads_, s_.queries};
    if (has_remainders()) shape.push_back(2);
    return {{stream_, DType::f32, shape, s_.placement}};
  }
  [[nodiscard]] Operand like_bias() const {
    if (!s_.bias) return {{stream_, DType::f32, {0}}};
    const Dims whole{batch_, heads_, s_.queries, s_.keys};
    Dims shape;
    for (int axis = 0; axis < whole.size(); ++axis) {
      const bool is_broadcast = (s_.bias->broadcast >> axis & 1) != 0;
      if (!is_broadcast || shape.size() > 0) shape.push_back(is_broadcast ? 1 : whole[axis]);
    }
    return {{stream_, s_.bias->dtype, shape, s_.bias->placement}};
  }

  /// A row's number among an Operand's.
  [[nodiscard]] std::int64_t row_of(const Offsets& starts, std::int64_t heads, std::int64_t n,
                                    std::int64_t head, std::int64_t token) const {
    if (is_packed() || s_.heads_last) return (starts[n] + token) * heads + head;
    return (n * heads + head) * starts[1] + token;
  }

  template <class View>
  [[nodiscard]] View heads_first(const View& view) const {
    if (is_packed() || !s_.heads_last) return view;
    const auto swapped = [](const Dims& dims) { return Dims{dims[0], dims[2], dims[1], dims[3]}; };
    return {view.device(), view.dtype(), view.data(), swapped(view.shape()),
            swapped(view.strides())};
  }

  void draw_mask() {
    const bool both = s_.scope == MaskScope::both;
    const Dims shape{both || s_.scope == MaskScope::batch ? batch_ : 1,
                     both || s_.scope == MaskScope::heads ? heads_ : 1,
                     ceil_div(s_.queries, s_.block), ceil_div(s_.keys, s_.block)};
    const std::int64_t size = shape[0] * shape[1] * shape[2] * shape[3];
    const auto flags = std::make_unique<bool[]>(size);
    for (std::int64_t i = 0; i < size; ++i) flags[i] = size == 1 || random_() % 5 < 3;
    own_mask_ = BlockMask::from_blocks(stream_, {Device::cpu(), flags.get(), shape}, s_.block);
    for (const std::int64_t i : broadcast_indices(shape, {batch_, heads_, shape[2], shape[3]})) {
      kept_.push_back(flags[i]);
    }
  }

  void draw_bias() {
    bias_at_ =
        broadcast_indices(bias_.tensor.view().shape(), {batch_, heads_, s_.queries, s_.keys});
    const double hidden = adds_bias() ? -kInfinity : 0;
    for (double& value : bias_.values) {
      value = adds_bias() ? std::uniform_real_distribution(-2.0, 2.0)(random_) : 1;
      if (bias_.values.size() > 16 && random_() % 9 == 0) value = hidden;
    }
    const bool has_rows = (s_.bias->broadcast & 4) == 0 && s_.queries > 5;
    for (std::int64_t key = 0; has_rows && key < s_.keys; ++key)
      bias_.values[bias_at_[5 * s_.keys + key]] = hidden;
    bias_.write();
  }

  [[nodiscard]] double dropout_factor(std::int64_t n, std::int64_t head, std::int64_t query,
                                      std::int64_t key) const {
    using kernels::TokenHash;
    if (s_.dropout == 0) return 1;
    const bool is_kept = kernels::is_kept(
        {nullptr, static_cast<kernels::u32>(s_.dropout * 0x1p32)},
        TokenHash::of_queries(kDropoutSeed, n, static_cast<int>(head))(static_cast<int>(query)),
        TokenHash::of_keys(kDropoutSeed)(static_cast<int>(key)));
    return is_kept ? 1 / (1 - s_.dropout) : 0;
  }

  /// A position in padding would give NaN, which a weight of 0 does not hide in the backward pass.
  void make_score_mod() {
    gain_.draw(random_, 0.5, 1.5);
    table_.draw(random_, -1, 1);
    score_mod_.emplace(R"(if (i >= queries || j >= keys) return not_a_number();
                          if (floor_mod(i - 2 * j, period) == 3) return -infinity();
                          return score * gain(h, i) + table(b, i - j);)",
                       std::vector<Capture>{{"gain", gain_.tensor.input()},
                                            {"table", table_.tensor.input()},
                                            {"period", 11},
                                            {"queries", s_.queries},
                                            {"keys", s_.keys}});
  }

  [[nodiscard]] std::int64_t document_of(std::int64_t token) const {
    return token / (2 * s_.block + 21);
  }

  void make_mask_mod() {
    std::vector<std::int64_t> documents(std::max(s_.queries, s_.keys));
    for (std::int64_t token = 0; std::int64_t& own : documents) own = document_of(token++);
    documents_.emplace(stream_, Dims{std::ssize(documents)}, documents);
    const UserFunction function("return document[i] == document[j] || (j % 7 == h && j < 9 * b);",
                                {{"document", documents_->view()}});
    own_mask_ =
        BlockMask::from_function(stream_, function, batch_, heads_, s_.queries, s_.keys, s_.block);
  }

  [[nodiscard]] bool keeps(std::int64_t n, std::int64_t head, std::int64_t query,
                           std::int64_t key) const {
    if (s_.block == 0) return true;
    if (s_.mask_mod)
      return document_of(query) == document_of(key) || (key % 7 == head && key < 9 * n);
    if (s_.keeps) return s_.keeps(query / s_.block, key / s_.block);
    const std::int64_t row =
        (n * heads_ + head) * ceil_div(s_.queries, s_.block) + query / s_.block;
    return kept_[row * ceil_div(s_.keys, s_.block) + key / s_.block];
  }

  /// Numbers out of range are clamped.
  static std::int64_t given_or(const std::vector<std::int32_t>& numbers, std::int64_t n,
                               std::int64_t usual, std::int64_t most) {
    return numbers.empty() ? usual : std::clamp<std::int64_t>(numbers[n], 0, most);
  }

  /// Returns whether the key is still seen.
  bool follow_functions(std::int64_t n, std::int64_t head, std::int64_t token, std::int64_t key,
                        SeenKey& seen) {
    if (s_.score_mod) {
      if ((token - 2 * key - 3) % 11 == 0) return false;
      const std::int64_t width = s_.queries + s_.keys;
      const std::int64_t shift = n * width + (token - key + width) % width;
      const std::int64_t gain = head * s_.queries + token;
      seen.gain = gain_.values[gain];
      seen.shift = table_.values[shift];
      seen.grad_gain = &grad_gain_.values[gain];
      seen.grad_shift = &grad_table_.values[shift];
    }
    if (!s_.bias) return true;
    const std::int64_t at = bias_at_[((n * heads_ + head) * s_.queries + token) * s_.keys + key];
    if (!adds_bias()) return bias_.values[at] != 0;
    seen.shift += bias_.values[at];
    seen.grad_bias = &grad_bias_.values[at];
    return bias_.values[at] != -kInfinity;
  }

  std::vector<SeenKey> keys_seen(std::int64_t n, std::int64_t head, std::int64_t token,
                                 std::int64_t queries) {
    const std::int64_t room = key_offsets_[n + 1] - key_offsets_[n];
    const std::int64_t keys = given_or(s_.key_lengths, n, room, room);
    const std::int64_t position = token + keys - queries;
    const std::int64_t right = s_.causal || s_.mask_is_causal ? 0 : s_.window.right;
    const double slope = s_.alibi ? slopes_.values[n * heads_ + head] : 0;
    std::vector<SeenKey> seen;
    for (std::int64_t key = given_or(s_.key_starts, n, 0, keys); key < keys; ++key) {
      const bool in_window = (s_.window.left < 0 || position - key <= s_.window.left) &&
                             (right < 0 || key - position <= right);
      const bool kept = keeps(n, head, token, key);
      const std::int64_t row = row_of(key_offsets_, s_.key_heads, n, head / s_.group, key);
      if (in_window) in_some_window_[row] = true;
      if (kept || s_.mask_mod) in_kept_block_[row] = true;
      if (!in_window || !kept) continue;
      SeenKey own{.k = &k_.values[row * s_.d],
                  .v = &v_.values[row * s_.value_d],
                  .bias = -slope * static_cast<double>(std::abs(position - key)),
                  .grad_k = &grad_k_.values[row * s_.d],
                  .grad_v = &grad_v_.values[row * s_.value_d],
                  .factor = dropout_factor(n, head, token, key)};
      if (follow_functions(n, head, token, key, own)) seen.push_back(own);
    }
    return seen;
  }

  void follow_query(std::int64_t n, std::int64_t head, std::int64_t token) {
    const std::int64_t room = query_offsets_[n + 1] - query_offsets_[n];
    const std::int64_t queries = given_or(s_.query_lengths, n, room, room);
    const std::int64_t row = row_of(query_offsets_, heads_, n, head, token);
    const std::int64_t own = (is_packed() ? head * query_offsets_.back() + query_offsets_[n] + token
                                          : (n * heads_ + head) * s_.queries + token) *
                             (has_remainders() ? 2 : 1);
    double* q = &q_.values[row * s_.d];
    double* grad_out = &grad_out_.values[row * s_.value_d];
    if (token >= queries) {
      std::fill_n(q, s_.d, std::nan(""));
      std::fill_n(grad_out, s_.value_d, std::nan(""));
      lse_.values[own] = -kInfinity;
      return;
    }
    attend({q, grad_out, grad_lse_.values[own], &out_.values[row * s_.value_d], &lse_.values[own],
            s_.backward ? &grad_q_.values[row * s_.d] : nullptr,
            s_.sinks ? sinks_.values[head] : -kInfinity,
            s_.sinks ? &grad_sinks_.values[head] : nullptr},
           keys_seen(n, head, token, queries), {s_.d, s_.value_d},
           s_.scale.value_or(1 / std::sqrt(s_.d)), s_.softcap);
  }

  void follow_reference() {
    for (std::int64_t n = 0; n < batch_; ++n) {
      for (std::int64_t head = 0; head < heads_; ++head) {
        for (int token = 0; token < query_offsets_[n + 1] - query_offsets_[n]; ++token) {
          follow_query(n, head, token);
        }
      }
    }
    for (std::size_t row = 0; row < in_some_window_.size(); ++row) {
      if (in_some_window_[row] && in_kept_block_[row]) continue;
      std::fill_n(&k_.values[row * s_.d], s_.d, std::nan(""));
      std::fill_n(&v_.values[row * s_.value_d], s_.value_d, std::nan(""));
    }
    for (Operand* input : {&q_, &k_, &v_, &grad_out_}) input->write();
  }

  std::optional<TensorView<std::int32_t>> upload_if(bool is_given,
                                                    const std::vector<std::int32_t>& values) {
    if (!is_given) return {};
    return integers_.emplace_back(stream_, Dims{std::ssize(values)}, values).view();
  }

  void run(const Stream& stream, const char* pass, std::initializer_list<detail::Arg> own) {
    using detail::Arg;
    const BlockMask* mask = s_.block == 0 ? nullptr : own_mask_ ? &*own_mask_ : &*s_.mask;
    detail::call(stream, pass,
                 {{"q", heads_first(q_.tensor.input())},
                  {"k", heads_first(k_.tensor.input())},
                  {"v", heads_first(v_.tensor.input())},
                  {"out", heads_first(out_.tensor.view())},
                  {"lse", lse_.tensor.view()},
                  {"causal", s_.causal},
                  {"window_left", s_.window.left},
                  {"window_right", s_.window.right},
                  {"scale", s_.scale},
                  {"softcap", s_.softcap},
                  mask != nullptr ? Arg::group(mask->args()) : Arg(),
                  detail::arg_of("score_mod", score_mod_ ? &*score_mod_ : nullptr),
                  {"alibi_slopes", s_.alibi ? &slopes_.tensor.input() : nullptr},
                  {"key_lengths", upload_if(!s_.key_lengths.empty(), s_.key_lengths)},
                  {"query_offsets", upload_if(is_packed(), query_offsets_)},
                  {"key_offsets", upload_if(is_packed(), key_offsets_)},
                  {"max_query_length", is_packed() ? &s_.queries : nullptr},
                  {"max_key_length", is_packed() ? &s_.keys : nullptr},
                  {"bias", s_.bias ? &bias_.tensor.input() : nullptr},
                  {"sinks", s_.sinks ? &sinks_.tensor.input() : nullptr},
                  {"key_starts", upload_if(!s_.key_starts.empty(), s_.key_starts)},
                  {"query_lengths", upload_if(!s_.query_lengths.empty(), s_.query_lengths)},
                  {"dropout", s_.dropout},
                  {"dropout_seed", seed_.view()},
                  {"batch_invariant", s_.batch_invariant},
                  Arg::group(own)});
  }

  const Stream& stream_;
  const AttentionScenario& s_;
  std::int64_t batch_;
  std::int64_t heads_;
  Offsets query_offsets_;
  Offsets key_offsets_;
  std::mt19937_64 random_{static_cast<std::uint64_t>(s_.queries * 1000 + s_.keys)};
  Operand q_ = like_q(s_.d);
  Operand k_ = like_k(s_.d);
  Operand v_ = like_k(s_.value_d);
  Operand out_ = like_q(s_.value_d);
  Operand lse_ = like_lse();
  Operand grad_out_ = like_q(s_.value_d);
  Operand grad_lse_ = like_lse();
  Operand grad_q_ = like_q(s_.d);
  Operand grad_k_ = like_k(s_.d);
  Operand grad_v_ = like_k(s_.value_d);
  Operand bias_ = like_bias();
  Operand grad_bias_ = like_bias();
  std::vector<std::int64_t> bias_at_;
  Operand sinks_{{stream_, DType::f32, {s_.sinks ? heads_ : 0}, s_.placement}};
  Operand grad_sinks_{{stream_, DType::f32, {s_.sinks ? heads_ : 0}, s_.placement}};
  Buffer<std::int64_t> seed_{stream_, {1}, std::vector{kDropoutSeed}};
  Operand slopes_{{stream_, DType::f32, {batch_, heads_}, s_.placement}};
  Operand gain_{{stream_, DType::f32, {heads_, s_.score_mod ? s_.queries : 0}, s_.placement}};
  Operand table_{
      {stream_, s_.dtype, {batch_, s_.score_mod ? s_.queries + s_.keys : 0}, s_.placement}};
  Operand grad_gain_{{stream_, DType::f32, gain_.tensor.view().shape(), s_.placement}};
  Operand grad_table_{{stream_, s_.dtype, table_.tensor.view().shape(), s_.placement}};
  std::optional<UserFunction> score_mod_;
  std::optional<Buffer<std::int64_t>> documents_;
  std::vector<bool> in_some_window_ = std::vector<bool>(k_.values.size() / s_.d);
  std::vector<bool> in_kept_block_ = in_some_window_;
  std::vector<bool> kept_;
  std::optional<BlockMask> own_mask_;
  std::vector<Buffer<std::int32_t>> integers_;
};

}  // namespace

void check_attention(const Stream& stream, const AttentionScenario& scenario) {
  const AttentionScenario& s = scenario;
  INFO(concat(s.dtype, " ", Dims{s.batch, s.key_heads, s.group, s.queries, s.keys, s.d, s.value_d},
              s.causal ? " causal" : "", " window ", Dims{s.window.left, s.window.right}, " block ",
              s.block, s.packed.empty() ? "" : " packed", " placement ",
              static_cast<int>(s.placement),
              s.bias ? concat(" bias ", s.bias->dtype, " broadcast ", s.bias->broadcast) : "",
              " key starts [", join(s.key_starts, ", "), "] query lengths [",
              join(s.query_lengths, ", "), "]"));
  Run run(stream, scenario);
  run.check_forward();
  if (scenario.backward) run.check_backward();
}

void check_attention_edges(const Stream& stream, AttentionScenario scenario) {
  constexpr std::array kLengths{1,  15,  16,  17,  31,  32,  33,  63,  64,
                                65, 127, 128, 129, 191, 193, 255, 256, 257};
  for (std::size_t i = 0; i < kLengths.size(); ++i) {
    for (const std::size_t j : {i, (5 * i + 7) % kLengths.size()}) {
      scenario.queries = kLengths[i];
      scenario.keys = kLengths[j];
      check_attention(stream, scenario);
    }
  }
}

}  // namespace structjit::testing
