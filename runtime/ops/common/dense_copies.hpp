#pragma once

#include "runtime/engine/call.hpp"
#include "runtime/engine/registry.hpp"

// What an operation cannot use where it lies, it gets as a dense copy in scratch.
namespace structjit::ops::common {

/// Runs a call: on its own tensors, or on copies if one is misaligned or has strides that its
/// kernels do not take.
void run(Call& call);

/// Between a tensor with elements and its row-major copy.
void copy_to_dense(Launcher& launcher, const Argument& from, void* dense);
void copy_from_dense(Launcher& launcher, void* dense, const Argument& to);

/// The Problem of those copies. Any call may need it, so every bundle holds it.
Problem copy_problem();

}  // namespace structjit::ops::common
