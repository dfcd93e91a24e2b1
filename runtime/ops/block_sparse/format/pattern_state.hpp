#pragma once

#include <memory>

#include <structjit/sparse_pattern.hpp>

#include "runtime/ops/block_sparse/format/tiles.hpp"
#include "runtime/ops/block_sparse/schedule.hpp"

namespace structjit {

/// What a SparsePattern points to.
struct PatternState {
  /// Shared by a pattern's copies on all devices.
  struct Host {
    block_sparse::Layout layout;
    block_sparse::Schedule schedule;
  };

  std::shared_ptr<const Host> host;
  std::shared_ptr<void> gpu_words;
  TensorView<const void> words;

  static const PatternState& of(const SparsePattern& pattern) { return *pattern.state_; }

  /// Both are on the CPU. The second counts the non-zeros, by which a route is chosen.
  static SparsePattern of_full_tiles(block_sparse::Layout layout);
  static SparsePattern of_values(const block_sparse::Tiles& tiles);

 private:
  static SparsePattern on_cpu(Host host);
};

}  // namespace structjit
