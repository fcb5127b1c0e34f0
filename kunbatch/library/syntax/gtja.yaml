# The notation is that of Guotai Junan Securities, "A multi-factor stock selection system based on short-period price
# and volume features" (2017), appendix 2. RANK, DELTA, ABS, LOG and SIGN are kunbatch's own. formula/gtja_text.py reads
# the report's signs, and formula/gtja_tree.py rewrites the forms that no function can define.
description: >-
  The notation of Guotai Junan's 191 alphas. = compares, and SELF is the formula's previous value, starting from 1.
let:
  RET:
    formula: close / delay(close, 1) - 1
    description: The return from the previous close to the current close.
  DTM: "open <= delay(open, 1) ? 0 : max(high - open, open - delay(open, 1))"
  DBM: "open >= delay(open, 1) ? 0 : max(open - low, open - delay(open, 1))"
  TR: max(max(high - low, abs(high - delay(close, 1))), abs(low - delay(close, 1)))
  HD: high - delay(high, 1)
  LD: delay(low, 1) - low
  BANCHMARKINDEXOPEN: index_open
  BANCHMARKINDEXCLOSE: index_close

  DELAY(x, n=1): delay(x, n)
  SUM(x, n): ts_sum(x, n)
  SUMAC(x, n): ts_sum(x, n)
  PROD(x, n): ts_product(x, n)
  MEAN(x, n): ts_mean(x, n)
  STD(x, n): ts_std(x, n)
  CORR(x, y, n): ts_corr(x, y, n)
  COVIANCE(x, y, n): ts_cov(x, y, n)
  TSMIN(x, n): ts_min(x, n)
  TSMAX(x, n): ts_max(x, n)
  TSRANK(x, n): ts_rank(x, n)
  DECAYLINEAR(x, n): decay_linear(x, n)
  MIN(x, n):
    formula: "_is_whole_window(x, n) ? ts_min(x, n) : min(x, n)"
    description: >-
      The minimum over n rows if x is a series and n is a whole number of 2 or more. Otherwise the smaller of x and n.
  MAX(x, n):
    formula: "_is_whole_window(x, n) ? ts_max(x, n) : max(x, n)"
    description: >-
      The maximum over n rows if x is a series and n is a whole number of 2 or more. Otherwise the larger of x and n.
  _is_whole_window(x, n): "_is_window(x, n) ? floor(n) == n : 0"
  SMA(x, n, m):
    formula: &smoothed >-
      (0 < m ? m <= n : 0) ? ema(x, 2 * n / m - 1)
      : _refuse("m must be a constant above 0, and at most n", "the current row has the weight m / n")
    description: The recursive average in which the current row has the weight m / n. It starts from the first value.
  WMA(x, n):
    # 0.9 ** halflife is 0.5.
    formula: ts_mean(x, n, halflife=6.578813478960585)
    description: The weighted mean over n rows, in which each row has 0.9 times the weight of the next.
  COUNT(c, n):
    formula: ts_sum(c != 0, n)
    description: The number of the last n rows on which c is true.
  SUMIF(x, n, c):
    formula: ts_sum(where(c, x, 0), n)
    description: The sum of x over those of the last n rows on which c is true.
  FILTER(x, c):
    formula: where(c, x, missing)
    description: x where c is true, and otherwise missing. A window directly over it uses just the rows that pass.
  HIGHDAY(x, n):
    formula: ts_count(1, n) - ts_argmax(x, n)
    description: The number of rows since the window's maximum, which is 0 on its row. In a tie, the oldest row counts.
  LOWDAY(x, n):
    formula: ts_count(1, n) - ts_argmin(x, n)
    description: The number of rows since the window's minimum, which is 0 on its row. In a tie, the oldest row counts.
  REGBETA(y, x, n):
    formula: ts_beta(y, x, n)
    description: The least-squares slope of y on x over n rows. REGBETA(y, SEQUENCE(n)) is the slope per row.
  REGRESI(y, x, n):
    formula: ts_ols_resid(y, x, n)
    description: The current row's residual in the least-squares fit of y on x over n rows. It takes several x too.
  SEQUENCE: &sequence >-
    _refuse("it can only be the regressor of REGBETA or REGRESI", "write REGBETA(y, SEQUENCE(n))")
  SEQUENCE(n): *sequence

  # The report's other spellings and slips, each of which can mean only one thing.
  VOL: volume
  HGIH: high
  L: low
  MA(x, n): ts_mean(x, n)
  SMEAN(x, n, m): *smoothed
  DELAT(x, n): delta(x, n)
