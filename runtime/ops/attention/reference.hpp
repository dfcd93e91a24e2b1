#pragma once

#include <cstdint>

#include <structjit/block_mask.hpp>

#include "runtime/engine/trial.hpp"
#include "runtime/ops/attention/schema.hpp"

namespace structjit::ops::attention {

/// One row of a tensor of queries or of keys.
struct Place {
  std::int64_t batch;
  std::int64_t head;
  std::int64_t token;
};

/// The inputs of a trial, and plain float64 loops over them. A window is causal, and a block mask
/// is shared.
///
/// Going backward, `out` and `lse` are made up too. The pass is a plain function of them, so a
/// key's gradient needs no forward pass over all the queries.
struct Reference {
  AttentionProblem problem;
  double scale;
  double softcap;
  Trial::Input q{};
  Trial::Input k{};
  Trial::Input v{};
  Trial::Input slopes{};
  detail::HostBlockMask mask{};
  Trial::Input out{};
  Trial::Input lse{};
  Trial::Input grad_out{};
  Trial::Input grad_lse{};

  [[nodiscard]] std::int64_t heads() const { return problem.key_heads * problem.group; }
  [[nodiscard]] std::int64_t keys_of(std::int64_t batch) const;

  // Each adds the expected values of one row.
  void expect_forward(Place query, Trial::Output& result, Trial::Output& result_lse) const;
  void expect_of_query(Place query, Trial::Output& grad_q) const;
  void expect_of_key(Place key, Trial::Output& grad_k, Trial::Output& grad_v) const;
};

}  // namespace structjit::ops::attention
