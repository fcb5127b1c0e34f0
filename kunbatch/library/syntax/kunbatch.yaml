description: Operators that are defined as formulas. They lose no precision this way, so they need no kernel.
let:
  delta(x, n):
    formula: x - delay(x, n)
    description: x minus its value n rows earlier. n may be 0.
  clip(x, lo, hi):
    formula: min(max(x, lo), hi)
    description: x, limited to the range from lo to hi.
  signed_power(x, p):
    formula: sign(x) * abs(x) ** p
    description: abs(x) to the power of p, with the sign of x.
