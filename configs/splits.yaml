# Computes factors on split-adjusted prices.
# Set SPLITS to a Parquet file with one row per split: date, symbol and ratio. A two-for-one split has a ratio of 2.
input: ${BARS}
joins:
  - {path: "${SPLITS}", events: true, combine: product}
output: {path: factors/splits/, select: [adjusted_close, momentum, "ROC*"]}
include: [alpha158]
let:
  # The number of shares that one share at the first bar has become. Prices are adjusted forwards, because with
  # backward adjustment each new split would change values that are already written.
  shares: cumprod(fill(ratio, 1))
  open: $open * shares
  high: $high * shares
  low: $low * shares
  close: $close * shares
  vwap: $vwap * shares
  volume: $volume / shares
factors:
  adjusted_close: close
  momentum: close / delay(close, 20) - 1
