input: bars/
output: {path: out/, keep: [sector]}
factors:
  mean: ts_mean(close, 2)
  smooth: ema(close, 3)
labels:
  next: lead(close, 1)
