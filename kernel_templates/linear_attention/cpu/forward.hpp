#pragma once

#include "linear_attention/cpu/recurrence.hpp"

namespace structjit::kernels::linear_attention::cpu {

/// A block is one panel.
template <class Config>
struct Forward {
  using Arguments = linear_attention::Arguments;
  using Data = typename Config::Data;

  static void run(const Arguments& arguments, i64 block) {
    const int panels = (arguments.value_width + kPanel - 1) / kPanel;
    const Panel panel(arguments, block / panels / arguments.heads,
                      static_cast<int>(block / panels % arguments.heads),
                      static_cast<int>(block % panels) * kPanel);
    panel.clear_unused_steps<Data>(arguments.y);

    Tile<Config> state[kPanel / kTileColumns];
    for (int tile = 0; tile < panel.tiles(); ++tile)
      state[tile].read(arguments.initial, panel, tile);
    Chunk<Config> chunk;
    alignas(kCacheLineBytes) float read_out[kChunk][kPanel];
    for (i64 number = 0; number < panel.chunks(); ++number) {
      chunk.read(panel, number, true);
      // Two tiles take turns, so that neither waits for the delta rule's sum across lanes.
      for (int tile = 0; tile < panel.tiles(); tile += 2) {
        for (int i = 0; i < 2; ++i) Chunk<Config>::prefetch(panel, number + 1, tile + i);
        for (int t = 0; t < chunk.steps; ++t) {
          const Columns errors[2]{chunk.error(t, tile, state[tile]),
                                  chunk.error(t, tile + 1, state[tile + 1])};
#pragma unroll
          for (int i = 0; i < 2; ++i) {
            Tile<Config>& own = state[tile + i];
            store_lanes<kTileColumns>(read_out[t] + (tile + i) * kTileColumns,
                                      chunk.template advance<true>(t, errors[i], own, own));
          }
        }
      }
      for (int t = 0; t < chunk.steps; ++t) {
        write_output<Data>(arguments, panel.own.row, chunk.start + t, panel.head, panel.first,
                           panel.columns, read_out[t], chunk.v[t]);
      }
    }
    for (int tile = 0; tile < panel.tiles(); ++tile)
      state[tile].write(arguments.final_state, panel, tile);
  }
};

}  // namespace structjit::kernels::linear_attention::cpu
