# The formulas are those of Guotai Junan Securities, "A multi-factor stock selection system based on short-period price
# and volume features" (2017), in its notation. Redundant brackets are left out, misspelt names are corrected,
# and long repeated terms have names. A formula that is valid as printed keeps its meaning, even where it looks like a
# slip. Every other change has a comment, and docs/alpha191.md lists them all.
# A correlation of ranks is undefined while either rank is constant, so requiring full windows would leave four alphas
# mostly null. In those alphas, windows over a correlation use the _sparse functions of syntax/alpha101.yaml.
description: >-
  The 191 alphas of Guotai Junan's report. They read open, high, low, close, volume, vwap and amount. Four also read
  index_open or index_close, and one reads mkt, smb and hml.
syntax: gtja

let:
  gtja__down_moves: >-
    SUM(HIGH + LOW >= DELAY(HIGH, 1) + DELAY(LOW, 1) ? 0
    : MAX(ABS(HIGH - DELAY(HIGH, 1)), ABS(LOW - DELAY(LOW, 1))), 12)
  gtja__up_moves: >-
    SUM(HIGH + LOW <= DELAY(HIGH, 1) + DELAY(LOW, 1) ? 0
    : MAX(ABS(HIGH - DELAY(HIGH, 1)), ABS(LOW - DELAY(LOW, 1))), 12)
  gtja__high_gap: ABS(HIGH - DELAY(CLOSE, 1))
  gtja__low_gap: ABS(LOW - DELAY(CLOSE, 1))
  gtja__rsi: SMA(MAX(CLOSE - DELAY(CLOSE, 1), 0), 12, 1) / SMA(ABS(CLOSE - DELAY(CLOSE, 1)), 12, 1) * 100
  gtja__minus_di: "SUM(LD > 0 & LD > HD ? LD : 0, 14) * 100 / SUM(TR, 14)"
  gtja__plus_di: "SUM(HD > 0 & HD > LD ? HD : 0, 14) * 100 / SUM(TR, 14)"
  gtja__swing: >-
    16 * (CLOSE - DELAY(CLOSE, 1) + (CLOSE - OPEN) / 2 + DELAY(CLOSE, 1) - DELAY(OPEN, 1))
    / (gtja__high_gap > gtja__low_gap & gtja__high_gap > ABS(HIGH - DELAY(LOW, 1))
    ? gtja__high_gap + gtja__low_gap / 2 + ABS(DELAY(CLOSE, 1) - DELAY(OPEN, 1)) / 4
    : gtja__low_gap > ABS(HIGH - DELAY(LOW, 1)) & gtja__low_gap > gtja__high_gap
    ? gtja__low_gap + gtja__high_gap / 2 + ABS(DELAY(CLOSE, 1) - DELAY(OPEN, 1)) / 4
    : ABS(HIGH - DELAY(LOW, 1)) + ABS(DELAY(CLOSE, 1) - DELAY(OPEN, 1)) / 4) * MAX(gtja__high_gap, gtja__low_gap)
  gtja__adx: MEAN(ABS(gtja__minus_di - gtja__plus_di) / (gtja__minus_di + gtja__plus_di) * 100, 6)
  gtja__change: (CLOSE - DELAY(CLOSE, 1)) / DELAY(CLOSE, 1)
  gtja__growth: (CLOSE / DELAY(CLOSE, 19)) ^ (1 / 20)

factors:
  gtja001: -1 * CORR(RANK(DELTA(LOG(VOLUME), 1)), RANK((CLOSE - OPEN) / OPEN), 6)
  gtja002: -1 * DELTA((CLOSE - LOW - (HIGH - CLOSE)) / (HIGH - LOW), 1)
  gtja003: >-
    SUM(CLOSE = DELAY(CLOSE, 1) ? 0 : CLOSE - (CLOSE > DELAY(CLOSE, 1) ? MIN(LOW, DELAY(CLOSE, 1))
    : MAX(HIGH, DELAY(CLOSE, 1))), 6)
  gtja004: >-
    SUM(CLOSE, 8) / 8 + STD(CLOSE, 8) < SUM(CLOSE, 2) / 2 ? -1 * 1
    : SUM(CLOSE, 2) / 2 < SUM(CLOSE, 8) / 8 - STD(CLOSE, 8) ? 1
    : 1 < VOLUME / MEAN(VOLUME, 20) || VOLUME / MEAN(VOLUME, 20) = 1 ? 1 : -1 * 1
  gtja005: -1 * TSMAX(CORR(TSRANK(VOLUME, 5), TSRANK(HIGH, 5), 5), 3)
  gtja006: RANK(SIGN(DELTA(OPEN * 0.85 + HIGH * 0.15, 4))) * -1
  gtja007: (RANK(MAX(VWAP - CLOSE, 3)) + RANK(MIN(VWAP - CLOSE, 3))) * RANK(DELTA(VOLUME, 3))
  gtja008: RANK(DELTA((HIGH + LOW) / 2 * 0.2 + VWAP * 0.8, 4) * -1)
  gtja009: SMA(((HIGH + LOW) / 2 - (DELAY(HIGH, 1) + DELAY(LOW, 1)) / 2) * (HIGH - LOW) / VOLUME, 7, 2)
  # The report misplaces a bracket.
  gtja010: "RANK(MAX((RET < 0 ? STD(RET, 20) : CLOSE) ^ 2, 5))"
  gtja011: SUM((CLOSE - LOW - (HIGH - CLOSE)) / (HIGH - LOW) * VOLUME, 6)
  gtja012: RANK(OPEN - SUM(VWAP, 10) / 10) * (-1 * RANK(ABS(CLOSE - VWAP)))
  gtja013: (HIGH * LOW) ^ 0.5 - VWAP
  gtja014: CLOSE - DELAY(CLOSE, 5)
  gtja015: OPEN / DELAY(CLOSE, 1) - 1
  gtja016: -1 * _sparse_max(RANK(CORR(RANK(VOLUME), RANK(VWAP), 5)), 5)
  gtja017: RANK(VWAP - MAX(VWAP, 15)) ^ DELTA(CLOSE, 5)
  gtja018: CLOSE / DELAY(CLOSE, 5)
  gtja019: >-
    CLOSE < DELAY(CLOSE, 5) ? (CLOSE - DELAY(CLOSE, 5)) / DELAY(CLOSE, 5) : CLOSE = DELAY(CLOSE, 5) ? 0
    : (CLOSE - DELAY(CLOSE, 5)) / CLOSE
  gtja020: (CLOSE - DELAY(CLOSE, 6)) / DELAY(CLOSE, 6) * 100
  gtja021: REGBETA(MEAN(CLOSE, 6), SEQUENCE(6))
  gtja022: SMA((CLOSE - MEAN(CLOSE, 6)) / MEAN(CLOSE, 6) - DELAY((CLOSE - MEAN(CLOSE, 6)) / MEAN(CLOSE, 6), 3), 12, 1)
  # The report swaps a comma and a colon.
  gtja023: >-
    SMA(CLOSE > DELAY(CLOSE, 1) ? STD(CLOSE, 20) : 0, 20, 1)
    / (SMA(CLOSE > DELAY(CLOSE, 1) ? STD(CLOSE, 20) : 0, 20, 1)
    + SMA(CLOSE <= DELAY(CLOSE, 1) ? STD(CLOSE, 20) : 0, 20, 1)) * 100
  gtja024: SMA(CLOSE - DELAY(CLOSE, 5), 5, 1)
  gtja025: >-
    -1 * RANK(DELTA(CLOSE, 7) * (1 - RANK(DECAYLINEAR(VOLUME / MEAN(VOLUME, 20), 9)))) * (1 + RANK(SUM(RET, 250)))
  gtja026: SUM(CLOSE, 7) / 7 - CLOSE + CORR(VWAP, DELAY(CLOSE, 5), 230)
  gtja027: >-
    WMA((CLOSE - DELAY(CLOSE, 3)) / DELAY(CLOSE, 3) * 100 + (CLOSE - DELAY(CLOSE, 6)) / DELAY(CLOSE, 6) * 100, 12)
  gtja028: >-
    3 * SMA((CLOSE - TSMIN(LOW, 9)) / (TSMAX(HIGH, 9) - TSMIN(LOW, 9)) * 100, 3, 1)
    - 2 * SMA(SMA((CLOSE - TSMIN(LOW, 9)) / (MAX(HIGH, 9) - TSMAX(LOW, 9)) * 100, 3, 1), 3, 1)
  gtja029: (CLOSE - DELAY(CLOSE, 6)) / DELAY(CLOSE, 6) * VOLUME
  gtja030: WMA(REGRESI(RET, MKT, SMB, HML, 60) ^ 2, 20)
  gtja031: (CLOSE - MEAN(CLOSE, 12)) / MEAN(CLOSE, 12) * 100
  gtja032: -1 * _sparse_sum(RANK(CORR(RANK(HIGH), RANK(VOLUME), 3)), 3)
  gtja033: >-
    (-1 * TSMIN(LOW, 5) + DELAY(TSMIN(LOW, 5), 5)) * RANK((SUM(RET, 240) - SUM(RET, 20)) / 220) * TSRANK(VOLUME, 5)
  gtja034: MEAN(CLOSE, 12) / CLOSE
  gtja035: >-
    MIN(RANK(DECAYLINEAR(DELTA(OPEN, 1), 15)), RANK(DECAYLINEAR(CORR(VOLUME, OPEN * 0.65 + OPEN * 0.35, 17), 7))) * -1
  # The report misplaces a bracket.
  gtja036: RANK(SUM(CORR(RANK(VOLUME), RANK(VWAP), 6), 2))
  gtja037: -1 * RANK(SUM(OPEN, 5) * SUM(RET, 5) - DELAY(SUM(OPEN, 5) * SUM(RET, 5), 10))
  gtja038: "SUM(HIGH, 20) / 20 < HIGH ? -1 * DELTA(HIGH, 2) : 0"
  gtja039: >-
    (RANK(DECAYLINEAR(DELTA(CLOSE, 2), 8)) - RANK(DECAYLINEAR(CORR(VWAP * 0.3 + OPEN * 0.7,
    SUM(MEAN(VOLUME, 180), 37), 14), 12))) * -1
  gtja040: "SUM(CLOSE > DELAY(CLOSE, 1) ? VOLUME : 0, 26) / SUM(CLOSE <= DELAY(CLOSE, 1) ? VOLUME : 0, 26) * 100"
  gtja041: RANK(MAX(DELTA(VWAP, 3), 5)) * -1
  gtja042: -1 * RANK(STD(HIGH, 10)) * CORR(HIGH, VOLUME, 10)
  gtja043: "SUM(CLOSE > DELAY(CLOSE, 1) ? VOLUME : CLOSE < DELAY(CLOSE, 1) ? -VOLUME : 0, 6)"
  gtja044: TSRANK(DECAYLINEAR(CORR(LOW, MEAN(VOLUME, 10), 7), 6), 4) + TSRANK(DECAYLINEAR(DELTA(VWAP, 3), 10), 15)
  gtja045: RANK(DELTA(CLOSE * 0.6 + OPEN * 0.4, 1)) * RANK(CORR(VWAP, MEAN(VOLUME, 150), 15))
  gtja046: (MEAN(CLOSE, 3) + MEAN(CLOSE, 6) + MEAN(CLOSE, 12) + MEAN(CLOSE, 24)) / (4 * CLOSE)
  gtja047: SMA((TSMAX(HIGH, 6) - CLOSE) / (TSMAX(HIGH, 6) - TSMIN(LOW, 6)) * 100, 9, 1)
  gtja048: >-
    -1 * (RANK(SIGN(CLOSE - DELAY(CLOSE, 1)) + SIGN(DELAY(CLOSE, 1) - DELAY(CLOSE, 2))
    + SIGN(DELAY(CLOSE, 2) - DELAY(CLOSE, 3))) * SUM(VOLUME, 5)) / SUM(VOLUME, 20)
  gtja049: gtja__down_moves / (gtja__down_moves + gtja__up_moves)
  gtja050: gtja__up_moves / (gtja__up_moves + gtja__down_moves) - gtja__down_moves / (gtja__down_moves + gtja__up_moves)
  gtja051: gtja__up_moves / (gtja__up_moves + gtja__down_moves)
  gtja052: >-
    SUM(MAX(0, HIGH - DELAY((HIGH + LOW + CLOSE) / 3, 1)), 26)
    / SUM(MAX(0, DELAY((HIGH + LOW + CLOSE) / 3, 1) - LOW), 26) * 100
  gtja053: COUNT(CLOSE > DELAY(CLOSE, 1), 12) / 12 * 100
  # The report gives STD no window. The formula is Kakushadze's alpha 18, where it is 5.
  gtja054: -1 * RANK(STD(ABS(CLOSE - OPEN), 5) + (CLOSE - OPEN) + CORR(CLOSE, OPEN, 10))
  gtja055: SUM(gtja__swing, 20)
  gtja056: RANK(OPEN - TSMIN(OPEN, 12)) < RANK(RANK(CORR(SUM((HIGH + LOW) / 2, 19), SUM(MEAN(VOLUME, 40), 19), 13)) ^ 5)
  gtja057: SMA((CLOSE - TSMIN(LOW, 9)) / (TSMAX(HIGH, 9) - TSMIN(LOW, 9)) * 100, 3, 1)
  gtja058: COUNT(CLOSE > DELAY(CLOSE, 1), 20) / 20 * 100
  gtja059: >-
    SUM(CLOSE = DELAY(CLOSE, 1) ? 0 : CLOSE - (CLOSE > DELAY(CLOSE, 1) ? MIN(LOW, DELAY(CLOSE, 1))
    : MAX(HIGH, DELAY(CLOSE, 1))), 20)
  gtja060: SUM((CLOSE - LOW - (HIGH - CLOSE)) / (HIGH - LOW) * VOLUME, 20)
  gtja061: MAX(RANK(DECAYLINEAR(DELTA(VWAP, 1), 12)), RANK(DECAYLINEAR(RANK(CORR(LOW, MEAN(VOLUME, 80), 8)), 17))) * -1
  gtja062: -1 * CORR(HIGH, RANK(VOLUME), 5)
  gtja063: SMA(MAX(CLOSE - DELAY(CLOSE, 1), 0), 6, 1) / SMA(ABS(CLOSE - DELAY(CLOSE, 1)), 6, 1) * 100
  gtja064: >-
    MAX(RANK(_sparse_decay(CORR(RANK(VWAP), RANK(VOLUME), 4), 4)),
    RANK(_sparse_decay(_sparse_max(CORR(RANK(CLOSE), RANK(MEAN(VOLUME, 60)), 4), 13), 14))) * -1
  gtja065: MEAN(CLOSE, 6) / CLOSE
  gtja066: (CLOSE - MEAN(CLOSE, 6)) / MEAN(CLOSE, 6) * 100
  gtja067: SMA(MAX(CLOSE - DELAY(CLOSE, 1), 0), 24, 1) / SMA(ABS(CLOSE - DELAY(CLOSE, 1)), 24, 1) * 100
  gtja068: SMA(((HIGH + LOW) / 2 - (DELAY(HIGH, 1) + DELAY(LOW, 1)) / 2) * (HIGH - LOW) / VOLUME, 15, 2)
  gtja069: >-
    SUM(DTM, 20) > SUM(DBM, 20) ? (SUM(DTM, 20) - SUM(DBM, 20)) / SUM(DTM, 20) : SUM(DTM, 20) = SUM(DBM, 20) ? 0
    : (SUM(DTM, 20) - SUM(DBM, 20)) / SUM(DBM, 20)
  gtja070: STD(AMOUNT, 6)
  gtja071: (CLOSE - MEAN(CLOSE, 24)) / MEAN(CLOSE, 24) * 100
  gtja072: SMA((TSMAX(HIGH, 6) - CLOSE) / (TSMAX(HIGH, 6) - TSMIN(LOW, 6)) * 100, 15, 1)
  gtja073: >-
    (TSRANK(DECAYLINEAR(DECAYLINEAR(CORR(CLOSE, VOLUME, 10), 16), 4), 5)
    - RANK(DECAYLINEAR(CORR(VWAP, MEAN(VOLUME, 30), 4), 3))) * -1
  gtja074: >-
    RANK(CORR(SUM(LOW * 0.35 + VWAP * 0.65, 20), SUM(MEAN(VOLUME, 40), 20), 7))
    + RANK(CORR(RANK(VWAP), RANK(VOLUME), 6))
  gtja075: >-
    COUNT(CLOSE > OPEN & BANCHMARKINDEXCLOSE < BANCHMARKINDEXOPEN, 50)
    / COUNT(BANCHMARKINDEXCLOSE < BANCHMARKINDEXOPEN, 50)
  gtja076: STD(ABS(RET) / VOLUME, 20) / MEAN(ABS(RET) / VOLUME, 20)
  gtja077: >-
    MIN(RANK(DECAYLINEAR((HIGH + LOW) / 2 + HIGH - (VWAP + HIGH), 20)),
    RANK(DECAYLINEAR(CORR((HIGH + LOW) / 2, MEAN(VOLUME, 40), 3), 6)))
  gtja078: >-
    ((HIGH + LOW + CLOSE) / 3 - MEAN((HIGH + LOW + CLOSE) / 3, 12))
    / (0.015 * MEAN(ABS(CLOSE - MEAN((HIGH + LOW + CLOSE) / 3, 12)), 12))
  gtja079: SMA(MAX(CLOSE - DELAY(CLOSE, 1), 0), 12, 1) / SMA(ABS(CLOSE - DELAY(CLOSE, 1)), 12, 1) * 100
  gtja080: (VOLUME - DELAY(VOLUME, 5)) / DELAY(VOLUME, 5) * 100
  gtja081: SMA(VOLUME, 21, 2)
  gtja082: SMA((TSMAX(HIGH, 6) - CLOSE) / (TSMAX(HIGH, 6) - TSMIN(LOW, 6)) * 100, 20, 1)
  gtja083: -1 * RANK(COVIANCE(RANK(HIGH), RANK(VOLUME), 5))
  gtja084: "SUM(CLOSE > DELAY(CLOSE, 1) ? VOLUME : CLOSE < DELAY(CLOSE, 1) ? -VOLUME : 0, 20)"
  gtja085: TSRANK(VOLUME / MEAN(VOLUME, 20), 20) * TSRANK(-1 * DELTA(CLOSE, 7), 8)
  gtja086: >-
    0.25 < (DELAY(CLOSE, 20) - DELAY(CLOSE, 10)) / 10 - (DELAY(CLOSE, 10) - CLOSE) / 10 ? -1 * 1
    : (DELAY(CLOSE, 20) - DELAY(CLOSE, 10)) / 10 - (DELAY(CLOSE, 10) - CLOSE) / 10 < 0 ? 1
    : -1 * 1 * (CLOSE - DELAY(CLOSE, 1))
  gtja087: >-
    (RANK(DECAYLINEAR(DELTA(VWAP, 4), 7)) + TSRANK(DECAYLINEAR((LOW * 0.9 + LOW * 0.1 - VWAP)
    / (OPEN - (HIGH + LOW) / 2), 11), 7)) * -1
  gtja088: (CLOSE - DELAY(CLOSE, 20)) / DELAY(CLOSE, 20) * 100
  gtja089: 2 * (SMA(CLOSE, 13, 2) - SMA(CLOSE, 27, 2) - SMA(SMA(CLOSE, 13, 2) - SMA(CLOSE, 27, 2), 10, 2))
  gtja090: RANK(CORR(RANK(VWAP), RANK(VOLUME), 5)) * -1
  gtja091: RANK(CLOSE - MAX(CLOSE, 5)) * RANK(CORR(MEAN(VOLUME, 40), LOW, 5)) * -1
  gtja092: >-
    MAX(RANK(DECAYLINEAR(DELTA(CLOSE * 0.35 + VWAP * 0.65, 2), 3)),
    TSRANK(DECAYLINEAR(ABS(CORR(MEAN(VOLUME, 180), CLOSE, 13)), 5), 15)) * -1
  gtja093: "SUM(OPEN >= DELAY(OPEN, 1) ? 0 : MAX(OPEN - LOW, OPEN - DELAY(OPEN, 1)), 20)"
  gtja094: "SUM(CLOSE > DELAY(CLOSE, 1) ? VOLUME : CLOSE < DELAY(CLOSE, 1) ? -VOLUME : 0, 30)"
  gtja095: STD(AMOUNT, 20)
  gtja096: SMA(SMA((CLOSE - TSMIN(LOW, 9)) / (TSMAX(HIGH, 9) - TSMIN(LOW, 9)) * 100, 3, 1), 3, 1)
  gtja097: STD(VOLUME, 10)
  gtja098: >-
    DELTA(SUM(CLOSE, 100) / 100, 100) / DELAY(CLOSE, 100) < 0.05
    || DELTA(SUM(CLOSE, 100) / 100, 100) / DELAY(CLOSE, 100) = 0.05
    ? -1 * (CLOSE - TSMIN(CLOSE, 100)) : -1 * DELTA(CLOSE, 3)
  gtja099: -1 * RANK(COVIANCE(RANK(CLOSE), RANK(VOLUME), 5))
  gtja100: STD(VOLUME, 20)
  gtja101: >-
    (RANK(CORR(CLOSE, SUM(MEAN(VOLUME, 30), 37), 15)) < RANK(CORR(RANK(HIGH * 0.1 + VWAP * 0.9), RANK(VOLUME), 11)))
    * -1
  gtja102: SMA(MAX(VOLUME - DELAY(VOLUME, 1), 0), 6, 1) / SMA(ABS(VOLUME - DELAY(VOLUME, 1)), 6, 1) * 100
  gtja103: (20 - LOWDAY(LOW, 20)) / 20 * 100
  gtja104: -1 * (DELTA(CORR(HIGH, VOLUME, 5), 5) * RANK(STD(CLOSE, 20)))
  gtja105: -1 * CORR(RANK(OPEN), RANK(VOLUME), 10)
  gtja106: CLOSE - DELAY(CLOSE, 20)
  gtja107: -1 * RANK(OPEN - DELAY(HIGH, 1)) * RANK(OPEN - DELAY(CLOSE, 1)) * RANK(OPEN - DELAY(LOW, 1))
  gtja108: RANK(HIGH - MIN(HIGH, 2)) ^ RANK(CORR(VWAP, MEAN(VOLUME, 120), 6)) * -1
  gtja109: SMA(HIGH - LOW, 10, 2) / SMA(SMA(HIGH - LOW, 10, 2), 10, 2)
  gtja110: SUM(MAX(0, HIGH - DELAY(CLOSE, 1)), 20) / SUM(MAX(0, DELAY(CLOSE, 1) - LOW), 20) * 100
  gtja111: >-
    SMA(VOLUME * (CLOSE - LOW - (HIGH - CLOSE)) / (HIGH - LOW), 11, 2)
    - SMA(VOLUME * (CLOSE - LOW - (HIGH - CLOSE)) / (HIGH - LOW), 4, 2)
  gtja112: >-
    (SUM(CLOSE - DELAY(CLOSE, 1) > 0 ? CLOSE - DELAY(CLOSE, 1) : 0, 12)
    - SUM(CLOSE - DELAY(CLOSE, 1) < 0 ? ABS(CLOSE - DELAY(CLOSE, 1)) : 0, 12))
    / (SUM(CLOSE - DELAY(CLOSE, 1) > 0 ? CLOSE - DELAY(CLOSE, 1) : 0, 12)
    + SUM(CLOSE - DELAY(CLOSE, 1) < 0 ? ABS(CLOSE - DELAY(CLOSE, 1)) : 0, 12)) * 100
  gtja113: >-
    -1 * (RANK(SUM(DELAY(CLOSE, 5), 20) / 20) * CORR(CLOSE, VOLUME, 2) * RANK(CORR(SUM(CLOSE, 5), SUM(CLOSE, 20), 2)))
  gtja114: >-
    RANK(DELAY((HIGH - LOW) / (SUM(CLOSE, 5) / 5), 2)) * RANK(RANK(VOLUME))
    / ((HIGH - LOW) / (SUM(CLOSE, 5) / 5) / (VWAP - CLOSE))
  gtja115: >-
    RANK(CORR(HIGH * 0.9 + CLOSE * 0.1, MEAN(VOLUME, 30), 10))
    ^ RANK(CORR(TSRANK((HIGH + LOW) / 2, 4), TSRANK(VOLUME, 10), 7))
  gtja116: REGBETA(CLOSE, SEQUENCE, 20)
  gtja117: TSRANK(VOLUME, 32) * (1 - TSRANK(CLOSE + HIGH - LOW, 16)) * (1 - TSRANK(RET, 32))
  gtja118: SUM(HIGH - OPEN, 20) / SUM(OPEN - LOW, 20) * 100
  gtja119: >-
    RANK(DECAYLINEAR(CORR(VWAP, SUM(MEAN(VOLUME, 5), 26), 5), 7))
    - RANK(DECAYLINEAR(TSRANK(MIN(CORR(RANK(OPEN), RANK(MEAN(VOLUME, 15)), 21), 9), 7), 8))
  gtja120: RANK(VWAP - CLOSE) / RANK(VWAP + CLOSE)
  gtja121: RANK(VWAP - MIN(VWAP, 12)) ^ TSRANK(CORR(TSRANK(VWAP, 20), TSRANK(MEAN(VOLUME, 60), 2), 18), 3) * -1
  gtja122: >-
    (SMA(SMA(SMA(LOG(CLOSE), 13, 2), 13, 2), 13, 2) - DELAY(SMA(SMA(SMA(LOG(CLOSE), 13, 2), 13, 2), 13, 2), 1))
    / DELAY(SMA(SMA(SMA(LOG(CLOSE), 13, 2), 13, 2), 13, 2), 1)
  gtja123: (RANK(CORR(SUM((HIGH + LOW) / 2, 20), SUM(MEAN(VOLUME, 60), 20), 9)) < RANK(CORR(LOW, VOLUME, 6))) * -1
  gtja124: (CLOSE - VWAP) / DECAYLINEAR(RANK(TSMAX(CLOSE, 30)), 2)
  gtja125: >-
    RANK(DECAYLINEAR(CORR(VWAP, MEAN(VOLUME, 80), 17), 20)) / RANK(DECAYLINEAR(DELTA(CLOSE * 0.5 + VWAP * 0.5, 3), 16))
  gtja126: (CLOSE + HIGH + LOW) / 3
  # The report gives MEAN no window.
  gtja127: MEAN((100 * (CLOSE - MAX(CLOSE, 12)) / MAX(CLOSE, 12)) ^ 2, 12) ^ (1 / 2)
  gtja128: >-
    100 - 100 / (1
    + SUM((HIGH + LOW + CLOSE) / 3 > DELAY((HIGH + LOW + CLOSE) / 3, 1) ? (HIGH + LOW + CLOSE) / 3 * VOLUME : 0, 14)
    / SUM((HIGH + LOW + CLOSE) / 3 < DELAY((HIGH + LOW + CLOSE) / 3, 1) ? (HIGH + LOW + CLOSE) / 3 * VOLUME : 0, 14))
  gtja129: "SUM(CLOSE - DELAY(CLOSE, 1) < 0 ? ABS(CLOSE - DELAY(CLOSE, 1)) : 0, 12)"
  gtja130: >-
    RANK(DECAYLINEAR(CORR((HIGH + LOW) / 2, MEAN(VOLUME, 40), 9), 10))
    / RANK(DECAYLINEAR(CORR(RANK(VWAP), RANK(VOLUME), 7), 3))
  gtja131: RANK(DELTA(VWAP, 1)) ^ TSRANK(CORR(CLOSE, MEAN(VOLUME, 50), 18), 18)
  gtja132: MEAN(AMOUNT, 20)
  gtja133: (20 - HIGHDAY(HIGH, 20)) / 20 * 100 - (20 - LOWDAY(LOW, 20)) / 20 * 100
  gtja134: (CLOSE - DELAY(CLOSE, 12)) / DELAY(CLOSE, 12) * VOLUME
  gtja135: SMA(DELAY(CLOSE / DELAY(CLOSE, 20), 1), 20, 1)
  gtja136: -1 * RANK(DELTA(RET, 3)) * CORR(OPEN, VOLUME, 10)
  gtja137: gtja__swing
  gtja138: >-
    (RANK(DECAYLINEAR(DELTA(LOW * 0.7 + VWAP * 0.3, 3), 20))
    - _sparse_rank(_sparse_decay(_sparse_rank(CORR(TSRANK(LOW, 8), TSRANK(MEAN(VOLUME, 60), 17), 5), 19), 16), 7)) * -1
  gtja139: -1 * CORR(OPEN, VOLUME, 10)
  gtja140: >-
    MIN(RANK(DECAYLINEAR(RANK(OPEN) + RANK(LOW) - (RANK(HIGH) + RANK(CLOSE)), 8)),
    TSRANK(DECAYLINEAR(CORR(TSRANK(CLOSE, 8), TSRANK(MEAN(VOLUME, 60), 20), 8), 7), 3))
  gtja141: RANK(CORR(RANK(HIGH), RANK(MEAN(VOLUME, 15)), 9)) * -1
  gtja142: -1 * RANK(TSRANK(CLOSE, 10)) * RANK(DELTA(DELTA(CLOSE, 1), 1)) * RANK(TSRANK(VOLUME / MEAN(VOLUME, 20), 5))
  # This is the logarithm of the report's product of gains, which would underflow to 0 within months.
  gtja143: "cumsum(CLOSE > DELAY(CLOSE, 1) ? LOG((CLOSE - DELAY(CLOSE, 1)) / DELAY(CLOSE, 1)) : 0)"
  gtja144: SUMIF(ABS(RET) / AMOUNT, 20, CLOSE < DELAY(CLOSE, 1)) / COUNT(CLOSE < DELAY(CLOSE, 1), 20)
  gtja145: (MEAN(VOLUME, 9) - MEAN(VOLUME, 26)) / MEAN(VOLUME, 12) * 100
  # The report gives the last SMA no m.
  gtja146: >-
    MEAN(gtja__change - SMA(gtja__change, 61, 2), 20) * (gtja__change - SMA(gtja__change, 61, 2))
    / SMA((gtja__change - (gtja__change - SMA(gtja__change, 61, 2))) ^ 2, 60, 1)
  gtja147: REGBETA(MEAN(CLOSE, 12), SEQUENCE(12))
  gtja148: (RANK(CORR(OPEN, SUM(MEAN(VOLUME, 60), 9), 6)) < RANK(OPEN - TSMIN(OPEN, 14))) * -1
  gtja149: >-
    REGBETA(FILTER(RET, BANCHMARKINDEXCLOSE < DELAY(BANCHMARKINDEXCLOSE, 1)),
    FILTER(BANCHMARKINDEXCLOSE / DELAY(BANCHMARKINDEXCLOSE, 1) - 1,
    BANCHMARKINDEXCLOSE < DELAY(BANCHMARKINDEXCLOSE, 1)), 252)
  gtja150: (CLOSE + HIGH + LOW) / 3 * VOLUME
  gtja151: SMA(CLOSE - DELAY(CLOSE, 20), 20, 1)
  gtja152: >-
    SMA(MEAN(DELAY(SMA(DELAY(CLOSE / DELAY(CLOSE, 9), 1), 9, 1), 1), 12)
    - MEAN(DELAY(SMA(DELAY(CLOSE / DELAY(CLOSE, 9), 1), 9, 1), 1), 26), 9, 1)
  gtja153: (MEAN(CLOSE, 3) + MEAN(CLOSE, 6) + MEAN(CLOSE, 12) + MEAN(CLOSE, 24)) / 4
  gtja154: VWAP - MIN(VWAP, 16) < CORR(VWAP, MEAN(VOLUME, 180), 18)
  gtja155: SMA(VOLUME, 13, 2) - SMA(VOLUME, 27, 2) - SMA(SMA(VOLUME, 13, 2) - SMA(VOLUME, 27, 2), 10, 2)
  gtja156: >-
    MAX(RANK(DECAYLINEAR(DELTA(VWAP, 5), 3)), RANK(DECAYLINEAR(DELTA(OPEN * 0.15 + LOW * 0.85, 2)
    / (OPEN * 0.15 + LOW * 0.85) * -1, 3))) * -1
  gtja157: >-
    MIN(PROD(RANK(RANK(LOG(SUM(TSMIN(RANK(RANK(-1 * RANK(DELTA(CLOSE - 1, 5)))), 2), 1)))), 1), 5)
    + TSRANK(DELAY(-1 * RET, 6), 5)
  gtja158: (HIGH - SMA(CLOSE, 15, 2) - (LOW - SMA(CLOSE, 15, 2))) / CLOSE
  gtja159: >-
    ((CLOSE - SUM(MIN(LOW, DELAY(CLOSE, 1)), 6))
    / SUM(MAX(HIGH, DELAY(CLOSE, 1)) - MIN(LOW, DELAY(CLOSE, 1)), 6) * 12 * 24
    + (CLOSE - SUM(MIN(LOW, DELAY(CLOSE, 1)), 12))
    / SUM(MAX(HIGH, DELAY(CLOSE, 1)) - MIN(LOW, DELAY(CLOSE, 1)), 12) * 6 * 24
    + (CLOSE - SUM(MIN(LOW, DELAY(CLOSE, 1)), 24))
    / SUM(MAX(HIGH, DELAY(CLOSE, 1)) - MIN(LOW, DELAY(CLOSE, 1)), 24) * 6 * 24) * 100 / (6 * 12 + 6 * 24 + 12 * 24)
  gtja160: "SMA(CLOSE <= DELAY(CLOSE, 1) ? STD(CLOSE, 20) : 0, 20, 1)"
  gtja161: MEAN(MAX(MAX(HIGH - LOW, ABS(DELAY(CLOSE, 1) - HIGH)), ABS(DELAY(CLOSE, 1) - LOW)), 12)
  gtja162: (gtja__rsi - MIN(gtja__rsi, 12)) / (MAX(gtja__rsi, 12) - MIN(gtja__rsi, 12))
  gtja163: RANK(-1 * RET * MEAN(VOLUME, 20) * VWAP * (HIGH - CLOSE))
  gtja164: >-
    SMA(((CLOSE > DELAY(CLOSE, 1) ? 1 / (CLOSE - DELAY(CLOSE, 1)) : 1)
    - MIN(CLOSE > DELAY(CLOSE, 1) ? 1 / (CLOSE - DELAY(CLOSE, 1)) : 1, 12)) / (HIGH - LOW) * 100, 13, 2)
  # The report gives SUMAC, MAX and MIN no window.
  gtja165: MAX(SUMAC(CLOSE - MEAN(CLOSE, 48), 48), 48) - MIN(SUMAC(CLOSE - MEAN(CLOSE, 48), 48), 48) / STD(CLOSE, 48)
  # The report's divisor lacks a * and the name of a function, taken here to be MEAN.
  gtja166: >-
    -20 * (20 - 1) ^ 1.5 * SUM(RET - MEAN(RET, 20), 20)
    / ((20 - 1) * (20 - 2) * SUM(MEAN(CLOSE / DELAY(CLOSE, 1), 20) ^ 2, 20) ^ 1.5)
  gtja167: "SUM(CLOSE - DELAY(CLOSE, 1) > 0 ? CLOSE - DELAY(CLOSE, 1) : 0, 12)"
  gtja168: -1 * VOLUME / MEAN(VOLUME, 20)
  gtja169: >-
    SMA(MEAN(DELAY(SMA(CLOSE - DELAY(CLOSE, 1), 9, 1), 1), 12)
    - MEAN(DELAY(SMA(CLOSE - DELAY(CLOSE, 1), 9, 1), 1), 26), 10, 1)
  gtja170: >-
    RANK(1 / CLOSE) * VOLUME / MEAN(VOLUME, 20) * (HIGH * RANK(HIGH - CLOSE) / (SUM(HIGH, 5) / 5))
    - RANK(VWAP - DELAY(VWAP, 5))
  # The report divides OPEN ^ 5 by CLOSE ^ 5, which leave float32's range for very high or low prices.
  gtja171: -1 * (LOW - CLOSE) / (CLOSE - HIGH) * (OPEN / CLOSE) ^ 5
  gtja172: gtja__adx
  gtja173: 3 * SMA(CLOSE, 13, 2) - 2 * SMA(SMA(CLOSE, 13, 2), 13, 2) + SMA(SMA(SMA(LOG(CLOSE), 13, 2), 13, 2), 13, 2)
  gtja174: "SMA(CLOSE > DELAY(CLOSE, 1) ? STD(CLOSE, 20) : 0, 20, 1)"
  gtja175: MEAN(MAX(MAX(HIGH - LOW, ABS(DELAY(CLOSE, 1) - HIGH)), ABS(DELAY(CLOSE, 1) - LOW)), 6)
  gtja176: CORR(RANK((CLOSE - TSMIN(LOW, 12)) / (TSMAX(HIGH, 12) - TSMIN(LOW, 12))), RANK(VOLUME), 6)
  gtja177: (20 - HIGHDAY(HIGH, 20)) / 20 * 100
  gtja178: (CLOSE - DELAY(CLOSE, 1)) / DELAY(CLOSE, 1) * VOLUME
  gtja179: RANK(CORR(VWAP, VOLUME, 4)) * RANK(CORR(RANK(LOW), RANK(MEAN(VOLUME, 50)), 12))
  # The report misplaces a bracket.
  gtja180: "MEAN(VOLUME, 20) < VOLUME ? -1 * TSRANK(ABS(DELTA(CLOSE, 7)), 60) * SIGN(DELTA(CLOSE, 7)) : -1 * VOLUME"
  # The report gives the last SUM no window.
  gtja181: >-
    SUM(RET - MEAN(RET, 20) - (BANCHMARKINDEXCLOSE - MEAN(BANCHMARKINDEXCLOSE, 20)) ^ 2, 20)
    / SUM((BANCHMARKINDEXCLOSE - MEAN(BANCHMARKINDEXCLOSE, 20)) ^ 3, 20)
  gtja182: >-
    COUNT(CLOSE > OPEN & BANCHMARKINDEXCLOSE > BANCHMARKINDEXOPEN
    || CLOSE < OPEN & BANCHMARKINDEXCLOSE < BANCHMARKINDEXOPEN, 20) / 20
  # The report gives SUMAC, MAX and MIN no window.
  gtja183: MAX(SUMAC(CLOSE - MEAN(CLOSE, 24), 24), 24) - MIN(SUMAC(CLOSE - MEAN(CLOSE, 24), 24), 24) / STD(CLOSE, 24)
  gtja184: RANK(CORR(DELAY(OPEN - CLOSE, 1), CLOSE, 200)) + RANK(OPEN - CLOSE)
  gtja185: RANK(-1 * (1 - OPEN / CLOSE) ^ 2)
  gtja186: (gtja__adx + DELAY(gtja__adx, 6)) / 2
  gtja187: "SUM(OPEN <= DELAY(OPEN, 1) ? 0 : MAX(HIGH - OPEN, OPEN - DELAY(OPEN, 1)), 20)"
  gtja188: (HIGH - LOW - SMA(HIGH - LOW, 11, 2)) / SMA(HIGH - LOW, 11, 2) * 100
  gtja189: MEAN(ABS(CLOSE - MEAN(CLOSE, 6)), 6)
  gtja190: >-
    LOG((COUNT(RET > gtja__growth - 1, 20) - 1) * SUMIF((RET - gtja__growth - 1) ^ 2, 20, RET < gtja__growth - 1)
    / (COUNT(RET < gtja__growth - 1, 20) * SUMIF((RET - (gtja__growth - 1)) ^ 2, 20, RET > gtja__growth - 1)))
  gtja191: CORR(MEAN(VOLUME, 20), LOW, 5) + (HIGH + LOW) / 2 - CLOSE
