# Computes your own factors together with a few from a built-in library. Try `--set n=40` to change the parameter n.
# Set BARS to a Parquet file or folder with a close column.
input: ${BARS}
output:
  path: factors/momentum/
  select: ["ROC*", "mom_*", quality, drawdown]
  keep: [close]
  mask: 60
  partition: year
  compression: zstd
coverage: 0.8
include: [alpha158]
params: {n: 20}
let:
  ret: close / delay(close, 1) - 1
  sharpe(x, days=60): ts_mean(x, days) / ts_std(x, days)
factors:
  mom_{d}: {formula: "close / delay(close, d) - 1", for: {d: [5, 20, 60]}}
  quality: sharpe(ret, n) - sharpe(ret)
  drawdown: ts_drawdown(close, 3 * n)
