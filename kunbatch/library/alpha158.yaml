# The factors are those of Alpha158 in Microsoft's Qlib (0.9.7). Qlib's conventions are written into the
# formulas, not into any operator: a window requires only one present value, and 1e-12 is added to some divisors.
description: >-
  Qlib's Alpha158, with the same column names and values. It has the shape of the current bar, and 29 statistics over
  5, 10, 20, 30 and 60 rows. It reads open, high, low, close, volume and vwap.

factors:
  KMID: (close - open) / open
  KLEN: (high - low) / open
  KMID2: (close - open) / (high - low + 1e-12)
  KUP: (high - max(open, close)) / open
  KUP2: (high - max(open, close)) / (high - low + 1e-12)
  KLOW: (min(open, close) - low) / open
  KLOW2: (min(open, close) - low) / (high - low + 1e-12)
  KSFT: (2 * close - high - low) / open
  KSFT2: (2 * close - high - low) / (high - low + 1e-12)
  OPEN0: open / close
  HIGH0: high / close
  LOW0: low / close
  VWAP0: vwap / close

  ROC{d}:
    for: &windows {d: [5, 10, 20, 30, 60]}
    formula: delay(close, d) / close
  MA{d}:
    for: *windows
    formula: ts_mean(close, d, min_periods=1) / close
  STD{d}:
    for: *windows
    formula: ts_std(close, d, min_periods=1) / close
  BETA{d}:
    for: *windows
    formula: ts_slope(close, d, min_periods=1) / close
  # Qlib returns no R² or correlation where a standard deviation is at most 2e-5.
  RSQR{d}:
    for: *windows
    formula: where(ts_std(close, d, min_periods=1) > 2e-5, ts_rsquare(close, d, min_periods=1), missing)
  RESI{d}:
    for: *windows
    formula: ts_resid(close, d, min_periods=1) / close
  MAX{d}:
    for: *windows
    formula: ts_max(high, d, min_periods=1) / close
  MIN{d}:
    for: *windows
    formula: ts_min(low, d, min_periods=1) / close
  QTLU{d}:
    for: *windows
    formula: ts_quantile(close, d, 0.8, min_periods=1) / close
  QTLD{d}:
    for: *windows
    formula: ts_quantile(close, d, 0.2, min_periods=1) / close
  RANK{d}:
    for: *windows
    formula: ts_rank(close, d, min_periods=1)
  RSV{d}:
    for: *windows
    formula: >-
      (close - ts_min(low, d, min_periods=1))
      / (ts_max(high, d, min_periods=1) - ts_min(low, d, min_periods=1) + 1e-12)
  # Qlib treats a missing value in the window as the maximum or minimum. These formulas never do.
  IMAX{d}:
    for: *windows
    formula: ts_argmax(high, d, min_periods=1) / d
  IMIN{d}:
    for: *windows
    formula: ts_argmin(low, d, min_periods=1) / d
  IMXD{d}:
    for: *windows
    formula: (ts_argmax(high, d, min_periods=1) - ts_argmin(low, d, min_periods=1)) / d
  CORR{d}:
    for: *windows
    formula: >-
      where(ts_std(close, d, min_periods=1) > 2e-5 and ts_std(log(volume + 1), d, min_periods=1) > 2e-5,
            ts_corr(close, log(volume + 1), d, min_periods=1),
            missing)
  CORD{d}:
    for: *windows
    formula: >-
      where(ts_std(close / delay(close, 1), d, min_periods=1) > 2e-5
            and ts_std(log(volume / delay(volume, 1) + 1), d, min_periods=1) > 2e-5,
            ts_corr(close / delay(close, 1), log(volume / delay(volume, 1) + 1), d, min_periods=1),
            missing)
  # Qlib counts a comparison with a missing close as 0, and includes that row in the mean's divisor.
  CNTP{d}:
    for: *windows
    formula: ts_mean(fill(close > delay(close, 1), 0), d, min_periods=1)
  CNTN{d}:
    for: *windows
    formula: ts_mean(fill(close < delay(close, 1), 0), d, min_periods=1)
  CNTD{d}:
    for: *windows
    formula: >-
      ts_mean(fill(close > delay(close, 1), 0), d, min_periods=1)
      - ts_mean(fill(close < delay(close, 1), 0), d, min_periods=1)
  SUMP{d}:
    for: *windows
    formula: >-
      ts_sum(max(delta(close, 1), 0), d, min_periods=1)
      / (ts_sum(abs(delta(close, 1)), d, min_periods=1) + 1e-12)
  SUMN{d}:
    for: *windows
    formula: >-
      ts_sum(max(-delta(close, 1), 0), d, min_periods=1)
      / (ts_sum(abs(delta(close, 1)), d, min_periods=1) + 1e-12)
  SUMD{d}:
    for: *windows
    formula: >-
      (ts_sum(max(delta(close, 1), 0), d, min_periods=1) - ts_sum(max(-delta(close, 1), 0), d, min_periods=1))
      / (ts_sum(abs(delta(close, 1)), d, min_periods=1) + 1e-12)
  VMA{d}:
    for: *windows
    formula: ts_mean(volume, d, min_periods=1) / (volume + 1e-12)
  VSTD{d}:
    for: *windows
    formula: ts_std(volume, d, min_periods=1) / (volume + 1e-12)
  WVMA{d}:
    for: *windows
    formula: >-
      ts_std(abs(close / delay(close, 1) - 1) * volume, d, min_periods=1)
      / (ts_mean(abs(close / delay(close, 1) - 1) * volume, d, min_periods=1) + 1e-12)
  VSUMP{d}:
    for: *windows
    formula: >-
      ts_sum(max(delta(volume, 1), 0), d, min_periods=1)
      / (ts_sum(abs(delta(volume, 1)), d, min_periods=1) + 1e-12)
  VSUMN{d}:
    for: *windows
    formula: >-
      ts_sum(max(-delta(volume, 1), 0), d, min_periods=1)
      / (ts_sum(abs(delta(volume, 1)), d, min_periods=1) + 1e-12)
  VSUMD{d}:
    for: *windows
    formula: >-
      (ts_sum(max(delta(volume, 1), 0), d, min_periods=1) - ts_sum(max(-delta(volume, 1), 0), d, min_periods=1))
      / (ts_sum(abs(delta(volume, 1)), d, min_periods=1) + 1e-12)
