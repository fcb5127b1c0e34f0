// One cell of a chunk: where its inputs, panels and outputs are.
#pragma once
#include "pointwise.h"

// A panel's rows, by how far back they are.
struct Stored {
  const scalar* current;
  FN real operator()(int age) const { return load(current - (long long)age * TILE); }
};

struct Cell {
  const Chunk& chunk;
  Bars bars;
  // The symbol's rows so far, this one included; below 1 before its first bar.
  real history;
  int rows_so_far;
  scalar* in_first_panel;

  FN Cell(const Chunk& chunk, int row, int symbol)
      : chunk(chunk),
        bars(chunk.bars + (long long)row * chunk.tiles * TILE + symbol),
        history(load(chunk.history + symbol) + real(row + 1)),
        rows_so_far(chunk.rows_before + row + 1),
        in_first_panel(chunk.panels + symbol / TILE * chunk.tile_stride + (long long)(chunk.tail + row) * TILE + symbol % TILE) {}

  FN real input(int column) const { return finite(bars.gather(chunk.inputs + column * chunk.column_stride)); }
  FN Stored panel(int number) const { return {in_first_panel + number * chunk.panel_stride}; }

  // Before its first bar a symbol does not exist, so that even a constant is missing there.
  FN real if_listed(int age, real x) const { return only_if(history > real(age), x); }
  FN void keep(int number, real x) const { store(in_first_panel + number * chunk.panel_stride, if_listed(0, x)); }

  // Adding 0 turns -0 into 0. The targets' minimum and maximum differ on which zero they pick.
  FN void output(int column, real x) const { bars.scatter(chunk.outputs + column * chunk.column_stride, x + real(0)); }

  // A long window stops at the stream's first row, so that its tail need not be longer than the input.
  FN int at_most(int rows) const { return rows < rows_so_far ? rows : rows_so_far; }
};
