// Finds the symbols whose windows cannot take the dense path, which tests no row and no result.
//
// codegen/dense_path.py explains why both paths compute the same bits.
#pragma once
#include "cell.h"

// Returns whether a patch's WindowRows have a missing value, or are so large that the sum of their squares overflows.
// Otherwise they are far too small for a sum, a mean or a trend line of them to overflow.
template <class Rows> FN mask irregular_for_sums(const PatchRows& patch) {
  real squares = 0;
  patch.each_value<Rows>([&](real x) { squares = fused(x, x, squares); });
  return !(squares < real(INFINITE));
}

// Like `irregular_for_sums`, but it accepts only 0 and magnitudes from 2^-26 to 2^48. Two such float32 values differ by
// at most 2^49, and by at least 2^-49 or not at all. So the sum of 64 squared offsets is within the limits of
// `squares_fit` in window.h, or else the window is flat, and the sum is 0 in any precision.
template <class Rows> FN mask irregular_for_squares(const PatchRows& patch) {
  real squares = 0, least = 1;
  patch.each_value<Rows>([&](real x) {
    squares = fused(x, x, squares);
    least = smaller(select(x == 0, real(1), magnitude(x)), least);
  });
  return !(squares <= real(0x1p96)) | (least < real(0x1p-26));
}
