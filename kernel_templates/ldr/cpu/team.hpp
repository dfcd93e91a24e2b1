#pragma once

#include "kit/cpu/entry.hpp"
#include "ldr/arguments.hpp"

namespace structjit::kernels::ldr {

/// One thread, whose loops the compiler vectorises.
struct Team {
  static constexpr int kSize = 1;

  template <int kMost, class Body>
  static void each(i64 count, const Body& body) {
    const int end = static_cast<int>(smallest<i64>(count, kMost));
    for (int item = 0; item < end; ++item) body(item, item);
  }

  template <int kMost, class Body>
  static void each_repeatedly(i64 count, int rounds, const Body& body) {
    for (int round = 0; round < rounds; ++round)
      each<kMost>(count, [&](int slot, int item) { body(slot, item, round); });
  }

  static void synchronize() {}
};

template <class Config>
struct OnTeam {
  using Step = typename Config::Step;
  using Arguments = typename Step::Arguments;

  // The arguments are copied so that the compiler knows that no store changes them.
  static void run(const Arguments arguments, i64 block) {
    typename Step::Memory memory;
    Step::run(arguments, block, memory);
  }
};

}  // namespace structjit::kernels::ldr
