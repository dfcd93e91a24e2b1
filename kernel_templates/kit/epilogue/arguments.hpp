#pragma once

#include "kit/user/arguments.hpp"

// What the host passes to a user's epilogue. The library includes this file too.
namespace structjit::kernels {

struct EpilogueArguments {
  Captures captures;
  u32 last_row;
  u32 last_column;
};

/// Captures are large, so only a kernel that has an epilogue takes them, after its own arguments.
template <class Plain>
struct WithEpilogue : Plain {
  EpilogueArguments epilogue;
};

}  // namespace structjit::kernels
