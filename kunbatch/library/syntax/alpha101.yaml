# The notation is that of Zura Kakushadze, "101 Formulaic Alphas" (2016). Its other operators are kunbatch's own.
description: The notation of "101 Formulaic Alphas". IndClass.sector is the name sector, and adv20 is adv(20).
let:
  returns:
    formula: close / delay(close, 1) - 1
    description: Close to close.
  adv(d):
    formula: ts_mean(volume, d)
    description: Mean volume in shares, so that it compares with volume. A config's own adv(d) replaces it.
  correlation(x, y, d): ts_corr(x, y, d)
  covariance(x, y, d): ts_cov(x, y, d)
  stddev(x, d): ts_std(x, d)
  sum(x, d): ts_sum(x, d)
  product(x, d): ts_product(x, d)
  signedpower(x, a):
    formula: x ** a
    description: Despite its name, the plain power.
  indneutralize(x, g): demean(x, by=g)
  min(x, d):
    formula: "_is_window(x, d) ? ts_min(x, d) : min(x, d)"
    description: A window if a number of 2 or more follows a series, and otherwise pointwise.
  max(x, d):
    formula: "_is_window(x, d) ? ts_max(x, d) : max(x, d)"
    description: A window if a number of 2 or more follows a series, and otherwise pointwise.
  _is_window(x, d): "_is_constant(d) ? (_is_constant(x) ? 0 : d >= 2) : 0"

  # Windows that need one value, unless the config sets `coverage`.
  _sparse_sum(x, d): ts_sum(x, d, min_periods=_one_or_coverage(d))
  _sparse_max(x, d): ts_max(x, d, min_periods=_one_or_coverage(d))
  _sparse_argmax(x, d): ts_argmax(x, d, min_periods=_one_or_coverage(d))
  _sparse_rank(x, d): ts_rank(x, d, min_periods=_one_or_coverage(d))
  _sparse_decay(x, d): decay_linear(x, d, min_periods=_one_or_coverage(d))
