// The bars of one time in a chunk's columns, which is what a cross-section reads and writes.
#pragma once
#include "thread_block.h"

// A series at one time, indexed by bar. It is either stored values or a constant.
struct Column {
  const scalar* values = nullptr;
  scalar constant = 0;
  // A test of `values` would not do, because the compiler could not then drop the code for the other case.
  bool is_stored = false;

  FN explicit Column(const scalar* values) : values(values), is_stored(true) {}
  FN explicit Column(scalar constant) : constant(constant) {}
  FN scalar operator[](int bar) const { return or_missing(is_stored ? values[bar] : constant); }
};

// The column that a cross-sectional operator writes to.
struct Result {
  scalar* values;
  // A group with fewer members than this gets missing values.
  int min_count;
};

// The bars of one time, which are `size` consecutive values of each column, starting at `first`.
struct Row {
  const Chunk* chunk;
  int time, first, size;
  FN Row(const Chunk& chunk, int time)
      : chunk(&chunk), time(time), first(chunk.row_starts[time]), size(chunk.row_starts[time + 1] - first) {}
  FN scalar* start_of(int column) const { return chunk->columns + column * chunk->column_stride + first; }
  FN Column column(int number) const { return Column(start_of(number)); }
  // A negative number is the complement of an output's number.
  FN Result result(int number, int min_count) const {
    return {number < 0 ? chunk->outputs + ~number * chunk->output_stride + first : start_of(number), min_count};
  }
};

// The arguments of a cross-section at one time. A member is a bar that has a group, and a value in every series.
//
// An earlier kernel has sorted the bars by group and then by symbol. For each bar, `place` is its index in that order,
// and `start` is the index at which its group starts. If they are constants, all bars form one group.
struct Arguments {
  Row row;
  const Column* series;
  int series_count;
  Column start, place;

  FN bool is_grouped() const { return start.is_stored; }
};
