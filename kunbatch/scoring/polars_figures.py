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


def _offsets(name: str) -> pl.Expr:
    """Return a column less the first value of its cross-section. For a constant series, that is exactly 0."""
    # Scaling by a power of two keeps the squares within float64's range, and loses no digit of a subnormal value.
    largest = pl.col(name).abs().max()
    scale = pl.when(largest > 2.0**300).then(2.0**-600).when(largest < 2.0**-300).then(2.0**600).otherwise(1.0)
    return pl.col(name) * scale.over("section") - (pl.col(name).first() * scale).over("section")


def _correlation(x_name: str, y_name: str) -> pl.Expr:
    """Return the Pearson correlation of two centred columns in a group, or null if it is too small or one is flat."""
    x, y = pl.col(x_name), pl.col(y_name)
    x_size, y_size = (x * x).sum().sqrt(), (y * y).sum().sqrt()
    is_defined = (pl.len() >= MIN_CORRELATED) & (x_size > 0) & (y_size > 0)
    return pl.when(is_defined).then(((x * y).sum() / (x_size * y_size)).clip(-1, 1))


def _centred(pairs: pl.DataFrame) -> pl.DataFrame:
    """Return each series less the mean of its cross-section."""
    series = pl.exclude("section")
    return pairs.with_columns(series - series.mean().over("section"))


def plain_ics(members: pl.DataFrame, count: int) -> NDArray[np.float64]:
    """Return only the IC of each of `count` cross-sections, which spares ranking them."""
    pairs = members.drop_nulls(["x", "y"]).select("section", _offsets("x"), _offsets("y"))
    by_section = _centred(pairs).group_by("section").agg(ic=_correlation("x", "y"))
    ics = np.full(count, np.nan)
    ics[by_section["section"].to_numpy()] = by_section["ic"].to_numpy()
    return ics


def ic_figures(members: pl.DataFrame, count: int) -> NDArray[np.float64]:
    """Return the figures of `count` cross-sections as [Figure, cross-section]."""
    # Each step is stored as columns. Nested in one aggregation, polars would compute it again for each use.
    pairs = members.drop_nulls(["x", "y"]).select(
        "section", _offsets("x"), _offsets("y"), pl.col("x", "y").rank().over("section").name.suffix("_rank")
    )
    centred = _centred(pairs)
    by_section = centred.group_by("section").agg(
        ic=_correlation("x", "y"), rank_ic=_correlation("x_rank", "y_rank"), with_both=pl.len()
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
