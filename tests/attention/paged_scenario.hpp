#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "tests/attention/operand.hpp"

namespace structjit::testing {

enum class PoolLayout {
  nhd,         ///< [2, pages, page size, key heads, d].
  hnd,         ///< [2, pages, key heads, page size, d].
  stacked,     ///< [pages, 2, page size, key heads, d].
  transposed,  ///< [2, pages, key heads, d, page size], which only a CPU takes.
};

/// A paged call on random data, with shuffled and shared pages. Keys and values that no query sees
/// hold NaN, and the table's entries for whole pages of those hold garbage.
struct PagedScenario {
  /// The queries and the keys of each.
  using Sequences = std::vector<std::pair<std::int32_t, std::int32_t>>;

  DType dtype = DType::f16;
  std::int64_t d = 64;
  std::int64_t value_d = d;
  std::int64_t key_heads = 1;
  std::int64_t group = 1;
  std::int64_t page_size = 16;
  Sequences sequences{};
  bool offsets = true;
  std::int64_t spare_tokens = 0;  ///< After the last sequence. They must not be written.
  PoolLayout layout = PoolLayout::nhd;
  Placement placement = Placement::dense;  ///< Of all but the pools.
  bool fp8 = false;
  bool latent = false;
  bool causal = true;
  AttentionWindow window{};
  double softcap = 0;
  bool alibi = false;
  bool sinks = false;
  bool score_mod = false;
  bool batch_invariant = false;
  /// Some pages that are seen have numbers out of range, and must read as zeros.
  bool lost_pages = false;
};

class PagedCall {
 public:
  PagedCall(const Stream& stream, PagedScenario scenario);

  /// Puts another batch in the same memory. It may be no larger than the scenario's.
  void load(const PagedScenario::Sequences& sequences);

  void run(const Stream& stream) const;

  /// Compares the results with float64, and poisons them.
  void check();

 private:
  /// Where a pool lies in `pools_`.
  struct Pool {
    std::int64_t start;
    Dims shape;
    Dims strides;
  };

  [[nodiscard]] Pool pool_of(bool values) const;
  [[nodiscard]] TensorView<const void> view_of(const Pool& pool) const;
  /// Null in a page that is lost.
  double* row_of(const Pool& pool, std::int64_t n, std::int64_t head, std::int64_t key);
  void draw_key(std::int64_t n, std::int64_t key);
  void draw_pages(const PagedScenario::Sequences& sequences);
  void follow_query(std::int64_t n, std::int64_t head, std::int64_t token, std::int64_t position);

  PagedScenario s_;
  std::int64_t batch_;
  std::int64_t heads_;
  std::int64_t tokens_;
  std::int64_t table_width_;
  std::int64_t pool_pages_;
  Pool k_;
  Pool v_;
  std::mt19937_64 random_{7};
  Operand q_;
  Operand pools_;
  Operand table_;
  Operand lengths_;
  Operand offsets_;
  Operand slopes_;
  Operand sinks_;
  Operand out_;
  Operand lse_;
  UserFunction score_mod_{"return score + 0.25F * ((i + 2 * j + b + 3 * h) % 5);"};
};

/// Under every candidate.
void check_paged(const Stream& stream, const PagedScenario& scenario);

}  // namespace structjit::testing
