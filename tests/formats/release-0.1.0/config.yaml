input: bars/
output: {path: out/, keep: [sector], mask: 2, where: volume > 200, restate: never}
factors:
  mean: ts_mean(close, 3)
  smooth: rank(ema(close, 3))
labels:
  next: lead(close, 1)
