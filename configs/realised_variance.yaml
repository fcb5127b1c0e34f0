# Turns minute bars into one row per symbol and day. Another config can join the result.
# Set MINUTES to minute bars whose timestamps are in UTC and mark the end of each bar.
input:
  path: ${MINUTES}
  timezone: {stored: UTC, market: America/New_York}
  stamp: end
  session: 09:30-16:00
  resample: 5m
output: {path: factors/realised_variance/, every: day}
gaps: skip
let:
  # The day's first return starts from the open, so the overnight move is excluded.
  ret: log(close / where(new_day(), open, delay(close, 1)))
factors:
  realised_variance: cumsum(ret * ret, reset=new_day())
  session_volume: cumsum(volume, reset=new_day())
  session_close: close
