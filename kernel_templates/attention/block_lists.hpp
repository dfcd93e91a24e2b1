#pragma once

#include "attention/arguments.hpp"

// The parts of building a mask's lists that the GPU's kernels and the host share.
namespace structjit::kernels {

/// A row or a column of `keep`, and its list. Every list has room for its whole line.
class KeepLine {
 public:
  KeepLine(const BlockListArguments& arguments, i64 number) {
    const int rows = arguments.query_blocks;
    const int columns = arguments.key_blocks;
    const HeadTensor& keep = arguments.keep;
    const i64 matrix = number / (rows + columns);
    const auto line = static_cast<int>(number % (rows + columns));
    const bool is_row = line < rows;
    flags_ = keep.row<const unsigned char>(matrix / arguments.heads,
                                           static_cast<int>(matrix % arguments.heads), 0) +
             (is_row ? line * keep.token_stride : (line - rows) * keep.stride);
    stride_ = is_row ? keep.stride : keep.token_stride;
    size_ = is_row ? columns : rows;
    start_ = static_cast<int>(
        (is_row ? 2 * matrix * rows + line : (2 * matrix + 1) * columns + line - rows) * size_);
    span_ = arguments.spans + 2 * number;
    entries_ = arguments.entries + start_;
  }

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool keeps(int block) const { return flags_[block * stride_] != 0; }
  void set_entry(int position, int block) const { entries_[position] = block; }
  void set_count(int count) const {
    span_[0] = start_;
    span_[1] = count;
  }

 private:
  const unsigned char* flags_;
  i64 stride_;
  int size_;
  int start_;
  int* span_;
  int* entries_;
};

/// Marks every `step`th block, from the `first`, that the given lists name for one row of `keep`.
inline void mark_given_blocks(const BlockListArguments& arguments, i64 number, int first,
                              int step) {
  const i64 matrix = number / arguments.query_blocks;
  const i64 batch = matrix / arguments.heads;
  const auto head = static_cast<int>(matrix % arguments.heads);
  const auto row = static_cast<int>(number % arguments.query_blocks);
  for (const IndexLists& lists : arguments.given) {
    const auto& [counts, indices, capacity] = lists;
    const BlockKind kind = &lists == arguments.given ? BlockKind::partial : BlockKind::full;
    if (capacity == 0) continue;
    const int count = smallest(*counts.row<const int>(batch, head, row), capacity);
    for (i64 i = first; i < count; i += step) {
      const int block = indices.row<const int>(batch, head, row)[i * indices.stride];
      if (block >= 0 && block < arguments.key_blocks) {
        arguments.keep.row<BlockKind>(batch, head, row)[block] = kind;
      }
    }
  }
}

}  // namespace structjit::kernels
