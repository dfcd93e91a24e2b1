#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include <structjit/buffer.hpp>
#include <structjit/call.hpp>
#include <structjit/user_function.hpp>

namespace structjit {

/// The key blocks of each query block, as FlexAttention lists them. They may come in any order and
/// more than once. Those past a row's count, or out of range, are ignored.
struct KeyBlockLists {
  TensorView<const std::int32_t> counts;   ///< [batch or 1, heads or 1, query blocks]
  TensorView<const std::int32_t> indices;  ///< The same, and an axis for the lists.
};

namespace detail {

/// A mask is these numbers and one dense int32 tensor, its lists. For each batch and head those
/// have a start and a count for every query block and then every key block. The entries follow,
/// which the starts count from. A mask with a function ends with its partial blocks.
struct BlockMaskLayout {
  std::int64_t batch = 1;
  std::int64_t heads = 1;
  std::int64_t query_blocks = 0;
  std::int64_t key_blocks = 0;
  std::int64_t block = 0;
  std::int64_t causal = 0;  ///< 1 makes its calls causal, to the token.
  /// The tokens that a function was evaluated for, or -1.
  std::int64_t queries = -1;
  std::int64_t keys = -1;

  [[nodiscard]] bool has_function() const { return queries >= 0; }
};

struct HostBlockMask {
  BlockMaskLayout layout;
  std::vector<std::int32_t> lists;
};

STRUCTJIT_API HostBlockMask local_blocks(std::int64_t length, std::int64_t window_size,
                                         std::int64_t global_tokens, bool causal, int block);
STRUCTJIT_API HostBlockMask strided_blocks(std::int64_t length, std::int64_t stride, int block);
STRUCTJIT_API HostBlockMask random_blocks(std::int64_t length, double sparsity, std::uint64_t seed,
                                          int block);
/// `keep` is in the host's memory.
STRUCTJIT_API HostBlockMask pack_blocks(const TensorView<const void>& keep, int block);

// Building on a device: find the layout, allocate `block_lists_size` elements, and fill them.
STRUCTJIT_API BlockMaskLayout layout_of_blocks(const Dims& keep_shape, int block);
STRUCTJIT_API BlockMaskLayout layout_of_lists(const Dims& counts_shape, std::int64_t key_blocks,
                                              int block);
STRUCTJIT_API BlockMaskLayout layout_of_function(std::int64_t batch, std::int64_t heads,
                                                 std::int64_t queries, std::int64_t keys,
                                                 int block);
STRUCTJIT_API std::int64_t block_lists_size(const BlockMaskLayout& layout);

}  // namespace detail

/// Which blocks of keys each block of queries attends to. A block has 16, 32, 64 or 128 tokens, and
/// the last of a sequence may be short. The mask lives on the device of the stream that made it,
/// and must outlive the queued work that uses it.
class BlockMask {
 public:
  /// Blocks I and J where |I - J| <= ceil(window_size / block).
  static BlockMask local(const Stream& stream, std::int64_t length, std::int64_t window_size,
                         int block = 64) {
    return {stream, detail::local_blocks(length, window_size, 0, false, block)};
  }

  /// The same with J <= I. No query sees a later key, even inside its own block.
  static BlockMask causal_local(const Stream& stream, std::int64_t length, std::int64_t window_size,
                                int block = 64) {
    return {stream, detail::local_blocks(length, window_size, 0, true, block)};
  }

  /// As `local`, but the blocks of the first `global_tokens` see all and are seen by all.
  static BlockMask local_global(const Stream& stream, std::int64_t length, std::int64_t window_size,
                                std::int64_t global_tokens, int block = 64) {
    return {stream, detail::local_blocks(length, window_size, global_tokens, false, block)};
  }

  /// J = I, and every J that is a multiple of `stride`.
  static BlockMask strided(const Stream& stream, std::int64_t length, std::int64_t stride,
                           int block = 64) {
    return {stream, detail::strided_blocks(length, stride, block)};
  }

  /// J = I, and each other block with probability 1 - `sparsity`. A seed gives the same mask on
  /// every machine.
  static BlockMask random(const Stream& stream, std::int64_t length, double sparsity,
                          std::uint64_t seed, int block = 64) {
    return {stream, detail::random_blocks(length, sparsity, seed, block)};
  }

  /// `keep` broadcasts to [batch, heads, query blocks, key blocks] by its first two axes, which may
  /// be left out. It is on the host or on the stream's GPU, where the work is only queued.
  static BlockMask from_blocks(const Stream& stream, const TensorView<const bool>& keep,
                               int block = 64) {
    if (keep.device() == Device::cpu()) return {stream, detail::pack_blocks(keep.untyped(), block)};
    BlockMask mask(stream.device(), detail::layout_of_blocks(keep.shape(), block));
    detail::call(stream, "list_blocks", {{"keep", keep}, {"mask_lists", mask.lists_.view()}});
    return mask;
  }

  /// The union of FlexAttention's partial and full blocks, which are on the stream's device. Every
  /// token of a partial block is kept too, unless the call's `causal` or `window` drops it.
  static BlockMask from_lists(const Stream& stream, const KeyBlockLists& partial,
                              const std::optional<KeyBlockLists>& full, std::int64_t key_blocks,
                              int block = 128) {
    BlockMask mask(stream.device(),
                   detail::layout_of_lists(partial.counts.shape(), key_blocks, block));
    detail::call(stream, "merge_block_lists",
                 {{"counts", partial.counts},
                  {"indices", partial.indices},
                  {"full_counts", full ? &full->counts : nullptr},
                  {"full_indices", full ? &full->indices : nullptr},
                  {"mask_lists", mask.lists_.view()},
                  {"key_blocks", key_blocks}});
    return mask;
  }

  /// Keeps the pairs for which `mask_mod`, a function of `int b, h, i, j`, returns true. `batch` or
  /// `heads` may be 1 for all, if it does not read that index. The work is only queued.
  ///
  /// Calls evaluate it again where a block is partial, so its captured tensors must live as long as
  /// the mask does, and not change.
  static BlockMask from_function(const Stream& stream, const UserFunction& mask_mod,
                                 std::int64_t batch, std::int64_t heads, std::int64_t queries,
                                 std::int64_t keys, int block = 128) {
    BlockMask mask(stream.device(), detail::layout_of_function(batch, heads, queries, keys, block));
    mask.function_ = mask_mod;
    detail::call(stream, "classify_blocks", detail::Arg::group(mask.args()));
    return mask;
  }

  [[nodiscard]] int block() const { return static_cast<int>(layout_.block); }
  [[nodiscard]] std::int64_t query_blocks() const { return layout_.query_blocks; }
  [[nodiscard]] std::int64_t key_blocks() const { return layout_.key_blocks; }
  [[nodiscard]] Device device() const { return lists_.device(); }

  /// What attention's C entry takes for it. They last until the mask is moved.
  [[nodiscard]] std::array<detail::Arg, 3> args() const {
    const sj_tensor lists{
        lists_.data(), detail::c_device(device()), SJ_I32, 1, lists_.shape().begin(), nullptr};
    return {{{"mask_lists", lists},
             {"mask_layout", detail::integers_of(layout_)},
             function_ ? function_->arg("mask_mod") : detail::Arg()}};
  }

 private:
  BlockMask(const Stream& stream, const detail::HostBlockMask& host)
      : layout_(host.layout), lists_(stream, {std::ssize(host.lists)}, host.lists) {}
  BlockMask(Device device, const detail::BlockMaskLayout& layout)
      : layout_(layout), lists_(device, {detail::block_lists_size(layout)}) {}

  detail::BlockMaskLayout layout_;
  Buffer<std::int32_t> lists_;
  std::optional<UserFunction> function_;
};

}  // namespace structjit
