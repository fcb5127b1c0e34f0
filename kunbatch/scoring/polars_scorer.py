"""Scores factors in polars. It serves the polars engine, and is the reference for the kernels' scorer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kunbatch.chunk import Selection
from kunbatch.codegen.interface import MIN_CORRELATED, Figure
from kunbatch.ir.nodes import Node
from kunbatch.resident.protocol import MarketEvaluator
from kunbatch.scoring.scorer import PairCorrelations, Scorer, batch_capacity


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


class PolarsScorer(Scorer):
    """Takes each factor's values from an evaluator, and reduces them by cross-section."""

    def __init__(self, evaluator: MarketEvaluator, members: Selection, labels: int) -> None:
        self.capacity = batch_capacity(len(members.rows), labels)
        self._evaluator = evaluator
        self._members = members
        self._times = np.arange(len(members.rows)).repeat(np.diff(members.bounds))
        self._labels: dict[Node, pl.Series] = {}
        self._batch: list[NDArray[np.float64]] = []

    def compile(self, nodes: Sequence[Node]) -> None:
        self._evaluator.compile(nodes)

    def keep_labels(self, labels: Sequence[Node]) -> None:
        self._labels |= {label: self._values(label) for label in labels if label not in self._labels}

    def add(self, factor: Node, labels: Sequence[Node]) -> None:
        values = self._values(factor)
        self._batch += [self._figures(values, self._labels[label]) for label in labels]

    def collect(self) -> NDArray[np.float64]:
        figures = np.array(self._batch).reshape(len(self._batch), len(Figure), len(self._members.rows))
        self._batch = []
        return figures

    def correlations(self, left: Sequence[Node], right: Sequence[Node]) -> Iterator[PairCorrelations]:
        ranks = {factor: self._ranks(factor) for factor in dict.fromkeys([*left, *right])}
        pairs = combinations(range(len(left)), 2) if left is right else product(range(len(left)), range(len(right)))
        for first, second in pairs:
            yield first, second, self._figures(ranks[left[first]], ranks[right[second]])[Figure.IC]

    def _values(self, node: Node) -> pl.Series:
        return pl.Series(self._evaluator.values(node, self._members), nan_to_null=True).cast(pl.Float64)

    def _ranks(self, node: Node) -> pl.Series:
        members = pl.DataFrame({"time": self._times, "x": self._values(node)})
        return members.select(pl.col("x").rank().over("time")).to_series()

    def _figures(self, factor: pl.Series, label: pl.Series) -> NDArray[np.float64]:
        """Return the figures of one factor against one label, as [Figure, cross-section]."""
        x, y = pl.col("x"), pl.col("y")
        pairs = pl.DataFrame({"time": self._times, "x": factor, "y": label}).drop_nulls()
        by_time = pairs.group_by("time").agg(
            ic=_correlation(x, y), rank_ic=_correlation(x.rank(), y.rank()), with_both=pl.len()
        )
        count = len(self._members.rows)
        times = by_time["time"].to_numpy()
        figures = np.full((len(Figure), count), np.nan)
        figures[Figure.IC, times] = by_time["ic"].to_numpy()
        figures[Figure.RANK_IC, times] = by_time["rank_ic"].to_numpy()
        figures[Figure.WITH_FACTOR] = np.bincount(self._times, factor.is_not_null().to_numpy(), count)
        figures[Figure.WITH_BOTH] = np.bincount(times, by_time["with_both"].to_numpy(), count)
        return figures
