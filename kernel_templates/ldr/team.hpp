#pragma once

// A Team is the threads that run a block, on either kind of device. A step that is written for one
// has `Arguments`, the `Memory` that its team shares, and `run`. `OnTeam` makes a kernel of it.
//
// `Team::each<kMost>(count, body)` deals out the items below both numbers, and calls
// `body(slot, item)`. An item always goes to the same thread, where `slot` is its place in an array
// of kMost / Team::kSize. `each_repeatedly` calls `body(slot, item, round)` for each round in turn,
// and nests its two loops as suits the device.

#include "kit/numbers.hpp"
#ifdef __CUDACC__
#include "ldr/cuda/team.hpp"
#else
#include "ldr/cpu/team.hpp"
#endif
