"""Computes a factor's figures in each cross-section: IC, rank IC, quantile means, spread, turnover and coverage.

No figure depends on the other factors, or on how the output was divided into batches.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kunbatch.codegen.interface import MIN_CORRELATED
from kunbatch.report.cross_sections import CrossSectionLayout
from kunbatch.report.ranks import Indices, Numbers, SortedColumn, segment_sums, sort_cross_sections

# The figures' names, which are also columns of daily.parquet. In an array of figures, these come first, followed by the
# mean label of each quantile.
FIGURES = ("ic", "rank_ic", "spread", "turnover", "coverage", "symbols", "label_mean")
# Values with a binary exponent within this limit can be squared and multiplied without overflow or underflow.
_SAFE_EXPONENT = 200


@dataclass(frozen=True)
class Label:
    """A label's values in one batch, sorted and ranked once for use with all factors."""

    # Each member's value, in the order of the layout.
    values: Numbers
    # Each member's centred rank. These ranks can be used only with a factor that has a value wherever the label has
    # one.
    ranks: Numbers
    sorted: SortedColumn


def prepare_label(column: NDArray[np.floating], layout: CrossSectionLayout) -> Label:
    """Sort and rank a label's column within each cross-section."""
    values = layout.gather(column)
    ordered = sort_cross_sections(values, layout.bounds)
    return Label(values.astype(np.float64), _ranks_by_position(ordered, len(values)), ordered)


def _ranks_by_position(ordered: SortedColumn, size: int) -> Numbers:
    """Return the centred ranks in the order of the unsorted column. The entries for missing values are arbitrary."""
    ranks = np.empty(size)
    ranks[ordered.positions] = ordered.centred_ranks()
    return ranks


def measure(
    factor: SortedColumn,
    labels: Sequence[Label],
    layout: CrossSectionLayout,
    quantiles: int,
    was_top: NDArray[np.bool_],
) -> tuple[Numbers, NDArray[np.bool_]]:
    """Return a factor's figures for one batch as [label, figure, cross-section], and a mask for the next batch.

    The mask marks the members that are in the top quantile at the batch's last time. Pass it as `was_top` with the next
    batch, which needs the mask for the turnover at its first time.
    """
    # Quantiles are assigned before rows without a label are dropped, because a trader cannot know in advance which
    # labels will be missing.
    edges = factor.quantile_edges(quantiles)
    cross_sections = np.arange(len(edges))
    # Ties can leave quantiles empty, so the bottom and the top are the lowest and highest quantiles with members.
    is_filled = np.diff(edges) > 0
    bottom = is_filled.argmax(axis=1)
    top = quantiles - 1 - is_filled[:, ::-1].argmax(axis=1)
    has_two_quantiles = is_filled.sum(axis=1) > 1
    top_starts = np.where(has_two_quantiles, edges[cross_sections, top], edges[:, -1])
    has_factor = np.zeros(len(layout.rows), bool)
    has_factor[factor.positions] = True

    figures = np.empty((len(labels), len(FIGURES) + quantiles, len(edges)))
    with np.errstate(all="ignore"):
        turnover, is_top = _turnover(factor, top_starts, layout, was_top)
        coverage = np.diff(factor.bounds) / np.diff(layout.bounds)
        for label_figures, label in zip(figures, labels, strict=True):
            ic, rank_ic, totals, counts = _against_label(factor, has_factor, edges, label)
            means = totals / counts
            symbols = counts.sum(axis=1)
            label_mean = totals.sum(axis=1) / symbols
            spread = np.where(has_two_quantiles, means[cross_sections, top] - means[cross_sections, bottom], np.nan)
            label_figures[:] = ic, rank_ic, spread, turnover, coverage, symbols, label_mean, *means.T
    figures[np.isinf(figures)] = np.nan
    return figures, is_top[-layout.members_at_last_time :].copy()


def _against_label(
    factor: SortedColumn, has_factor: NDArray[np.bool_], edges: Indices, label: Label
) -> tuple[Numbers, Numbers, Numbers, Indices]:
    """Return the IC, the rank IC, and the sum and the count of the labels in each quantile.

    All four use only the members that have both a factor value and a label.
    """
    label_values = label.values.take(factor.positions)
    paired = np.flatnonzero(np.isfinite(label_values))
    if len(paired) < len(label_values):
        factor = factor.subset(paired)
        label_values = label_values.take(paired)
        edges = paired.searchsorted(edges)
    sorted_label = label.sorted
    label_ranks = label.ranks
    if len(label_values) < len(sorted_label.positions):
        # Some members have a label but no factor value, so the label is ranked again without them.
        sorted_label = sorted_label.subset(np.flatnonzero(has_factor.take(sorted_label.positions)))
        label_ranks = _ranks_by_position(sorted_label, len(has_factor))

    bounds = factor.bounds
    factor_min, factor_max = factor.extremes()
    label_min, label_max = sorted_label.extremes()
    is_defined = (np.diff(bounds) >= MIN_CORRELATED) & (factor_min < factor_max) & (label_min < label_max)
    ic = _correlation(
        _centred(factor.values, bounds, factor_min, factor_max),
        _centred(label_values, bounds, label_min, label_max),
        bounds,
    )
    rank_ic = _correlation(factor.centred_ranks(), label_ranks.take(factor.positions), bounds)
    quantile_bounds = np.append(edges[:, :-1], len(label_values))
    totals = segment_sums(label_values, quantile_bounds).reshape(len(edges), -1)
    return np.where(is_defined, ic, np.nan), np.where(is_defined, rank_ic, np.nan), totals, np.diff(edges)


def _centred(values: Numbers, bounds: Indices, minima: Numbers, maxima: Numbers) -> Numbers:
    """Return the values minus the mean of their cross-section. Huge or tiny values are rescaled first."""
    counts = np.diff(bounds)
    _, exponents = np.frexp(np.maximum(-minima, maxima))
    if (np.abs(exponents) > _SAFE_EXPONENT).any():
        # Rescaling keeps the squares from overflowing or underflowing. Scaling by a power of two is exact.
        values = np.ldexp(values, (-exponents).repeat(counts))
    means = (segment_sums(values, bounds) / counts).repeat(counts)
    return np.subtract(values, means, out=means)


def _correlation(x: Numbers, y: Numbers, bounds: Indices) -> Numbers:
    """Return the Pearson correlation of two centred arrays in each cross-section. Both arrays are overwritten."""
    products = segment_sums(x * y, bounds)
    x_squares = segment_sums(np.square(x, out=x), bounds)
    y_squares = segment_sums(np.square(y, out=y), bounds)
    return np.clip(products / np.sqrt(x_squares * y_squares), -1, 1)


def _turnover(
    factor: SortedColumn, top_starts: Indices, layout: CrossSectionLayout, was_top: NDArray[np.bool_]
) -> tuple[Numbers, NDArray[np.bool_]]:
    """Return each cross-section's turnover, and a mask of the members that are in a top quantile.

    Turnover is the share of the top quantile's symbols that were not in any top quantile at the previous time. Each top
    quantile runs from its index in `top_starts` to the end of its cross-section. The returned mask consists of
    `was_top`, followed by this batch's members.
    """
    counts = factor.bounds[1:] - top_starts
    bounds = np.append(0, counts.cumsum())
    top_positions = factor.positions.take(np.arange(bounds[-1]) + (top_starts - bounds[:-1]).repeat(counts))
    # The extra last entry stays False. A symbol that was absent has a previous position of -1, and reads that entry.
    is_top = np.zeros(len(was_top) + len(layout.rows) + 1, bool)
    is_top[: len(was_top)] = was_top
    is_top[top_positions + len(was_top)] = True
    is_new = ~is_top.take(layout.previous_positions.take(top_positions))
    share = segment_sums(is_new, bounds) / counts

    # Turnover is undefined if the previous time had no top quantile.
    _, times = np.unique(layout.times, return_inverse=True)
    previous_had_top = np.append(was_top.any(), np.bincount(times, counts) > 0)
    return np.where(previous_had_top[times], share, np.nan), is_top[:-1]
