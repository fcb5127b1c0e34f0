# Computes sector- and size-neutral factors within a liquid universe, and forward returns as labels.
# Set BARS to a Parquet file or folder with close, volume, amount and sector.
input: ${BARS}
output:
  path: factors/neutral/
  where: in_universe
  keep: [sector]
gaps: skip
universe: only(close > 5) >> top(liquidity, 500)
post: zscore(neutralize(winsorize_mad(x, 5), log(liquidity), by=sector, weight=sqrt(liquidity)))
let:
  ret: close / delay(close, 1) - 1
  liquidity: ts_mean(amount, 20)
  market: cs_mean(ret, weight=delay(liquidity, 1))
  peers: sector >> bucket(liquidity, 3)
factors:
  reversal: -demean(ts_sum(ret, 5), by=peers)
  beta: ts_beta(ret, market, 60)
  trend: ema(close, 10) / ema(close, 40) - 1
  month_to_date: cumprod(1 + ret, reset=new_month()) - 1
  days_since_high: {formula: "bars_since(close == cummax(close))", post: none}
labels:
  forward_{d}: {formula: "lead(close, d + 1) / lead(close, 1) - 1", for: {d: [1, 5]}}
