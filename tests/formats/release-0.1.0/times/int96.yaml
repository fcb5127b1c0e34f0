input: int96
output: int96-out
gaps: skip
factors:
  size: rank(close)
labels:
  same: close
