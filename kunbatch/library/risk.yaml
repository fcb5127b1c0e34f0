# The windows and half-lives are those of the style descriptors of MSCI's Barra China Equity Model (CNE5).
description: >-
  Barra CNE5's descriptors that need only daily prices, volume and market value. They are raw, with no risk-free rate.
let:
  _return: close / delay(close, 1) - 1
  _market: cs_mean(_return, weight=delay(cap, 1))
  _turnover(months): log(ts_sum(volume * close / cap, 21 * months) / months)
  _or_earlier(x, months): max(x, delay(x, 21 * months))
  # The highest of x 1 to 12 months ago. The steps cover 2, 3, 6 and then 12 months.
  _year_high(x): delay(_or_earlier(_or_earlier(_or_earlier(_or_earlier(x, 1), 1), 3), 6), 21)
  _standard_size: zscore(log(cap), weight=cap)
factors:
  beta:
    formula: ts_beta(_return, _market, 252, halflife=63)
    description: The slope of the daily return on the market's, which is weighted by the previous day's cap.
  hsigma:
    formula: ts_ols_resid_std(_return, _market, 252, halflife=63)
    description: The standard deviation of the residuals in the regression of beta.
  rstr:
    formula: delay(ts_mean(log1p(_return), 504, halflife=126), 21)
    description: "Momentum: the weighted mean log return of two years, ending a month ago."
  dastd:
    formula: ts_std(_return, 252, halflife=42)
    description: The weighted standard deviation of a year's daily returns.
  cmra:
    formula: log(close / -_year_high(-close)) - log(close / _year_high(close))
    description: The range of the log returns over the last 1 to 12 months.
  stom:
    formula: _turnover(1)
    description: The log of the share of the market value that was traded in the last month.
  stoq:
    formula: _turnover(3)
    description: The log of the mean monthly turnover of the last 3 months.
  stoa:
    formula: _turnover(12)
    description: The log of the mean monthly turnover of the last 12 months.
  size:
    formula: log(cap)
    description: The log of the market value.
  nlsize:
    formula: neutralize(_standard_size ** 3, _standard_size, weight=sqrt(cap))
    description: "Non-linear size: the cube of standardised size, less what size explains of it."
