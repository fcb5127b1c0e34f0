// Computes the normal distribution and its inverse from the basic operations, so that all targets are bit-identical.
#pragma once
#include "elementary.h"

// Evaluates a polynomial, whose coefficients start with that of the highest power.
template <class... Coefficients> FN wide polynomial(wide x, Coefficients... coefficients) {
  wide sum = 0;
  ((sum = fused(sum, x, wide(coefficients))), ...);
  return sum;
}

COLD real normal_cdf(real x) {
  // Beyond 40, the tail is below the smallest float64.
  const wide a = smaller(wide(magnitude(x)), wide(40));
  // This is a Chebyshev fit of the upper tail at a, times (a + 5) exp(a^2 / 2). Its error is below 1e-17.
  const wide scaled_tail = polynomial((a - 5) / (a + 5),
      -1.8073212078146044e-10, 1.6891057665153782e-09, 7.667236107202653e-09, -9.144502081289173e-09,
      -6.58488684007974e-08, 4.209183333886914e-08, 4.329837037415609e-07, -3.3651220434990697e-07,
      -2.7691457822822777e-06, 3.980871285666973e-06, 1.6681160364586646e-05, -4.9762810377903036e-05,
      -5.937571381647131e-05, 0.000544899065037323, -0.0007978694007392487, -0.002993376770649268,
      0.02079506680009146, -0.06911863870629469, 0.16502036617037502, -0.31353315667130516, 0.4953056159699766,
      -0.6653825028900567, 0.769193049750063);
  // The exponent needs extra digits, as exp multiplies its error by up to 800.
  const wide tail = scaled_tail / (a + 5) * rounded_exp(product({a, wide(0)}, {a * -0.5, wide(0)}));
  return only_if(present(x), real(select(wide(x) < 0, tail, 1 - tail)));
}

// The ranges and coefficients are those of Wichura's algorithm AS 241 (Applied Statistics, 1988).
COLD real normal_quantile(real share) {
  const wide p = wide(share), from_half = p - 0.5;
  const wide middle = 0.180625 - from_half * from_half;
  const wide middle_above = polynomial(middle,
      2509.0809287301227, 33430.57558358813, 67265.7709270087, 45921.95393154987, 13731.69376550946,
      1971.5909503065513, 133.14166789178438, 3.3871328727963665);
  const wide middle_below = polynomial(middle,
      5226.495278852854, 28729.085735721943, 39307.89580009271, 21213.794301586597, 5394.196021424751,
      687.1870074920579, 42.31333070160091, 1.0);

  const wide depth = root(-extended_log(select(from_half < 0, p, 1 - p)).high);
  const wide near = depth - 1.6, far = depth - 5;
  const wide near_above = polynomial(near,
      0.0007745450142783414, 0.022723844989269184, 0.2417807251774506, 1.2704582524523684, 3.6478483247632045,
      5.769497221460691, 4.630337846156546, 1.4234371107496835);
  const wide near_below = polynomial(near,
      1.0507500716444169e-09, 0.0005475938084995345, 0.015198666563616457, 0.14810397642748008, 0.6897673349851,
      1.6763848301838038, 2.053191626637759, 1.0);
  const wide far_above = polynomial(far,
      2.0103343992922881e-07, 2.7115555687434876e-05, 0.0012426609473880784, 0.026532189526576124,
      0.29656057182850487, 1.7848265399172913, 5.463784911164114, 6.657904643501103);
  const wide far_below = polynomial(far,
      2.0442631033899397e-15, 1.421511758316446e-07, 1.8463183175100548e-05, 0.0007868691311456133,
      0.014875361290850615, 0.1369298809227358, 0.599832206555888, 1.0);
  const wide tail = select(far <= 0, near_above, far_above) / select(far <= 0, near_below, far_below);

  const wide in_middle = middle_above * from_half / middle_below;
  const wide result = select(magnitude(from_half) <= 0.425, in_middle, select(from_half < 0, -tail, tail));
  return only_if((share > 0) & (share < 1), real(result));
}
