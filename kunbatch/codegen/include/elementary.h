// Computes log, exp, pow and tanh in float64 from the basic operations, so that all targets are bit-identical.
#pragma once
#include "pointwise.h"

// The number high + low, which has about twice the digits of a double.
struct Extended { wide high, low; };

constexpr double LN2_HIGH = 0x1.62e42fefa39efp-1, LN2_LOW = 0x1.abc9e3b39803fp-56;
constexpr double THIRD_HIGH = 0x1.5555555555555p-2, THIRD_LOW = 0x1.5555555555555p-56;

// Returns a + b together with its rounding error (Knuth's two-sum).
FN Extended exact_sum(wide a, wide b) {
  const wide sum = a + b, from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

FN Extended product(Extended a, Extended b) {
  const wide high = a.high * b.high;
  return {high, fused(a.high, b.high, -high) + fused(a.high, b.low, a.low * b.high)};
}

// Returns x * 2^k for any whole k. Scaling in two steps covers the subnormal range, and still rounds only once.
FN wide scaled(wide x, wide k) {
  k = larger(smaller(k, wide(2040)), wide(-2040));
  const wide half = round_down(k * 0.5);
  return x * two_to(half) * two_to(k - half);
}

// Returns the k that puts |x| / 2^k in [1, 2).
FN wide exponent_of(wide x) {
  const auto subnormal = magnitude(x) < 0x1p-1022;
  return biased_exponent(select(subnormal, x * 0x1p64, x)) - select(subnormal, wide(1023 + 64), wide(1023));
}

// Splits a positive x into m * 2^k, with m as close to 1 as possible.
struct PowerOfTwoSplit {
  wide k, m;
  FN explicit PowerOfTwoSplit(wide x) : k(exponent_of(x)), m(scaled(x, -k)) {
    const auto past_root_two = m > 0x1.6a09e667f3bcdp0;
    k = select(past_root_two, k + 1, k);
    m = select(past_root_two, m * 0.5, m);
  }
};

// Returns log x, with more than enough digits for float32. With s = (m - 1) / (m + 1), log m = 2 (s + s^3 / 3 + s^5 / 5
// + ...).
FN wide plain_log(wide x) {
  const auto [k, m] = PowerOfTwoSplit(x);
  const wide s = (m - 1) / (m + 1), square = s * s;
  wide series = 0;
  UNROLL for (int odd = 19; odd >= 1; odd -= 2) series = fused(series, square, wide(2.0 / odd));
  return fused(k, wide(LN2_HIGH), s * series);
}

// Returns log x in extended precision. pow multiplies the error of its logarithm by up to 745, so the first two terms
// of the series are computed with extra digits.
FN Extended extended_log(wide x) {
  const auto [k, m] = PowerOfTwoSplit(x);
  const Extended divisor = exact_sum(m, wide(1));
  const wide quotient = (m - 1) / divisor.high;
  const Extended s{quotient, (fused(-quotient, divisor.high, m - 1) - quotient * divisor.low) / divisor.high};
  const Extended square = product(s, s), cube = product(square, s);
  const Extended second = product(cube, {wide(THIRD_HIGH), wide(THIRD_LOW)});
  wide rest = 0;
  UNROLL for (int odd = 25; odd >= 5; odd -= 2) rest = fused(rest, square.high, wide(1.0 / odd));

  const Extended half = exact_sum(s.high, second.high);
  const Extended octaves = product({k, wide(0)}, {wide(LN2_HIGH), wide(LN2_LOW)});
  const wide half_low = half.low + s.low + fused(rest * square.high, cube.high, second.low);
  const Extended sum = exact_sum(octaves.high, half.high * 2);
  return exact_sum(sum.high, sum.low + fused(half_low, wide(2), octaves.low));
}

// Returns high and low, and sets k, so that e^x = (high + low) * 2^k. It sums Taylor's series about the nearest
// multiple of log 2.
FN Extended extended_exp(Extended x, wide& k) {
  const wide bounded = larger(smaller(x.high, wide(800)), wide(-800));
  k = round_down(fused(bounded, wide(1 / LN2_HIGH), wide(0.5)));
  const wide low = or_zero(bounded == x.high, x.low);
  const Extended r = exact_sum(fused(-k, wide(LN2_HIGH), bounded), fused(-k, wide(LN2_LOW), low));
  wide rest = 0;
  double factorial = 87178291200.0;
  UNROLL for (int order = 14; order >= 2; factorial /= order--) rest = fused(rest, r.high, wide(1 / factorial));
  const Extended first = exact_sum(wide(1), r.high);
  return {first.high, first.low + fused(rest * r.high, r.high, r.low * first.high)};
}

FN wide rounded_exp(Extended x) {
  wide k;
  const Extended e = extended_exp(x, k);
  return scaled(e.high + e.low, k);
}

// The functions below are not inlined: each is some hundred instructions, and a long formula may call it thousands of
// times.
COLD real logarithm(real x) {
  return only_if(x > 0, real(sizeof(scalar) == 4 ? plain_log(wide(x)) : extended_log(wide(x)).high));
}

COLD real logarithm_1p(real x) {
  const Extended sum = exact_sum(wide(1), wide(x)), log = extended_log(sum.high);
  return only_if(x > -1, real(log.high + (log.low + sum.low / sum.high)));
}

COLD real exponential(real x) { return only_if(present(x), finite(real(rounded_exp({wide(x), wide(0)})))); }

COLD real hyperbolic_tangent(real x) {
  wide k;
  const Extended e = extended_exp({smaller(wide(magnitude(x)) * 2, wide(50)), wide(0)}, k);
  const wide less_one = fused(e.low, two_to(k), fused(e.high, two_to(k), wide(-1)));
  return sign_of(x) * real(less_one / (less_one + 2));
}

COLD real general_power(real x, real p) {
  const real size = real(rounded_exp(product(extended_log(wide(magnitude(x))), {wide(p), wide(0)})));
  const auto whole = round_down(p) == p;
  const auto odd = round_down(p * real(0.5)) * 2 != p;
  const real of_zero = only_if(p >= 0, or_zero(p == 0, real(1)));
  const real of_negative = only_if(whole, select(odd, -size, size));
  return only_if(present(x) & present(p), select(x == 0, of_zero, select(x < 0, of_negative, size)));
}

// Returns x^p. With a constant exponent of 2 or 0.5, the compiler removes the general case.
FN real power(real x, real p) {
  const auto general = (p != 2) & (p != real(0.5));
  real result = select(p == 2, x * x, root(x));
  if (any(general)) result = select(general, general_power(x, p), result);
  return finite(result);
}
