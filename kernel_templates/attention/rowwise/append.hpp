#pragma once

#include "attention/rowwise/row.hpp"

namespace structjit::kernels {

/// Scatters a token's K and V, for one KV head, to its slot of the paged cache.
template <class Config>
struct AppendRow {
  using Arguments = AppendArguments;
  using Data = typename Config::Data;
  using Stored = typename Config::Stored;
  static constexpr int kPack = Config::kPack;

  static void run_row(const Arguments& arguments, i64 row) {
    using namespace rowwise;
    const i64 token = row / arguments.heads;
    const i64 head = row - token * arguments.heads;
    const i64 slot = arguments.slots[token * arguments.slot_stride];
    if (slot < 0 || slot >= arguments.capacity) return;
    const i64 page = slot / arguments.page_size;
#pragma unroll
    for (const Arguments::Pool& pool : arguments.pools) {
      const Data* from = row_of<Data>(pool.rows, 0, token, head);
      Stored* to = row_of<Stored>(pool.pages, page, slot - page * arguments.page_size, head);
      for (i64 at = thread_in_row() * kPack; at < pool.width; at += kRowThreads * kPack) {
        Vector<float, kPack> values = load<kPack>(from + at * pool.rows.strides[3]);
        if constexpr (kSame<Stored, Float8>) {
          // A product with the reciprocal would round some ties the other way.
#pragma unroll
          for (int i = 0; i < kPack; ++i) values[i] /= pool.scale;
        }
        store<kPack>(to + at * pool.pages.strides[3], values);
      }
    }
  }
};

template <class Config>
using AppendToPages = rowwise::EachRow<AppendRow<Config>>;

}  // namespace structjit::kernels
