# All of Qlib's Alpha158. BARS is a Parquet file or folder with open, high, low, close, volume and vwap.
input: ${BARS}
output: factors/alpha158/
include: [alpha158]
