"""Operators across the symbols of one time. Their sums are float64 in either precision."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kunbatch.ops.declare import EQUAL, INTERNAL, Lag, Number, Share, Size, section
from kunbatch.ops.views.cross_section import CrossSections, least_squares, matrix
from kunbatch.ops.views.error_bound import Estimate, as_correlation, only_where

if TYPE_CHECKING:
    from polars import Series

    from kunbatch.ops.declare import Calendar, Weight

# Makes a normal sample's median absolute deviation its standard deviation.
_MAD_TO_DEVIATION = 1.4826


def _average_rank(g: CrossSections, x: Series) -> Series:
    return g.select(lambda each: each.rank("average"), x)


def _deviation(g: CrossSections, x: Series) -> Series:
    return (g.sum(g.deviations(x) ** 2) / (g.count - 1)).sqrt()


@section("rank", sorts=True, ulps=0, shortcut="rank_by_counting")
def rank(g: CrossSections, x: Series) -> Estimate:
    """Average rank divided by the count: in (0, 1]."""
    return Estimate(_average_rank(g, x) / g.count)


@section("bucket", sorts=True, ulps=0)
def bucket(g: CrossSections, x: Series, n: Size) -> Estimate:
    """ceil(rank(x) * n) in exact arithmetic: from 1 to n. In a by= chain, splits each group by its own quantiles."""
    return Estimate((_average_rank(g, x) * n / g.count).ceil())


@section("demean", arrays=1)
def demean(g: CrossSections, x: Series) -> Estimate:
    """x less its group's mean."""
    return Estimate(g.deviations(x), lambda: g.range(x))


@section("zscore", fewest=2, arrays=2)
def zscore(g: CrossSections, x: Series) -> Estimate:
    """x less the mean, in deviations (ddof 1); missing when the group is flat."""
    deviation = _deviation(g, x)
    value = g.deviations(x) / deviation
    return Estimate(value, lambda: (1 + value.abs()) * g.range(x) / deviation)


@section("scale", arrays=1)
def scale(g: CrossSections, x: Series, a: Number = 1) -> Estimate:
    """x, scaled so that the absolute values sum to a."""
    value = x / g.sum(x.abs()) * a
    return Estimate(value, value.abs)


@section("winsorize", sorts=True, objection=lambda lo, hi: "lo is above hi" if lo > hi else None)
def winsorize(g: CrossSections, x: Series, lo: Share, hi: Share) -> Estimate:
    """x, clipped to those quantiles (linear interpolation)."""
    value = x.clip(g.quantile(x, lo), g.quantile(x, hi))
    return Estimate(value, lambda: g.around_quantile(x, lo) + g.around_quantile(x, hi))


@section("winsorize_mad", sorts=True, arrays=2)
def winsorize_mad(g: CrossSections, x: Series, k: Number) -> Estimate:
    """x, clipped to the median plus or minus k * 1.4826 median absolute deviations."""
    median = g.quantile(x, 0.5)
    reach = g.quantile((x - median).abs(), 0.5) * (k * _MAD_TO_DEVIATION)
    return Estimate(x.clip(median - reach, median + reach), lambda: (1 + k) * g.around_quantile(x, 0.5) + reach)


@section("neutralize", arrays=5)
def neutralize(g: CrossSections, y: Series, *x: Series, weight: Weight = EQUAL) -> Estimate:
    """Residual of one least-squares fit over all groups, with an intercept for each; collinear inputs are dropped."""
    columns = [y, *x]
    deviations = [g.deviations(each, weight) for each in columns]
    # The heaviest member, on which the sums are centred, is at most `count` mean deviations from the mean.
    slack = matrix([each.abs() + g.sum(each.abs() * weight) / g.sum(weight) * g.count for each in deviations])
    centred, levels = matrix(deviations), matrix(columns)
    weights, rows = weight.to_numpy(), g.row.to_numpy()

    value, error = np.full(len(y), np.nan), np.zeros(len(y))
    fitted = np.flatnonzero(np.isfinite(centred).all(axis=1) & (g.count >= g.needed).to_numpy())
    with np.errstate(all="ignore"):
        for bars in filter(len, np.split(fitted, np.flatnonzero(np.diff(rows[fitted])) + 1)):
            value[bars], error[bars] = least_squares(centred[bars], levels[bars], slack[bars], weights[bars], g.epsilon)
    return Estimate(type(y)(value), lambda: type(y)(error))


@section("cs_count", fewest=0, ulps=0, for_whole_group=True)
def cs_count(g: CrossSections, x: Series) -> Estimate:
    """How many members the group has; needs none."""
    return Estimate(g.count)


@section("cs_sum", arrays=1, for_whole_group=True)
def cs_sum(g: CrossSections, x: Series) -> Estimate:
    """The group's sum."""
    return Estimate(g.sum(x), lambda: g.sum(x.abs()))


@section("cs_mean", arrays=3, for_whole_group=True)
def cs_mean(g: CrossSections, x: Series, weight: Weight = EQUAL) -> Estimate:
    """The group's mean; exactly their value when all members are equal."""
    base, shift = g.centre(x, weight)
    return Estimate(base + shift, lambda: g.range(only_where(x, weight != 0)))


@section("cs_std", fewest=2, arrays=2, for_whole_group=True)
def cs_std(g: CrossSections, x: Series) -> Estimate:
    """The group's standard deviation (ddof 1)."""
    return Estimate(_deviation(g, x), lambda: g.range(x))


@section("cs_min", arrays=1, ulps=0, for_whole_group=True)
def cs_min(g: CrossSections, x: Series) -> Estimate:
    """The group's smallest."""
    return Estimate(g.min(x))


@section("cs_max", arrays=1, ulps=0, for_whole_group=True)
def cs_max(g: CrossSections, x: Series) -> Estimate:
    """The group's largest."""
    return Estimate(g.max(x))


@section("cs_quantile", sorts=True, for_whole_group=True)
def cs_quantile(g: CrossSections, x: Series, q: Share) -> Estimate:
    """The group's quantile q, with linear interpolation."""
    return Estimate(g.quantile(x, q), lambda: g.around_quantile(x, q))


@section("cs_quantile", sorts=True, for_whole_group=True)
def cs_median(g: CrossSections, x: Series) -> Estimate:
    """The group's median."""
    return Estimate(g.quantile(x, 0.5), lambda: g.around_quantile(x, 0.5))


@section("cs_corr", fewest=2, arrays=5, for_whole_group=True)
def cs_corr(g: CrossSections, x: Series, y: Series) -> Estimate:
    """The group's correlation, in [-1, 1]; missing when either side is flat."""
    a, b = _deviation(g, x), _deviation(g, y)
    value = g.sum(g.deviations(x) * g.deviations(y)) / (g.count - 1) / a / b
    return Estimate(as_correlation(value, g.count), lambda: g.range(x) / a + g.range(y) / b)


def _in_order(g: CrossSections, x: Series, ties: str) -> Series:
    """Each member's place among those of its time, from 0: by group, then by x."""
    earlier_groups = g.select(lambda group: group.rank("min"), g.group.set(x.is_null(), None), over=g.row)
    return earlier_groups + g.select(lambda each: each.rank(ties), x) - 2


@section("group_start", sorts=True, ulps=0, into=INTERNAL)
def split(g: CrossSections, key: Series) -> Estimate:
    """With the bars ordered by group and then key: where those with this bar's group and key start."""
    return Estimate(_in_order(g, key, "min"))


@section("group_place", sorts=True, ulps=0, into=INTERNAL)
def place(g: CrossSections, key: Series) -> Estimate:
    """Where this bar is in that order; equal ones go by symbol."""
    return Estimate(_in_order(g, key, "ordinal"))


@section("among_first", sorts=True, ulps=0, into=INTERNAL)
def among_smallest(g: CrossSections, x: Series, n: Size) -> Estimate:
    """1 for the n smallest of a group, else 0; ties go by symbol."""
    return Estimate(g.select(lambda each: each.rank("ordinal") <= n, x))


@section("later_bar", fewest=0, ulps=0, for_whole_group=True, leads=True, into=INTERNAL, name="lead over bars")
def lead(g: CrossSections, x: Series, symbol: Calendar, n: Lag) -> Estimate:
    """lead() where gaps are skipped, and so a symbol's rows are not the calendar's: x on its bar n times later."""
    bars = g.row.to_frame("row").with_columns(symbol=g.symbol)
    later = bars.with_columns(row=g.row - n, x=x)
    return Estimate(bars.join(later, on=["row", "symbol"], how="left", maintain_order="left")["x"])
