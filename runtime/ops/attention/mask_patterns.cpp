// The masks that are built on the host.

#include <array>
#include <random>

#include <structjit/block_mask.hpp>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "runtime/ops/attention/mask_layout.hpp"

namespace structjit::detail {
namespace {

using ops::attention::check_room;
using ops::attention::pack_lists;
using Entries = std::vector<std::int32_t>;

void check_at_least(std::string_view name, std::int64_t value, std::int64_t least) {
  if (value < least) {
    fail(ErrorCode::invalid_argument, name, " is ", value, ", but must be at least ", least);
  }
}

BlockMaskLayout square_layout(std::int64_t length, int block) {
  ops::attention::check_block(block);
  if (length < 0 || length > kernels::kMaxTokens) {
    fail(ErrorCode::invalid_argument, "length is ", length, ", but must be from 0 to 2^29");
  }
  return {1, 1, ceil_div(length, block), ceil_div(length, block), block};
}

void append_range(Entries& entries, std::int64_t begin, std::int64_t end, std::int64_t step = 1) {
  for (; begin < end; begin += step) entries.push_back(static_cast<std::int32_t>(begin));
}

/// The standard fixes this engine's numbers, but not those of its distributions.
double draw_uniform(std::mt19937_64& random) {
  return static_cast<double>(random() >> 11) * 0x1p-53;
}

/// Draws how many blocks are dropped before the next one that is kept. It inverts the geometric
/// distribution by products alone, since logarithms round differently from machine to machine.
class Gaps {
 public:
  explicit Gaps(double sparsity) {
    for (double& power : powers_) power = std::exchange(sparsity, sparsity * sparsity);
  }

  std::int64_t draw(std::mt19937_64& random) const {
    const double uniform = draw_uniform(random);
    std::int64_t gap = 0;
    double all_dropped = 1;
    for (std::size_t bit = powers_.size(); bit-- > 0;) {
      if (all_dropped * powers_[bit] <= uniform) continue;
      all_dropped *= powers_[bit];
      gap += std::int64_t{1} << bit;
    }
    return gap;
  }

 private:
  /// Enough that the longest gap passes the end of any row.
  std::array<double, 26> powers_{};
};

}  // namespace

HostBlockMask local_blocks(std::int64_t length, std::int64_t window_size,
                           std::int64_t global_tokens, bool causal, int block) {
  BlockMaskLayout layout = square_layout(length, block);
  check_at_least("window_size", window_size, 0);
  check_at_least("global_tokens", global_tokens, 0);
  layout.causal = causal;
  const std::int64_t radius = ceil_div(std::min(window_size, length), block);
  const std::int64_t global = ceil_div(std::min(global_tokens, length), block);
  // The rows past the global ones keep the global blocks, and a band of the square that is left.
  const std::int64_t rest = layout.key_blocks - global;
  const std::int64_t reach = std::min(radius, rest);
  const std::int64_t one_side = reach * rest - reach * (reach + 1) / 2;
  check_room(layout,
             causal ? rest + one_side : rest + 2 * one_side + global * (layout.key_blocks + rest));
  return pack_lists(layout, [&](std::int64_t /*matrix*/, std::int64_t row, Entries& entries) {
    const std::int64_t end = causal ? row + 1 : layout.key_blocks;
    if (row < global) {
      append_range(entries, 0, end);
    } else {
      append_range(entries, 0, global);
      append_range(entries, std::max(row - radius, global), std::min(row + radius + 1, end));
    }
  });
}

HostBlockMask strided_blocks(std::int64_t length, std::int64_t stride, int block) {
  const BlockMaskLayout layout = square_layout(length, block);
  check_at_least("stride", stride, 1);
  const std::int64_t step = std::min(stride, layout.key_blocks);
  const std::int64_t columns = ceil_div(layout.key_blocks, std::max<std::int64_t>(step, 1));
  check_room(layout, (columns + 1) * layout.query_blocks - columns);
  return pack_lists(layout, [&](std::int64_t /*matrix*/, std::int64_t row, Entries& entries) {
    append_range(entries, 0, row, step);
    append_range(entries, row, row + 1);
    append_range(entries, round_up(row + 1, step), layout.key_blocks, step);
  });
}

HostBlockMask random_blocks(std::int64_t length, double sparsity, std::uint64_t seed, int block) {
  const BlockMaskLayout layout = square_layout(length, block);
  if (const bool in_range = sparsity >= 0 && sparsity <= 1; !in_range) {
    fail(ErrorCode::invalid_argument, "sparsity is ", sparsity, ", but must be from 0 to 1");
  }
  const std::int64_t blocks = layout.query_blocks * layout.key_blocks;
  check_room(layout, static_cast<std::int64_t>((1 - sparsity) * static_cast<double>(blocks)));
  std::mt19937_64 random(seed);
  // Models are trained on these masks, so neither this threshold nor the draws may change.
  if (blocks <= 1 << 24 || sparsity <= 63.0 / 64) {
    return pack_lists(layout, [&](std::int64_t /*matrix*/, std::int64_t row, Entries& entries) {
      for (std::int32_t column = 0; column < layout.key_blocks; ++column) {
        if (draw_uniform(random) >= sparsity || column == row) entries.push_back(column);
      }
    });
  }
  const Gaps gaps(sparsity);
  return pack_lists(layout, [&](std::int64_t /*matrix*/, std::int64_t row, Entries& entries) {
    const auto append_drawn = [&](std::int64_t column, std::int64_t end) {
      for (; (column += gaps.draw(random)) < end; ++column)
        entries.push_back(static_cast<std::int32_t>(column));
    };
    append_drawn(0, row);
    append_range(entries, row, row + 1);
    append_drawn(row + 1, layout.key_blocks);
  });
}

HostBlockMask pack_blocks(const TensorView<const void>& keep, int block) {
  Argument flags("keep", &keep);
  check_memory(flags, Device::cpu());
  check_dtype(flags, DType::boolean);
  const BlockMaskLayout layout = layout_of_blocks(keep.shape(), block);
  const auto stride = [&](int axis) { return broadcast_stride(flags, axis, 4); };
  return pack_lists(layout, [&](std::int64_t matrix, std::int64_t row, Entries& entries) {
    const std::int64_t first =
        matrix / layout.heads * stride(0) + matrix % layout.heads * stride(1) + row * stride(2);
    const std::int64_t step = stride(3);
    for (std::int32_t column = 0; column < layout.key_blocks; ++column) {
      if (static_cast<const unsigned char*>(keep.data())[first + column * step] != 0) {
        entries.push_back(column);
      }
    }
  });
}

}  // namespace structjit::detail
