# The names and meanings are those of the operators of AlphaGen (Yu et al., 2023). Abs and Log are kunbatch's own.
description: >-
  AlphaGen's expressions. A window is written 20d or 20, and one missing value in it makes the result missing.
let:
  _whole_days(n): >-
    (_is_constant(n) ? floor(n) == n : 0) ? n
    : _refuse("a window must be a whole number, such as 20d", "for two series, AlphaGen has Greater, Less and Sub")
  _window_days(n): >-
    _whole_days(n) >= 1 ? n : _refuse("a window must be at least 1d", "only Ref takes 0, or a negative number")

  # A window over now() has its length in its kernel. So Mad adds up blocks of one length, which all share a kernel, and
  # `rows` tells each block how many of its rows count. It is a series, because a constant would be in the kernel too.
  _distances_32(x, mean, rows): "ts_sum(age() < now(rows) ? abs(x - now(mean)) : 0, 32, min_periods=1)"
  _distances_64(x, mean, rows, n): >-
    _distances_32(x, mean, rows) + (n > 32 ? _distances_32(delay(x, 32), mean, rows - 32) : 0)
  _distances_128(x, mean, rows, n): >-
    _distances_64(x, mean, rows, n) + (n > 64 ? _distances_64(delay(x, 64), mean, rows - 64, n - 64) : 0)
  _mean_distance(x, mean, n): >-
    n > 128 ? ts_mean(abs(x - now(mean)), n, min_periods=n) : _distances_128(x, mean, 0 * mean + n, n) / n

  # The ratio m4 / m2 ** 2 of the central moments. Two or three values that are not all equal always have n / 2.
  _fourth_moment(x, n): >-
    n < 4 ? where(ts_std(x, n, min_periods=n) > 0, n / 2, missing)
    : (ts_kurt(x, n, min_periods=n) * ((n - 2) * (n - 3) / (n - 1)) - 6) / (n + 1) + 3
  # Rounding recovers the exact rank from the quotient that ts_rank returns, so equal ranks stay equal.
  _twice_rank(x, n): floor(2 * ts_count(x, n) * ts_rank(x, n, min_periods=1) + 0.5)
  # Unlike ts_corr, this is exactly 1 for a series with itself. A search would otherwise score the rounding errors.
  _from_covariances(xy, xx, yy, n): "min(xx, yy) < 1e-6 / (n - 1) ? xy * (n - 1) : xy / xx * sqrt(xx / yy)"

  Constant(x):
    formula: x
    description: The number x. Older versions of AlphaGen write their constants this way.
  Sign(x):
    formula: fill(sign(x), 0)
    description: The sign of x. It is 0 where x is missing.
  CSRank(x):
    formula: rank(x) - 1 / cs_count(x)
    description: >-
      The rank of x across symbols, counted from 0 and divided by the number of members. Unlike in AlphaGen, ties get
      their average rank.
  Add(a, b): a + b
  Sub(a, b): a - b
  Mul(a, b): a * b
  Div(a, b): a / b
  Pow(a, b):
    formula: where(fill(a, 0) == 1 or fill(b, 1) == 0, 1, a ** b)
    description: a to the power of b. It is 1 if a is 1 or b is 0, even if the other is missing.
  Greater(a, b): max(a, b)
  Less(a, b): min(a, b)

  Ref(x, n):
    formula: "_whole_days(n) >= 0 ? delay(x, n) : lead(x, -n)"
    description: The value of x n rows earlier. A negative n reads a later row, and 0 reads the current row.
  Delta(x, n): x - delay(x, _window_days(n))
  Sum(x, n): ts_sum(x, _window_days(n), min_periods=n)
  Mean(x, n): ts_mean(x, _window_days(n), min_periods=n)
  Std(x, n): ts_std(x, _window_days(n), min_periods=n)
  Var(x, n): ts_var(x, _window_days(n), min_periods=n)
  Max(x, n): ts_max(x, _window_days(n), min_periods=n)
  Min(x, n): ts_min(x, _window_days(n), min_periods=n)
  Skew(x, n):
    formula: >-
      _window_days(n) < 3 ? where(ts_std(x, n, min_periods=n) > 0, 0, missing)
      : ts_skew(x, n, min_periods=n) * ((n - 2) / sqrt(n * (n - 1)))
    description: The skewness over n rows, without a correction for bias.
  Kurt(x, n):
    formula: _fourth_moment(x, _window_days(n)) * ((n - 1) * (n - 1) / (n * n)) - 3
    description: The fourth central moment over n rows, divided by the square of the variance (ddof 1), less 3.
  Med(x, n):
    formula: "ts_quantile(x, _window_days(n), floor(n / 2) == n / 2 ? (n / 2 - 1) / (n - 1) : 0.5, min_periods=n)"
    description: The median over n rows. Of two middle values, it is the lower one.
  Mad(x, n):
    formula: _mean_distance(x, ts_mean(x, _window_days(n), min_periods=n), n)
    description: The mean absolute deviation about the window's mean.
  Rank(x, n):
    formula: fill((2 * ts_count(x, _window_days(n)) + 2 - _twice_rank(x, n)) / (2 * n), 0)
    description: >-
      The rank of the current value among the symbol's last n rows, divided by n. The largest value ranks first, and
      ties get their average rank. Missing values are skipped, and the result is 0 if the current value is missing.
  WMA(x, n):
    formula: >-
      _window_days(n) == 1 ? x + missing
      : where(is_missing(delay(x, n - 1)), missing, decay_linear(x, n - 1, min_periods=n - 1))
    description: The weighted mean over n rows. The weights fall linearly from n - 1 on the current row to 0.
  EMA(x, n):
    formula: >-
      _window_days(n) == 1 ? x + missing
      : ts_mean(x, n, min_periods=n, halflife=log(2) / log((n + 1) / (n - 1)))
    description: >-
      The weighted mean over n rows, in which each row has (n - 1) / (n + 1) times the weight of the next. Unlike ema,
      it forgets all earlier rows.
  Cov(x, y, n): ts_cov(x, y, _window_days(n), min_periods=n)
  Corr(x, y, n):
    formula: >-
      _window_days(n) == 1 ? 0 * x * y
      : _from_covariances(
        ts_cov(x, y, n, min_periods=n), ts_cov(x, x, n, min_periods=n), ts_cov(y, y, n, min_periods=n), n
      )
    description: >-
      The correlation over n rows. If the squared deviations of x or of y sum to less than 1e-6, it is the sum of the
      products of the deviations instead, which is 0 for a flat window.
