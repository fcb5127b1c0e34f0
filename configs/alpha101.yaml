# All of Kakushadze's 101 alphas. BARS has open, high, low, close, volume, vwap, amount and sector.
input: ${BARS}
output: factors/alpha101/
include: [alpha101]
# Stand-ins. Delete each line for which your bars have the column.
let:
  industry: sector
  subindustry: sector
  cap: ts_mean(amount, 60)
