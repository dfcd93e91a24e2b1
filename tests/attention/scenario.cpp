#include "tests/attention/scenario.hpp"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"
#include "tests/attention/reference.hpp"

namespace structjit::testing {
namespace {

using Reals = std::vector<double>;

/// A tensor of queries or of keys, and what it holds or should.
struct Operand {
  TestTensor tensor;
  Reals values = Reals(tensor.size());

  void write() {
    const Values stored = tensor.write({values.begin(), values.end()});
    std::ranges::transform(stored, values.begin(), [](Exact value) { return value.real(); });
  }

  void draw(std::mt19937_64& random, double low, double high) {
    for (double& value : values) value = std::uniform_real_distribution(low, high)(random);
    write();
  }

  /// Leaves the tensor poisoned.
  void check(const char* name, double tolerance) {
    INFO(std::string(name));
    Values actual = tensor.read();
    Values expected(values.begin(), values.end());
    tensor.poison();
    double peak = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (std::isinf(values[i]) && actual[i] == expected[i]) actual[i] = expected[i] = 0;
      peak = std::max(peak, std::abs(expected[i]));
    }
    // With one key to a query, the scores' gradients cancel to nothing from terms of about 1.
    if (peak < 1e-12) {
      for (Values* side : {&actual, &expected}) {
        for (Exact& value : *side) value += 1;
      }
    }
    CHECK(error_of(actual, expected) <= tolerance);
  }
};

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
           {"grad_v", heads_first(grad_v_.tensor.view())}});
    };
    for_each_candidate(stream_, call, [&](const Stream& stream) {
      call(stream);
      grad_q_.check("grad_q", tolerance_of(s_.dtype));
      grad_k_.check("grad_k", tolerance_of(s_.dtype));
      grad_v_.check("grad_v", tolerance_of(s_.dtype));
      if (!s_.score_mod) return;
      if (s_.repeatable) {
        const std::array first{grad_gain_.tensor.read(), grad_table_.tensor.read()};
        call(stream);
        CHECK(first == std::array{grad_gain_.tensor.read(), grad_table_.tensor.read()});
      }
      grad_gain_.check("grad_gain", tolerance_of(s_.dtype));
      grad_table_.check("grad_table", tolerance_of(s_.dtype));
    });
  }

 private:
  using Offsets = std::vector<std::int32_t>;

  [[nodiscard]] bool is_packed() const { return !s_.packed.empty(); }

  [[nodiscard]] Offsets offsets(auto member, std::int64_t length) const {
    Offsets result{0};
    for (std::int64_t n = 0; n < batch_; ++n) {
      result.push_back(result.back() + (is_packed() ? s_.packed[n].*member : length));
    }
    return result;
  }

  [[nodiscard]] Operand rows(std::int64_t heads, std::int64_t length, const Offsets& starts) const {
    Dims shape =
        s_.heads_last ? Dims{batch_, length, heads, s_.d} : Dims{batch_, heads, length, s_.d};
    if (is_packed()) shape = {starts.back(), heads, s_.d};
    return {{stream_, s_.dtype, shape, s_.placement}};
  }
  [[nodiscard]] Operand like_q() const { return rows(heads_, s_.queries, query_offsets_); }
  [[nodiscard]] Operand like_k() const { return rows(s_.key_heads, s_.keys, key_offsets_); }
  [[nodiscard]] Operand like_lse() const {
    Dims shape =
        is_packed() ? Dims{heads_, query_offsets_.back()} : Dims{batch_, heads_, s_.queries};
    if (s_.score_mod) shape.push_back(2);
    return {{stream_, DType::f32, shape, s_.placement}};
  }

  /// Where a row starts among an Operand's values.
  [[nodiscard]] std::int64_t start_of(const Offsets& starts, std::int64_t heads, std::int64_t n,
                                      std::int64_t head, std::int64_t token) const {
    if (is_packed() || s_.heads_last) return ((starts[n] + token) * heads + head) * s_.d;
    return ((n * heads + head) * starts[1] + token) * s_.d;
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

  void follow_query(std::int64_t n, std::int64_t head, std::int64_t token) {
    const std::int64_t room = key_offsets_[n + 1] - key_offsets_[n];
    const std::int64_t keys =
        s_.key_lengths.empty() ? room : std::clamp<std::int64_t>(s_.key_lengths[n], 0, room);
    const std::int64_t position = token + keys - (query_offsets_[n + 1] - query_offsets_[n]);
    const std::int64_t right = s_.causal || s_.mask_is_causal ? 0 : s_.window.right;
    const double slope = s_.alibi ? slopes_.values[n * heads_ + head] : 0;
    std::vector<SeenKey> seen;
    for (std::int64_t key = 0; key < keys; ++key) {
      const bool in_window = (s_.window.left < 0 || position - key <= s_.window.left) &&
                             (right < 0 || key - position <= right);
      const bool kept = keeps(n, head, token, key);
      const std::int64_t at = start_of(key_offsets_, s_.key_heads, n, head / s_.group, key);
      if (in_window) in_some_window_[at / s_.d] = true;
      if (kept || s_.mask_mod) in_kept_block_[at / s_.d] = true;
      if (!in_window || !kept || (s_.score_mod && (token - 2 * key - 3) % 11 == 0)) continue;
      seen.push_back({&k_.values[at], &v_.values[at],
                      -slope * static_cast<double>(std::abs(position - key)), &grad_k_.values[at],
                      &grad_v_.values[at]});
      if (!s_.score_mod) continue;
      const std::int64_t width = s_.queries + s_.keys;
      const std::int64_t shift = n * width + (token - key + width) % width;
      const std::int64_t gain = head * s_.queries + token;
      seen.back().gain = gain_.values[gain];
      seen.back().shift = table_.values[shift];
      seen.back().grad_gain = &grad_gain_.values[gain];
      seen.back().grad_shift = &grad_table_.values[shift];
    }
    const std::int64_t at = start_of(query_offsets_, heads_, n, head, token);
    const std::int64_t row = is_packed() ? head * query_offsets_.back() + query_offsets_[n] + token
                                         : (n * heads_ + head) * s_.queries + token;
    const std::int64_t own = s_.score_mod ? 2 * row : row;
    attend({&q_.values[at], &grad_out_.values[at], grad_lse_.values[own], &out_.values[at],
            &lse_.values[own], &grad_q_.values[at]},
           seen, s_.d, s_.scale.value_or(1 / std::sqrt(s_.d)), s_.softcap);
  }

  void follow_reference() {
    for (std::int64_t n = 0; n < batch_; ++n) {
      for (std::int64_t head = 0; head < heads_; ++head) {
        for (int token = 0; token < query_offsets_[n + 1] - query_offsets_[n]; ++token) {
          follow_query(n, head, token);
        }
      }
    }
    for (Operand* input : {&k_, &v_}) {
      for (std::size_t i = 0; i < input->values.size(); ++i) {
        if (!in_some_window_[i / s_.d] || !in_kept_block_[i / s_.d])
          input->values[i] = std::nan("");
      }
      input->write();
    }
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
                  Arg::group(own)});
  }

  const Stream& stream_;
  const AttentionScenario& s_;
  std::int64_t batch_;
  std::int64_t heads_;
  Offsets query_offsets_;
  Offsets key_offsets_;
  std::mt19937_64 random_{static_cast<std::uint64_t>(s_.queries * 1000 + s_.keys)};
  Operand q_ = like_q();
  Operand k_ = like_k();
  Operand v_ = like_k();
  Operand out_ = like_q();
  Operand lse_ = like_lse();
  Operand grad_out_ = like_q();
  Operand grad_lse_ = like_lse();
  Operand grad_q_ = like_q();
  Operand grad_k_ = like_k();
  Operand grad_v_ = like_k();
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
  INFO(concat(s.dtype, " ", Dims{s.batch, s.key_heads, s.group, s.queries, s.keys, s.d},
              s.causal ? " causal" : "", " window ", Dims{s.window.left, s.window.right}, " block ",
              s.block));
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
