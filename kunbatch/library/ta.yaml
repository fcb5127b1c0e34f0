# The names, arguments, defaults and values are those of TA-Lib 0.8 (Mario Fortier and contributors, ta-lib.org).
# Every window requires all of its rows, so `coverage` has no effect. Names with two underscores are private.
description: >-
  TA-Lib's indicators as functions, one per output, with TA-Lib's names, arguments and defaults. To match TA-Lib's
  values, set `gaps: skip` and `precision: float64`.

let:
  # Argument checks. A whole-number period skips floor() and stays a plain number, on which arithmetic is exact.
  ta__period(n): >-
    not _is_constant(n) ? _refuse("a period must be a constant", "use a number, or a name from `params` or `for`")
    : n < 1 ? _refuse("a period is below 1", "TA-Lib needs 1 or more here")
    : floor(n) == n ? n : floor(n)
  ta__period2(n): >-
    (_is_constant(n) ? n < 2 : 0) ? _refuse("a period is below 2", "TA-Lib needs 2 or more here") : ta__period(n)
  ta__number(a): >-
    _is_constant(a) ? a
    : _refuse("only the series arguments may vary", "use a number, or a name from `params` or `for`")
  ta__unsigned(a): >-
    ta__number(a) >= 0 ? a : _refuse("a multiplier is negative", "TA-Lib needs 0 or more here")

  # Missing values. TA-Lib starts all outputs of a function on the same row, and returns a constant for 0 / 0.
  ta__with(x, other): where(is_missing(other), missing, x)
  ta__skip(x, rows): "rows > 0 ? where(cumsum(not is_missing(x)) > rows, x, missing) : x"
  ta__ratio(a, b, flat=0): where(b == 0, ta__with(flat, a), a / b)
  ta__held(a, b): recur(where(b == 0, prev(), a / b), ta__ratio(a, b))
  ta__or_zero(value, x, n): fill(value, where(ts_count(x, n) == n, 0, missing))
  # Sums of prices that should be equal can differ in their last bits. TA-Lib treats such a difference as 0.
  ta__denoised(difference, size): where(abs(difference) <= 1e-14 * size, 0, difference)

  ta__sum(x, n): ts_sum(x, n, min_periods=n)
  ta__mean(x, n): ts_mean(x, n, min_periods=n)
  ta__max(x, n): ts_max(x, n, min_periods=n)
  ta__min(x, n): ts_min(x, n, min_periods=n)
  ta__std(x, n): ts_std(x, n, ddof=0, min_periods=n)
  ta__span(high, low, n): ta__max(high, n) - ta__min(low, n)
  ta__smooth(x, alpha, first): recur(prev() + alpha * (x - prev()), first)
  ta__resume(x, alpha, before): ta__smooth(x, alpha, before + alpha * (x - before))

  # Overlap Studies: moving averages

  ta_sma(x, timeperiod=30):
    formula: ta__mean(x, ta__period(timeperiod))
    description: Simple moving average.
  ta_ema(x, timeperiod=30):
    formula: >-
      ta__period(timeperiod) == 1 ? x : ta__smooth(x, 2 / (ta__period(timeperiod) + 1), ta__mean(x, timeperiod))
    description: Exponential moving average, started from the mean of the first period.
  ta_rma(x, timeperiod=30):
    formula: "ta__period(timeperiod) == 1 ? x : ta__smooth(x, 1 / ta__period(timeperiod), ta__mean(x, timeperiod))"
    description: Wilder's moving average, with alpha 1 / timeperiod.
  ta_wma(x, timeperiod=30):
    formula: decay_linear(x, ta__period(timeperiod), min_periods=timeperiod)
    description: Linearly weighted moving average.
  ta__ema2(x, n): ta_ema(ta_ema(x, n), n)
  ta__ema3(x, n): ta_ema(ta__ema2(x, n), n)
  ta_dema(x, timeperiod=30):
    formula: 2 * ta_ema(x, timeperiod) - ta__ema2(x, timeperiod)
    description: Double exponential moving average.
  ta_tema(x, timeperiod=30):
    formula: 3 * (ta_ema(x, timeperiod) - ta__ema2(x, timeperiod)) + ta__ema3(x, timeperiod)
    description: Triple exponential moving average.
  # Tillson's four weights sum to 1, so they can be applied to small differences instead of to whole prices.
  ta__t3(e3, n, v): >-
    e3 + 3 * v * (1 + v) * ((1 + v) * (e3 - ta_ema(e3, n)) - v * (e3 - ta__ema2(e3, n)))
    + v * v * v * (e3 - ta__ema3(e3, n))
  ta_t3(x, timeperiod=5, vfactor=0.7):
    formula: >-
      ta__number(vfactor) < 0 or vfactor > 1 ? _refuse("vfactor is outside [0, 1]", "the usual one is 0.7")
      : ta__t3(ta__ema3(x, timeperiod), timeperiod, vfactor)
    description: Tillson's T3 moving average.
  ta_trima(x, timeperiod=30):
    formula: ta__mean(ta__mean(x, (ta__period(timeperiod) + 1) / 2), timeperiod / 2 + 1)
    description: Triangular moving average.
  ta_hma(x, timeperiod=20):
    formula: >-
      ta__period(timeperiod) == 1 ? x
      : ta_wma(2 * ta_wma(x, timeperiod / 2) - ta_wma(x, timeperiod), sqrt(timeperiod))
    description: Hull's moving average.
  ta_zlema(x, timeperiod=30):
    formula: ta_ema(x + delta(x, (ta__period(timeperiod) - 1) / 2), timeperiod)
    description: Zero-lag exponential moving average.
  ta__square(x): x * x
  ta_kama(x, timeperiod=30):
    formula: >-
      ta__period(timeperiod) == 1 ? x
      : ta__resume(x, ta__square(2 / 31 + (2 / 3 - 2 / 31) * ta_er(x, timeperiod)), delay(x, 1))
    description: Kaufman's adaptive moving average.
  # Until there is a full period of changes, the average uses the changes so far.
  ta__trendiness(change, n): >-
    abs(ta__ratio(ts_sum(change, n, min_periods=1), ts_sum(abs(change), n, min_periods=1)))
  ta_vidya(x, timeperiod=12, cmoperiod=9):
    formula: >-
      ta__period(timeperiod) == 1 ? x
      : ta__skip(
        ta__smooth(x, 2 / (ta__period(timeperiod) + 1) * ta__trendiness(delta(x, 1), ta__period2(cmoperiod)), x),
        ta__period2(cmoperiod))
    description: Chande's variable index dynamic average.
  ta__weighted(x, weight, n): x + ta__sum(weight * (x - now(x)), n) / ta__sum(weight, n)
  # TA-Lib floors a float64 product, so 0.58 * 50 becomes 28. abs() forces float64 instead of exact arithmetic.
  ta__crest(offset, last, exact=floor(offset * last)): "abs(offset) * last < exact ? exact - 1 : exact"
  ta__bell(n, sigma, offset): exp(-ta__square((n - 1 - ta__crest(offset, n - 1) - age()) * (sigma / n)) / 2)
  ta_alma(x, timeperiod=9, sigma=6, offset=0.85):
    formula: >-
      ta__number(sigma) < 0.01 ? _refuse("sigma is below 0.01", "the usual one is 6")
      : ta__number(offset) < 0 or offset > 1 ? _refuse("offset is outside [0, 1]", "the usual one is 0.85")
      : ta__weighted(x, ta__bell(ta__period(timeperiod), sigma, offset), timeperiod)
    description: Arnaud Legoux's moving average, with Gaussian weights.
  ta_vwma(x, volume, timeperiod=30):
    formula: >-
      ta__period(timeperiod) == 1 ? ta__with(x, volume)
      : ta__sum(x * volume, timeperiod) / ta__sum(volume, timeperiod)
    description: Volume-weighted moving average; missing when the period has no volume.
  ta__mcgd(x, n): >-
    ta__skip(recur(fill(prev() + (x - prev()) / (n * ta__square(ta__square(x / prev()))), ta__with(prev(), x)), x),
    n - 1)
  ta_mcgd(x, timeperiod=14):
    formula: ta__mcgd(x, ta__period2(timeperiod))
    description: McGinley's dynamic average.
  ta__frama_alpha(newer, older, whole): >-
    where(min(newer, older) == 0, 1, min(exp(-4.6 / log(2) * log((newer + older) / whole)), 1))
  ta__frama(high, low, half): >-
    ta__resume(
      ta_medprice(high, low),
      ta__frama_alpha(ta__span(high, low, half), delay(ta__span(high, low, half), half), ta__span(high, low, 2 * half)),
      ta__with(delay(ta_medprice(high, low), 1), delay(high, 2 * half)))
  ta_frama(high, low, timeperiod=16):
    formula: >-
      ta__period2(timeperiod) / 2 == floor(timeperiod / 2) ? ta__frama(high, low, ta__period2(timeperiod) / 2)
      : _refuse("the period is odd", "the window is split into two halves, so use an even one")
    description: Ehlers' fractal adaptive moving average.
  # There is no sine operator, so this is a Taylor series. Up to pi / 2, the omitted terms are below float64 rounding.
  ta__sine(a, s=a * a): >-
    a * (1 - s / 6 * (1 - s / 20 * (1 - s / 42 * (1 - s / 72 * (1 - s / 110 * (1 - s / 156 * (1 - s / 210
    * (1 - s / 272 * (1 - s / 342 * (1 - s / 420))))))))))
  ta__swak_alpha(n, b=4.83 * ta__square(ta__sine(3.141592653589793 / n))): 2 / (1 + sqrt(1 + 2 / b))
  # A filter with a double pole equals an exponential mean applied twice.
  ta__twice(x, alpha): ta__smooth(ta__smooth(x, alpha, x), alpha, x)
  ta__pairs(x): (x + fill(delay(x, 1), x)) / 2
  ta_swak_gauss(x, timeperiod=20):
    formula: ta__twice(x, ta__swak_alpha(ta__period2(timeperiod)))
    description: The Gaussian low-pass filter of Ehlers' Swiss Army Knife.
  ta_swak_butter(x, timeperiod=20):
    formula: ta_swak_gauss(ta__pairs(ta__pairs(x)), timeperiod)
    description: The Butterworth low-pass filter of Ehlers' Swiss Army Knife.

  ta__matype(t): >-
    ta__number(t) == 7 ? _refuse("matype 7 (MAMA) is not available", "use another from 0 to 15")
    : t < 0 or t > 15 or floor(t) != t ? _refuse("there is no such matype", "use 0 to 15: 0 is SMA, 1 EMA, 2 WMA")
    : t
  ta__own(matype, default): "ta__matype(matype) == 11 ? default : matype"
  ta__ma(x, n, t): >-
    n == 1 or t == 10 ? x
    : t == 0 ? ta_sma(x, n)
    : t == 1 ? ta_ema(x, n)
    : t == 2 ? ta_wma(x, n)
    : t == 3 ? ta_dema(x, n)
    : t == 4 ? ta_tema(x, n)
    : t == 5 ? ta_trima(x, n)
    : t == 6 ? ta_kama(x, n)
    : t == 8 ? ta_t3(x, n)
    : t == 9 ? ta_hma(x, n)
    : t == 12 ? ta_zlema(x, n)
    : t == 13 ? ta_rma(x, n)
    : t == 14 ? ta_vidya(x, n, (3 * n + 2) / 4)
    : ta_alma(x, n)
  # The number of rows before the first value of a moving average of type t.
  ta__lookback(n, t): >-
    ta__period(n) == 1 or ta__matype(t) == 10 ? 0
    : t == 6 ? ta__period(n)
    : t == 9 ? ta__period(n) + floor(sqrt(n)) - 2
    : t == 12 ? floor(3 * (ta__period(n) - 1) / 2)
    : t == 14 ? floor((3 * ta__period(n) + 2) / 4)
    : (ta__period(n) - 1) * (t == 3 ? 2 : t == 4 ? 3 : t == 8 ? 6 : 1)
  # When TA-Lib combines averages, it starts them all on the first row of the slowest average. The starting row affects
  # all later values of a recursive average.
  ta__ma_from(x, n, t, row): >-
    t == 0 or t == 2 or t == 5 or t == 9 or t == 10 or t == 11 or t == 15 ? ta_ma(x, n, t)
    : ta_ma(ta__skip(x, row - ta__lookback(n, t)), n, t)
  ta_ma(x, timeperiod=30, matype=0):
    formula: ta__ma(x, ta__period(timeperiod), ta__own(matype, 0))
    description: The moving average of the type that matype selects.
  ta__mavp(x, n, most, t): >-
    t == 10 ? ta__with(x, n)
    : ta__weighted(x, where(age() >= now(n), 0,
      t == 0 ? 1
      : t == 2 ? now(n) - age()
      : t == 5 ? min(now(n) - age(), age() + 1)
      : t == 15 ? ta__bell(now(n), 6, 0.85)
      : _refuse("this matype cannot have a variable period", "use 0 (SMA), 2 (WMA), 5 (TRIMA) or 15 (ALMA)")), most)
  ta_mavp(x, periods, minperiod=2, maxperiod=30, matype=0):
    formula: >-
      ta__period(minperiod) > ta__period(maxperiod) ? _refuse("minperiod is above maxperiod", "swap them")
      : ta__mavp(x, floor(clip(periods, minperiod, maxperiod)), maxperiod, ta__own(matype, 0))
    description: Moving average whose period is a series.

  # Overlap Studies: bands, channels and stops

  ta_midpoint(x, timeperiod=14):
    formula: ta_midprice(x, x, timeperiod)
    description: Halfway between the period's largest and smallest values.
  ta_midprice(high, low, timeperiod=14):
    formula: (ta__max(high, ta__period2(timeperiod)) + ta__min(low, timeperiod)) / 2
    description: Halfway between the period's highest high and lowest low.
  ta_bbands_upper(x, timeperiod=20, nbdevup=2, nbdevdn=2, matype=0):
    formula: ta_bbands_middle(x, timeperiod, matype=matype) + nbdevup * ta__std(x, timeperiod)
    description: The upper Bollinger band.
  ta_bbands_middle(x, timeperiod=20, nbdevup=2, nbdevdn=2, matype=0):
    formula: ta__with(ta_ma(x, ta__period2(timeperiod), matype), ta__mean(x, timeperiod))
    description: The moving average between the Bollinger bands.
  ta_bbands_lower(x, timeperiod=20, nbdevup=2, nbdevdn=2, matype=0):
    formula: ta_bbands_middle(x, timeperiod, matype=matype) - nbdevdn * ta__std(x, timeperiod)
    description: The lower Bollinger band.
  ta_accbands_upper(high, low, close, timeperiod=20):
    formula: ta__mean(high * (1 + 4 * ta__ratio(high - low, high + low)), ta__period2(timeperiod))
    description: Headley's upper acceleration band.
  ta_accbands_middle(high, low, close, timeperiod=20):
    formula: ta__mean(close, ta__period2(timeperiod))
    description: The mean close between the acceleration bands.
  ta_accbands_lower(high, low, close, timeperiod=20):
    formula: ta__mean(low * (1 - 4 * ta__ratio(high - low, high + low)), ta__period2(timeperiod))
    description: Headley's lower acceleration band.
  ta_donchian_upper(high, low, timeperiod=20):
    formula: ta__max(high, ta__period2(timeperiod))
    description: The top of the Donchian channel.
  ta_donchian_middle(high, low, timeperiod=20):
    formula: ta_midprice(high, low, timeperiod)
    description: The middle of the Donchian channel.
  ta_donchian_lower(high, low, timeperiod=20):
    formula: ta__min(low, ta__period2(timeperiod))
    description: The bottom of the Donchian channel.
  ta__kc_middle(high, low, close, n, m): ta_ema(ta__skip(ta_typprice(high, low, close), m - (n - 1)), n)
  ta__kc_range(high, low, close, n, m): ta_rma(ta__skip(ta_trange(high, low, close), n - 1 - m), m)
  ta_kc_upper(high, low, close, timeperiod=20, atrperiod=10, nbdev=2):
    formula: >-
      ta_kc_middle(high, low, close, timeperiod, atrperiod)
      + nbdev * ta__kc_range(high, low, close, ta__period2(timeperiod), ta__period(atrperiod))
    description: The top of the Keltner channel.
  ta_kc_middle(high, low, close, timeperiod=20, atrperiod=10, nbdev=2):
    formula: ta__kc_middle(high, low, close, ta__period2(timeperiod), ta__period(atrperiod))
    description: The middle of the Keltner channel, an EMA of the typical price.
  ta_kc_lower(high, low, close, timeperiod=20, atrperiod=10, nbdev=2):
    formula: ta_kc_upper(high, low, close, timeperiod, atrperiod, -nbdev)
    description: The bottom of the Keltner channel.
  ta__ichimoku(high, low, n, a, b, c): >-
    ta__with(ta_midprice(high, low, n), ta__max(high, max(ta__period2(a), max(ta__period2(b), ta__period2(c)))))
  ta_ichimoku_tenkan(high, low, tenkanperiod=9, kijunperiod=26, senkoubperiod=52):
    formula: ta__ichimoku(high, low, tenkanperiod, tenkanperiod, kijunperiod, senkoubperiod)
    description: Ichimoku's conversion line.
  ta_ichimoku_kijun(high, low, tenkanperiod=9, kijunperiod=26, senkoubperiod=52):
    formula: ta__ichimoku(high, low, kijunperiod, tenkanperiod, kijunperiod, senkoubperiod)
    description: Ichimoku's base line.
  ta_ichimoku_senkou_a(high, low, tenkanperiod=9, kijunperiod=26, senkoubperiod=52):
    formula: >-
      (ta_ichimoku_tenkan(high, low, tenkanperiod, kijunperiod, senkoubperiod)
      + ta_midprice(high, low, kijunperiod)) / 2
    description: Ichimoku's leading span A, not shifted forward in time.
  ta_ichimoku_senkou_b(high, low, tenkanperiod=9, kijunperiod=26, senkoubperiod=52):
    formula: ta__ichimoku(high, low, senkoubperiod, tenkanperiod, kijunperiod, senkoubperiod)
    description: Ichimoku's leading span B, not shifted forward in time.
  ta_sar(high, low, acceleration=0.02, maximum=0.2):
    formula: sar(high, low, acceleration, maximum)
    description: Wilder's parabolic stop and reverse.
  ta__atrs(high, low, close, n, multiplier): ta__unsigned(multiplier) * ta_atr(high, low, close, ta__period2(n))
  ta_cksp_high(high, low, close, timeperiod=10, multiplier=1, stopperiod=9):
    formula: >-
      ta__max(ta__max(high, ta__period2(timeperiod)) - ta__atrs(high, low, close, timeperiod, multiplier),
      ta__period(stopperiod))
    description: The Chande Kroll stop that is measured down from the highs.
  ta_cksp_low(high, low, close, timeperiod=10, multiplier=1, stopperiod=9):
    formula: >-
      ta__min(ta__min(low, ta__period2(timeperiod)) + ta__atrs(high, low, close, timeperiod, multiplier),
      ta__period(stopperiod))
    description: The Chande Kroll stop that is measured up from the lows.
  ta__ratchet(band, close): recur(where(band < prev() or delay(close, 1) > prev(), band, prev()), band)
  ta__ceiling(high, low, close, n, k): ta__ratchet(ta_medprice(high, low) + ta__atrs(high, low, close, n, k), close)
  ta__floor(high, low, close, n, k): -ta__ratchet(ta__atrs(high, low, close, n, k) - ta_medprice(high, low), -close)
  ta__side(close, lower, upper): >-
    recur(where(where(prev() > 0, close >= lower, close > upper), 1, -1), ta__with(1, upper))
  ta_supertrend(high, low, close, timeperiod=10, multiplier=3):
    formula: >-
      where(ta_supertrend_trend(high, low, close, timeperiod, multiplier) > 0,
      ta__floor(high, low, close, timeperiod, multiplier), ta__ceiling(high, low, close, timeperiod, multiplier))
    description: The SuperTrend line, a trailing stop at a multiple of the ATR from the price.
  ta_supertrend_trend(high, low, close, timeperiod=10, multiplier=3):
    formula: >-
      ta__side(close,
      ta__floor(high, low, close, timeperiod, multiplier), ta__ceiling(high, low, close, timeperiod, multiplier))
    description: 1 while SuperTrend is up, and -1 while it is down.

  # Momentum Indicators: changes

  ta_mom(x, timeperiod=10):
    formula: delta(x, ta__period(timeperiod))
    description: The change over the period.
  ta_roc(x, timeperiod=10):
    formula: 100 * ta_rocp(x, timeperiod)
    description: The change over the period, in percent.
  ta_rocp(x, timeperiod=10):
    formula: ta__ratio(ta_mom(x, timeperiod), delay(x, ta__period(timeperiod)))
    description: The change over the period, as a fraction.
  ta_rocr(x, timeperiod=10):
    formula: ta__ratio(x, delay(x, ta__period(timeperiod)))
    description: The ratio to the value a period ago.
  ta_rocr100(x, timeperiod=10):
    formula: 100 * ta_rocr(x, timeperiod)
    description: 100 times the ratio to the value a period ago.
  ta_trix(x, timeperiod=30):
    formula: ta_roc(ta__ema3(x, timeperiod), 1)
    description: The one-row change of a triple-smoothed EMA, in percent.
  ta_coppock(x, wmaperiod=10, roc1period=11, roc2period=14):
    formula: ta_wma(ta_roc(x, roc1period) + ta_roc(x, roc2period), wmaperiod)
    description: The Coppock curve.
  ta__kst_row(r1, r2, r3, r4, n1, n2, n3, n4, t): >-
    max(max(ta__period(r1) + ta__lookback(n1, t), ta__period(r2) + ta__lookback(n2, t)),
    max(ta__period(r3) + ta__lookback(n3, t), ta__period(r4) + ta__lookback(n4, t)))
  ta__kst_leg(x, r, n, t, row): ta__ma_from(ta_roc(x, r), n, t, row - ta__period(r))
  ta__kst(x, r1, r2, r3, r4, n1, n2, n3, n4, t, row=ta__kst_row(r1, r2, r3, r4, n1, n2, n3, n4, t)): >-
    ta__kst_leg(x, r1, n1, t, row) + 2 * ta__kst_leg(x, r2, n2, t, row)
    + 3 * ta__kst_leg(x, r3, n3, t, row) + 4 * ta__kst_leg(x, r4, n4, t, row)
  ta__beside(line, n, t): ta__with(line, ta_ma(line, n, t))
  ta_kst(x, roc1period=10, roc2period=15, roc3period=20, roc4period=30, sma1period=10, sma2period=10, sma3period=10, sma4period=15, signalperiod=9):
    formula: >-
      ta_kstext(x, roc1period, roc2period, roc3period, roc4period, sma1period, sma2period, sma3period, sma4period,
      signalperiod)
    description: Pring's Know Sure Thing.
  ta_kst_signal(x, roc1period=10, roc2period=15, roc3period=20, roc4period=30, sma1period=10, sma2period=10, sma3period=10, sma4period=15, signalperiod=9):
    formula: >-
      ta_kstext_signal(x, roc1period, roc2period, roc3period, roc4period, sma1period, sma2period, sma3period,
      sma4period, signalperiod)
    description: The signal line of ta_kst.
  ta_kstext(x, roc1period=10, roc2period=15, roc3period=20, roc4period=30, ma1period=10, ma2period=10, ma3period=10, ma4period=15, signalperiod=9, rocmatype=0, signalmatype=0):
    formula: >-
      ta__beside(ta__kst(x, roc1period, roc2period, roc3period, roc4period, ma1period, ma2period, ma3period, ma4period,
      ta__matype(rocmatype)), signalperiod, signalmatype)
    description: Know Sure Thing with a choice of averages.
  ta_kstext_signal(x, roc1period=10, roc2period=15, roc3period=20, roc4period=30, ma1period=10, ma2period=10, ma3period=10, ma4period=15, signalperiod=9, rocmatype=0, signalmatype=0):
    formula: >-
      ta_ma(ta__kst(x, roc1period, roc2period, roc3period, roc4period, ma1period, ma2period, ma3period, ma4period,
      ta__matype(rocmatype)), signalperiod, signalmatype)
    description: The signal line of ta_kstext.

  # Momentum Indicators: differences of averages

  ta__apart(x, fast, fast_type, slow, slow_type): >-
    ta__ma_from(x, fast, fast_type, ta__lookback(slow, slow_type))
    - ta__ma_from(x, slow, slow_type, ta__lookback(fast, fast_type))
  ta__macd(x, fast, fast_type, slow, slow_type): >-
    ta__period2(slow) < ta__period2(fast) ? ta__apart(x, slow, ta__matype(slow_type), fast, ta__matype(fast_type))
    : ta__apart(x, fast, ta__matype(fast_type), slow, ta__matype(slow_type))
  ta_macd(x, fastperiod=12, slowperiod=26, signalperiod=9):
    formula: ta_macdext(x, fastperiod, 1, slowperiod, 1, signalperiod, 1)
    description: The fast EMA minus the slow one.
  ta_macd_signal(x, fastperiod=12, slowperiod=26, signalperiod=9):
    formula: ta_macdext_signal(x, fastperiod, 1, slowperiod, 1, signalperiod, 1)
    description: The signal line of ta_macd.
  ta_macd_hist(x, fastperiod=12, slowperiod=26, signalperiod=9):
    formula: ta_macdext_hist(x, fastperiod, 1, slowperiod, 1, signalperiod, 1)
    description: ta_macd minus its signal line.
  ta_macdext(x, fastperiod=12, fastmatype=0, slowperiod=26, slowmatype=0, signalperiod=9, signalmatype=0):
    formula: ta__beside(ta__macd(x, fastperiod, fastmatype, slowperiod, slowmatype), signalperiod, signalmatype)
    description: MACD with a choice of averages.
  ta_macdext_signal(x, fastperiod=12, fastmatype=0, slowperiod=26, slowmatype=0, signalperiod=9, signalmatype=0):
    formula: ta_ma(ta__macd(x, fastperiod, fastmatype, slowperiod, slowmatype), signalperiod, signalmatype)
    description: The signal line of ta_macdext.
  ta_macdext_hist(x, fastperiod=12, fastmatype=0, slowperiod=26, slowmatype=0, signalperiod=9, signalmatype=0):
    formula: >-
      ta__macd(x, fastperiod, fastmatype, slowperiod, slowmatype)
      - ta_macdext_signal(x, fastperiod, fastmatype, slowperiod, slowmatype, signalperiod, signalmatype)
    description: ta_macdext minus its signal line.
  ta__macdfix(x): ta__smooth(x, 0.15, ta__mean(ta__skip(x, 14), 12)) - ta__smooth(x, 0.075, ta__mean(x, 26))
  ta_macdfix(x, signalperiod=9):
    formula: ta__beside(ta__macdfix(x), signalperiod, 1)
    description: MACD over 12 and 26 rows, with the alphas 0.15 and 0.075.
  ta_macdfix_signal(x, signalperiod=9):
    formula: ta_ema(ta__macdfix(x), signalperiod)
    description: The signal line of ta_macdfix.
  ta_macdfix_hist(x, signalperiod=9):
    formula: ta__macdfix(x) - ta_macdfix_signal(x, signalperiod)
    description: ta_macdfix minus its signal line.
  ta__faster(x, a, b, matype): ta_ma(x, min(ta__period2(a), ta__period2(b)), ta__own(matype, 1))
  ta__slower(x, a, b, matype): ta_ma(x, max(ta__period2(a), ta__period2(b)), ta__own(matype, 1))
  ta_apo(x, fastperiod=12, slowperiod=26, matype=1):
    formula: ta__faster(x, fastperiod, slowperiod, matype) - ta__slower(x, fastperiod, slowperiod, matype)
    description: Absolute price oscillator, the fast average minus the slow one.
  ta_ppo(x, fastperiod=12, slowperiod=26, matype=1):
    formula: 100 * ta__ratio(ta_apo(x, fastperiod, slowperiod, matype), ta__slower(x, fastperiod, slowperiod, matype))
    description: Percentage price oscillator, ta_apo in percent of the slow average.
  ta_ao(high, low, fastperiod=5, slowperiod=34):
    formula: >-
      ta__mean(ta_medprice(high, low), ta__period2(fastperiod))
      - ta__mean(ta_medprice(high, low), ta__period2(slowperiod))
    description: Williams' awesome oscillator.
  ta__detrended(x, n): x - ta__mean(x, n)
  ta_ac(high, low, fastperiod=5, slowperiod=34, signalperiod=5):
    formula: ta__detrended(ta_ao(high, low, fastperiod, slowperiod), ta__period2(signalperiod))
    description: Williams' accelerator oscillator, ta_ao minus its mean.
  ta_dpo(x, timeperiod=20):
    formula: delay(x, ta__period2(timeperiod) / 2 + 1) - ta__mean(x, timeperiod)
    description: Detrended price oscillator, on the current row and not shifted in time.
  ta_eri_bull(high, low, close, timeperiod=13):
    formula: high - ta_ema(close, timeperiod)
    description: Elder's bull power, the high minus the close's EMA.
  ta_eri_bear(high, low, close, timeperiod=13):
    formula: low - ta_ema(close, timeperiod)
    description: Elder's bear power, the low minus the close's EMA.
  ta_fosc(x, timeperiod=5):
    formula: 100 * ta__ratio(x - delay(ta_tsf(x, timeperiod), 1), x)
    description: Forecast oscillator, the error of the previous row's ta_tsf in percent.
  ta__cci(price, n, size=abs(ta__mean(price, n))): >-
    ta__ratio(ta__denoised(ta__detrended(price, n), size), 0.015 * ta__denoised(ta_avgdev(price, n), size))
  ta_cci(high, low, close, timeperiod=14):
    formula: ta__cci(ta_typprice(high, low, close), ta__period2(timeperiod))
    description: Commodity channel index.
  # On flat bars an EMA settles a few rounding errors away from the price. That distance must count as 0.
  ta__distance(price, mean): where(fill(delta(price, 1) == 0 and delta(mean, 1) == 0, 0), 0, price - mean)
  ta__wave(price, n, distance=ta__distance(price, ta_ema(price, n))): >-
    ta__ratio(distance, 0.015 * ta_ema(abs(distance), n))
  ta__wavetrend(high, low, close, n, m): ta_ema(ta__wave(ta_typprice(high, low, close), ta__period2(n)), m)
  ta_wavetrend_wt1(high, low, close, channelperiod=10, averageperiod=21, signalperiod=4):
    formula: ta__beside(ta__wavetrend(high, low, close, channelperiod, averageperiod), signalperiod, 0)
    description: The WaveTrend oscillator.
  ta_wavetrend_wt2(high, low, close, channelperiod=10, averageperiod=21, signalperiod=4):
    formula: ta_sma(ta__wavetrend(high, low, close, channelperiod, averageperiod), signalperiod)
    description: The signal line of the WaveTrend oscillator.
  ta__squeeze_line(high, low, close, n): >-
    ta_linearreg(close - (ta_midprice(high, low, n) + ta__mean(close, n)) / 2, n)
  ta__squeeze(reach, shift, range, wide, normal, narrow): >-
    not (ta__number(wide) >= ta__number(normal) and normal >= ta__unsigned(narrow))
    ? _refuse("the factors are out of order", "TA-Lib needs factorwide >= factornormal >= factornarrow")
    : (reach + shift < narrow * range) + (reach + shift < normal * range) + (reach + shift < wide * range)
    - (reach - shift > wide * range)
  ta_sqzmom_momentum(high, low, close, bbperiod=20, nbdev=2, kcperiod=20, factorwide=2, factornormal=1.5, factornarrow=1):
    formula: ta__with(ta__squeeze_line(high, low, close, kcperiod), ta__mean(close, ta__period2(bbperiod)))
    description: The momentum of Carter's squeeze, in LazyBear's form.
  ta_sqzmom_squeeze(high, low, close, bbperiod=20, nbdev=2, kcperiod=20, factorwide=2, factornormal=1.5, factornarrow=1):
    formula: >-
      ta__with(
        ta__squeeze(
          ta_stddev(close, bbperiod, ta__unsigned(nbdev)), abs(ta_sma(close, bbperiod) - ta_sma(close, kcperiod)),
          ta_sma(ta_trange(high, low, close), kcperiod), factorwide, factornormal, factornarrow),
        ta__squeeze_line(high, low, close, kcperiod))
    description: How many of three Keltner channels contain the Bollinger bands; -1 if the bands contain all three.

  # Momentum Indicators: rises against falls

  ta__share(up, down): 100 * ta__ratio(up, up + down, 0.5)
  ta__gain(x, n): ta_rma(max(delta(x, 1), 0), ta__period2(n))
  ta__loss(x, n): ta_rma(max(-delta(x, 1), 0), ta__period2(n))
  ta_rsi(x, timeperiod=14):
    formula: ta__share(ta__gain(x, timeperiod), ta__loss(x, timeperiod))
    description: Relative strength index; 50 until x first moves.
  ta__balance(up, down): 100 * ta__ratio(up - down, up + down)
  ta_cmo(x, timeperiod=14):
    formula: ta__balance(ta__gain(x, timeperiod), ta__loss(x, timeperiod))
    description: Chande momentum oscillator, with Wilder's smoothing.
  ta__path(x, n): ta__sum(abs(delta(x, 1)), ta__period2(n))
  ta_cmou(x, timeperiod=14):
    formula: 100 * clip(ta__ratio(ta_mom(x, timeperiod), ta__path(x, timeperiod)), -1, 1)
    description: Chande momentum oscillator, from plain sums.
  ta_er(x, timeperiod=10):
    formula: min(ta__ratio(abs(ta_mom(x, timeperiod)), ta__path(x, timeperiod), 1), 1)
    description: Kaufman's efficiency ratio, the net change divided by the sum of the absolute changes.
  ta_vhf(x, timeperiod=28):
    formula: ta__ratio(ta__span(x, x, ta__period2(timeperiod)), ta__path(x, timeperiod))
    description: Vertical horizontal filter, the range divided by the sum of the absolute changes.
  ta__streak(side): recur(side * (max(side * prev(), 0) + 1), side)
  ta_crsi(x, timeperiod=3, streakperiod=2, rankperiod=100):
    formula: >-
      (ta_rsi(x, timeperiod) + ta_rsi(ta__streak(sign(delta(x, 1))), streakperiod)
      + ta_percentrank(ta_rocp(x, 1), rankperiod)) / 3
    description: Connors' RSI.
  ta__smoothed(x, first, second): ta_ema(ta_ema(x, ta__period2(first)), ta__period2(second))
  ta_dosc(x, timeperiod=14, firstperiod=5, secondperiod=3, signalperiod=9):
    formula: ta__detrended(ta__smoothed(ta_rsi(x, timeperiod), firstperiod, secondperiod), ta__period2(signalperiod))
    description: Brown's derivative oscillator.
  ta_tsi(x, firstperiod=25, secondperiod=13):
    formula: >-
      100 * ta__ratio(ta__smoothed(delta(x, 1), firstperiod, secondperiod),
      ta__smoothed(abs(delta(x, 1)), firstperiod, secondperiod))
    description: Blau's true strength index.
  ta_imi(open, close, timeperiod=14):
    formula: >-
      ta__share(ta__sum(max(close - open, 0), ta__period2(timeperiod)), ta__sum(max(open - close, 0), timeperiod))
    description: Intraday momentum index.
  ta_qstick(open, close, timeperiod=10):
    formula: ta_sma(close - open, timeperiod)
    description: The mean of close minus open.
  # 1 + 1e-10 equals 1 only in float32. There, prices that should be equal differ by more, so the tolerance is wider.
  ta__direction(price, coarser=1 + 1.2e7 * (abs(1) + 1e-10 == 1)): >-
    sign(ta__denoised(delta(price, 1), coarser * (abs(price) + abs(delay(price, 1)))))
  ta__mfi(price, volume, n, side=ta__direction(price)): >-
    100 * clip(ta__ratio(ta__sum(max(side, 0) * price * volume, n), max(ta__sum(abs(side) * price * volume, n), 0)),
    0, 1)
  ta_mfi(high, low, close, volume, timeperiod=14):
    formula: ta__mfi(ta_typprice(high, low, close), volume, ta__period2(timeperiod))
    description: Money flow index.
  ta__true_high(high, close): max(high, delay(close, 1))
  ta__true_low(low, close): min(low, delay(close, 1))
  ta__per_range(x, high, low, close, n): >-
    ta__ratio(ta__sum(x, ta__period(n)), ta__sum(ta_trange(high, low, close), n))
  ta__pressure(high, low, close, n): ta__per_range(close - ta__true_low(low, close), high, low, close, n)
  ta__ultosc(high, low, close, a, b, c): >-
    100 / 7 * (4 * ta__pressure(high, low, close, min(min(a, b), c))
    + 2 * ta__pressure(high, low, close, clip(c, min(a, b), max(a, b)))
    + ta__pressure(high, low, close, max(max(a, b), c)))
  ta_ultosc(high, low, close, timeperiod1=7, timeperiod2=14, timeperiod3=28):
    formula: ta__ultosc(high, low, close, timeperiod1, timeperiod2, timeperiod3)
    description: Williams' ultimate oscillator.
  ta_bop(open, high, low, close):
    formula: ta__ratio(close - open, max(high - low, 0))
    description: Balance of power, the bar's body divided by its range.
  # A running total has its starting value on the first bar, which has no change yet.
  ta__total(change, bar): recur(prev() + change, ta__with(0, bar))
  ta_wad(high, low, close):
    formula: >-
      ta__total(where(delta(close, 1) > 0, close - ta__true_low(low, close),
      where(delta(close, 1) < 0, close - ta__true_high(high, close), 0)), close)
    description: Williams' accumulation and distribution.
  ta__swing(move, body, up, down, range): >-
    50 * max(up, down) * ta__ratio(move + body / 4,
    abs(body) / 4 + where(max(up, down) >= range, max(up, down) - min(up, down) / 2, range))
  ta_si(open, high, low, close, limitmove=3):
    formula: >-
      ta__number(limitmove) <= 0 ? _refuse("limitmove is not above 0", "it is the largest move that a bar may make")
      : ta__swing(delta(close, 1) + (close - open) / 2, delay(close - open, 1),
      abs(high - delay(close, 1)), abs(low - delay(close, 1)), abs(high - low)) / limitmove
    description: Wilder's swing index.
  ta_asi(open, high, low, close, limitmove=3):
    formula: ta__total(ta_si(open, high, low, close, limitmove), close)
    description: The running total of ta_si.

  # Momentum Indicators: position in a range

  ta__position(high, low, close, n, flat=0): >-
    100 * ta__ratio(close - ta__min(low, n),
    ta__denoised(ta__span(high, low, n), abs(ta__max(high, n)) + abs(ta__min(low, n))), flat)
  ta_willr(high, low, close, timeperiod=14):
    formula: >-
      100 * clip(ta__ratio(close - ta__max(high, ta__period2(timeperiod)), ta__span(high, low, timeperiod)), -1, 0)
    description: Williams' %R, from -100 to 0.
  ta_ibs(high, low, close):
    formula: ta__ratio(close - low, max(high - low, 0), 0.5)
    description: Internal bar strength, where the close lies in its bar.
  ta_stochf_k(high, low, close, fastk_period=5, fastd_period=3, fastd_matype=0):
    formula: ta__beside(ta__position(high, low, close, ta__period(fastk_period)), fastd_period, fastd_matype)
    description: The fast stochastic's %K.
  ta_stochf_d(high, low, close, fastk_period=5, fastd_period=3, fastd_matype=0):
    formula: ta_ma(ta__position(high, low, close, ta__period(fastk_period)), fastd_period, fastd_matype)
    description: The fast stochastic's %D.
  ta_stoch_k(high, low, close, fastk_period=5, slowk_period=3, slowk_matype=0, slowd_period=3, slowd_matype=0):
    formula: >-
      ta__beside(ta_stochf_d(high, low, close, fastk_period, slowk_period, slowk_matype), slowd_period, slowd_matype)
    description: The slow stochastic's %K.
  ta_stoch_d(high, low, close, fastk_period=5, slowk_period=3, slowk_matype=0, slowd_period=3, slowd_matype=0):
    formula: ta_ma(ta_stochf_d(high, low, close, fastk_period, slowk_period, slowk_matype), slowd_period, slowd_matype)
    description: The slow stochastic's %D.
  ta_kdj_k(high, low, close, fastk_period=9, slowk_period=3, slowk_matype=13, slowd_period=3, slowd_matype=13):
    formula: >-
      ta_stoch_k(high, low, close, fastk_period, slowk_period, ta__own(slowk_matype, 13), slowd_period,
      ta__own(slowd_matype, 13))
    description: KDJ's K, a slow %K with Wilder's smoothing.
  ta_kdj_d(high, low, close, fastk_period=9, slowk_period=3, slowk_matype=13, slowd_period=3, slowd_matype=13):
    formula: >-
      ta_stoch_d(high, low, close, fastk_period, slowk_period, ta__own(slowk_matype, 13), slowd_period,
      ta__own(slowd_matype, 13))
    description: KDJ's D, a slow %D with Wilder's smoothing.
  ta_kdj_j(high, low, close, fastk_period=9, slowk_period=3, slowk_matype=13, slowd_period=3, slowd_matype=13):
    formula: >-
      3 * ta_kdj_k(high, low, close, fastk_period, slowk_period, slowk_matype, slowd_period, slowd_matype)
      - 2 * ta_kdj_d(high, low, close, fastk_period, slowk_period, slowk_matype, slowd_period, slowd_matype)
    description: KDJ's J, 3 K - 2 D.
  # If x is unchanged, the RSI moves only by rounding errors, which a stochastic would magnify to its whole scale.
  ta__steady_rsi(x, n): recur(where(delta(x, 1) == 0, prev(), ta_rsi(x, n)), ta_rsi(x, n))
  ta_stochrsi_k(x, timeperiod=14, fastk_period=5, fastd_period=3, fastd_matype=0):
    formula: >-
      ta_stochf_k(ta__steady_rsi(x, timeperiod), ta__steady_rsi(x, timeperiod), ta__steady_rsi(x, timeperiod),
      fastk_period, fastd_period, fastd_matype)
    description: The fast %K of the RSI.
  ta_stochrsi_d(x, timeperiod=14, fastk_period=5, fastd_period=3, fastd_matype=0):
    formula: >-
      ta_stochf_d(ta__steady_rsi(x, timeperiod), ta__steady_rsi(x, timeperiod), ta__steady_rsi(x, timeperiod),
      fastk_period, fastd_period, fastd_matype)
    description: The fast %D of the RSI.
  ta_pso(high, low, close, fastk_period=8, emaperiod=5):
    formula: tanh(ta__ema2((ta__position(high, low, close, ta__period(fastk_period), 0.5) - 50) / 10, emaperiod) / 2)
    description: Leibfarth's premier stochastic oscillator.
  ta__smi(high, low, close, n, fast, slow): >-
    200 * ta__ratio(ta__smoothed(close - ta_midprice(high, low, n), slow, fast),
    ta__smoothed(ta__span(high, low, n), slow, fast))
  ta_smi(high, low, close, timeperiod=13, fastperiod=2, slowperiod=25, signalperiod=9):
    formula: ta__beside(ta__smi(high, low, close, timeperiod, fastperiod, slowperiod), ta__period2(signalperiod), 1)
    description: Blau's stochastic momentum index.
  ta_smi_signal(high, low, close, timeperiod=13, fastperiod=2, slowperiod=25, signalperiod=9):
    formula: ta_ema(ta__smi(high, low, close, timeperiod, fastperiod, slowperiod), ta__period2(signalperiod))
    description: The signal line of ta_smi.
  ta__cycle(x, n): ema(100 * ta__held(x - ta__min(x, n), ta__span(x, x, n)), 3)
  ta_stc(x, fastperiod=23, slowperiod=50, cycleperiod=10):
    formula: ta__cycle(ta__cycle(ta__macd(x, fastperiod, 1, slowperiod, 1), ta__period2(cycleperiod)), cycleperiod)
    description: Schaff trend cycle.
  ta__short_of_one(v): where(abs(v) > 0.99, 0.999 * sign(v), v)
  ta__stretch(v): (log1p(v) - log1p(-v)) / 2
  ta__fisher_input(push): ta__stretch(recur(ta__short_of_one(push + 0.67 * prev()), push))
  ta__halving_sum(x): recur(x + prev() / 2, x)
  ta__fisher(price, n): ta__halving_sum(ta__fisher_input(0.0066 * (ta__position(price, price, price, n, 0.5) - 50)))
  ta_fisher(high, low, timeperiod=10):
    formula: ta__fisher(ta_medprice(high, low), ta__period2(timeperiod))
    description: Ehlers' Fisher transform.
  ta_fisher_trigger(high, low, timeperiod=10):
    formula: ta__with(fill(delay(ffill(ta_fisher(high, low, timeperiod)), 1), 0), ta_fisher(high, low, timeperiod))
    description: The previous value of ta_fisher, starting at 0.
  # Among equal extremes TA-Lib picks the newest, whereas ts_argmax picks the oldest.
  ta__aroon(x, n): 100 / n * (n - ta__min(where(x == now(ta__max(x, n + 1)), age(), n), n + 1))
  ta_aroon_down(high, low, timeperiod=14):
    formula: ta__aroon(-low, ta__period2(timeperiod))
    description: How recent the lowest low is, from 0 to 100.
  ta_aroon_up(high, low, timeperiod=14):
    formula: ta__aroon(high, ta__period2(timeperiod))
    description: How recent the highest high is, from 0 to 100.
  ta_aroonosc(high, low, timeperiod=14):
    formula: ta_aroon_up(high, low, timeperiod) - ta_aroon_down(high, low, timeperiod)
    description: Aroon up minus Aroon down.
  ta__peak(x, left, right): 100 * (delay(x, right) > max(ta__max(x, right), delay(ta__max(x, left), right + 1)))
  ta_fractal_high(high, low, leftbars=2, rightbars=2):
    formula: ta__peak(high, ta__period(leftbars), ta__period(rightbars))
    description: 100 if the high of rightbars rows ago is above the highs on both sides of it, otherwise 0.
  ta_fractal_low(high, low, leftbars=2, rightbars=2):
    formula: ta__peak(-low, ta__period(leftbars), ta__period(rightbars))
    description: 100 if the low of rightbars rows ago is below the lows on both sides of it, otherwise 0.

  # Momentum Indicators: trend

  ta__excess(move, other): where(move > max(other, 0), move, 0)
  ta__up(high, low): ta__excess(delta(high, 1), -delta(low, 1))
  ta__down(high, low): ta__excess(-delta(low, 1), delta(high, 1))
  # TA-Lib starts Wilder's sums from n - 1 moves, and their ratios one row later.
  ta__wilder_sum(x, n): "n == 1 ? x : recur(prev() - prev() / n + x, ta__sum(x, n - 1))"
  ta__di(move, range, n): >-
    n == 1 ? ta__ratio(move, range) : ta__skip(100 * ta__ratio(ta__wilder_sum(move, n), ta__wilder_sum(range, n)), 1)
  ta_plus_dm(high, low, timeperiod=14):
    formula: ta__wilder_sum(ta__up(high, low), ta__period(timeperiod))
    description: Wilder's smoothed sum of the upward moves.
  ta_minus_dm(high, low, timeperiod=14):
    formula: ta__wilder_sum(ta__down(high, low), ta__period(timeperiod))
    description: Wilder's smoothed sum of the downward moves.
  ta_plus_di(high, low, close, timeperiod=14):
    formula: ta__di(ta__up(high, low), ta_trange(high, low, close), ta__period(timeperiod))
    description: The upward moves in percent of the true range.
  ta_minus_di(high, low, close, timeperiod=14):
    formula: ta__di(ta__down(high, low), ta_trange(high, low, close), ta__period(timeperiod))
    description: The downward moves in percent of the true range.
  ta__dx(plus, minus): 100 * ta__held(abs(plus - minus), plus + minus)
  ta_dx(high, low, close, timeperiod=14):
    formula: ta__dx(ta_plus_di(high, low, close, ta__period2(timeperiod)), ta_minus_di(high, low, close, timeperiod))
    description: Directional movement index.
  ta__adx(plus, minus, n, dx=abs(ta__balance(plus, minus))): ta__smooth(dx, (plus + minus != 0) / n, ta__mean(dx, n))
  ta_adx(high, low, close, timeperiod=14):
    formula: >-
      ta__adx(ta_plus_di(high, low, close, timeperiod), ta_minus_di(high, low, close, timeperiod),
      ta__period2(timeperiod))
    description: Average directional movement index.
  ta_adxr(high, low, close, timeperiod=14):
    formula: >-
      (ta_adx(high, low, close, timeperiod) + delay(ta_adx(high, low, close, timeperiod), ta__period2(timeperiod) - 1))
      / 2
    description: The mean of the ADX now and timeperiod - 1 rows ago.
  ta_vortex_plus(high, low, close, timeperiod=14):
    formula: ta__per_range(abs(high - delay(low, 1)), high, low, close, timeperiod)
    description: The vortex indicator's upward line.
  ta_vortex_minus(high, low, close, timeperiod=14):
    formula: ta__per_range(abs(low - delay(high, 1)), high, low, close, timeperiod)
    description: The vortex indicator's downward line.
  ta__chop(path, box, n): where(min(path, box) <= 0, 100, 100 / log(n) * log(path / box))
  ta_chop(high, low, close, timeperiod=14):
    formula: >-
      ta__chop(ta__sum(ta__true_high(high, close) - ta__true_low(low, close), ta__period2(timeperiod)),
      ta__span(high, low, timeperiod), ta__period2(timeperiod))
    description: Choppiness index, relative to the range of the highs and lows.
  ta_choptr(high, low, close, timeperiod=14):
    formula: ta_chop(ta__true_high(high, close), ta__true_low(low, close), close, timeperiod)
    description: Choppiness index, relative to the range of the true highs and lows.
  ta__cti(x, n): clip(sqrt((n * n - 1) / 12) * ta__ratio(ta_linearreg_slope(x, n), ta__std(x, n)), -1, 1)
  ta_cti(x, timeperiod=20):
    formula: ta__cti(x, ta__period2(timeperiod))
    description: Ehlers' correlation trend indicator, the correlation with time.
  ta__cg(x, n): -ta__ratio(ta__sum((age() + 1) * x, n), ta__sum(x, n), (n + 1) / 2)
  ta_cg(x, timeperiod=10):
    formula: ta__cg(x, ta__period2(timeperiod))
    description: Ehlers' center of gravity.

  # Volume Indicators

  ta_obv(x, volume):
    formula: recur(prev() + sign(delta(x, 1)) * volume, ta__with(volume, x))
    description: On-balance volume, started from the first volume.
  ta__flow(high, low, close, volume): ta__ratio((close - low) - (high - close), max(high - low, 0)) * volume
  ta_ad(high, low, close, volume):
    formula: cumsum(ta__flow(high, low, close, volume))
    description: Chaikin's accumulation and distribution line.
  # A running total minus its EMA. The total itself is never computed, because it would grow too large for float32.
  ta__ahead(flow, n): ta__skip(recur((n - 1) / (n + 1) * (prev() + flow), ta__with(0, flow)), n - 1)
  ta_adosc(high, low, close, volume, fastperiod=3, slowperiod=10):
    formula: >-
      ta__ahead(ta__flow(high, low, close, volume), ta__period2(slowperiod))
      - ta__ahead(ta__flow(high, low, close, volume), ta__period2(fastperiod))
    description: Chaikin's oscillator, the fast EMA of ta_ad minus the slow one.
  ta_cmf(high, low, close, volume, timeperiod=20):
    formula: >-
      ta__ratio(ta__sum(ta__flow(high, low, close, volume), ta__period2(timeperiod)), ta__sum(volume, timeperiod))
    description: Chaikin money flow.
  ta_efi(close, volume, timeperiod=13):
    formula: ta_ema(delta(close, 1) * volume, timeperiod)
    description: Elder's force index.
  ta_emv(high, low, volume, timeperiod=14, volumedivisor=10000):
    formula: >-
      ta__number(volumedivisor) < 1 ? _refuse("volumedivisor is below 1", "TA-Lib needs 1 or more here")
      : volumedivisor * ta_sma((delta(high, 1) + delta(low, 1)) / 2 * ta_marketfi(high, low, volume), timeperiod)
    description: Arms' ease of movement.
  ta_marketfi(high, low, volume):
    formula: ta__ratio(high - low, volume)
    description: Market facilitation index, the range per unit of volume.
  ta__last_side(change): recur(where(change == 0, prev(), sign(change)), where(change < 0, -1, 1))
  ta__run_range(range, side): >-
    recur(range + where(fill(delta(side, 1), 1) == 0, prev(), delay(range, 1)), range + delay(range, 1))
  ta__force(range, side, volume, run=ta__run_range(range, side)): >-
    100 * side * volume * abs(ta__ratio(2 * range - run, run))
  ta__spread(x, fast, slow): ema(x, ta__period2(fast)) - ema(x, ta__period2(slow))
  ta__kvo(high, low, close, volume, fast, slow): >-
    ta__spread(ta__force(high - low, ta__last_side(delta(high + low + close, 1)), volume), fast, slow)
  ta__kvo_skip(x, a, b, c): ta__skip(x, max(max(ta__period2(a), ta__period2(b)), ta__period2(c)) - 1)
  ta_kvo(high, low, close, volume, fastperiod=34, slowperiod=55, signalperiod=13):
    formula: >-
      ta__kvo_skip(ta__kvo(high, low, close, volume, fastperiod, slowperiod), fastperiod, slowperiod, signalperiod)
    description: Klinger's volume oscillator.
  ta_kvo_signal(high, low, close, volume, fastperiod=34, slowperiod=55, signalperiod=13):
    formula: >-
      ta__kvo_skip(ema(ta__kvo(high, low, close, volume, fastperiod, slowperiod), ta__period2(signalperiod)),
      fastperiod, slowperiod, signalperiod)
    description: The signal line of ta_kvo.
  ta__index(close, volume, counts): recur(prev() + prev() * counts * ta_rocp(close, 1), ta__with(1000, close + volume))
  ta_nvi(close, volume):
    formula: ta__index(close, volume, delta(volume, 1) < 0)
    description: Negative volume index. It starts at 1000, and follows the close on bars where volume falls.
  ta_pvi(close, volume):
    formula: ta__index(close, volume, delta(volume, 1) > 0)
    description: Positive volume index. It starts at 1000, and follows the close on bars where volume rises.
  ta_pvo(volume, fastperiod=12, slowperiod=26, matype=1):
    formula: ta_ppo(volume, fastperiod, slowperiod, matype)
    description: Percentage volume oscillator.
  ta_pvt(close, volume):
    formula: ta__total(ta_rocp(close, 1) * volume, close + volume)
    description: Price volume trend.
  ta_rvol(volume, timeperiod=20):
    formula: volume / delay(ta_sma(volume, timeperiod), 1)
    description: The volume divided by its mean over the previous period; missing when that mean is 0.
  ta__vwap(amount, volume): ta__ratio(cumsum(amount), cumsum(ta__with(volume, amount)))
  ta_vwap(high, low, close, volume):
    formula: ta__vwap(ta_typprice(high, low, close) * volume, volume)
    description: The typical price weighted by volume, since the symbol's first bar.

  # Volatility Indicators

  ta_trange(high, low, close):
    formula: max(high - low, max(abs(high - delay(close, 1)), abs(low - delay(close, 1))))
    description: True range.
  ta_atr(high, low, close, timeperiod=14):
    formula: ta_rma(ta_trange(high, low, close), timeperiod)
    description: Average true range.
  ta_natr(high, low, close, timeperiod=14):
    formula: >-
      ta__period(timeperiod) == 1 ? ta_trange(high, low, close)
      : 100 * ta__ratio(ta_atr(high, low, close, timeperiod), close)
    description: Average true range in percent of the close; as in TA-Lib, a period of 1 gives the plain true range.
  ta_adr(high, low, timeperiod=14):
    formula: ta_sma(high - low, timeperiod)
    description: The mean of high minus low.
  ta_bbw(x, timeperiod=20, nbdevup=2, nbdevdn=2, matype=0):
    formula: >-
      100 * ta__ratio(ta_stddev(x, timeperiod, nbdevup + nbdevdn), ta_bbands_middle(x, timeperiod, matype=matype))
    description: The width of the Bollinger bands in percent of their middle.
  ta_percentb(x, timeperiod=20, nbdevup=2, nbdevdn=2, matype=0):
    formula: >-
      ta__ratio(x - ta_bbands_middle(x, timeperiod, matype=matype) + ta_stddev(x, timeperiod, nbdevdn),
      ta_stddev(x, timeperiod, nbdevup + nbdevdn), 0.5)
    description: Where x lies between the Bollinger bands, from 0 at the lower to 1 at the upper.
  ta_cvi(high, low, timeperiod=10, rocperiod=10):
    formula: ta_roc(ta_ema(high - low, ta__period2(timeperiod)), rocperiod)
    description: Chaikin's volatility, the change of the smoothed range in percent.
  ta_massi(high, low, fastperiod=9, slowperiod=25):
    formula: >-
      ta__sum(ta__ratio(ta_ema(high - low, ta__period2(fastperiod)), ta__ema2(high - low, fastperiod), 1),
      ta__period2(slowperiod))
    description: Dorsey's mass index.
  ta__log_ratio(a, b): log1p((a - b) / b)
  ta_rogerssatchell(open, high, low, close, timeperiod=10, annualization=252):
    formula: >-
      sqrt(ta__unsigned(annualization) * max(0, ta_sma(where(min(min(open, high), min(low, close)) <= 0, 0,
      ta__log_ratio(high, close) * ta__log_ratio(high, open) + ta__log_ratio(low, close) * ta__log_ratio(low, open)),
      timeperiod)))
    description: The volatility estimate of Rogers and Satchell.
  ta_rvi(x, timeperiod=14, stddevperiod=10):
    formula: >-
      ta__share(ta_rma((delta(x, 1) > 0) * ta_stddev(x, stddevperiod), timeperiod),
      ta_rma((delta(x, 1) < 0) * ta_stddev(x, stddevperiod), timeperiod))
    description: Dorsey's relative volatility index.
  ta_rvir(high, low, timeperiod=14, stddevperiod=10):
    formula: (ta_rvi(high, timeperiod, stddevperiod) + ta_rvi(low, timeperiod, stddevperiod)) / 2
    description: The mean of ta_rvi on the highs and ta_rvi on the lows.

  # Price Transform

  ta_avgprice(open, high, low, close):
    formula: (high + low + close + open) / 4
    description: The mean of open, high, low and close.
  ta_medprice(high, low):
    formula: (high + low) / 2
    description: The mean of high and low.
  ta_typprice(high, low, close):
    formula: (high + low + close) / 3
    description: The mean of high, low and close.
  ta_wclprice(high, low, close):
    formula: (high + low + 2 * close) / 4
    description: The mean of high, low and twice the close.
  ta_avgdev(x, timeperiod=14):
    formula: ta__mean(abs(x - now(ta__mean(x, ta__period2(timeperiod)))), timeperiod)
    description: The mean absolute deviation about the period's mean.
  ta__ha_open(first, close): recur(ta__with(prev() + delay(ffill(close), 1), close) / 2, ta__with(first, close))
  ta_ha_open(open, high, low, close):
    formula: ta__ha_open((open + close) / 2, ta_ha_close(open, high, low, close))
    description: The Heikin-Ashi open.
  ta_ha_high(open, high, low, close):
    formula: max(high, max(ta_ha_open(open, high, low, close), ta_ha_close(open, high, low, close)))
    description: The Heikin-Ashi high.
  ta_ha_low(open, high, low, close):
    formula: min(low, min(ta_ha_open(open, high, low, close), ta_ha_close(open, high, low, close)))
    description: The Heikin-Ashi low.
  ta_ha_close(open, high, low, close):
    formula: ta_avgprice(open, high, low, close)
    description: The Heikin-Ashi close.

  # Statistic Functions

  ta_stddev(x, timeperiod=5, nbdev=1):
    formula: nbdev * ta__std(x, ta__period2(timeperiod))
    description: The standard deviation (ddof 0), times nbdev.
  ta_var(x, timeperiod=5, nbdev=1):
    formula: ts_var(x, ta__period(timeperiod), ddof=0, min_periods=timeperiod)
    description: The variance (ddof 0); as in TA-Lib, nbdev has no effect.
  ta_kurtosis(x, timeperiod=30):
    formula: >-
      ta__period(timeperiod) < 4 ? _refuse("a period is below 4", "TA-Lib needs 4 or more here")
      : ts_kurt(x, timeperiod, min_periods=timeperiod)
    description: Bias-corrected excess kurtosis; missing when the period is flat.
  ta_correl(x, y, timeperiod=30):
    formula: >-
      ta__period(timeperiod) == 1 ? ta__with(0, x + y)
      : ta__or_zero(ts_corr(x, y, timeperiod, min_periods=timeperiod), x + y, ta__period(timeperiod))
    description: Pearson's correlation; 0 when either side is flat.
  ta__beta(x, y, n): "n == 1 ? ta__with(0, x + y) : ta__or_zero(ts_beta(y, x, n, min_periods=n), x + y, n)"
  ta_beta(x, y, timeperiod=5):
    formula: ta__beta(ta_rocp(x, 1), ta_rocp(y, 1), ta__period(timeperiod))
    description: The slope of y's returns against x's returns, so x is the market; 0 when x's returns are constant.
  ta_median(x, timeperiod=30):
    formula: ts_median(x, ta__period2(timeperiod), min_periods=timeperiod)
    description: The median.
  ta__nth(x, n, percent): ts_quantile(x, n, (max(ceil(percent * n / 100), 1) - 1) / (n - 1), min_periods=n)
  ta_percentile(x, timeperiod=100, percentile=50):
    formula: >-
      ta__number(percentile) < 0 or percentile > 100 ? _refuse("percentile is outside [0, 100]", "the median is 50")
      : ta__nth(x, ta__period2(timeperiod), percentile)
    description: A percentile by nearest rank, with no interpolation.
  ta_percentrank(x, timeperiod=100):
    formula: 100 * ta__sum(x < now(x), ta__period2(timeperiod) + 1) / ta__period2(timeperiod)
    description: The percentage of the period's earlier values that are below the current value.
  ta_linearreg_slope(x, timeperiod=14):
    formula: ts_slope(x, ta__period2(timeperiod), min_periods=timeperiod)
    description: The slope of the least-squares line.
  ta__line(x, n, from_middle): ta__mean(x, n) + from_middle * ta_linearreg_slope(x, n)
  ta_linearreg(x, timeperiod=14):
    formula: ta__line(x, ta__period2(timeperiod), (ta__period2(timeperiod) - 1) / 2)
    description: The least-squares line at the current row.
  ta_linearreg_intercept(x, timeperiod=14):
    formula: ta__line(x, ta__period2(timeperiod), (1 - ta__period2(timeperiod)) / 2)
    description: The least-squares line at the period's oldest row.
  ta_tsf(x, timeperiod=14):
    formula: ta__line(x, ta__period2(timeperiod), (ta__period2(timeperiod) + 1) / 2)
    description: Time series forecast, the least-squares line at the next row.
  # There is no arctangent operator, so this is a Taylor series for a sixteenth of the angle. At that size, the omitted
  # terms are below float64 rounding.
  ta__bisect(t): t / (1 + sqrt(1 + t * t))
  ta__small_atan(t, s=t * t): >-
    t * (1 - s * (1 / 3 - s * (1 / 5 - s * (1 / 7 - s * (1 / 9 - s * (1 / 11 - s * (1 / 13 - s / 15)))))))
  ta_linearreg_angle(x, timeperiod=14):
    formula: >-
      16 * 180 / 3.141592653589793 * ta__small_atan(ta__bisect(ta__bisect(ta__bisect(ta__bisect(
      clip(ta_linearreg_slope(x, timeperiod), -1e18, 1e18))))))
    description: The angle of the least-squares line, in degrees.
