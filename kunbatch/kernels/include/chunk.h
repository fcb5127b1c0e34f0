// A kernel's one argument. kernels/layout.py declares the same fields.
//
// A row is one of a symbol's rows: a time of the calendar or, where gaps are skipped, its next bar. Only the grid of
// bars tells the two apart, so no kernel knows the mode.
#pragma once

// Symbols per tile. A panel is [tile][row][TILE], so a window's rows lie at offsets that are known when compiling.
constexpr int TILE = 32;

// A panel whose last rows go on to the next chunk, and where among the tails they wait.
struct Move { long long panel, tail_start, rows; };

struct Chunk {
  // Columns: one value per bar, in the order of the output's rows. A clock has one per cell instead.
  scalar* columns;
  scalar* outputs;
  // Panels: one value per row and symbol, after `tail` rows of the chunk before.
  scalar* panels;
  // [row][symbol]: the cell's place in a column, or -1 if it has no bar.
  const int* bars;
  // [symbol]: its rows before this chunk; negative if its first bar is yet to come.
  const scalar* history;
  // [symbol]: its rows in this chunk that are not read ahead. The next chunk goes on from there.
  const double* own_rows;
  // [time]: the place of its first bar.
  const int* row_starts;
  // [value][symbol]: what the running operators carry.
  double* states;
  scalar* tails;
  const Move* moves;
  // [team][array]: the cross-sections' work arrays.
  char* scratch;
  long long column_stride;
  long long panel_stride;
  long long tile_stride;
  long long array_bytes;
  long long team_bytes;
  int tail;
  int rows;
  // Fewer, for a kernel over cells whose results on the rows read ahead nobody wants.
  int rows_to_do;
  int tiles;
  int rows_before;
  // All kernels but those over cells do each of their tasks for each item, a tile or a time, in so many teams.
  int items;
  int tasks;
  int teams;
};

// A team's work arrays, handed out in turn. A copy forgets what it took.
struct Scratch {
  char* next;
  long long array_bytes;

  template <class T> FN T* take() {
    T* const taken = reinterpret_cast<T*>(next);
    next += array_bytes * ((sizeof(T) + 7) / 8);
    return taken;
  }
};

template <class Work> FN void do_jobs(const Chunk& chunk, int team, Work work) {
  for (long long job = team; job < (long long)chunk.items * chunk.tasks; job += chunk.teams)
    work(int(job % chunk.items), int(job / chunk.items),
         Scratch{chunk.scratch + team * chunk.team_bytes, chunk.array_bytes});
}
