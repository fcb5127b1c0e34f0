# One row a day from minute bars, which another config can join. MINUTES has UTC times that mark each bar's end.
input:
  path: ${MINUTES}
  timezone: {stored: UTC, market: America/New_York}
  stamp: end
  session: 09:30-16:00
  resample: 5m
output: {path: factors/realised_variance/, every: day}
gaps: skip
let:
  # The night's move is left out.
  ret: log(close / where(new_day(), open, delay(close, 1)))
factors:
  realised_variance: cumsum(ret * ret, reset=new_day())
  session_volume: cumsum(volume, reset=new_day())
  session_close: close
