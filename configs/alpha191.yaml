# Computes all of Guotai Junan's 191 alphas.
# Set BARS to a Parquet file or folder with open, high, low, close, volume, vwap and amount.
input: ${BARS}
output: factors/alpha191/
include: [alpha191]
# Substitutes for the series that five alphas read. Delete these lines if you join the real ones: see docs/alpha191.md.
let:
  # The geometric mean of all prices. It jumps when a symbol joins or leaves.
  index_open: exp(cs_mean(log(open)))
  index_close: exp(cs_mean(log(close)))
  mkt: cs_mean(close / delay(close, 1) - 1)
  # Bars say nothing about size or value. A constant drops out of the regression, which leaves only the market.
  smb: 0
  hml: 0
