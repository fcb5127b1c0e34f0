# Computes all of Kakushadze's 101 alphas.
# Set BARS to a Parquet file or folder with open, high, low, close, volume, vwap, amount and sector.
input: ${BARS}
output: factors/alpha101/
include: [alpha101]
# Substitutes for columns that the alphas read. Delete a line if your bars have that column.
let:
  industry: sector
  subindustry: sector
  cap: ts_mean(amount, 60)
