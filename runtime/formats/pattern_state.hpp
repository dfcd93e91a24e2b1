#pragma once

#include <memory>

#include <structjit/sparse_pattern.hpp>

#include "runtime/formats/schedule.hpp"
#include "runtime/formats/tiles.hpp"

namespace structjit {

/// What a SparsePattern points to.
struct PatternState {
  /// Shared by a pattern's copies on all devices.
  struct Host {
    ops::block_sparse::Layout layout;
    ops::block_sparse::Schedule schedule;
  };

  /// `data` is where the schedule lies on `device`, in `memory` if that is a GPU.
  PatternState(std::shared_ptr<const Host> shared, Device on, const void* data,
               std::shared_ptr<void> memory = {});
  PatternState(const PatternState&) = delete;
  PatternState& operator=(const PatternState&) = delete;
  ~PatternState() = default;

  std::shared_ptr<const Host> host;
  std::shared_ptr<void> gpu_words;
  TensorView<const void> words;
  /// What the products take for it.
  std::array<detail::Arg, 2> args;

  static const PatternState& of(const SparsePattern& pattern) { return *pattern.state_; }

  static SparsePattern on_cpu(ops::block_sparse::Layout layout,
                              const detail::NonzeroCounts& counts);
  /// On the CPU too, with the non-zeros that these tiles have now.
  static SparsePattern of_values(const ops::block_sparse::Tiles& tiles);
};

}  // namespace structjit
