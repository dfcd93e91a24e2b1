#pragma once

#include "ldr/team.hpp"

namespace structjit::kernels::ldr {

/// A block keeps a window on the vector: its own elements, and `steps` more on either side, which
/// wrap round. Each step spoils one more element at both ends, so blocks never wait for each other.
template <class Config>
class Walk {
  using Real = typename Config::Value;
  static constexpr int kWindow = WalkArguments::kBlockElements + 2 * WalkArguments::kMostSteps;

 public:
  using Arguments = WalkArguments;
  struct Memory {
    Real windows[2][kWindow + 2];  ///< The ends are read, but reach no element that is kept.
  };

  static void run(const Arguments& walk, i64 block, Memory& memory) {
    const i64 size = walk.size;
    const i64 vector = block / walk.blocks_in_line();
    const i64 first = block % walk.blocks_in_line() * Arguments::kBlockElements;
    const auto own = static_cast<int>(smallest<i64>(size - first, Arguments::kBlockElements));
    const int width = own + 2 * walk.steps;
    const auto line = [&](const StridedTensor& table, int step) {
      return static_cast<Real*>(table.data) + step * table.strides[0] + vector * table.strides[1];
    };

    constexpr int kSlots = kWindow / Team::kSize;
    int places[kSlots];
    Real below[kSlots];
    Real middle[kSlots];
    Real above[kSlots];
    const auto* bands = static_cast<const Real*>(walk.bands);
    Team::each<kWindow>(width, [&](int slot, int item) {
      const i64 i = (first + item + walk.steps * (size - 1)) % size;
      places[slot] = static_cast<int>(i);
      below[slot] = walk.transposed ? bands[2 * size + (i == 0 ? size : i) - 1] : bands[i];
      middle[slot] = bands[size + i];
      above[slot] = walk.transposed ? bands[i + 1 == size ? 0 : i + 1] : bands[2 * size + i];
      memory.windows[0][item + 1] = line(walk.states, 0)[i];
    });
    Team::each<kTeamThreads>(2, [&](int, int window) {
      memory.windows[window][0] = memory.windows[window][width + 1] = 0;
    });

    for (int step = 1; step <= walk.steps; ++step) {
      const Real* old = memory.windows[(step + 1) % 2];
      Real* next = memory.windows[step % 2] + 1;
      Real terms[kSlots];
      const Real* source = walk.sources.data ? line(walk.sources, step) : nullptr;
      Team::each<kWindow>(width,
                          [&](int slot, int) { terms[slot] = source ? source[places[slot]] : 0; });
      Team::synchronize();
      Real* state = line(walk.states, step) + first;
      Team::each<kWindow>(width, [&](int slot, int item) {
        const Real value = below[slot] * old[item] + middle[slot] * old[item + 1] +
                           above[slot] * old[item + 2] + terms[slot];
        next[item] = value;
        if (item >= walk.steps && item < walk.steps + own) state[item - walk.steps] = value;
      });
    }
  }
};

}  // namespace structjit::kernels::ldr
