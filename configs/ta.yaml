# Computes well-known technical indicators, with the same values as TA-Lib.
# Set BARS to a Parquet file or folder with open, high, low, close and volume.
input: ${BARS}
output: factors/ta/
gaps: skip
precision: float64
include: [ta]
factors:
  sma_{n}: {formula: "ta_sma(close, n)", for: {n: [20, 50]}}
  ema_20: ta_ema(close, 20)
  rsi: ta_rsi(close)
  macd: ta_macd(close)
  macd_signal: ta_macd_signal(close)
  bbands_upper: ta_bbands_upper(close)
  bbands_lower: ta_bbands_lower(close)
  stoch_k: ta_stoch_k(high, low, close)
  adx: ta_adx(high, low, close)
  atr: ta_atr(high, low, close)
  sar_stop: ta_sar(high, low)
  obv: ta_obv(close, volume)
  mfi: ta_mfi(high, low, close, volume)
  bop: ta_bop(open, high, low, close)
