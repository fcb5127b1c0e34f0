# Examples of custom reductions. The expression inside a window operator is evaluated on each row of the window.
# There, now(x) is the value of x on the window's newest row, and age() counts the rows from the evaluated row to it.
input: ${BARS}
output: factors/reductions/
precision: float64
let:
  ret: close / delay(close, 1) - 1
factors:
  swing: ts_max(abs(close - now(close)), 10)
  faded_return: ts_sum(ret * 0.9 ** age(), 20)
  mean_deviation: ts_mean(abs(close - now(ts_mean(close, 14))), 14)
  volume_above: ts_sum(volume * (close > now(close)), 60) / ts_sum(volume, 60)
