// The kernel that writes Arrow's validity bitmaps, which mark the output values that are present.
//
// The bitmaps follow the last output column in memory.
#pragma once
#include "thread_block.h"

// The number of bits that a thread writes at once. A column's length is a multiple of TILE.
constexpr int WORD = 32;
static_assert(TILE % WORD == 0 && VALIDITY_JOB_BARS % WORD == 0);

// Writes the bits of up to VALIDITY_JOB_BARS values of one output.
FN void write_validity(const Chunk& chunk, int item, int output, Scratch) {
  const long long first = output * chunk.output_stride + (long long)item * VALIDITY_JOB_BARS;
  const long long remaining = chunk.output_stride - (long long)item * VALIDITY_JOB_BARS;
  unsigned* const words = reinterpret_cast<unsigned*>(chunk.outputs + chunk.tasks * chunk.output_stride) + first / WORD;
  each(int(remaining < VALIDITY_JOB_BARS ? remaining : VALIDITY_JOB_BARS) / WORD, [&](int word) {
    const scalar* const values = chunk.outputs + first + word * WORD;
    unsigned bits = 0;
    ROLLED for (int i = 0; i < WORD; i++) bits |= unsigned(values[i] == values[i]) << i;
    words[word] = bits;
  });
}
