// Helpers for pointwise operators and missing values.
//
// A missing value is always NaN. No infinity is ever stored or passed on.
#pragma once
#include "target.h"

template <class T> FN auto present(T x) { return x == x; }
template <class Mask, class T> FN T only_if(Mask condition, T x) { return select(condition, x, T(NOT_A_NUMBER)); }
template <class Mask, class T> FN T or_zero(Mask condition, T x) { return select(condition, x, T(0)); }

// Returns x, or NaN if x is infinite. Infinity times 0 is NaN, and any other value times 0 adds nothing.
template <class T> FN T finite(T x) { return fused(x, T(0), x); }

// Returns a number in the plan's precision, or NaN if it is too large. Unlike `finite`, this folds at compile time.
FN real constant(double value) { return real(scalar(value) - scalar(value) == 0 ? value : NOT_A_NUMBER); }
FN real missing() { return real(NOT_A_NUMBER); }

// Returns the result of comparing a with b as 1 or 0. It is missing if either is missing.
template <class Mask> FN real truth(Mask holds, real a, real b) {
  return only_if(present(a) & present(b), or_zero(holds, real(1)));
}

// Returns the sum of squares up to which what remains of a regressor is dropped as collinear. So little is negligible
// beside the regressor's sum of squares about its mean, or is only rounding error beside that about 0.
template <class T> FN T collinear_below(T about_mean, T about_zero) {
  constexpr double DIGITS = COLLINEAR_DIGITS * (sizeof(scalar) == 4 ? 0x1p-23 : 0x1p-52);
  return COLLINEAR_SHARE * COLLINEAR_SHARE * about_mean + DIGITS * DIGITS * about_zero;
}

FN real sign_of(real x) { return select(x > 0, real(1), select(x < 0, real(-1), x)); }
