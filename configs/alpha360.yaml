# Computes Qlib's Alpha360 and its label, as Qlib's data handler passes them to a model.
# Set BARS to a Parquet file or folder with open, high, low, close, volume and vwap.
input: ${BARS}
output: factors/alpha360/
syntax: qlib
include: [alpha360]
labels:
  LABEL0: Ref($close, -2) / Ref($close, -1) - 1
