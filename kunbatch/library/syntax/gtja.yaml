description: The notation of Guotai Junan's 191 alphas.
let:
  MEAN(x, n): ts_mean(x, n)
