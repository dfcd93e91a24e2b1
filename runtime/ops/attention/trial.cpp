// The call on which the tuner checks and times attention's candidates.

#include "runtime/engine/trial.hpp"

#include <algorithm>
#include <deque>
#include <ranges>

#include "runtime/engine/call.hpp"
#include "runtime/ops/attention/trial_inputs.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::attention {
namespace {

using detail::Arg;

/// The reference follows this many tokens, each in this many heads.
constexpr std::int64_t kSampledTokens = 4;
constexpr std::int64_t kSampledHeads = 2;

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

class AttentionTrial {
 public:
  AttentionTrial(const AttentionProblem& problem, Trial& trial)
      : trial_(trial),
        given_(problem),
        score_mod_("score_mod", problem.score_mod, trial, problem.queries + problem.keys),
        mask_mod_("mask_mod", problem.mask_mod, trial),
        call_(make_up_inputs(problem, trial)) {}

  AttentionCall forward() {
    Trial::Output& out = output("out", problem_.dtype(), out_shape_);
    Trial::Output& lse = output("lse", DType::f32, query_shape(call_, call_.lse_parts()));
    for (const Place query : sampled_queries()) call_.expect_forward(query, out, lse);
    AttentionCall call = forward_call(out.data, lse.data);
    if (call.functions) expect_first_choice(call);
    return call;
  }

  AttentionCall backward() {
    make_up_results(call_, trial_);
    std::vector<Arg> own{score_mod_.args()[1],
                         tensor("grad_out", problem_.dtype(), call_.grad_out.data, out_shape_),
                         tensor("out", problem_.dtype(), call_.out.data, out_shape_),
                         numbers("lse", call_.lse.data), numbers("grad_lse", call_.grad_lse.data)};
    const auto gradient = [&](const char* name, DType dtype, const Dims& shape) -> Trial::Output& {
      Trial::Output& result = output(name, dtype, shape);
      own.push_back(tensor(name, dtype, result.data, shape));
      return result;
    };
    Trial::Output& grad_q = gradient("grad_q", problem_.dtype(), q_shape_);
    Trial::Output& grad_k = gradient("grad_k", problem_.dtype(), k_shape_);
    Trial::Output& grad_v = gradient("grad_v", problem_.dtype(), v_shape_);
    for (const Place query : sampled_queries()) call_.expect_of_query(query, grad_q);
    for (const std::int64_t head : spread(kSampledHeads, problem_.batch * problem_.key_heads)) {
      for (const std::int64_t token : spread(kSampledTokens, problem_.keys))
        call_.expect_of_key({head / problem_.key_heads, head % problem_.key_heads, token}, grad_k,
                            grad_v);
    }
    if (problem_.has_bias_gradient()) {
      Trial::Output& grad_bias = gradient("grad_bias", problem_.bias_dtype(), bias_shape());
      for (const std::int64_t token : spread(kSampledTokens, problem_.queries))
        call_.expect_of_bias(call_.bias_heads - 1, token, grad_bias);
    }
    if (problem_.sinks) {
      Trial::Output& grad_sinks = gradient("grad_sinks", DType::f32, {call_.heads()});
      for (const std::int64_t head : spread(kSampledHeads, call_.heads()))
        call_.expect_of_sink(head, grad_sinks);
    }
    AttentionCall call = arguments("attention_backward", own);
    if (!call.functions) return call;
    // Nothing bounds a user's scores, so the log-sum-exp must be their own.
    const AttentionCall before = forward_call(call_.out.data, call_.lse.data);
    AttentionProblem of_forward = given_;
    of_forward.backward = of_forward.repeatable = of_forward.bias_gradient = false;
    of_forward.score_mod = before.problem.score_mod;
    trial_.run_first_choice(kAttention.erase(of_forward), &before);
    expect_first_choice(call);
    return call;
  }

 private:
  AttentionCall forward_call(const void* out, const void* lse) {
    return arguments(problem_.is_paged() ? "paged_attention" : "attention",
                     {tensor("out", problem_.dtype(), out, out_shape_), numbers("lse", lse)});
  }

  /// The plain reference knows nothing of a user's functions, so it only picks the elements.
  void expect_first_choice(const AttentionCall& call) {
    if (given_.is_paged()) {
      trial_.run_first_choice(kPagedAttention.erase(given_), &call);
    } else {
      trial_.run_first_choice(kAttention.erase(given_), &call);
    }
    for (Trial::Output* result : outputs_) {
      const auto indices = std::views::keys(result->expected);
      trial_.expect_as_is(*result, {indices.begin(), indices.end()});
    }
  }

  /// Of a paged batch they are a prompt, a chunk and two decodes, if it has those.
  [[nodiscard]] std::vector<Place> sampled_queries() const {
    const std::int64_t heads = call_.heads();
    const std::int64_t busy =
        std::ranges::count_if(call_.sequences, [](const auto& own) { return own.room > 0; });
    std::set<std::int64_t> sampled = spread(kSampledHeads, busy * heads);
    if (problem_.is_paged() && busy > 1) sampled.insert({heads + heads / 2, busy * heads / 2});
    std::vector<Place> places;
    for (const std::int64_t head : sampled) {
      for (const std::int64_t token : spread(kSampledTokens, call_.sequence(head / heads).room))
        places.push_back({head / heads, head % heads, token});
    }
    return places;
  }

  [[nodiscard]] Dims bias_shape() const {
    return {call_.bias_heads, problem_.queries, problem_.keys};
  }

  Trial::Output& output(const char* name, DType dtype, const Dims& shape) {
    return *outputs_.emplace_back(&trial_.output(name, dtype, element_count(shape)));
  }

  Arg tensor(const char* name, DType dtype, const void* data, const Dims& shape,
             const Dims& strides) {
    return {name, views_.emplace_back(trial_.device(), dtype, data, shape, strides)};
  }

  Arg tensor(const char* name, DType dtype, const void* data, const Dims& shape) {
    return tensor(name, dtype, data, shape, contiguous_strides(shape));
  }

  /// One for each row of q, in the same order.
  Arg numbers(const char* name, const void* data) {
    const std::int64_t heads = call_.heads();
    const std::int64_t parts = call_.lse_parts();
    const bool packed = call_.has_packed_queries();
    Dims shape = packed ? Dims{heads, q_shape_[0]} : Dims{problem_.batch, heads, problem_.queries};
    Dims strides = packed ? Dims{parts, heads * parts}
                          : Dims{heads * problem_.queries * parts, problem_.queries * parts, parts};
    if (parts == 2) {
      shape.push_back(2);
      strides.push_back(1);
    }
    return tensor(name, DType::f32, data, shape, strides);
  }

  Arg integers(const char* name, const std::vector<std::int32_t>& values) {
    return tensor(name, DType::i32, trial_.indices(values), {std::ssize(values)});
  }

  Arg for_each_sequence(const char* name, std::int64_t TrialSequence::* member) {
    std::vector<std::int32_t> values;
    values.reserve(call_.sequences.size());
    for (const TrialSequence& own : call_.sequences)
      values.push_back(static_cast<std::int32_t>(own.*member));
    return integers(name, values);
  }

  Arg offsets(const char* name, const auto& length_of) {
    std::vector<std::int32_t> values{0};
    for (const TrialSequence& own : call_.sequences)
      values.push_back(values.back() + static_cast<std::int32_t>(length_of(own)));
    return integers(name, values);
  }

  void add_pages(std::vector<Arg>& args) {
    const Dims v_strides = contiguous_strides(problem_.latent ? k_shape_ : v_shape_);
    const double k_scale = 1 / call_.out_scale;
    args.insert(args.end(),
                {tensor("k_pages", problem_.page_dtype(), call_.k.data, k_shape_),
                 tensor("v_pages", problem_.page_dtype(), call_.v.data, v_shape_, v_strides),
                 tensor("page_table", DType::i32, trial_.indices(call_.page_table),
                        {problem_.batch, problem_.keys / problem_.page_run}),
                 for_each_sequence("key_lengths", &TrialSequence::keys),
                 {"scale", call_.scale / k_scale},
                 {"k_scale", k_scale},
                 {"v_scale", call_.out_scale}});
  }

  void add_keys(std::vector<Arg>& args) {
    args.insert(args.end(), {tensor("k", problem_.dtype(), call_.k.data, k_shape_),
                             tensor("v", problem_.dtype(), call_.v.data, v_shape_),
                             {"scale", call_.scale}});
    if (problem_.lengths == Lengths::packed) {
      args.insert(args.end(),
                  {offsets("key_offsets", [&](const TrialSequence&) { return problem_.keys; }),
                   {"max_query_length", problem_.queries},
                   {"max_key_length", problem_.keys}});
    } else if (problem_.lengths == Lengths::key_lengths) {
      args.push_back(for_each_sequence("key_lengths", &TrialSequence::keys));
    }
    if (problem_.padding) {
      args.insert(args.end(), {for_each_sequence("key_starts", &TrialSequence::first_key),
                               for_each_sequence("query_lengths", &TrialSequence::queries)});
    }
  }

  void add_score_options(std::vector<Arg>& args) {
    args.insert(args.end(), {score_mod_.args()[0], {"softcap", call_.softcap}});
    if (problem_.alibi)
      args.push_back(tensor("alibi_slopes", DType::f32, call_.slopes.data, {call_.heads()}));
    if (problem_.sinks)
      args.push_back(tensor("sinks", DType::f32, call_.sinks.data, {call_.heads()}));
    if (problem_.bias != BiasKind::none)
      args.push_back(tensor("bias", problem_.bias_dtype(), call_.bias.data, bias_shape()));
    if (!problem_.dropout) return;
    const Trial::Input seed = trial_.input(DType::i64, 1, [](std::mt19937_64&) {
      return static_cast<double>(Reference::kDropoutSeed);
    });
    args.insert(args.end(), {tensor("dropout_seed", DType::i64, seed.data, {1}),
                             {"dropout", Reference::kDropoutRate}});
  }

  /// `args` are what only this pass takes.
  AttentionCall arguments(std::string_view pass, std::vector<Arg> args) {
    args.insert(args.end(), {tensor("q", problem_.dtype(), call_.q.data, q_shape_),
                             {"causal", problem_.band != BandKind::full},
                             {"batch_invariant", problem_.batch_invariant},
                             mask_mod_.args()[0]});
    if (problem_.band == BandKind::window) args.emplace_back("window_left", problem_.visible - 1);
    if (problem_.lengths == Lengths::packed)
      args.push_back(offsets("query_offsets", [](const TrialSequence& own) { return own.room; }));
    if (problem_.is_paged()) {
      add_pages(args);
    } else {
      add_keys(args);
    }
    add_score_options(args);
    detail::HostBlockMask mask = call_.mask;
    if (problem_.mask_mod != nullptr) add_partial_blocks(mask, problem_);
    if (problem_.block() != 0) {
      args.push_back(integers("mask_lists", mask.lists));
      args.emplace_back("mask_layout", detail::integers_of(mask.layout));
    }
    const Arg all = Arg::group(args);
    const Call call(function_named(pass), trial_.device(), {&all.c, 1});
    return problem_.is_paged() ? describe_paged(call) : describe(call);
  }

  Trial& trial_;
  AttentionProblem given_;
  common::MadeUpFunction score_mod_;
  common::MadeUpFunction mask_mod_;
  Reference call_;
  const AttentionProblem& problem_ = call_.problem;
  Dims q_shape_ = query_shape(call_, problem_.head_dim);
  Dims k_shape_ = key_shape(call_, problem_.head_dim);
  Dims v_shape_ = key_shape(call_, problem_.value_dim());
  Dims out_shape_ = query_shape(call_, problem_.value_dim());
  std::deque<TensorView<const void>> views_;
  std::vector<Trial::Output*> outputs_;
};

}  // namespace

std::shared_ptr<const void> set_up_trial(const AttentionProblem& problem, Trial& trial) {
  AttentionTrial call(problem, trial);
  return std::make_shared<AttentionCall>(problem.backward ? call.backward() : call.forward());
}

}  // namespace structjit::ops::attention
