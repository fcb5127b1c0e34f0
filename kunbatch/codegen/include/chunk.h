// A kernel's one argument. kernels/layout.py declares the same fields.
//
// A row is one of a symbol's rows: a time of the calendar or, where gaps are skipped, its next bar. Only the grid of
// bars tells the two apart, so no kernel knows the mode.
#pragma once

// Symbols per tile. The panels are [tile][panel][row][TILE], so a window's rows lie at offsets that are known when
// compiling.
constexpr int TILE = 32;

// A panel whose last rows go on to the next chunk, and where among the tails they wait.
struct Move { long long panel, tail_start, rows; };

struct Chunk {
  // Columns: one value per bar, in the order of the output's rows. A clock has one per cell instead.
  scalar* columns;
  scalar* outputs;
  // Panels: one value per row and symbol, after a tail of rows from the chunk before.
  scalar* panels;
  // [panel]: where in a tile its row 0 is.
  const long long* panel_starts;
  // [row][symbol]: the cell's place in a column, or -1 if it has no bar.
  const int* bars;
  // [symbol]: its rows before this chunk; negative if its first bar is yet to come.
  const scalar* history;
  // [symbol]: its rows in this chunk that are not read ahead. The next chunk goes on from there.
  const double* own_rows;
  // [symbol]: the number of its row 0, counted in a way that depends on no chunk and no `start`.
  const double* anchors;
  // [time]: the place of its first bar.
  const int* row_starts;
  // [value][symbol]: what the running operators carry.
  double* states;
  scalar* tails;
  const Move* moves;
  // [task]: its case, and then its numbers.
  const int* table;
  // Work space, which no kernel leaves anything in. For teams it is [team][array].
  char* scratch;
  long long column_stride;
  long long output_stride;
  long long tile_stride;
  long long array_bytes;
  long long team_bytes;
  int rows;
  int tiles;
  int rows_before;
  // A launch does each of its tasks for each item, in so many teams. kernels/launches.py says what they are.
  int items;
  int first_task;
  int tasks;
  int teams;
  // Long windows take some of the tiles at a time, and cut the rows into steps.
  int phase;
  int first_tile;
  int first_step;
  int steps;

  FN scalar* in_tile(int symbol) const { return panels + symbol / TILE * tile_stride + symbol % TILE; }
};

// A team's work arrays, handed out in turn. A copy forgets what it took.
struct Scratch {
  char* next;
  long long array_bytes;

  FN Scratch(const Chunk& chunk, int team)
      : next(chunk.scratch + team * chunk.team_bytes), array_bytes(chunk.array_bytes) {}
  template <class T> FN T* take() {
    T* const taken = reinterpret_cast<T*>(next);
    next += array_bytes * ((sizeof(T) + 7) / 8);
    return taken;
  }
};
