#pragma once

#include <cstddef>
#include <cstdint>

#include "kit/arguments.hpp"
#include "runtime/engine/plan.hpp"

// The fast GPU kernels move 16 bytes at a time. Matrices that do not allow it go through scratch.
namespace structjit {

inline constexpr int kPackBytes = 16;

inline bool is_aligned(const void* data) {
  return reinterpret_cast<std::uintptr_t>(data) % kPackBytes == 0;
}

/// Whether the rows are contiguous, ascend without overlap, and start and end on 16 bytes.
bool has_packed_rows(const kernels::Matrices& matrix, DType dtype);

/// The row stride of a matrix in scratch. Long rows start on cache lines, or each of a kernel's
/// reads would touch two. Rows of a power of two that fill their packs get no gaps.
std::int64_t staged_pitch(std::int64_t columns, DType dtype);

KernelInstance staging_kernel(DType dtype);

/// The CPU's. It serves only Staging::copy, between matrices of the same extents.
KernelInstance cpu_staging_kernel(DType dtype, const Target& target);

struct Staging {
  std::size_t kernel;  ///< The position of staging_kernel in the Plan.
  DType dtype;

  /// Each returns `matrix` if its rows are packed. Otherwise it returns one in scratch whose rows
  /// are, with a few more columns if need be. Those of an input are zeros.
  kernels::Matrices input(Launcher& launcher, const kernels::Matrices& matrix) const;
  kernels::Matrices output(Launcher& launcher, const kernels::Matrices& matrix) const;

  /// Delivers what was written to the result of `output`.
  void finish(Launcher& launcher, const kernels::Matrices& staged,
              const kernels::Matrices& matrix) const;

  /// Between any two layouts. Elements of `to` that lie outside `from` become zero.
  void copy(Launcher& launcher, const kernels::Matrices& from, const kernels::Matrices& to) const;
};

}  // namespace structjit
