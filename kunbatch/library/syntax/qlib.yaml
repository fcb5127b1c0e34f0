# The names and meanings are those of the expression operators of Microsoft's Qlib (0.9.7). Abs, Sign and Log are
# kunbatch's own.
description: >-
  Qlib's expressions. A window requires only one present value, a length of 0 means an expanding window, and a
  comparison with a missing value is false.
let:
  _constant(n): >-
    _is_constant(n) ? n : _refuse("a window must be a constant", "for two series, Qlib has Greater and Less")
  _whole(n): >-
    floor(_constant(n)) == n ? n
    : _refuse("Qlib has no such window", "use a whole number; only Mean and EMA take a fraction, as their alpha")
  _rows(n): "_whole(n) == 0 ? 1000000 : n"
  _present(x): not is_missing(x)
  _moves(x, n): ts_std(x, _rows(n), min_periods=1) > 2e-5
  _length(n): ts_count(1, _rows(n))
  # The weights so far sum to `total`, so a new value's share is 1 / total.
  _total(x, alpha): recur(prev() * (1 - alpha) + _present(x), _present(x))
  _decayed(x, alpha): ffill(recur(prev() + (x - prev()) / _total(x, alpha), x))
  _fading(length): now(1 - 2 / (1 + length)) ** age()

  Add(a, b): a + b
  Sub(a, b): a - b
  Mul(a, b): a * b
  Div(a, b): a / b
  Power(a, b): a ** b
  Greater(a, b): max(a, b)
  Less(a, b): min(a, b)
  Gt(a, b): fill(a > b, 0)
  Ge(a, b): fill(a >= b, 0)
  Lt(a, b): fill(a < b, 0)
  Le(a, b): fill(a <= b, 0)
  Eq(a, b): fill(a == b, 0)
  Ne(a, b): fill(a != b, 1)
  If(c, a, b):
    formula: where(fill(c, 1), a, b)
    description: a where c is true or missing, and otherwise b.

  Ref(x, n):
    formula: "_whole(n) > 0 ? delay(x, n) : n < 0 ? lead(x, -n) : hold(x, ts_count(1, 2) == 1)"
    description: The value of x n rows earlier. A negative n reads a later row, and 0 reads the symbol's first row.
  Delta(x, n): "x - (_whole(n) > 0 ? delay(x, n) : n < 0 ? lead(x, -n) : hold(x, ts_count(1, 2) == 1))"
  Sum(x, n): "_whole(n) == 0 ? ffill(cumsum(x)) : ts_sum(x, n, min_periods=1)"
  Count(x, n): "_whole(n) == 0 ? cumsum(_present(x)) : ts_count(x, n)"
  Max(x, n): "_whole(n) == 0 ? ffill(cummax(x)) : ts_max(x, n, min_periods=1)"
  Min(x, n): "_whole(n) == 0 ? ffill(cummin(x)) : ts_min(x, n, min_periods=1)"
  Mean(x, n): "0 < _constant(n) and n < 1 ? _decayed(x, n) : ts_mean(x, _rows(n), min_periods=1)"
  Std(x, n): ts_std(x, _rows(n), min_periods=1)
  Var(x, n): ts_var(x, _rows(n), min_periods=1)
  Skew(x, n):
    formula: fill(ts_skew(x, _rows(n), min_periods=1), where(ts_count(x, _rows(n)) >= 3, 0, missing))
    description: The skewness over n rows. It is 0 if all values in the window are equal.
  Kurt(x, n):
    formula: fill(ts_kurt(x, _rows(n), min_periods=1), where(ts_count(x, _rows(n)) >= 4, -3, missing))
    description: The excess kurtosis over n rows. It is -3 if all values in the window are equal.
  Med(x, n): ts_median(x, _rows(n), min_periods=1)
  Quantile(x, n, q): ts_quantile(x, _rows(n), q, min_periods=1)
  Mad(x, n):
    formula: ts_mean(abs(x - now(ts_mean(x, _rows(n), min_periods=1))), _rows(n), min_periods=1)
    description: The mean absolute deviation about the window's mean.
  Rank(x, n):
    formula: ts_rank(x, _rows(n), min_periods=1)
    description: The rank of the current value among the symbol's last n rows. It does not rank across symbols.
  IdxMax(x, n):
    formula: ts_argmax(x, _rows(n), min_periods=1)
    description: The position of the window's maximum. Unlike in Qlib, a missing value never counts as the maximum.
  IdxMin(x, n):
    formula: ts_argmin(x, _rows(n), min_periods=1)
    description: The position of the window's minimum. Unlike in Qlib, a missing value never counts as the minimum.
  Slope(x, n): ts_slope(x, _rows(n), min_periods=1)
  Resi(x, n): ts_resid(x, _rows(n), min_periods=1)
  Rsquare(x, n): where(n == 0 or _moves(x, n), ts_rsquare(x, _rows(n), min_periods=1), missing)
  Cov(x, y, n): ts_cov(x, y, _rows(n), min_periods=1)
  Corr(x, y, n): where(_moves(x, n) and _moves(y, n), ts_corr(x, y, _whole(n), min_periods=1), missing)
  WMA(x, n):
    formula: >-
      ts_mean(x * (now(_length(n)) - age()), _rows(n), min_periods=1) / (_length(n) * (_length(n) + 1) / 2)
    description: The linearly weighted mean over n rows. As in Qlib, it is then divided by the number of values.
  EMA(x, n):
    formula: >-
      _constant(n) > 0 ? _decayed(x, n < 1 ? n : 2 / (n + 1))
      : ts_sum(x * _fading(_length(n)), _rows(n), min_periods=1) / ts_sum(_fading(_length(n)), _rows(n), min_periods=1)
    description: >-
      The exponential moving average, with the weights of the values so far scaled to sum to 1. Where x is missing, the
      previous result is repeated. An n between 0 and 1 is used as alpha.

  ChangeInstrument(instrument, x): &other_symbol >-
    _refuse("another instrument's series has no match here", 'try cs_max(where(symbol == "SH000300", close, missing))')
  Mask(x, instrument): *other_symbol
  TResample(x, frequency, function): _refuse("resampling inside a formula has no match here", "resample the input")
