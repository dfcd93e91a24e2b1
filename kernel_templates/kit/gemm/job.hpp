#pragma once

#include "kit/arguments.hpp"
#include "kit/tile/fragment.hpp"
#include "kit/tile/smem_tile.hpp"

// A GEMM is a list of jobs, which CUTLASS calls work tiles. A job accumulates kTile by kColumns (M
// by N) of the result, kTileK at each step of the mainloop. It says where its tiles of A and B lie,
// and its `store` is the epilogue. B may be gathered in pieces. MultistageGemm and WarpgroupGemm
// supply the mainloop.
namespace structjit::kernels {

/// The defaults, which a job may override.
struct PlainJob {
  static constexpr int kPieces = 1;
  /// Its operands come from several Matrices.
  static constexpr bool kBatched = false;
  /// In WarpgroupGemm, one block takes this many adjacent jobs in order.
  static constexpr int kSeries = 1;

  static int pieces() { return 1; }
};

/// Adjacent columns of an accumulator fragment, rounded to a 16-bit type. A job whose epilogue is
/// deferred makes them in `round_part`, and writes them at once in `store_parts` or, if it
/// `may_wait`, one by one in `store_part`.
struct RoundedPart {
  static constexpr int kCount = 2;
  static constexpr int kColumns = 16 * kCount;

  OperandFragment at[kCount];
};

/// The static tile scheduler of a persistent kernel. Jobs may come longest first, so dealing them
/// out forward and backward in turn evens out the blocks.
inline u32 dealt_job(u32 round) {
  return round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
}

/// Where a tile starts in global memory.
struct Coord {
  int line;
  int index;
  int matrix = 0;
};

template <class Side>
Coord coord_of(int mn, int k, int matrix = 0) {
  return Side::kKMajor ? Coord{mn, k, matrix} : Coord{k, mn, matrix};
}

/// How a job's operands lie in shared memory, stage after stage.
template <class Job>
struct GemmStages {
  using SmemA = typename Job::OperandA::Storage;
  using SmemB = typename Job::OperandB::Storage;
  static constexpr bool kPiecesAreLines = Job::OperandB::kKMajor;
  static constexpr int kPieceLines = SmemB::kLines / (kPiecesAreLines ? Job::kPieces : 1);
  static constexpr int kPieceLength = SmemB::kLength / (kPiecesAreLines ? 1 : Job::kPieces);
  static constexpr int kBOffset = largest(SmemA::kBytes, 1024);
  static constexpr int kBytes = kBOffset + SmemB::kBytes;

  static typename Job::OperandA a(int stage) { return {{dynamic_shared() + stage * kBytes}}; }
  static typename Job::OperandB b(int stage) {
    return {{dynamic_shared() + stage * kBytes + kBOffset}};
  }

  static Coord place_of(int piece) {
    return coord_of<typename Job::OperandB>(piece * (Job::OperandB::kMn / Job::kPieces), 0);
  }
};

}  // namespace structjit::kernels
