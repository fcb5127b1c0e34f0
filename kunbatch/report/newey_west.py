"""Whether a mean IC differs from 0, when neighbouring labels overlap and many factors are tried."""

from __future__ import annotations

import math

import numpy as np

from kunbatch.report.ranks import Numbers, Places

# Bartlett's weights discount the very overlap that they are to allow for. Where a factor changes slowly, a lag of one
# reach finds only 2/3 of the variance, and a lag of two at least this much.
_REACHES, _FOUND_SHARE = 2, 5 / 6
# The two-sided 5% point of t, as a polynomial in the lag's share of the sample: Kiefer and Vogelsang (2005).
_FIXED_B = np.polynomial.Polynomial([1.96, 2.9694, 0.4160, -0.5324])
# That assumes a memory far shorter than the sample. Without this term, 11% of slow noise passes at 4 reaches of times.
_CRITICAL = _FIXED_B + np.polynomial.Polynomial([0, 0, 8])
_FEWEST_TIMES = 10
_NORMAL_CRITICAL = 1.96
# The false discovery rate.
LEVEL = 0.05


def lag_for(rows: Places, reach: int) -> int:
    """For ICs on these rows of the calendar, of which a label may span fewer than its reach."""
    spanned = rows.searchsorted(rows + reach, "right") - np.arange(1, len(rows) + 1)
    return _REACHES * int(spanned.max(initial=1))


def standard_error(series: Numbers, lag: int) -> float:
    """Newey and West's, of the mean. NaN if the series is too short for its lag."""
    if len(series) < max(_FEWEST_TIMES, 2 * lag):
        return math.nan
    # Summing the squares of every window's sum gives each product its Bartlett weight, in one pass.
    totals = np.pad(series - series.mean(), (lag + 1, lag)).cumsum()
    return math.sqrt(np.square(totals[lag + 1 :] - totals[: -lag - 1]).sum() / (lag + 1)) / len(series)


def critical_t(lag: int, times: int) -> float:
    return float(_CRITICAL((lag + 1) / max(1, times))) / math.sqrt(_FOUND_SHARE)


def p_value(t: float, lag: int, times: int) -> float:
    """Return the two-sided p-value of a t, scaled so that the critical t has 5%."""
    return math.erfc(_NORMAL_CRITICAL * abs(t) / critical_t(lag, times) / math.sqrt(2))


def q_values(p_values: Numbers) -> Numbers:
    """Return Benjamini and Hochberg's (1995) adjusted p-values. A NaN is no test, and stays NaN."""
    tested = np.flatnonzero(~np.isnan(p_values))
    largest_first = tested[np.argsort(-p_values[tested])]
    ranks = np.arange(len(tested), 0, -1)
    adjusted = np.full(len(p_values), np.nan)
    adjusted[largest_first] = np.minimum.accumulate(p_values[largest_first] * len(tested) / ranks)
    return adjusted
