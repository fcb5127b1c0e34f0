input: zones
output: zones-out
gaps: skip
factors:
  size: rank(close)
labels:
  same: close
