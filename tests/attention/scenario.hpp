#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "tests/support/test_tensor.hpp"
#include "tests/support/testing.hpp"

namespace structjit::testing {

/// The axes along which a block mask varies.
enum class MaskScope { shared, batch, heads, both };

/// Whether query block `row` keeps key block `column`.
using KeepsBlock = std::function<bool(std::int64_t row, std::int64_t column)>;

/// It hides some keys, and all those of one query.
struct BiasScenario {
  DType dtype;
  /// Bit n is set if axis n of [batch, heads, queries, keys] has one element. Leading ones are left
  /// out.
  int broadcast = 0;
  Placement placement = Placement::dense;
};

/// A call on random data. Padding holds NaN, and so do keys and values outside every window, or
/// every kept block.
struct AttentionScenario {
  DType dtype = DType::f32;
  std::int64_t d = 64;
  std::int64_t value_d = d;
  std::int64_t batch = 1;
  std::int64_t key_heads = 1;
  std::int64_t group = 1;
  std::int64_t queries = 150;
  std::int64_t keys = queries;
  bool causal = false;
  AttentionWindow window{};
  /// Unless it is 0, about half the blocks are kept, at random.
  int block = 0;
  MaskScope scope = MaskScope::shared;
  std::optional<double> scale{};
  double softcap = 0;
  bool alibi = false;
  std::vector<std::int32_t> key_lengths{};
  /// The queries and keys of each sequence of a packed batch. `queries` and `keys` are the hints.
  std::vector<std::pair<std::int32_t, std::int32_t>> packed{};
  bool heads_last = false;  ///< The memory is [batch, length, heads, d].
  Placement placement = Placement::dense;
  bool backward = true;
  bool grad_lse = false;
  /// A mask to take instead of the random one, and what it should keep.
  const BlockMask* mask = nullptr;
  KeepsBlock keeps{};
  bool mask_is_causal = false;
  /// A function that hides some keys, and has a learned gain and a learned table of i - j.
  bool score_mod = false;
  /// With `block`, a mask's function in place of the random blocks. It has blocks of every kind.
  bool mask_mod = false;
  bool repeatable = false;
  std::optional<BiasScenario> bias{};
  double dropout = 0;
  bool sinks = false;
  std::vector<std::int32_t> key_starts{};
  std::vector<std::int32_t> query_lengths{};
  bool batch_invariant = false;
};

/// Compares both passes with float64, under every candidate.
void check_attention(const Stream& stream, const AttentionScenario& scenario);

/// The same at lengths on both sides of the edges of tiles and blocks, equal and not.
void check_attention_edges(const Stream& stream, AttentionScenario scenario);

}  // namespace structjit::testing
