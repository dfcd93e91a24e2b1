#pragma once

#include <cstdint>
#include <vector>

#include "runtime/engine/trial.hpp"
#include "runtime/ops/attention/mask_layout.hpp"
#include "runtime/ops/attention/schema.hpp"

namespace structjit::ops::attention {

/// One row of a tensor of queries or of keys.
struct Place {
  std::int64_t batch;
  std::int64_t head;
  std::int64_t token;
};

/// The tokens of one sequence of a trial.
struct TrialSequence {
  std::int64_t offset;  ///< Of its queries, if they are packed.
  std::int64_t room;    ///< Its queries, with their padding.
  std::int64_t queries;
  std::int64_t first_key;
  std::int64_t keys;
};

/// The inputs of a trial, and plain float64 loops over them. A window is causal, and a block mask
/// is shared. Every tensor is dense, and pages hold `problem.page_run` tokens.
///
/// Going backward, `out` and `lse` are made up too. The pass is a plain function of them, so a
/// key's gradient needs no forward pass over all the queries.
struct Reference {
  static constexpr std::int64_t kDropoutSeed = 2027;
  static constexpr double kDropoutRate = 0.25;

  AttentionProblem problem;
  double scale;
  double softcap;
  double out_scale;
  std::vector<TrialSequence> sequences{};
  std::vector<std::int32_t> page_table{};
  Trial::Input q{};
  Trial::Input k{};
  Trial::Input v{};  ///< With latent attention it is `k`.
  Trial::Input slopes{};
  Trial::Input sinks{};
  Trial::Input bias{};  ///< [bias_heads, queries, keys].
  std::int64_t bias_heads = 1;
  detail::HostBlockMask mask{};
  Trial::Input out{};
  Trial::Input lse{};
  Trial::Input grad_out{};
  Trial::Input grad_lse{};

  [[nodiscard]] std::int64_t heads() const { return problem.key_heads * problem.group; }
  [[nodiscard]] const TrialSequence& sequence(std::int64_t batch) const {
    return sequences[static_cast<std::size_t>(batch)];
  }
  [[nodiscard]] bool has_packed_queries() const {
    return problem.is_paged() || problem.lengths == Lengths::packed;
  }
  /// An LSE's remainder comes right after it.
  [[nodiscard]] int lse_parts() const { return problem.has_remainders() ? 2 : 1; }
  /// A bf16 kernel's tanh is as coarse as its data, which a result in float would show.
  [[nodiscard]] bool is_coarse() const {
    return problem.softcap && problem.precision == Precision::bf16;
  }

  // Each adds the expected values of one row, or of a few of its elements.
  void expect_forward(Place query, Trial::Output& result, Trial::Output& result_lse) const;
  void expect_of_query(Place query, Trial::Output& grad_q) const;
  void expect_of_key(Place key, Trial::Output& grad_k, Trial::Output& grad_v) const;
  void expect_of_bias(std::int64_t head, std::int64_t token, Trial::Output& grad_bias) const;
  void expect_of_sink(std::int64_t head, Trial::Output& grad_sinks) const;
};

}  // namespace structjit::ops::attention
