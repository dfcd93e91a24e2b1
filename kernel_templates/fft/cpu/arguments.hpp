#pragma once

#include "fft/arguments.hpp"

// What the CPU Plans add to a call. The library includes this file too.
namespace structjit::kernels {

/// An array of complex numbers is its real parts and then its imaginary parts. The gap after each
/// keeps them from competing for the same sets of the cache.
constexpr i64 part_size(i64 points) { return points + 16; }

/// The constants of a Plan, each an array of `points` complex numbers.
enum class Table {
  column_roots,    ///< exp(-2 pi i j lanes / points).
  lane_roots,      ///< exp(-2 pi i (j / lanes) (j % lanes) / points).
  first_twiddles,  ///< This and the next are as the kernel says.
  second_twiddles,
};

/// A block is a worker, which has its own memory and takes an equal share of the signals.
template <class Call>
struct Workers {
  Call call;
  const void* tables;
  i64 count;
  void* memory;
  i64 bytes_each;
  void* common;  ///< What a launch with a count of 0 made for all of them.
};

}  // namespace structjit::kernels
