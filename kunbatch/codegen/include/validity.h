// Marks which of the outputs' values are present, as Arrow's validity bitmaps. They follow the last output.
#pragma once
#include "team.h"

// An item is a stretch of so many bars. kernels/launches.py counts them.
constexpr int STRETCH_BARS = 1 << 15, WORD = 32;

FN void mark(const Chunk& chunk, int stretch, int output, Scratch) {
  const long long first = output * chunk.output_stride + (long long)stretch * STRETCH_BARS;
  const long long left = chunk.output_stride - (long long)stretch * STRETCH_BARS;
  unsigned* const words = reinterpret_cast<unsigned*>(chunk.outputs + chunk.tasks * chunk.output_stride) + first / WORD;
  each(int(left < STRETCH_BARS ? left : STRETCH_BARS) / WORD, [&](int word) {
    const scalar* const values = chunk.outputs + first + word * WORD;
    unsigned bits = 0;
    ROLLED for (int i = 0; i < WORD; i++) bits |= unsigned(values[i] == values[i]) << i;
    words[word] = bits;
  });
}
