// Puts the last chunk's rows before a panel's new ones, and saves those that the next chunk will need.
#pragma once
#include "team.h"

FN void carry(const Chunk& chunk, int tile, int task, Scratch) {
  const Move move = chunk.moves[task];
  scalar* const tail = chunk.tails + (move.tail_start * chunk.tiles + tile * move.rows) * TILE;
  scalar* const panel = chunk.in_tile(tile * TILE) + chunk.panel_starts[move.panel] - move.rows * TILE;
  const double* const own_rows = chunk.own_rows + tile * TILE;
  bool in_step = true;
  for (int symbol = 1; symbol < TILE; symbol++) in_step &= own_rows[symbol] == own_rows[0];

  // In this order, since after a short chunk the new tail overlaps the old.
  const int size = int(move.rows) * TILE;
  copy(tail, panel, size);
  if (in_step) copy(panel + (long long)own_rows[0] * TILE, tail, size);
  else each(size, [&](int i) { tail[i] = panel[i + (long long)own_rows[unsigned(i) % TILE] * TILE]; });
}
