// The kernel that keeps a row for later ones, in a stream that is computed one row at a time.
//
// runtime/rings.py describes the rings.
#pragma once
#include "cell.h"

// Adds the current row to a symbol's rings. `table` holds the number of rings, and then three numbers for each: its
// first row in the tile, its number of slots, and the current row's slot. The launch's steps take the rings in turn.
FN void advance_rings(const Chunk& chunk, int symbol, int step, int) {
  const mask has_row = real(load_wide(chunk.own_rows + symbol)) > 0;
  ROLLED for (int number = step; number < chunk.table[0]; number += chunk.steps) {
    const int* const ring = chunk.table + 1 + 3 * number;
    const int slots = ring[1], current = ring[2];
    scalar* const first_copy = chunk.in_tile(symbol) + (long long)ring[0] * TILE;
    scalar* const second_copy = first_copy + (long long)slots * TILE;
    const auto row_of_age = [&](int age) { return load_first(second_copy + (current - age) * TILE, TILE); };
    store(first_copy + current * TILE, row_of_age(0));
    if (!any(!has_row)) continue;

    // With `gaps: skip`, a symbol without a bar has no new row. The ring turns all the same, so its rows move along.
    ROLLED for (int age = 0; age < slots - 1; age++) {
      const int slot = current - age + (age > current ? slots : 0);
      const real x = select(has_row, row_of_age(age), row_of_age(age + 1));
      store(first_copy + slot * TILE, x);
      store(second_copy + slot * TILE, x);
    }
  }
}
