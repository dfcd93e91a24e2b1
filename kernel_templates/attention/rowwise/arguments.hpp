#pragma once

#include "kit/strided_tensor.hpp"

// What the host passes to the kernels that take each row alone. The library includes this file too.
namespace structjit::kernels {

struct Rowwise {
  static constexpr int kRows = 16;       ///< Of a block.
  static constexpr int kRowThreads = 8;  ///< On a GPU.
  static constexpr int kThreads = kRows * kRowThreads;
  static constexpr int kPack = 8;  ///< The elements that move together if rows are vector-aligned.
};

/// Tensors of [batch, heads, queries, d], or the same without d. There are `part_stride` elements
/// from one part to the next.
struct Parts : StridedTensor {
  i64 part_stride;
};

/// In the backward pass, `out` and `lse` are the gradients of those results.
struct MergePartsArguments {
  i64 parts;
  i64 rows;
  i64 heads;
  i64 queries;
  i64 width;
  Parts outs;
  Parts lses;
  Parts out;
  Parts lse;
  Parts grad_outs;
  Parts grad_lses;
};

struct AppendArguments {
  struct Pool {
    StridedTensor pages;  ///< [pages, page size, KV heads, d]
    StridedTensor rows;   ///< [1, tokens, KV heads, d]
    i64 width;
    float scale;
  };

  Pool pools[2];  ///< K and V. An absent V has a width of 0.
  const int* slots;
  i64 slot_stride;
  i64 rows;
  i64 heads;
  i64 page_size;
  i64 capacity;  ///< In slots.
};

}  // namespace structjit::kernels
