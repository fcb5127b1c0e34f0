"""Tests whether a mean IC differs from 0, allowing for overlapping labels and for the number of factors tried."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

# Bartlett weights shrink the autocovariances that overlapping labels cause. For a slow-moving factor, a lag equal to
# the label's look-ahead captures only 2/3 of the variance. Twice that lag captures at least 5/6 of it.
_LAG_PER_LOOKAHEAD = 2
_CAPTURED_VARIANCE = 5 / 6
# The two-sided 5% critical value of t, as a polynomial in the ratio of the lag to the sample's length. It comes from
# Kiefer and Vogelsang (2005).
_FIXED_B = (1.96, 2.9694, 0.4160, -0.5324)
# _FIXED_B assumes that autocorrelation dies out over a small part of the sample. Without this extra square, 11% of
# slow-moving factors that are pure noise test as significant when the sample is four times as long as the label's
# look-ahead.
_EXTRA_SQUARE = 8
# The constant in the rule of Andrews (1991) for the lag of Bartlett weights.
_ANDREWS = 1.1447
_MIN_TIMES = 10
_NORMAL_CRITICAL = 1.96
FALSE_DISCOVERY_RATE = 0.05


def lag_for(rows: NDArray[np.int64], lookahead: int) -> int:
    """Return the default Newey-West lag, which is twice the labels' overlap, and at least 2.

    The overlap is the largest number of later ICs that fall within one label's look-ahead. `rows` are the calendar rows
    that have an IC. If they have gaps, the overlap is less than the look-ahead.
    """
    # The usual case is quick to tell: no label overlaps more ICs than it has rows, and unbroken rows have that many.
    if 0 < lookahead < len(rows) and rows[lookahead] - rows[0] == lookahead:
        return _LAG_PER_LOOKAHEAD * lookahead
    overlapped = rows.searchsorted(rows + lookahead, "right") - np.arange(1, len(rows) + 1)
    return _LAG_PER_LOOKAHEAD * int(overlapped.max(initial=1))


def estimated_lag(series: NDArray[np.float64]) -> int:
    """Return a Newey-West lag, of at least 2, for the ICs against a label whose look-ahead is unknown.

    The more the labels overlap, the more consecutive ICs correlate. Andrews (1991) gives the lag for that correlation.
    """
    if not len(series) or series.min() == series.max():
        return _LAG_PER_LOOKAHEAD
    deviations = series - series.mean()
    correlation = max(0, (deviations[1:] * deviations[:-1]).sum() / np.square(deviations).sum())
    persistence = 2 * correlation / (1 - correlation**2)
    return max(_LAG_PER_LOOKAHEAD, int(_ANDREWS * math.cbrt(len(series) * persistence**2)))


def standard_error(series: NDArray[np.float64], lag: int) -> float:
    """Return the Newey-West standard error of the series' mean, or NaN if the series is too short for the lag."""
    if len(series) < max(_MIN_TIMES, 2 * lag):
        return math.nan
    # Sum the values in every window, square each sum, and add up the squares. This applies the Bartlett weight to each
    # product of two values, in one pass.
    padding = np.zeros(lag + 1)
    totals = np.concatenate([padding, series - series.sum() / len(series), padding[1:]]).cumsum()
    window_sums = totals[lag + 1 :] - totals[: -lag - 1]
    return math.sqrt(np.square(window_sums).sum() / (lag + 1)) / len(series)


def t_statistic(series: NDArray[np.float64], lag: int) -> float:
    """Return the series' mean divided by its standard error. That is infinite for a constant other than 0."""
    error = standard_error(series, lag)
    if math.isnan(error):
        return math.nan
    mean = float(series.sum()) / len(series)
    return mean / error if error else mean * math.inf


def critical_t(lag: int, times: int) -> float:
    """Return the two-sided 5% critical value of the t-statistic, for this lag and number of ICs."""
    ratio = (lag + 1) / max(1, times)
    fixed_b = sum(coefficient * ratio**power for power, coefficient in enumerate(_FIXED_B))
    return (fixed_b + _EXTRA_SQUARE * ratio**2) / math.sqrt(_CAPTURED_VARIANCE)


def p_value(t: float, lag: int, times: int) -> float:
    """Return the two-sided p-value of a t-statistic under the normal distribution.

    The statistic is first rescaled, so that a value equal to `critical_t` has a p-value of 5%.
    """
    return math.erfc(_NORMAL_CRITICAL * abs(t) / critical_t(lag, times) / math.sqrt(2))


def q_values(p_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the adjusted p-values of Benjamini and Hochberg (1995). A NaN does not count as a test, and stays NaN."""
    tested = np.flatnonzero(~np.isnan(p_values))
    largest_first = tested[np.argsort(-p_values[tested])]
    ranks = np.arange(len(tested), 0, -1)
    adjusted = np.full(len(p_values), np.nan)
    adjusted[largest_first] = np.minimum.accumulate(p_values[largest_first] * len(tested) / ranks)
    return adjusted
