"""A factor's figures in each cross-section. None depends on the other sections of the slab, or on other factors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kunbatch.report.cross_sections import CrossSectionLayout
from kunbatch.report.ranks import Numbers, Places, SortedColumn, sort_sections, sums

# Two symbols correlate perfectly, whatever they do.
MIN_SYMBOLS = 3
# As daily.parquet names them. Each quantile's mean label follows.
FIGURES = ("ic", "rank_ic", "spread", "turnover", "coverage", "symbols", "label_mean")
_SAFE_EXPONENT = 200


@dataclass(frozen=True)
class Label:
    # Both by place; the ranks are for a factor that is present wherever the label is.
    values: Numbers
    ranks: Numbers
    sorted: SortedColumn


def prepare_label(column: NDArray[np.floating], sections: CrossSectionLayout) -> Label:
    ordered = sort_sections(values := sections.of(column), sections.bounds)
    return Label(values.astype(np.float64), _ranks_by_place(ordered, len(values)), ordered)


def _ranks_by_place(ordered: SortedColumn, size: int) -> Numbers:
    ranks = np.empty(size)
    ranks[ordered.places] = ordered.ranks()
    return ranks


def measure(
    factor: SortedColumn,
    labels: Sequence[Label],
    sections: CrossSectionLayout,
    quantiles: int,
    was_top: NDArray[np.bool_],
) -> tuple[Numbers, NDArray[np.bool_]]:
    """[label, figure, section]; and of the last time's members, which are in the top quantile, for the next slab."""
    # Quantiles are cut before any label is looked at, as they would be on the day.
    edges = factor.quantile_edges(quantiles)
    is_filled = np.diff(edges) > 0
    bottom, top = is_filled.argmax(axis=1), quantiles - 1 - is_filled[:, ::-1].argmax(axis=1)
    has_two, each = is_filled.sum(axis=1) > 1, np.arange(len(edges))
    is_present = np.zeros(len(sections.rows), bool)
    is_present[factor.places] = True

    figures = np.empty((len(labels), len(FIGURES) + quantiles, len(edges)))
    with np.errstate(all="ignore"):
        turnover, is_top = _turnover(factor, np.where(has_two, edges[each, top], edges[:, -1]), sections, was_top)
        coverage = np.diff(factor.bounds) / np.diff(sections.bounds)
        for own, label in zip(figures, labels, strict=True):
            ic, rank_ic, totals, counts = _against(factor, is_present, edges, label)
            means, symbols = totals / counts, counts.sum(axis=1)
            spread = np.where(has_two, means[each, top] - means[each, bottom], np.nan)
            own[:] = ic, rank_ic, spread, turnover, coverage, symbols, totals.sum(axis=1) / symbols, *means.T
    figures[np.isinf(figures)] = np.nan
    return figures, is_top[-sections.last :].copy()


def _against(
    factor: SortedColumn, is_present: NDArray[np.bool_], edges: Places, label: Label
) -> tuple[Numbers, Numbers, Numbers, Places]:
    """Both correlations, over the members that have both values; and each quantile's sum and count of labels."""
    y, theirs, their_ranks = label.values.take(factor.places), label.sorted, label.ranks
    if len(paired := np.flatnonzero(np.isfinite(y))) < len(y):
        factor, y, edges = factor.among(paired), y.take(paired), paired.searchsorted(edges)
    if len(y) < len(theirs.places):
        theirs = theirs.among(np.flatnonzero(is_present.take(theirs.places)))
        their_ranks = _ranks_by_place(theirs, len(is_present))

    bounds, (x_low, x_high), (y_low, y_high) = factor.bounds, factor.ends(), theirs.ends()
    is_defined = (np.diff(bounds) >= MIN_SYMBOLS) & (x_low < x_high) & (y_low < y_high)
    ic = _correlation(_deviations(factor.values, bounds, x_low, x_high), _deviations(y, bounds, y_low, y_high), bounds)
    rank_ic = _correlation(factor.ranks(), their_ranks.take(factor.places), bounds)
    totals = sums(y, np.append(edges[:, :-1], len(y))).reshape(len(edges), -1)
    return np.where(is_defined, ic, np.nan), np.where(is_defined, rank_ic, np.nan), totals, np.diff(edges)


def _deviations(values: Numbers, bounds: Places, low: Numbers, high: Numbers) -> Numbers:
    counts, (_, exponents) = np.diff(bounds), np.frexp(np.maximum(-low, high))
    if (np.abs(exponents) > _SAFE_EXPONENT).any():
        # So that no square overflows or vanishes. A power of two changes no digit.
        values = np.ldexp(values, (-exponents).repeat(counts))
    means = (sums(values, bounds) / counts).repeat(counts)
    return np.subtract(values, means, out=means)


def _correlation(x: Numbers, y: Numbers, bounds: Places) -> Numbers:
    """Of centred values, which it overwrites."""
    together = sums(x * y, bounds)
    return np.clip(together / np.sqrt(sums(np.square(x, out=x), bounds) * sums(np.square(y, out=y), bounds)), -1, 1)


def _turnover(
    factor: SortedColumn, starts: Places, sections: CrossSectionLayout, was_top: NDArray[np.bool_]
) -> tuple[Numbers, NDArray[np.bool_]]:
    """The share of each top quantile, from its start on, that was in none at the time before. Also who is in one."""
    counts = factor.bounds[1:] - starts
    bounds = np.append(0, counts.cumsum())
    places = factor.places.take(np.arange(bounds[-1]) + (starts - bounds[:-1]).repeat(counts))
    # The one after the members is for those who were absent.
    is_top = np.zeros(len(was_top) + len(sections.rows) + 1, bool)
    is_top[: len(was_top)], is_top[places + len(was_top)] = was_top, True
    share = sums(~is_top.take(sections.earlier.take(places)), bounds) / counts

    times = np.unique(sections.times, return_inverse=True)[1]
    had_a_top = np.append(was_top.any(), np.bincount(times, counts) > 0)
    return np.where(had_a_top[times], share, np.nan), is_top[:-1]
