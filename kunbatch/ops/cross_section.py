"""Cross-section operators, which compare the symbols at one time. Their sums are float64 in either precision."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kunbatch.ops.declare import EQUAL, INTERNAL, Lag, Number, Share, Size, cross_section
from kunbatch.ops.views.cross_section import CrossSections, regress
from kunbatch.ops.views.error_bound import Estimate, as_correlation, only_where

if TYPE_CHECKING:
    from polars import Series

    from kunbatch.ops.declare import Calendar, Weight

# For a normal distribution, the standard deviation is this multiple of the median absolute deviation.
_MAD_TO_STD = 1.4826


def _average_rank(groups: CrossSections, x: Series) -> Series:
    return groups.select(lambda values: values.rank("average"), x)


def _standard_deviation(groups: CrossSections, x: Series) -> Series:
    return (groups.sum(groups.deviations(x) ** 2) / (groups.count - 1)).sqrt()


@cross_section("rank", ulps=0)
def rank(groups: CrossSections, x: Series) -> Estimate:
    """The rank of x in its group, divided by the number of members, so it is in (0, 1]. Ties get their average rank."""
    return Estimate(_average_rank(groups, x) / groups.count)


@cross_section("bucket", sorts=True, ulps=0)
def bucket(groups: CrossSections, x: Series, n: Size) -> Estimate:
    """The quantile bucket of x, from 1 to n: ceil(rank(x) * n), computed exactly. In a by= chain, it splits each group
    into n buckets, at that group's quantiles of x.
    """
    return Estimate((_average_rank(groups, x) * n / groups.count).ceil())


@cross_section("demean")
def demean(groups: CrossSections, x: Series, weight: Weight | None = None) -> Estimate:
    """x minus the mean of its group, which is weighted if a weight is given."""
    return Estimate(groups.deviations(x, weight), lambda: groups.range(x))


@cross_section("zscore", min_count=2)
def zscore(groups: CrossSections, x: Series, weight: Weight | None = None) -> Estimate:
    """x minus the mean of its group, divided by the group's standard deviation (ddof 1). A weight applies to the mean
    only. Missing if all members are equal.
    """
    deviation = _standard_deviation(groups, x)
    value = groups.deviations(x, weight) / deviation
    return Estimate(value, lambda: (1 + value.abs()) * groups.range(x) / deviation)


@cross_section("scale")
def scale(groups: CrossSections, x: Series, a: Number = 1) -> Estimate:
    """x, scaled so that the absolute values in its group sum to a."""
    value = x / groups.sum(x.abs()) * a
    return Estimate(value, value.abs)


def _check_quantile_order(lo: float, hi: float) -> str | None:
    return "lo is above hi" if lo > hi else None


@cross_section("winsorize", check_arguments=_check_quantile_order)
def winsorize(groups: CrossSections, x: Series, lo: Share, hi: Share) -> Estimate:
    """x, clipped to the range between the lo and hi quantiles of its group. The quantiles use linear interpolation."""
    value = x.clip(groups.quantile(x, lo), groups.quantile(x, hi))
    return Estimate(value, lambda: groups.around_quantile(x, lo) + groups.around_quantile(x, hi))


@cross_section("winsorize_mad")
def winsorize_mad(groups: CrossSections, x: Series, k: Number) -> Estimate:
    """x, clipped to its group's median plus or minus k * 1.4826 times the median absolute deviation."""
    median = groups.quantile(x, 0.5)
    limit = groups.quantile((x - median).abs(), 0.5) * (k * _MAD_TO_STD)
    return Estimate(x.clip(median - limit, median + limit), lambda: (1 + k) * groups.around_quantile(x, 0.5) + limit)


@cross_section("neutralize")
def neutralize(groups: CrossSections, y: Series, *x: Series, weight: Weight = EQUAL) -> Estimate:
    """The residual of a weighted least-squares regression of y on the series x. Each group has its own intercept, and
    all groups share the slopes. Collinear regressors are dropped. Without a weight, all members count equally.
    """
    return regress(groups, [y, *x], weight).residuals


@cross_section("cs_ols_beta", for_whole_group=True, fewest_repeats=1)
def cs_ols_beta(groups: CrossSections, y: Series, *x: Series, weight: Weight = EQUAL) -> Estimate:
    """The slope of x1 in the regression of neutralize, which all groups share. If y is a return and x1 an exposure,
    this is the factor's return. Missing if x1 is the same for all the members of each group.
    """
    return regress(groups, [y, *x], weight).first_slope


@cross_section("cs_count", min_count=0, ulps=0, for_whole_group=True)
def cs_count(groups: CrossSections, x: Series) -> Estimate:
    """The number of symbols in the group whose x is present. The count is 0, not missing, if there are none."""
    return Estimate(groups.count)


@cross_section("cs_sum", for_whole_group=True)
def cs_sum(groups: CrossSections, x: Series) -> Estimate:
    """The sum of x over the group."""
    return Estimate(groups.sum(x), lambda: groups.sum(x.abs()))


@cross_section("cs_mean", for_whole_group=True)
def cs_mean(groups: CrossSections, x: Series, weight: Weight = EQUAL) -> Estimate:
    """The mean of x over the group, weighted if a weight is given. If x is the same for all members, the mean is
    exactly that value.
    """
    base, shift = groups.centre(x, weight)
    return Estimate(base + shift, lambda: groups.range(only_where(x, weight != 0)))


@cross_section("cs_std", min_count=2, for_whole_group=True)
def cs_std(groups: CrossSections, x: Series) -> Estimate:
    """The standard deviation of x over the group (ddof 1)."""
    return Estimate(_standard_deviation(groups, x), lambda: groups.range(x))


@cross_section("cs_min", ulps=0, for_whole_group=True)
def cs_min(groups: CrossSections, x: Series) -> Estimate:
    """The smallest x in the group."""
    return Estimate(groups.min(x))


@cross_section("cs_max", ulps=0, for_whole_group=True)
def cs_max(groups: CrossSections, x: Series) -> Estimate:
    """The largest x in the group."""
    return Estimate(groups.max(x))


@cross_section("cs_quantile", for_whole_group=True)
def cs_quantile(groups: CrossSections, x: Series, q: Share) -> Estimate:
    """The quantile q of x over the group, with linear interpolation."""
    return Estimate(groups.quantile(x, q), lambda: groups.around_quantile(x, q))


@cross_section("cs_median", for_whole_group=True)
def cs_median(groups: CrossSections, x: Series) -> Estimate:
    """The median of x over the group."""
    return Estimate(groups.quantile(x, 0.5), lambda: groups.around_quantile(x, 0.5))


@cross_section("cs_corr", min_count=2, for_whole_group=True)
def cs_corr(groups: CrossSections, x: Series, y: Series) -> Estimate:
    """The Pearson correlation of x and y over the group, in [-1, 1]. Missing if x or y is the same for all members."""
    x_std, y_std = _standard_deviation(groups, x), _standard_deviation(groups, y)
    value = groups.sum(groups.deviations(x) * groups.deviations(y)) / (groups.count - 1) / x_std / y_std
    return Estimate(as_correlation(value, groups.count), lambda: groups.range(x) / x_std + groups.range(y) / y_std)


def _sorted_position(groups: CrossSections, x: Series, ties: str) -> Series:
    """Return each member's position, from 0, when the members at its time are sorted by group and then by x."""
    earlier_groups = groups.select(
        lambda group: group.rank("min"), groups.group.set(x.is_null(), None), over=groups.row
    )
    return earlier_groups + groups.select(lambda values: values.rank(ties), x) - 2


@cross_section("group_start", sorts=True, ulps=0, into=INTERNAL)
def split(groups: CrossSections, key: Series) -> Estimate:
    """The position of the first bar that has the same group and key as this bar.

    Positions count the bars at one time, sorted by group and then by key.
    """
    return Estimate(_sorted_position(groups, key, "min"))


@cross_section("group_place", sorts=True, ulps=0, into=INTERNAL)
def place(groups: CrossSections, key: Series) -> Estimate:
    """The position of this bar when the bars are sorted by group and then key. Ties are in symbol order."""
    return Estimate(_sorted_position(groups, key, "ordinal"))


@cross_section("among_first", sorts=True, ulps=0, into=INTERNAL)
def among_smallest(groups: CrossSections, x: Series, n: Size) -> Estimate:
    """1 for the n members of each group with the smallest x, else 0.

    In a tie, the symbol that sorts first is chosen.
    """
    return Estimate(groups.select(lambda values: values.rank("ordinal") <= n, x))


@cross_section("later_bar", min_count=0, ulps=0, for_whole_group=True, leads=True, into=INTERNAL, name="lead over bars")
def lead(groups: CrossSections, x: Series, symbol: Calendar, n: Lag) -> Estimate:
    """The value of x on the symbol's bar n calendar rows later.

    If the config sets `gaps: skip`, a symbol's rows differ from the calendar's rows, so this version replaces the usual
    lead().
    """
    bars = groups.row.to_frame("row").with_columns(symbol=groups.symbol)
    later = bars.with_columns(row=groups.row - n, x=x)
    return Estimate(bars.join(later, on=["row", "symbol"], how="left", maintain_order="left")["x"])
