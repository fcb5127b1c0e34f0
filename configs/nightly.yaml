# A nightly job for cron or Airflow.
# Set BARS to your bars, and SESSIONS to a Parquet file with one row per trading day.
input:
  path: ${BARS}
  calendar: ${SESSIONS}
  on_duplicate: last
output:
  path: factors/nightly/
  restate: 10d
checks:
  min_symbols: 0.9
  max_missing: 0.5
  require:
    # `moved` catches a copy of yesterday's bars. `same_unit` catches prices in the wrong unit, such as cents.
    moved: cs_mean(close == delay(close, 1)) < 0.5
    same_unit: abs(cs_median(ret)) < 0.5
gaps: skip
let:
  ret: close / delay(close, 1) - 1
factors:
  momentum: rank(close / delay(close, 20) - 1)
  volatility: ts_std(ret, 20)
  trend: ema(close, 12) / ema(close, 26) - 1
labels:
  forward_5: lead(close, 6) / lead(close, 1) - 1
