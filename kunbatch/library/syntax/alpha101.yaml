# The notation is that of Zura Kakushadze, "101 Formulaic Alphas" (2016). Its other operators are kunbatch's own.
description: The notation of "101 Formulaic Alphas". IndClass.sector is the name sector, and adv20 is adv(20).
let:
  returns:
    formula: close / delay(close, 1) - 1
    description: Close to close.
  adv(d):
    formula: ts_mean(amount, d)
    description: Mean turnover in money.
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
    formula: "_is_constant(d) ? (_is_constant(x) ? min(x, d) : ts_min(x, d)) : min(x, d)"
    description: A window if a number follows a series, and otherwise pointwise.
  max(x, d):
    formula: "_is_constant(d) ? (_is_constant(x) ? max(x, d) : ts_max(x, d)) : max(x, d)"
    description: A window if a number follows a series, and otherwise pointwise.
