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
  int row;
  // In the [row][symbol] grid.
  long long index;
  Bars bars;
  // The symbol's rows so far, this one included; below 1 before its first bar.
  real history;
  int rows_so_far, rows_after;
  scalar* in_tile;

  FN Cell(const Chunk& chunk, int row, int symbol)
      : chunk(chunk),
        row(row),
        index((long long)row * chunk.tiles * TILE + symbol),
        bars(chunk.bars + index),
        history(load(chunk.history + symbol) + real(row + 1)),
        rows_so_far(chunk.rows_before + row + 1),
        rows_after(chunk.rows - row - 1),
        in_tile(chunk.in_tile(symbol) + (long long)row * TILE) {}

  FN real column(int number) const { return finite(bars.gather(chunk.columns + number * chunk.column_stride)); }
  FN real clock(int number) const { return load(chunk.columns + number * chunk.column_stride + index); }
  FN Stored panel(int number) const { return {in_tile + chunk.panel_starts[number]}; }

  FN mask is_listed() const { return history > 0; }
  // Before its first bar a symbol does not exist, so that even a constant is missing there.
  FN real if_listed(int age, real x) const { return only_if(history > real(age), x); }
  FN void keep(int number, real x) const { store(in_tile + chunk.panel_starts[number], if_listed(0, x)); }
  FN void put(int number, real x) const { bars.scatter(chunk.columns, number, chunk.column_stride, x); }

  // Adding 0 turns -0 into 0. The targets' minimum and maximum differ on which zero they pick.
  FN void output(int column, real x) const { bars.scatter(chunk.outputs, column, chunk.output_stride, x + real(0)); }
  FN void report(int column, real x) const {
    store(chunk.outputs + column * chunk.output_stride + index, if_listed(0, x));
  }

  // A long window stops at the stream's first row, so that its tail need not be longer than the input.
  FN int at_most(int rows) const { return rows < rows_so_far ? rows : rows_so_far; }
};
