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
      for (int tile = 0; tile < panel.tiles(); ++tile) {
        Tile<Config>& own = state[tile];
        for (int t = 0; t < chunk.steps; ++t) {
          const Columns sums = chunk.template advance<true>(t, chunk.error(t, tile, own), own, own);
          store_lanes<kTileColumns>(read_out[t] + tile * kTileColumns, sums);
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
