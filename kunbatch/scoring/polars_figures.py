"""Computes the figures of cross-sections in polars. This is the reference for score.h and quantiles.h.

Each function takes a frame of members, with the number of each one's cross-section in `section`, the factor in `x`
and the label in `y`. A missing value is null.
"""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kunbatch.codegen.interface import MIN_CORRELATED, Figure, QuantileFigure


def as_series(values: NDArray[np.floating]) -> pl.Series:
    """Return values in float64, with null in place of NaN."""
    return pl.Series(values, nan_to_null=True).cast(pl.Float64)


def _correlation(x: pl.Expr, y: pl.Expr) -> pl.Expr:
    """Return the Pearson correlation within a group, or null if the group is too small or a series is constant."""

    def centred(series: pl.Expr) -> pl.Expr:
        # Scaling by a power of two keeps the squares within float64's range, and loses no digit of a subnormal value.
        largest = series.abs().max()
        scale = pl.when(largest > 2.0**300).then(2.0**-600).when(largest < 2.0**-300).then(2.0**600).otherwise(1.0)
        offsets = series * scale - series.first() * scale
        return offsets - offsets.mean()

    a, b = centred(x), centred(y)
    is_defined = (pl.len() >= MIN_CORRELATED) & (x.min() < x.max()) & (y.min() < y.max())
    return pl.when(is_defined).then(((a * b).sum() / ((a * a).sum().sqrt() * (b * b).sum().sqrt())).clip(-1, 1))


def ic_figures(members: pl.DataFrame, count: int) -> NDArray[np.float64]:
    """Return the figures of `count` cross-sections as [Figure, cross-section]."""
    x, y = pl.col("x"), pl.col("y")
    pairs = members.drop_nulls(["x", "y"])
    by_section = pairs.group_by("section").agg(
        ic=_correlation(x, y), rank_ic=_correlation(x.rank(), y.rank()), with_both=pl.len()
    )
    sections = by_section["section"].to_numpy()
    figures = np.full((len(Figure), count), np.nan)
    figures[Figure.IC, sections] = by_section["ic"].to_numpy()
    figures[Figure.RANK_IC, sections] = by_section["rank_ic"].to_numpy()
    figures[Figure.WITH_FACTOR] = np.bincount(
        members["section"].to_numpy(), members["x"].is_not_null().to_numpy(), count
    )
    figures[Figure.WITH_BOTH] = np.bincount(sections, by_section["with_both"].to_numpy(), count)
    return figures


def with_quantiles(members: pl.DataFrame, quantiles: int) -> pl.DataFrame:
    """Add each member's `twice_rank`, the number `ranked` in its cross-section, and its `quantile`, counted from 0."""
    x = pl.col("x")
    ranked = members.with_columns(
        twice_rank=(2 * x.rank().over("section")).cast(pl.Int64), ranked=x.count().over("section").cast(pl.Int64)
    )
    return ranked.with_columns(quantile=(pl.col("twice_rank") * quantiles - 1) // (2 * pl.col("ranked")))


def add_quantile_figures(members: pl.DataFrame, figures: NDArray[np.float64]) -> None:
    """Fill in each QuantileFigure but NEW_SHARE, for members that `with_quantiles` has returned."""
    y, total, count = pl.col("y"), pl.col("total"), pl.col("count")
    by_quantile = members.drop_nulls("x").group_by("section", "quantile").agg(total=y.sum(), count=y.count())
    by_quantile = by_quantile.with_columns(mean=total / count).sort("section", "quantile")
    rows = QuantileFigure.FIRST_MEAN + by_quantile["quantile"].to_numpy()
    figures[rows, by_quantile["section"].to_numpy()] = by_quantile["mean"].to_numpy()

    has_two = pl.len() > 1
    by_section = by_quantile.group_by("section").agg(
        top_quantile=pl.when(has_two).then(pl.col("quantile").last()),
        spread=pl.when(has_two).then(pl.col("mean").last() - pl.col("mean").first()),
        label_mean=total.sum() / count.sum(),
    )
    for figure in (QuantileFigure.TOP_QUANTILE, QuantileFigure.SPREAD, QuantileFigure.LABEL_MEAN):
        figures[figure, by_section["section"].to_numpy()] = by_section[figure.name.lower()].to_numpy()
