# Computes Barra CNE5's price, volume and size descriptors.
# Set BARS to a Parquet file or folder with daily close, volume and amount.
input: ${BARS}
output: factors/risk/
include: [risk]
# Otherwise one day without a bar would blank a window for up to two years.
gaps: skip
# A stand-in for the market value. Delete it if your bars have the column cap, or define it as close * shares.
let:
  cap: ts_mean(amount, 60)
