"""Summarises a factor's ICs over time, and orders factors by their strength."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kunbatch.scoring.newey_west import estimated_lag, lag_for, p_value, t_statistic


class IcSummary(NamedTuple):
    """The means of a factor's ICs over the times that have one. A figure that is undefined is NaN."""

    times: int
    ic: float
    rank_ic: float
    # The Newey-West t-statistic of the rank IC, its lag, and its p-value.
    rank_ic_t: float
    lag: int
    p_value: float


def as_slice_if_unbroken(indices: NDArray[np.int64]) -> NDArray[np.int64] | slice:
    """Return ascending indices as a slice if they have no gap, because indexing with a slice copies nothing."""
    if len(indices) and indices[-1] - indices[0] == len(indices) - 1:
        return slice(indices[0], indices[-1] + 1)
    return indices


def summarise_ics(
    ic: NDArray[np.float64],
    rank_ic: NDArray[np.float64],
    rows: NDArray[np.int64],
    look_ahead: int,
    lag: int | None = None,
) -> IcSummary:
    """Summarise the ICs of cross-sections, which are NaN where they are undefined.

    `rows` holds each cross-section's calendar row. If `lag` is None, the label's `look_ahead` sets the lag. A
    `look_ahead` of 0 means that it is unknown, and the lag is then estimated from the rank ICs.
    """
    has_ic = as_slice_if_unbroken(np.flatnonzero(rank_ic == rank_ic))
    rank_ic = rank_ic[has_ic]
    times = len(rank_ic)
    if lag is None:
        lag = lag_for(rows[has_ic], look_ahead) if look_ahead else estimated_lag(rank_ic)
    if not times:
        return IcSummary(0, math.nan, math.nan, math.nan, lag, math.nan)
    mean_ic = float(ic[has_ic].sum()) / times
    mean_rank_ic = float(rank_ic.sum()) / times
    t = t_statistic(rank_ic, lag)
    return IcSummary(times, mean_ic, mean_rank_ic, t, lag, p_value(t, lag, times))


def strength_key(rank_ic_t: float, rank_ic: float) -> tuple[float, float]:
    """Return a sort key that puts the largest absolute t-statistic first, and breaks ties by the absolute rank IC.

    The sign is ignored, because a factor with a reliably negative IC is useful once it is negated.
    """

    def magnitude(value: float) -> float:
        return -1 if math.isnan(value) else abs(value)

    return -magnitude(rank_ic_t), -magnitude(rank_ic)
