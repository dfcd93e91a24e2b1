#include "runtime/ops/attention/trial_inputs.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/arithmetic.hpp"
#include "core/tensor_checks.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::attention {
namespace {

/// Its `queries` are those of all the sequences.
bool is_mixed(const AttentionProblem& problem) {
  return problem.is_paged() && problem.lengths == Lengths::packed;
}

/// The sums of a gradient may be many times the size of the bias.
std::int64_t most_bias_elements(const AttentionProblem& problem, Device device) {
  return max_trial_elements(device) / (problem.has_bias_gradient() ? 8 : 1);
}

AttentionProblem shrunk(AttentionProblem problem, Device device) {
  const auto real = [](std::int64_t count) { return static_cast<double>(count); };
  const bool gpu = device.kind == DeviceKind::cuda;
  const double most_products = std::exp2(!gpu ? 32 : is_16_bit(problem.dtype()) ? 42 : 37);
  const auto too_large = [&] {
    const double rows =
        real(problem.key_heads) * real(std::max(problem.head_dim, problem.value_dim()));
    const double queries = rows * real(problem.group) * real(problem.queries) *
                           (is_mixed(problem) ? 1 : real(problem.batch));
    const double keys = rows * real(problem.batch) * real(problem.keys);
    // Decoding reads many keys for little work.
    return std::max(queries, keys / 4) > real(max_trial_elements(device)) ||
           queries * real(problem.keys_seen()) > most_products;
  };
  const auto halve_lengths = [&] {
    for (std::int64_t* count : {&problem.queries, &problem.keys}) *count = ceil_div(*count, 2);
  };
  std::array counts{&problem.batch, &problem.key_heads, &problem.group};
  for (std::int64_t* count :
       {counts[0], counts[1], counts[2], &problem.queries, &problem.keys, &problem.visible}) {
    *count = std::max<std::int64_t>(*count, 1);
  }
  if (problem.is_paged() && !is_mixed(problem)) problem.queries = 1;
  while (problem.bias != BiasKind::none &&
         real(problem.queries) * real(problem.keys) > real(most_bias_elements(problem, device)))
    halve_lengths();
  // A mixed batch should stay mixed.
  if (is_mixed(problem)) std::swap(counts[0], counts[1]);
  for (std::int64_t* count : counts) {
    while (*count > 1 && too_large()) *count = ceil_div(*count, 2);
  }
  while (too_large()) halve_lengths();
  if (problem.is_paged()) problem.keys = round_up(problem.keys, problem.page_run);
  return problem;
}

/// Each sequence has one token while they last. Those that are left go to the first sequences, as
/// far as their keys allow: two thirds to one prompt, and the rest to a chunk of another.
void share_tokens(std::int64_t tokens, std::vector<TrialSequence>& sequences) {
  std::int64_t spare = std::max<std::int64_t>(tokens - std::ssize(sequences), 0);
  std::int64_t offset = 0;
  for (TrialSequence& own : sequences) {
    const bool leaves_some = offset == 0 && sequences.size() > 1;
    const std::int64_t more = std::min(spare - (leaves_some ? spare / 3 : 0), own.keys - 1);
    own.offset = offset;
    own.room = own.queries = std::min(1 + more, tokens - offset);
    offset += own.room;
    spare -= more;
  }
}

std::vector<TrialSequence> uneven_sequences(const AttentionProblem& problem) {
  std::vector<TrialSequence> sequences;
  for (std::int64_t n = 0; n < problem.batch; ++n) {
    const auto some_of = [&](std::int64_t count, std::int64_t prime) {
      return (n + 1) * prime % (count / 8 + 1);
    };
    TrialSequence own{n * problem.queries, problem.queries, problem.queries, 0, problem.keys};
    if (problem.is_paged()) {
      own.keys -= n * 7919 % (problem.keys / 2 + 1);
    } else if (problem.lengths == Lengths::key_lengths) {
      own.keys -= some_of(problem.keys, 37);
    }
    if (problem.padding) {
      own.queries -= some_of(problem.queries, 29);
      own.first_key = some_of(problem.keys, 53);
    }
    sequences.push_back(own);
  }
  if (is_mixed(problem)) share_tokens(problem.queries, sequences);
  return sequences;
}

std::vector<std::int32_t> shuffled_pages(const AttentionProblem& problem) {
  std::vector<std::int32_t> pages(
      static_cast<std::size_t>(problem.batch * problem.keys / problem.page_run));
  std::iota(pages.begin(), pages.end(), 0);
  std::mt19937_64 random(1);  // NOLINT(cert-msc51-cpp): every trial is meant to be the same.
  std::ranges::shuffle(pages, random);
  return pages;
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

Trial::Draw between(double low, double high) {
  return [=](std::mt19937_64& random) { return std::uniform_real_distribution(low, high)(random); };
}

void draw_bias(Reference& call, Trial& trial) {
  const AttentionProblem& problem = call.problem;
  const std::int64_t matrix = problem.queries * problem.keys;
  if (call.heads() * matrix <= most_bias_elements(problem, trial.device()))
    call.bias_heads = call.heads();
  const Trial::Draw mostly_seen = [](std::mt19937_64& random) { return random() % 8 != 0 ? 1 : 0; };
  call.bias = trial.input(problem.bias_dtype(), call.bias_heads * matrix,
                          problem.adds_bias() ? between(-1, 0) : mostly_seen);
}

}  // namespace

Dims query_shape(const Reference& call, std::int64_t width) {
  const AttentionProblem& problem = call.problem;
  if (!call.has_packed_queries()) return {problem.batch, call.heads(), problem.queries, width};
  return {(is_mixed(problem) ? 1 : problem.batch) * problem.queries, call.heads(), width};
}

Dims key_shape(const Reference& call, std::int64_t width) {
  const AttentionProblem& problem = call.problem;
  if (problem.is_paged())
    return {std::ssize(call.page_table), problem.page_run, problem.key_heads, width};
  if (call.has_packed_queries()) return {problem.batch * problem.keys, problem.key_heads, width};
  return {problem.batch, problem.key_heads, problem.keys, width};
}

Reference make_up_inputs(const AttentionProblem& problem, Trial& trial) {
  // The scale gives the scores a variance of 1.
  Reference call{.problem = shrunk(problem, trial.device()),
                 .scale = 3 / std::sqrt(static_cast<double>(problem.head_dim)),
                 .softcap = problem.softcap ? 2.0 : 0.0,
                 .out_scale = problem.fp8 ? 2.0 : 1.0};
  const AttentionProblem& own = call.problem;
  if (own.dropout) call.out_scale = 1 / (1 - Reference::kDropoutRate);
  call.sequences = uneven_sequences(own);
  if (own.is_paged()) call.page_table = shuffled_pages(own);
  const auto draw_keys = [&](std::int64_t width) {
    return trial.input(own.page_dtype(), element_count(key_shape(call, width)), draw_data);
  };
  call.q = trial.input(own.dtype(), element_count(query_shape(call, own.head_dim)), draw_data);
  call.k = draw_keys(own.head_dim);
  call.v = own.latent ? call.k : draw_keys(own.value_dim());
  if (own.block() != 0) call.mask = random_mask(own);
  if (own.alibi) {
    const auto farthest = static_cast<double>(std::max(own.queries, own.keys));
    call.slopes = trial.input(DType::f32, call.heads(), between(0, 2 / farthest));
  }
  if (own.sinks) {
    // About as heavy as all the keys.
    const double middle = std::log(static_cast<double>(own.keys_seen()));
    call.sinks = trial.input(DType::f32, call.heads(),
                             own.backward ? between(4, 6) : between(middle - 1, middle + 1));
  }
  if (own.bias != BiasKind::none) draw_bias(call, trial);
  return call;
}

void make_up_results(Reference& call, Trial& trial) {
  const std::int64_t rows = element_count(query_shape(call, 1));
  const int parts = call.lse_parts();
  call.out = trial.input(call.problem.dtype(), rows * call.problem.value_dim(), draw_data);
  call.grad_out = trial.input(call.problem.dtype(), rows * call.problem.value_dim(), draw_data);
  int part = 0;
  const auto above_every_score = [&](std::mt19937_64& random) {
    // A real remainder of so small a number is too small to matter.
    return part++ % parts == 1 ? 0 : between(7, 8)(random);
  };
  call.lse = trial.input(DType::f32, rows * parts, above_every_score, Trial::kPrimePeriod * parts);
  // With a mean of 0, the terms of a sink's gradient would cancel.
  call.grad_lse =
      trial.input(DType::f32, rows * parts, call.problem.sinks ? between(1, 3) : between(-1, 1));
}

}  // namespace structjit::ops::attention
