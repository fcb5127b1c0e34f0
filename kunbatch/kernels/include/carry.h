// Puts the last chunk's rows before a panel's new ones, and saves those that the next chunk will need.
#pragma once
#include "team.h"

FN void carry(const Chunk& chunk, int tile, int task, Scratch) {
  const Move move = chunk.moves[task];
  scalar* const tail = chunk.tails + (move.tail_start * chunk.tiles + tile * move.rows) * TILE;
  scalar* const panel =
      chunk.panels + move.panel * chunk.panel_stride + tile * chunk.tile_stride + (chunk.tail - move.rows) * TILE;
  const double* const own_rows = chunk.own_rows + tile * TILE;
  // In this order, since after a short chunk the new tail overlaps the old.
  each(int(move.rows) * TILE, [&](int i) { panel[i] = tail[i]; });
  each(int(move.rows) * TILE, [&](int i) { tail[i] = panel[i + (long long)own_rows[unsigned(i) % TILE] * TILE]; });
}
