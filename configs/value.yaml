# Computes a value factor from company filings, using only the filings that were known at each bar.
# Set FILINGS to a Parquet file with one row per version of each report. Its columns are symbol, published,
# quarter_end, equity and shares.
input: ${BARS}
joins:
  - {path: "${FILINGS}", time: published, asof: true, lag: 1d, max_age: 200d, period: quarter_end}
output: {path: factors/value/, keep: [quarter_end]}
factors:
  book_to_price: equity / (shares * close)
  value: zscore(winsorize(book_to_price, 0.01, 0.99))
