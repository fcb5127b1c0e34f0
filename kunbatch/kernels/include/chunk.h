// A kernel's one argument. kernels/layout.py declares the same fields.
#pragma once

// Symbols per tile. A panel is [tile][row][TILE], so a window's rows lie at offsets that are known when compiling.
constexpr int TILE = 32;

struct Chunk {
  // Columns: one value per bar, in the order of the output's rows.
  const scalar* inputs;
  scalar* outputs;
  // Panels: one value per row and symbol, gaps included, after `tail` rows of the chunk before.
  scalar* panels;
  // [row][symbol]: the cell's place in a column, or -1 if it has no bar.
  const int* bars;
  // [symbol]: its rows before this chunk; negative if its first bar is yet to come.
  const scalar* history;
  long long column_stride;
  long long panel_stride;
  long long tile_stride;
  int tail;
  int rows;
  int tiles;
  int rows_before;
};
