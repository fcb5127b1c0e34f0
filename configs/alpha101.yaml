# All of Kakushadze's 101 alphas. BARS has open, high, low, close, volume, vwap, amount and sector.
input: ${BARS}
output: factors/alpha101/
# Many alphas correlate ranks over a few days, which is undefined whenever a rank stands still.
coverage: 0.5
include: [alpha101]
# Stand-ins. Delete each line for which your bars have the column.
let:
  industry: sector
  subindustry: sector
  cap: ts_mean(amount, 60)
