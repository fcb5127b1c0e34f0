// Reads and writes one cell (a row of a symbol) of a chunk's columns, panels and outputs.
#pragma once
#include "normal.h"
#include "patch.h"

// Reads a panel by age: 0 is the cell's own row, 1 is the row before it, and so on.
struct Stored {
  const scalar* current;
  FN real operator()(int age) const { return load(current - (long long)age * TILE); }
};

// The cell that a thread works on. On the CPU it is a SIMD register's worth of neighbouring symbols on one row.
struct Cell {
  const Chunk& chunk;
  int row;
  // The cell's index in the [row][symbol] grid.
  long long index;
  Bars bars;
  // The number of rows that the symbol has had, including this row. It is below 1 before the symbol's first bar.
  real history;
  // The stream's rows up to and including this row, and the chunk's rows after it.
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
        in_tile(opaque(chunk.in_tile(symbol) + (long long)row * TILE)) {}

  FN real column(int number) const { return finite(bars.gather(chunk.columns, number, chunk.column_stride)); }
  // Reads a calendar input, which has a value for every cell and not only for every bar.
  FN real calendar_input(int number) const { return load(chunk.columns + number * chunk.column_stride + index); }
  FN Stored panel(int number) const { return {in_tile + chunk.panel_start(number)}; }
  // Returns a function that reads some WindowRows (see part.h) by age.
  template <class Rows> FN auto window_rows() const { return window_reader<Rows>(row, panel(Rows::PANEL)); }

  // These announce that each cell reads a column, or a panel's row of this age and the `older` rows before it.
  FN void prefetch_column(int number) const { bars.prefetch(chunk.columns, number, chunk.column_stride); }
  FN void prefetch_panel(int number, int age, int older) const {
    prefetch_to_load(chunk, panel(number).current - age * TILE, older);
  }
  template <class Rows> FN void prefetch_window_rows() const {
    prefetch_for_test(chunk, panel(Rows::PANEL).current, Rows::LOOK_BACK);
  }

  FN mask is_listed() const { return history > 0; }
  // Returns x, or NaN if the symbol had no bar yet `age` rows ago. Even a constant is missing before the first bar.
  FN real if_listed(int age, real x) const { return only_if(history > real(age), x); }
  // Store x in a panel (`keep`) or in an intermediate column (`put`).
  FN void keep(int number, real x) const {
    scalar* const to = in_tile + chunk.panel_start(number);
    prefetch_to_store(chunk, to);
    store(to, if_listed(0, x));
  }
  FN void put(int number, real x) const { bars.scatter(chunk.columns, number, chunk.column_stride, x); }

  // Writes x to an output column. Adding 0 turns -0 into 0, because the targets' minimum and maximum pick different
  // zeros.
  FN void output(int column, real x) const { bars.scatter(chunk.outputs, column, chunk.output_stride, x + real(0)); }
  // Writes x to an output that has a value for every cell, with or without a bar.
  FN void report(int column, real x) const {
    store(chunk.outputs + column * chunk.output_stride + index, if_listed(0, x));
  }

  // Limits a long window to the rows since the stream began, so that its look-back buffer need not be longer than the
  // input.
  FN int at_most(int rows) const { return rows < rows_so_far ? rows : rows_so_far; }
};
