// Reads and writes the columns at the bars of a register's cells.
#pragma once
#include "indices.h"

// `real` has the plan's precision.
using real = Lanes<scalar>;
using mask = Mask<scalar>;
using LaneIndices = Indices<scalar>;

// The bars of a register's cells, as indices into the columns.
//
// A patch works down its rows, and writes more columns than the hardware prefetcher can follow. So every access to the
// grid or to a column prefetches the next tile's cache line.
struct BarIndices {
  LaneIndices indices;
  int first;
  // Whether the lanes' bars lie side by side in a column, which is the usual case.
  bool packed;

  FN explicit BarIndices(const int* from)
      : indices(from), first(from[indices.first_lane()]), packed(indices.consecutive_from(first)) {
    __builtin_prefetch(from + TILE, 0, 2);
  }
  FN bool none() const { return !any(indices.valid); }
  FN mask some() const { return indices.valid; }
  FN real load(const scalar* column) const {
    if (RARELY(!packed)) return indices.gather(column);
    __builtin_prefetch(column + first + TILE + real::COUNT - 1, 0, 2);
    return indices.expand(column, first);
  }
  FN void store(scalar* column, real x) const {
    if (RARELY(!packed)) return indices.scatter(column, x);
    __builtin_prefetch(column + first + TILE + real::COUNT - 1, 1, 2);
    indices.compress(column, first, x);
  }
};
