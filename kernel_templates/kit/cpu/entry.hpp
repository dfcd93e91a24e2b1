#pragma once

#include "kit/basics.hpp"

/// Defines an entry point that runs a range of blocks. `Body` supplies `Arguments` and `run`.
#define STRUCTJIT_KERNEL(name, Body)                                                        \
  extern "C" void name(const Body::Arguments* arguments, i64 first_block, i64 end_block) {  \
    for (i64 block = first_block; block < end_block; ++block) Body::run(*arguments, block); \
  }
