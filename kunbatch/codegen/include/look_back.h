// The kernel that passes look-back rows from one chunk to the next.
#pragma once
#include "thread_block.h"

// Copies one tile's look-back buffer in front of a panel's new rows, then refills the buffer with the rows that the
// next chunk will read.
FN void exchange_look_back(const Chunk& chunk, int tile, int task, Scratch) {
  const LookBackBuffer buffer = chunk.look_back_table[task];
  scalar* const saved = chunk.look_backs + (buffer.start * chunk.tiles + tile * buffer.rows) * TILE;
  scalar* const panel = chunk.in_tile(tile * TILE) + chunk.panel_start(buffer.panel) - buffer.rows * TILE;
  const double* const own_rows = chunk.own_rows + tile * TILE;
  // The symbols' row counts differ only when gaps are skipped.
  bool uniform = true;
  for (int symbol = 1; symbol < TILE; symbol++) uniform &= own_rows[symbol] == own_rows[0];

  // The old rows must be copied out first, because after a short chunk some of them belong in the buffer again.
  const int size = int(buffer.rows) * TILE;
  copy(saved, panel, size);
  if (uniform) copy(panel + (long long)own_rows[0] * TILE, saved, size);
  else each(size, [&](int i) { saved[i] = panel[i + (long long)own_rows[unsigned(i) % TILE] * TILE]; });
}
