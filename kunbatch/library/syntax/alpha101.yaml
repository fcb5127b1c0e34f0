# The notation is that of Zura Kakushadze, "101 Formulaic Alphas" (2016). Operators not listed here are kunbatch's.
description: The notation of "101 Formulaic Alphas". IndClass.sector means the name sector, and adv20 means adv(20).
let:
  returns:
    formula: close / delay(close, 1) - 1
    description: The return from the previous close to the current close.
  adv(d):
    formula: ts_mean(volume, d)
    description: >-
      The mean volume over d rows. It is in shares, so that it can be compared with volume. Define adv(d) in your
      config to replace it.
  correlation(x, y, d): ts_corr(x, y, d)
  covariance(x, y, d): ts_cov(x, y, d)
  stddev(x, d): ts_std(x, d)
  sum(x, d): ts_sum(x, d)
  product(x, d): ts_product(x, d)
  signedpower(x, a):
    formula: x ** a
    description: x to the power of a. Despite the name, it does not preserve the sign of x.
  indneutralize(x, g): demean(x, by=g)
  min(x, d):
    formula: "_is_window(x, d) ? ts_min(x, d) : min(x, d)"
    description: >-
      The minimum over d rows if x is a series and d is a number of 2 or more. Otherwise the smaller of x and d.
  max(x, d):
    formula: "_is_window(x, d) ? ts_max(x, d) : max(x, d)"
    description: >-
      The maximum over d rows if x is a series and d is a number of 2 or more. Otherwise the larger of x and d.
  _is_window(x, d): "_is_constant(d) ? (_is_constant(x) ? 0 : d >= 2) : 0"

  # These windows require only one present value, unless the config sets `coverage`.
  _sparse_sum(x, d): ts_sum(x, d, min_periods=_one_or_coverage(d))
  _sparse_max(x, d): ts_max(x, d, min_periods=_one_or_coverage(d))
  _sparse_argmax(x, d): ts_argmax(x, d, min_periods=_one_or_coverage(d))
  _sparse_rank(x, d): ts_rank(x, d, min_periods=_one_or_coverage(d))
  _sparse_decay(x, d): decay_linear(x, d, min_periods=_one_or_coverage(d))
