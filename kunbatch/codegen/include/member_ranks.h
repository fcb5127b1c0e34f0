// Picks the members from stored columns and ranks them, so that score.h can score a chunk of the written output.
#pragma once
#include "cross_section.h"

// Copies one column's members at one time to `columns`, and ranks them into `outputs`. Each task is a column.
//
// `bars` holds each member's index in the stored columns, and the only operand is the address of the first of those.
FN void rank_members(const Chunk& chunk, int time, int column, Scratch scratch) {
  const Row row(chunk, time);
  const scalar* const stored = chunk.array<const scalar>(0) + column * chunk.column_stride;
  const int* const bars = chunk.bars + row.first;
  scalar* const values = row.start_of(column);
  if (!row.size) return;
  // The members are in the order of their bars. If they have no gap, the CPU copies them a register at a time.
  const bool is_unbroken = IS_ONE_THREAD && bars[row.size - 1] - bars[0] == row.size - 1;
  const int copied = is_unbroken ? row.size / WIDTH * WIDTH : 0;
  for (int i = 0; i < copied; i += WIDTH) store(values + i, or_missing(load(stored + bars[0] + i)));
  each(row.size - copied, [&](int i) { return stored[bars[copied + i]]; },
       [&](int i, scalar value) { values[copied + i] = or_missing(value); });

  const Column x = row.column(column), one_group(scalar(0));
  rank(CrossSection(row, scratch, &x, 1, one_group, one_group), row.result(~column, 1));
}
