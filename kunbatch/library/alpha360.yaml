# The factors are those of Alpha360 in Microsoft's Qlib (0.9.7). Four factors of lag 0 have the same names as
# factors in alpha158. Their formulas are written identically, so that a config can include both libraries.
description: >-
  Qlib's Alpha360, with the same column names and values. It has the last 60 bars, with prices divided by the current
  close and volumes divided by the current volume. It reads open, high, low, close, volume and vwap.

factors:
  CLOSE{d}:
    for: &lags
      d: [59, 58, 57, 56, 55, 54, 53, 52, 51, 50, 49, 48, 47, 46, 45, 44, 43, 42, 41, 40,
          39, 38, 37, 36, 35, 34, 33, 32, 31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20,
          19, 18, 17, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1]
    formula: delay(close, d) / close
  CLOSE0: close / close
  OPEN{d}: {for: *lags, formula: "delay(open, d) / close"}
  OPEN0: open / close
  HIGH{d}: {for: *lags, formula: "delay(high, d) / close"}
  HIGH0: high / close
  LOW{d}: {for: *lags, formula: "delay(low, d) / close"}
  LOW0: low / close
  VWAP{d}: {for: *lags, formula: "delay(vwap, d) / close"}
  VWAP0: vwap / close
  VOLUME{d}: {for: *lags, formula: "delay(volume, d) / (volume + 1e-12)"}
  VOLUME0: volume / (volume + 1e-12)
