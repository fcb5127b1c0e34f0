# Qlib's Alpha360 and its label, as its handler feeds them to a model. BARS has open, high, low, close, volume and vwap.
input: ${BARS}
output: factors/alpha360/
syntax: qlib
include: [alpha360]
labels:
  LABEL0: Ref($close, -2) / Ref($close, -1) - 1
