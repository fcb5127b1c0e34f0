// The form in which a cell kernel hands its independent parts to `Patch::each`.
#pragma once
#include "base.h"

// The rows of one panel that a part with a dense path tests: a patch's rows, and the LOOK_BACK rows before them. A
// kernel's WindowRows are numbered from 1. LOOK_BACK_SO_FAR adds up the look-backs of this one and of those before it.
template <int PANEL_, int LOOK_BACK_, int NUMBER_, int LOOK_BACK_SO_FAR_> struct WindowRows {
  static constexpr int PANEL = PANEL_, LOOK_BACK = LOOK_BACK_, NUMBER = NUMBER_, LOOK_BACK_SO_FAR = LOOK_BACK_SO_FAR_;
};

// Stands for a function that a part does not have.
struct Absent {};
template <class Function> constexpr bool IS_GIVEN = true;
template <> inline constexpr bool IS_GIVEN<Absent> = false;

// `compute` takes a cell, and stores COLUMNS values in columns and outputs.
template <int COLUMNS, class Compute, class Prefetch, class Test> struct Part {
  static constexpr bool PREFETCHES = IS_GIVEN<Prefetch>, HAS_TEST = IS_GIVEN<Test>;

  Compute compute;
  // Takes a cell, and announces what `compute` reads.
  Prefetch prefetch;
  // Only a part with a dense path has a test (see dense.h). It takes a PatchRows, and returns which of its symbols are
  // irregular. `compute` then takes that answer as well.
  Test test;
};

template <int COLUMNS, class Compute, class Prefetch = Absent, class Test = Absent>
FN Part<COLUMNS, Compute, Prefetch, Test> part(Compute compute, Prefetch prefetch = {}, Test test = {}) {
  return {compute, prefetch, test};
}
