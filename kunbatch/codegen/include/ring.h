// The kernel that keeps a row for later ones, in a stream that is computed one row at a time.
//
// runtime/rings.py describes the rings.
#pragma once
#include "thread_block.h"

// Adds the current row to each of one tile's `steps` rings. `table` has three numbers for each ring: its first row in
// the tile, its number of slots, and the current row's slot.
FN void advance_rings(const Chunk& chunk, int tile, int, Scratch) {
  distribute(chunk.steps * TILE, [&](int i) {
    const int symbol = tile * TILE + unsigned(i) % TILE;
    const int* const ring = chunk.table + unsigned(i) / TILE * 3;
    const int slots = ring[1], current = ring[2];
    scalar* const lower = chunk.in_tile(symbol) + (long long)ring[0] * TILE;
    scalar* const upper = lower + (long long)slots * TILE;
    if (chunk.own_rows[symbol] > 0) {
      lower[current * TILE] = upper[current * TILE];
      return;
    }
    // The symbol skips this row. The ring turns for all symbols, so this one's rows move along with it.
    for (int age = 0; age < slots - 1; age++) {
      const int slot = current - age + (age > current ? slots : 0);
      lower[slot * TILE] = upper[slot * TILE] = upper[(current - age - 1) * TILE];
    }
  });
}
