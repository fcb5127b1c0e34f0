# Computes all of Qlib's Alpha158.
# Set BARS to a Parquet file or folder with open, high, low, close, volume and vwap.
input: ${BARS}
output: factors/alpha158/
include: [alpha158]
