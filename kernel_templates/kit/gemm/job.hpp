#pragma once

#include "kit/arguments.hpp"
#include "kit/tile/fragment.hpp"
#include "kit/tile/smem_tile.hpp"

// A large product is a list of jobs. A job sums a result of kTile by kColumns in steps, each the
// product of a Left and a Right operand. The Right one may be gathered in pieces. A job says where
// its operands lie and where its sums go. ByWarps and ByGroups supply the rest.
namespace structjit::kernels {

/// What a job may say otherwise.
struct PlainJob {
  static constexpr int kPieces = 1;
  /// Its operands come from several Matrices.
  static constexpr bool kBatched = false;
  /// In ByGroups, one block takes this many adjacent jobs in order.
  static constexpr int kSeries = 1;

  static int pieces() { return 1; }
};

/// A place in the matrices that an operand is copied from.
struct Corner {
  int line;
  int index;
  int matrix = 0;
};

template <class Side>
Corner corner_of(int extent, int depth, int matrix = 0) {
  return Side::kDepthInLine ? Corner{extent, depth, matrix} : Corner{depth, extent, matrix};
}

/// How a job's operands lie in shared memory, stage after stage.
template <class Job>
struct Stages {
  using LeftPanel = typename Job::Left::Storage;
  using RightPanel = typename Job::Right::Storage;
  static constexpr bool kPiecesAreLines = Job::Right::kDepthInLine;
  static constexpr int kPieceLines = RightPanel::kLines / (kPiecesAreLines ? Job::kPieces : 1);
  static constexpr int kPieceLength = RightPanel::kLength / (kPiecesAreLines ? 1 : Job::kPieces);
  static constexpr int kRightOffset = largest(LeftPanel::kBytes, 1024);
  static constexpr int kBytes = kRightOffset + RightPanel::kBytes;

  static typename Job::Left left(int stage) { return {{dynamic_shared() + stage * kBytes}}; }
  static typename Job::Right right(int stage) {
    return {{dynamic_shared() + stage * kBytes + kRightOffset}};
  }

  static Corner place_of(int piece) {
    return corner_of<typename Job::Right>(piece * (Job::Right::kExtent / Job::kPieces), 0);
  }
};

}  // namespace structjit::kernels
