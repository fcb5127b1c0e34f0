input: offsets
output: offsets-out
gaps: skip
factors:
  size: rank(close)
labels:
  same: close
