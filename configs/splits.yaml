# Split-adjusted prices. SPLITS has a row for each split: date, symbol, and ratio, which is 2 for two-for-one.
input: ${BARS}
joins:
  - {path: "${SPLITS}", events: true, combine: product}
output: {path: factors/splits/, select: [adjusted_close, momentum, "ROC*"]}
include: [alpha158]
let:
  # Shares today for one share at the first bar. Adjusting backwards would let a later split change written values.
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
