# The formulas are those of Zura Kakushadze, "101 Formulaic Alphas" (arXiv:1601.00991), term for term and in its
# notation. Only redundant brackets are left out. No value is filled in or guarded, so an undefined result is missing.
# A correlation of ranks is undefined while either rank is constant, so requiring full windows would leave six alphas
# mostly null. In those alphas, windows over a correlation use the _sparse functions of syntax/alpha101.yaml.
description: >-
  The 101 alphas of Kakushadze's paper. They read open, high, low, close, volume and vwap, and 19 of them also read cap,
  sector, industry or subindustry.
syntax: alpha101

# The alpha101 syntax defines these names too. They are repeated here so that a config in any syntax can use them.
let:
  returns: close / delay(close, 1) - 1
  adv{d}: {formula: adv(d), for: {d: [5, 10, 15, 20, 30, 40, 50, 60, 81, 120, 150, 180]}}

factors:
  alpha001: "rank(ts_argmax(signedpower(returns < 0 ? stddev(returns, 20) : close, 2), 5)) - 0.5"
  alpha002: -1 * correlation(rank(delta(log(volume), 2)), rank((close - open) / open), 6)
  alpha003: -1 * correlation(rank(open), rank(volume), 10)
  alpha004: -1 * ts_rank(rank(low), 9)
  alpha005: rank(open - sum(vwap, 10) / 10) * (-1 * abs(rank(close - vwap)))
  alpha006: -1 * correlation(open, volume, 10)
  alpha007: "adv20 < volume ? -1 * ts_rank(abs(delta(close, 7)), 60) * sign(delta(close, 7)) : -1 * 1"
  alpha008: -1 * rank(sum(open, 5) * sum(returns, 5) - delay(sum(open, 5) * sum(returns, 5), 10))
  alpha009: >-
    0 < ts_min(delta(close, 1), 5) ? delta(close, 1) : ts_max(delta(close, 1), 5) < 0 ? delta(close, 1)
    : -1 * delta(close, 1)
  alpha010: >-
    rank(0 < ts_min(delta(close, 1), 4) ? delta(close, 1) : ts_max(delta(close, 1), 4) < 0 ? delta(close, 1)
    : -1 * delta(close, 1))
  alpha011: (rank(ts_max(vwap - close, 3)) + rank(ts_min(vwap - close, 3))) * rank(delta(volume, 3))
  alpha012: sign(delta(volume, 1)) * (-1 * delta(close, 1))
  alpha013: -1 * rank(covariance(rank(close), rank(volume), 5))
  alpha014: -1 * rank(delta(returns, 3)) * correlation(open, volume, 10)
  alpha015: -1 * _sparse_sum(rank(correlation(rank(high), rank(volume), 3)), 3)
  alpha016: -1 * rank(covariance(rank(high), rank(volume), 5))
  alpha017: -1 * rank(ts_rank(close, 10)) * rank(delta(delta(close, 1), 1)) * rank(ts_rank(volume / adv20, 5))
  alpha018: -1 * rank(stddev(abs(close - open), 5) + (close - open) + correlation(close, open, 10))
  alpha019: -1 * sign(close - delay(close, 7) + delta(close, 7)) * (1 + rank(1 + sum(returns, 250)))
  alpha020: -1 * rank(open - delay(high, 1)) * rank(open - delay(close, 1)) * rank(open - delay(low, 1))
  alpha021: >-
    sum(close, 8) / 8 + stddev(close, 8) < sum(close, 2) / 2 ? -1 * 1
    : sum(close, 2) / 2 < sum(close, 8) / 8 - stddev(close, 8) ? 1 : 1 < volume / adv20 || volume / adv20 == 1 ? 1
    : -1 * 1
  alpha022: -1 * (delta(correlation(high, volume, 5), 5) * rank(stddev(close, 20)))
  alpha023: "sum(high, 20) / 20 < high ? -1 * delta(high, 2) : 0"
  alpha024: >-
    delta(sum(close, 100) / 100, 100) / delay(close, 100)
    < 0.05 || delta(sum(close, 100) / 100, 100) / delay(close, 100) == 0.05 ? -1 * (close - ts_min(close, 100))
    : -1 * delta(close, 3)
  alpha025: rank(-1 * returns * adv20 * vwap * (high - close))
  alpha026: -1 * ts_max(correlation(ts_rank(volume, 5), ts_rank(high, 5), 5), 3)
  alpha027: "0.5 < rank(sum(correlation(rank(volume), rank(vwap), 6), 2) / 2) ? -1 * 1 : 1"
  alpha028: scale(correlation(adv20, low, 5) + (high + low) / 2 - close)
  alpha029: >-
    min(product(rank(rank(scale(log(sum(ts_min(rank(rank(-1 * rank(delta(close - 1, 5)))), 2), 1))))), 1), 5)
    + ts_rank(delay(-1 * returns, 6), 5)
  alpha030: >-
    (1 - rank(sign(close - delay(close, 1)) + sign(delay(close, 1) - delay(close, 2))
    + sign(delay(close, 2) - delay(close, 3)))) * sum(volume, 5) / sum(volume, 20)
  alpha031: >-
    rank(rank(rank(decay_linear(-1 * rank(rank(delta(close, 10))), 10)))) + rank(-1 * delta(close, 3))
    + sign(scale(correlation(adv20, low, 12)))
  alpha032: scale(sum(close, 7) / 7 - close) + 20 * scale(correlation(vwap, delay(close, 5), 230))
  alpha033: rank(-1 * (1 - open / close) ^ 1)
  alpha034: rank(1 - rank(stddev(returns, 2) / stddev(returns, 5)) + (1 - rank(delta(close, 1))))
  alpha035: ts_rank(volume, 32) * (1 - ts_rank(close + high - low, 16)) * (1 - ts_rank(returns, 32))
  alpha036: >-
    2.21 * rank(correlation(close - open, delay(volume, 1), 15)) + 0.7 * rank(open - close)
    + 0.73 * rank(ts_rank(delay(-1 * returns, 6), 5)) + rank(abs(correlation(vwap, adv20, 6)))
    + 0.6 * rank((sum(close, 200) / 200 - open) * (close - open))
  alpha037: rank(correlation(delay(open - close, 1), close, 200)) + rank(open - close)
  alpha038: -1 * rank(ts_rank(close, 10)) * rank(close / open)
  alpha039: -1 * rank(delta(close, 7) * (1 - rank(decay_linear(volume / adv20, 9)))) * (1 + rank(sum(returns, 250)))
  alpha040: -1 * rank(stddev(high, 10)) * correlation(high, volume, 10)
  alpha041: (high * low) ^ 0.5 - vwap
  alpha042: rank(vwap - close) / rank(vwap + close)
  alpha043: ts_rank(volume / adv20, 20) * ts_rank(-1 * delta(close, 7), 8)
  alpha044: -1 * correlation(high, rank(volume), 5)
  alpha045: >-
    -1 * (rank(sum(delay(close, 5), 20) / 20) * correlation(close, volume, 2)
    * rank(correlation(sum(close, 5), sum(close, 20), 2)))
  alpha046: >-
    0.25 < (delay(close, 20) - delay(close, 10)) / 10 - (delay(close, 10) - close) / 10 ? -1 * 1
    : (delay(close, 20) - delay(close, 10)) / 10 - (delay(close, 10) - close) / 10 < 0 ? 1
    : -1 * 1 * (close - delay(close, 1))
  alpha047: >-
    rank(1 / close) * volume / adv20 * (high * rank(high - close) / (sum(high, 5) / 5)) - rank(vwap - delay(vwap, 5))
  alpha048: >-
    indneutralize(correlation(delta(close, 1), delta(delay(close, 1), 1), 250) * delta(close, 1) / close,
    IndClass.subindustry) / sum((delta(close, 1) / delay(close, 1)) ^ 2, 250)
  alpha049: >-
    (delay(close, 20) - delay(close, 10)) / 10 - (delay(close, 10) - close) / 10 < -1 * 0.1 ? 1
    : -1 * 1 * (close - delay(close, 1))
  alpha050: -1 * _sparse_max(rank(correlation(rank(volume), rank(vwap), 5)), 5)
  alpha051: >-
    (delay(close, 20) - delay(close, 10)) / 10 - (delay(close, 10) - close) / 10 < -1 * 0.05 ? 1
    : -1 * 1 * (close - delay(close, 1))
  alpha052: >-
    (-1 * ts_min(low, 5) + delay(ts_min(low, 5), 5)) * rank((sum(returns, 240) - sum(returns, 20)) / 220)
    * ts_rank(volume, 5)
  alpha053: -1 * delta((close - low - (high - close)) / (close - low), 9)
  alpha054: -1 * ((low - close) * open ^ 5) / ((low - high) * close ^ 5)
  alpha055: -1 * correlation(rank((close - ts_min(low, 12)) / (ts_max(high, 12) - ts_min(low, 12))), rank(volume), 6)
  alpha056: 0 - 1 * (rank(sum(returns, 10) / sum(sum(returns, 2), 3)) * rank(returns * cap))
  alpha057: 0 - 1 * ((close - vwap) / decay_linear(rank(ts_argmax(close, 30)), 2))
  alpha058: >-
    -1 * ts_rank(decay_linear(correlation(indneutralize(vwap, IndClass.sector), volume, 3.92795), 7.89291), 5.50322)
  alpha059: >-
    -1 * ts_rank(decay_linear(correlation(indneutralize(vwap * 0.728317 + vwap * (1 - 0.728317), IndClass.industry),
    volume, 4.25197), 16.2289), 8.19648)
  alpha060: >-
    0 - 1 * (2 * scale(rank((close - low - (high - close)) / (high - low) * volume))
    - scale(rank(ts_argmax(close, 10))))
  alpha061: rank(vwap - ts_min(vwap, 16.1219)) < rank(correlation(vwap, adv180, 17.9282))
  alpha062: >-
    (rank(correlation(vwap, sum(adv20, 22.4101), 9.91009))
    < rank(rank(open) + rank(open) < rank((high + low) / 2) + rank(high))) * -1
  alpha063: >-
    (rank(decay_linear(delta(indneutralize(close, IndClass.industry), 2.25164), 8.22237))
    - rank(decay_linear(correlation(vwap * 0.318108 + open * (1 - 0.318108), sum(adv180, 37.2467), 13.557), 12.2883)))
    * -1
  alpha064: >-
    (rank(correlation(sum(open * 0.178404 + low * (1 - 0.178404), 12.7054), sum(adv120, 12.7054), 16.6208))
    < rank(delta((high + low) / 2 * 0.178404 + vwap * (1 - 0.178404), 3.69741))) * -1
  alpha065: >-
    (rank(correlation(open * 0.00817205 + vwap * (1 - 0.00817205), sum(adv60, 8.6911), 6.40374))
    < rank(open - ts_min(open, 13.635))) * -1
  alpha066: >-
    (rank(decay_linear(delta(vwap, 3.51013), 7.23052))
    + ts_rank(decay_linear((low * 0.96633 + low * (1 - 0.96633) - vwap)
    / (open - (high + low) / 2), 11.4157), 6.72611)) * -1
  alpha067: >-
    rank(high - ts_min(high, 2.14593)) ^ rank(correlation(indneutralize(vwap, IndClass.sector),
    indneutralize(adv20, IndClass.subindustry), 6.02936)) * -1
  alpha068: >-
    (_sparse_rank(correlation(rank(high), rank(adv15), 8.91644), 13.9333)
    < rank(delta(close * 0.518371 + low * (1 - 0.518371), 1.06157))) * -1
  alpha069: >-
    rank(ts_max(delta(indneutralize(vwap, IndClass.industry), 2.72412), 4.79344))
    ^ ts_rank(correlation(close * 0.490655 + vwap * (1 - 0.490655), adv20, 4.92416), 9.0615) * -1
  alpha070: >-
    rank(delta(vwap, 1.29456)) ^ ts_rank(correlation(indneutralize(close, IndClass.industry), adv50, 17.8256), 17.9171)
    * -1
  alpha071: >-
    max(ts_rank(decay_linear(correlation(ts_rank(close, 3.43976),
    ts_rank(adv180, 12.0647), 18.0175), 4.20501), 15.6948),
    ts_rank(decay_linear(rank(low + open - (vwap + vwap)) ^ 2, 16.4662), 4.4388))
  alpha072: >-
    rank(decay_linear(correlation((high + low) / 2, adv40, 8.93345), 10.1519))
    / rank(decay_linear(correlation(ts_rank(vwap, 3.72469), ts_rank(volume, 18.5188), 6.86671), 2.95011))
  alpha073: >-
    max(rank(decay_linear(delta(vwap, 4.72775), 2.91864)),
    ts_rank(decay_linear(delta(open * 0.147155 + low * (1 - 0.147155), 2.03608)
    / (open * 0.147155 + low * (1 - 0.147155)) * -1, 3.33829), 16.7411)) * -1
  alpha074: >-
    (rank(correlation(close, sum(adv30, 37.4843), 15.1365))
    < rank(correlation(rank(high * 0.0261661 + vwap * (1 - 0.0261661)), rank(volume), 11.4791))) * -1
  alpha075: rank(correlation(vwap, volume, 4.24304)) < rank(correlation(rank(low), rank(adv50), 12.4413))
  alpha076: >-
    max(rank(decay_linear(delta(vwap, 1.24383), 11.8259)),
    ts_rank(decay_linear(ts_rank(correlation(indneutralize(low, IndClass.sector),
    adv81, 8.14941), 19.569), 17.1543), 19.383)) * -1
  alpha077: >-
    min(rank(decay_linear((high + low) / 2 + high - (vwap + high), 20.0451)),
    rank(decay_linear(correlation((high + low) / 2, adv40, 3.1614), 5.64125)))
  alpha078: >-
    rank(correlation(sum(low * 0.352233 + vwap * (1 - 0.352233), 19.7428), sum(adv40, 19.7428), 6.83313))
    ^ rank(correlation(rank(vwap), rank(volume), 5.77492))
  alpha079: >-
    rank(delta(indneutralize(close * 0.60733 + open * (1 - 0.60733), IndClass.sector), 1.23438))
    < rank(correlation(ts_rank(vwap, 3.60973), ts_rank(adv150, 9.18637), 14.6644))
  alpha080: >-
    rank(sign(delta(indneutralize(open * 0.868128 + high * (1 - 0.868128), IndClass.industry), 4.04545)))
    ^ ts_rank(correlation(high, adv10, 5.11456), 5.53756) * -1
  alpha081: >-
    (rank(log(product(rank(rank(correlation(vwap, sum(adv10, 49.6054), 8.47743)) ^ 4), 14.9655)))
    < rank(correlation(rank(vwap), rank(volume), 5.07914))) * -1
  alpha082: >-
    min(rank(decay_linear(delta(open, 1.46063), 14.8717)),
    ts_rank(decay_linear(correlation(indneutralize(volume, IndClass.sector),
    open * 0.634196 + open * (1 - 0.634196), 17.4842), 6.92131), 13.4283)) * -1
  alpha083: >-
    rank(delay((high - low) / (sum(close, 5) / 5), 2)) * rank(rank(volume))
    / ((high - low) / (sum(close, 5) / 5) / (vwap - close))
  alpha084: signedpower(ts_rank(vwap - ts_max(vwap, 15.3217), 20.7127), delta(close, 4.96796))
  alpha085: >-
    rank(correlation(high * 0.876703 + close * (1 - 0.876703), adv30, 9.61331))
    ^ rank(correlation(ts_rank((high + low) / 2, 3.70596), ts_rank(volume, 10.1595), 7.11408))
  alpha086: >-
    (ts_rank(correlation(close, sum(adv20, 14.7444), 6.00049), 20.4195) < rank(open + close - (vwap + open))) * -1
  alpha087: >-
    max(rank(decay_linear(delta(close * 0.369701 + vwap * (1 - 0.369701), 1.91233), 2.65461)),
    ts_rank(decay_linear(abs(correlation(indneutralize(adv81, IndClass.industry), close, 13.4132)), 4.89768), 14.4535))
    * -1
  alpha088: >-
    min(rank(decay_linear(rank(open) + rank(low) - (rank(high) + rank(close)), 8.06882)),
    ts_rank(decay_linear(correlation(ts_rank(close, 8.44728), ts_rank(adv60, 20.6966), 8.01266), 6.65053), 2.61957))
  alpha089: >-
    ts_rank(decay_linear(correlation(low * 0.967285 + low * (1 - 0.967285), adv10, 6.94279), 5.51607), 3.79744)
    - ts_rank(decay_linear(delta(indneutralize(vwap, IndClass.industry), 3.48158), 10.1466), 15.3012)
  alpha090: >-
    rank(close - ts_max(close, 4.66719))
    ^ ts_rank(correlation(indneutralize(adv40, IndClass.subindustry), low, 5.38375), 3.21856) * -1
  alpha091: >-
    (ts_rank(decay_linear(decay_linear(correlation(indneutralize(close, IndClass.industry),
    volume, 9.74928), 16.398), 3.83219), 4.8667) - rank(decay_linear(correlation(vwap, adv30, 4.01303), 2.6809))) * -1
  alpha092: >-
    min(ts_rank(decay_linear((high + low) / 2 + close < low + open, 14.7221), 18.8683),
    _sparse_rank(_sparse_decay(correlation(rank(low), rank(adv30), 7.58555), 6.94024), 6.80584))
  alpha093: >-
    ts_rank(decay_linear(correlation(indneutralize(vwap, IndClass.industry), adv81, 17.4193), 19.848), 7.54455)
    / rank(decay_linear(delta(close * 0.524434 + vwap * (1 - 0.524434), 2.77377), 16.2664))
  alpha094: >-
    rank(vwap - ts_min(vwap, 11.5783)) ^ ts_rank(correlation(ts_rank(vwap, 19.6462),
    ts_rank(adv60, 4.02992), 18.0926), 2.70756) * -1
  alpha095: >-
    rank(open - ts_min(open, 12.4105)) < ts_rank(rank(correlation(sum((high + low) / 2, 19.1351),
    sum(adv40, 19.1351), 12.8742)) ^ 5, 11.7584)
  alpha096: >-
    max(_sparse_rank(_sparse_decay(correlation(rank(vwap), rank(volume), 3.83878), 4.16783), 8.38151),
    _sparse_rank(_sparse_decay(_sparse_argmax(correlation(ts_rank(close, 7.45404),
    ts_rank(adv60, 4.13242), 3.65459), 12.6556), 14.0365), 13.4143)) * -1
  alpha097: >-
    (rank(decay_linear(delta(indneutralize(low * 0.721001 + vwap * (1 - 0.721001),
    IndClass.industry), 3.3705), 20.4523))
    - _sparse_rank(_sparse_decay(_sparse_rank(correlation(ts_rank(low, 7.87871),
    ts_rank(adv60, 17.255), 4.97547), 18.5925), 15.7152), 6.71659)) * -1
  alpha098: >-
    rank(decay_linear(correlation(vwap, sum(adv5, 26.4719), 4.58418), 7.18088))
    - rank(decay_linear(ts_rank(ts_argmin(correlation(rank(open), rank(adv15), 20.8187), 8.62571), 6.95668), 8.07206))
  alpha099: >-
    (rank(correlation(sum((high + low) / 2, 19.8975), sum(adv60, 19.8975), 8.8136))
    < rank(correlation(low, volume, 6.28259))) * -1
  alpha100: >-
    0 - 1 * ((1.5 * scale(indneutralize(indneutralize(rank((close - low - (high - close)) / (high - low) * volume),
    IndClass.subindustry), IndClass.subindustry))
    - scale(indneutralize(correlation(close, rank(adv20), 5) - rank(ts_argmin(close, 30)), IndClass.subindustry)))
    * (volume / adv20))
  alpha101: (close - open) / (high - low + 0.001)
