// Writes the columns and outputs of a cell kernel's part, around the cache if they are large.
//
// An ordinary store first reads its cache line from memory. With dozens of outputs, those reads take as long as all the
// arithmetic. A streaming store reads nothing, but must fill a whole line, and a register's bars may start anywhere in
// a line. So each row of a patch keeps its unfinished line of each column until the next cell completes it.
#pragma once
#include "bars.h"

// Below this size, a kernel's results may still be in the cache when they are next read.
constexpr long long MIN_STREAMED_BYTES = 8 << 20;

FN bool is_worth_streaming(const Chunk& chunk, int columns) {
  return (long long)chunk.steps * chunk.tiles * TILE * columns * (long long)sizeof(scalar) >= MIN_STREAMED_BYTES;
}

#if VECTOR_BYTES == 64
// A cache line is one register. Every column starts on a cache line, so a bar has the same lane in all of them.
constexpr int LINE = real::COUNT;

FN unsigned lanes_below(int lane) { return (1u << lane) - 1; }

// The stores of one cell. If the cell completes a line that the patch has filled alone, each value is streamed at once:
// in a burst, the stores would hold up the next cell's loads. Otherwise the values are queued for the ColumnWriter.
struct CellStores {
  bool streams;
  // The first bar of the line in which the cell's bars start.
  int line;
  // This moves each value to its bar's lane. The `new_lanes` belong to `line`, and the others to the next line.
  Rotation<scalar> rotation;
  unsigned new_lanes;
  // For each store: its unfinished line, and its place in the queue.
  real* kept;
  scalar** columns;
  real* values;
  int size = 0;

  FN void add(scalar* column, real x) {
    if (streams) {
      const real rotated = rotation(x);
      store_streaming(column + line, merged(kept[size], new_lanes, rotated));
      kept[size] = rotated;
    } else {
      columns[size] = column;
      values[size] = x;
    }
    size++;
  }
};

// Keeps a patch's unfinished lines, and writes the values that its cells queue.
class QueueWriter {
 public:
  // `columns` and `values` are the queue, in which each cell makes `count` stores.
  COLD QueueWriter(scalar** columns, real* values, int count, bool streams)
      : columns(columns), values(values), count(count) {
    // If there is no memory for the lines, all stores are ordinary.
    if (streams) lines = static_cast<real*>(_mm_malloc(sizeof(real) * CPU_JOB_ROWS * count, sizeof(real)));
  }

  // Returns the stores of a cell on this row of the patch.
  FN CellStores start_cell(int row, const BarIndices& bars) {
    const int first = bars.first, lane = first & (LINE - 1), line = first - lane;
    const unsigned valid = bars.indices.valid.bits;
    const int end = first + __builtin_popcount(valid);
    Unwritten& own = unwritten[row];
    const bool fills_start = own.start == own.end ? lane == 0 : own.start == line && own.end == first;
    const bool streams = lines && bars.packed && fills_start && end - line >= LINE;
    if (streams) own = {line + LINE, end};
    // A cell that is exactly one line leaves nothing to keep, so it uses memory that is already in the L1 cache.
    real* const kept = streams && lane ? lines + row * count : values;
    return {streams, line, {valid, lane}, ~lanes_below(lane), kept, columns, values};
  }

  // Writes the values of a cell that has bars, and has not streamed them.
  COLD void write_queue(int row, const BarIndices bars) {
    if (!lines || !bars.packed) {
      for (int i = 0; i < count; i++) bars.store(columns[i], values[i]);
      return;
    }
    Unwritten& own = unwritten[row];
    if (own.end != bars.first) {
      flush(row);
      own.start = bars.first;
    }
    const int lane = bars.first % LINE, next_line = bars.first - lane + LINE;
    const int end = bars.first + __builtin_popcount(bars.indices.valid.bits);
    const Rotation<scalar> rotation(bars.indices.valid.bits, lane);
    real* const kept = lines + row * count;
    for (int i = 0; i < count; i++) kept[i] = merged(kept[i], ~lanes_below(lane), rotation(values[i]));
    if (end >= next_line) {
      own.end = next_line;
      flush(row);
      own.start = next_line;
      for (int i = 0; i < count; i++) kept[i] = rotation(values[i]);
    }
    own.end = end;
  }

  COLD void finish() {
    if (!lines) return;
    for (int row = 0; row < CPU_JOB_ROWS; row++) flush(row);
    _mm_free(lines);
    // Streaming stores are not ordered with the store that tells other threads that the job is done.
    _mm_sfence();
  }

 private:
  // The bars from `start` up to `end`, which are all in one line.
  struct Unwritten { int start = 0, end = 0; };

  scalar** columns;
  real* values;
  int count;
  // The unfinished lines, as [row][store], and the bars that they hold.
  real* lines = nullptr;
  Unwritten unwritten[CPU_JOB_ROWS];

  // Writes a row's unwritten bars with ordinary stores, because the rest of their line may belong to another patch. A
  // row first has such bars after a cell has queued its values, so `columns` has been filled.
  COLD void flush(int row) const {
    const auto [start, end] = unwritten[row];
    if (start == end) return;
    const int line = start - start % LINE;
    const unsigned lanes = lanes_below(end - line) & ~lanes_below(start - line);
    for (int i = 0; i < count; i++) __builtin_prefetch(columns[i] + line, 1);
    for (int i = 0; i < count; i++) store_masked(columns[i] + line, lanes, lines[row * count + i]);
  }
};

// Writes the columns of one patch, for a part whose cells each make COUNT stores.
template <int COUNT> struct ColumnWriter {
  scalar* columns[COUNT];
  real values[COUNT];
  QueueWriter writer;

  FN explicit ColumnWriter(bool streams) : writer(columns, values, COUNT, streams) {}
  // These two enclose the work of a cell on this row of the patch.
  FN CellStores start_cell(int row, const BarIndices& bars) { return writer.start_cell(row, bars); }
  FN void finish_cell(int row, const BarIndices& bars, const CellStores& stores) {
    if (!stores.streams && !bars.none()) writer.write_queue(row, bars);
  }
  FN void finish() { writer.finish(); }
};
#else
// A narrower register fills only part of a cache line, so all stores are ordinary.
//
// A cell whose bars are not packed queues its values, because a call to scatter each one would spill its registers.
struct CellStores {
  const BarIndices* bars;
  scalar** columns;
  real* values;
  int size = 0;

  FN void add(scalar* column, real x) {
    if (RARELY(!bars->packed)) {
      columns[size] = column;
      values[size] = x;
    } else {
      bars->store(column, x);
    }
    size++;
  }
};

// Writes the `count` values that a cell has queued, and prefetches for the next tile. The cell must have a bar.
COLD void write_queue(const LaneIndices& bars, scalar* const* columns, const real* values, int count) {
  int bar = 0;
  for (int lane = 0; lane < real::COUNT; lane++) {
    if (bars.at[lane] < 0) continue;
    bar = bars.at[lane];
    for (int i = 0; i < count; i++) columns[i][bar] = values[i].v[lane];
  }
  for (int i = 0; i < count; i++) __builtin_prefetch(columns[i] + bar + TILE, 1, 2);
}

template <int COUNT> struct ColumnWriter {
  scalar* columns[COUNT];
  real values[COUNT];

  FN explicit ColumnWriter(bool) {}
  FN CellStores start_cell(int, const BarIndices& bars) { return {&bars, columns, values}; }
  FN void finish_cell(int, const BarIndices& bars, const CellStores&) {
    if (!bars.packed && !bars.none()) write_queue(bars.indices, columns, values, COUNT);
  }
  FN void finish() const {}
};
#endif

template <> struct ColumnWriter<0> {
  FN explicit ColumnWriter(bool) {}
};
