#pragma once

#include "attention/arguments.hpp"
#include "kit/user/function.hpp"
#ifdef __CUDACC__
#include "kit/cuda/entry.hpp"
#else
#include "kit/cpu/entry.hpp"
#endif

// Finds where a mask's function shows keys and where it hides them.
namespace structjit::kernels {

/// Runs `Item::run` once for each line of cells and block of columns, of every batch and head.
template <class Item>
struct ForEachLine {
  using Arguments = ClassifyArguments;
  static constexpr int kThreads = Arguments::kThreads;

#ifdef __CUDACC__
  static void run(const Arguments& arguments) {
    take(arguments, i64{blockIdx.x} * kThreads + threadIdx.x);
  }
#else
  static void run(const Arguments& arguments, i64 block) {
    for (int i = 0; i < kThreads; ++i) take(arguments, block * kThreads + i);
  }
#endif

 private:
  /// Neighbours share their block of columns, and so what the function reads for those.
  static void take(const Arguments& arguments, i64 item) {
    const MaskCells& cells = Item::cells_of(arguments);
    const i64 matrix = item / cells.lines / cells.blocks;
    if (matrix >= arguments.batch * arguments.heads) return;
    const auto line = static_cast<int>(item % cells.lines);
    const auto block = static_cast<int>(item / cells.lines % cells.blocks);
    cells.data[(matrix * cells.lines + line) * cells.blocks + block] =
        Item::run(arguments, matrix, line, block);
  }
};

inline BlockKind& kind_of(const ClassifyArguments& arguments, i64 matrix, int row, int column) {
  return arguments
      .kinds[(matrix * arguments.by_key.blocks + row) * arguments.by_query.blocks + column];
}

template <class Config>
struct ClassifyLine {
  static const MaskCells& cells_of(const ClassifyArguments& arguments) {
    return arguments.by_query;
  }

  static CellFlags run(const ClassifyArguments& arguments, i64 matrix, int line, int block) {
    const int size = arguments.block;
    const BlockKind given = arguments.has_kinds
                                ? kind_of(arguments, matrix, line * kCellTokens / size, block)
                                : BlockKind::partial;
    const auto b = static_cast<int>(matrix / arguments.heads);
    const auto h = static_cast<int>(matrix % arguments.heads);
    const int end_query = smallest((line + 1) * kCellTokens, arguments.queries);
    const int keys = smallest(size, arguments.keys - block * size);
    CellFlags flags{};
    for (int cell = 0; cell * kCellTokens < keys; ++cell) {
      int shows = given == BlockKind::full;
      int hides = given == BlockKind::empty;
      const int first = block * size + cell * kCellTokens;
#pragma unroll 1
      for (int i = line * kCellTokens; given == BlockKind::partial && i < end_query; ++i) {
        for (int offset = 0; offset < kCellTokens; ++offset) {
          const int j = smallest(first + offset, arguments.keys - 1);
          const bool keeps =
              user::evaluate<typename Config::MaskMod, float>(arguments.captures, b, h, i, j);
          shows |= keeps;
          hides |= !keeps;
        }
        if (shows && hides) break;
      }
      flags.shows |= shows << cell;
      flags.hides |= hides << cell;
    }
    return flags;
  }
};

/// Makes a line of the keys' cells from those of the queries. The first of a block sets its kind.
template <class Config>
struct TransposeLine {
  static const MaskCells& cells_of(const ClassifyArguments& arguments) { return arguments.by_key; }

  static CellFlags run(const ClassifyArguments& arguments, i64 matrix, int line, int block) {
    const MaskCells& from = arguments.by_query;
    const int side = arguments.block / kCellTokens;
    CellFlags flags{};
    CellFlags any{};
    for (int cell = 0; cell < smallest(side, from.lines - block * side); ++cell) {
      const CellFlags row =
          from.data[(matrix * from.lines + block * side + cell) * from.blocks + line / side];
      flags.shows |= (row.shows >> line % side & 1) << cell;
      flags.hides |= (row.hides >> line % side & 1) << cell;
      any.shows |= row.shows;
      any.hides |= row.hides;
    }
    if (line % side == 0) {
      kind_of(arguments, matrix, block, line / side) = any.shows == 0   ? BlockKind::empty
                                                       : any.hides == 0 ? BlockKind::full
                                                                        : BlockKind::partial;
    }
    return flags;
  }
};

template <class Config>
using ClassifyCells = ForEachLine<ClassifyLine<Config>>;
template <class Config>
using TransposeCells = ForEachLine<TransposeLine<Config>>;

}  // namespace structjit::kernels
