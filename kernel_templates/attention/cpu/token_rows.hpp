#pragma once

#include "attention/tile.hpp"
#include "kit/cpu/access.hpp"

// How the CPU kernels reach the rows of a tensor: at any strides and width, or through pages.
namespace structjit::kernels {

/// The rows of a tile that lie past the sequence's length. A tile has room for `tokens`.
inline Interval padding_of(const Tile& tile, const SequenceTokens& sequence, int tokens) {
  return Interval{tile.tokens.begin, tile.tokens.begin + tokens}.within(
      {sequence.length, sequence.room});
}

/// One sequence's part of a tensor like q or k. A kernel holds its rows as `kDepth` floats, of
/// which those from `width` on are zeros.
template <class T, int kDepth, bool kPaged = false>
struct TokenRows {
  const SequenceTokens& sequence;
  const HeadTensor& tensor;
  int width;
  const PageTable* table = nullptr;

  T* row(int head, int token) const {
    static_assert(!kPaged);
    return sequence.row<T>(tensor, head, token);
  }

  /// Calls `visit` with each of the tokens' rows, and its number among them.
  template <class Visit>
  [[gnu::always_inline]] void for_each(int head, Interval tokens, const Visit& visit) const {
    const i64 stride = tensor.token_stride;
    for (int token = tokens.begin; token < tokens.end;) {
      const T* next;
      int end = tokens.end;
      if constexpr (kPaged) {
        const PageSlot slot = PageSlot::of(*table, sequence.batch, token);
        next = tensor.row<const T>(slot.page, head, slot.token);
        end = token + smallest(end - token, table->page_size - slot.token);
      } else {
        next = row(head, token);
      }
      for (; token < end; ++token, next += stride) visit(next, token - tokens.begin);
    }
  }

  /// Whether a row is `kDepth` adjacent elements.
  bool is_dense() const { return tensor.stride == 1 && width == kDepth; }

  template <int kLanes>
  void load(float* to, const T* from) const {
    constexpr int kRun = kDepth % kLanes == 0 ? kLanes : kLeastRun;
    if (!is_dense()) return gather(to, from, tensor.stride, width);
    for (int i = 0; i < kDepth; i += kRun) store_lanes<kRun>(to + i, load_lanes<kRun>(from + i));
  }

  template <int kLanes>
  void store(T* to, const float* from) const {
    constexpr int kRun = kDepth % kLanes == 0 ? kLanes : kLeastRun;
    if (!is_dense()) return scatter(to, tensor.stride, width, from);
    for (int i = 0; i < kDepth; i += kRun) store_lanes<kRun>(to + i, load_lanes<kRun>(from + i));
  }

  /// An absent tensor is passed over.
  void clear_padding(const Tile& tile, int tokens) const {
    const Interval padding = padding_of(tile, sequence, tokens);
    if (tensor.data == nullptr) return;
#pragma clang loop unroll(disable)
    for (int token = padding.begin; token < padding.end; ++token) {
#pragma clang loop unroll(disable)
      for (int head = tile.first_head; head < tile.first_head + tile.heads; ++head) {
        T* own = row(head, token);
#pragma clang loop unroll(disable) vectorize(disable)
        for (int i = 0; i < width; ++i) own[i * tensor.stride] = {};
      }
    }
  }

 private:
  static constexpr int kLeastRun = 8;

  [[gnu::noinline]] static void gather(float* to, const T* from, i64 stride, int width) {
    int i = 0;
#pragma clang loop unroll(disable)
    for (; stride == 1 && i + kLeastRun <= width; i += kLeastRun)
      store_lanes<kLeastRun>(to + i, load_lanes<kLeastRun>(from + i));
#pragma clang loop unroll(disable) vectorize(disable)
    for (; i < kDepth; ++i) to[i] = i < width ? widen(from[i * stride]) : 0;
  }

  [[gnu::noinline]] static void scatter(T* to, i64 stride, int width, const float* from) {
    int i = 0;
#pragma clang loop unroll(disable)
    for (; stride == 1 && i + kLeastRun <= width; i += kLeastRun)
      store_lanes<kLeastRun>(to + i, load_lanes<kLeastRun>(from + i));
#pragma clang loop unroll(disable) vectorize(disable)
    for (; i < width; ++i) to[i * stride] = narrow<T>(from[i]);
  }
};

/// A call's tensors in one sequence: those that are as wide as the keys, and as the values.
template <class Config>
struct SequenceRows {
  using LikeKeys = TokenRows<typename Config::Data, Config::kHeadDim>;
  using LikeValues = TokenRows<typename Config::Data, Config::kValueDim>;

  const AttentionArguments& arguments;
  const Tile& tile;

  LikeKeys q() const { return {tile.queries, arguments.q, arguments.key_width}; }
  LikeKeys grad_q() const { return {tile.queries, arguments.grad_q, arguments.key_width}; }
  LikeKeys grad_k() const { return {tile.keys, arguments.grad_k, arguments.key_width}; }
  LikeValues grad_v() const { return {tile.keys, arguments.grad_v, arguments.value_width}; }
  LikeValues out() const { return {tile.queries, arguments.out, arguments.value_width}; }
  LikeValues grad_out() const { return {tile.queries, arguments.grad_out, arguments.value_width}; }
  auto k() const { return stored<Config::kHeadDim>(arguments.k, arguments.key_width); }
  auto v() const { return stored<Config::kValueDim>(arguments.v, arguments.value_width); }

 private:
  template <int kDepth>
  auto stored(const HeadTensor& tensor, int width) const {
    return TokenRows<typename Config::Stored, kDepth, Config::kPaged>{tile.keys, tensor, width,
                                                                      &arguments.page_table};
  }
};

}  // namespace structjit::kernels
