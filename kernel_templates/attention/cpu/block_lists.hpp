#pragma once

#include "attention/block_lists.hpp"
#include "common/cpu/entry.hpp"

namespace structjit::kernels {

/// A block of the grid takes one row of `keep`.
template <class Config>
struct MarkBlocks {
  using Arguments = BlockListArguments;

  static void run(const Arguments& arguments, i64 row) { mark_given_blocks(arguments, row, 0, 1); }
};

/// A block of the grid takes one line.
template <class Config>
struct ListBlocks {
  using Arguments = BlockListArguments;

  static void run(const Arguments& arguments, i64 number) {
    const KeepLine line(arguments, number);
    int count = 0;
    for (int block = 0; block < line.size(); ++block) {
      if (line.keeps(block)) line.set_entry(count++, block);
    }
    line.set_count(count);
    for (int unused = count; unused < line.size(); ++unused) line.set_entry(unused, 0);
  }
};

}  // namespace structjit::kernels
