"""Scores factors in polars. It serves the polars engine, and is the reference for the kernels' scorer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kunbatch.chunk import Selection
from kunbatch.codegen.interface import Figure
from kunbatch.ir.nodes import Node
from kunbatch.resident.protocol import MarketEvaluator
from kunbatch.scoring.polars_figures import as_series, ic_figures, plain_ics
from kunbatch.scoring.scorer import PairCorrelations, Scorer, batch_capacity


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

    def correlate_values(self, x: Node, y: Node) -> NDArray[np.float64]:
        members = pl.DataFrame({"section": self._times, "x": self._values(x), "y": self._values(y)})
        return plain_ics(members, len(self._members.rows))

    def correlations(self, left: Sequence[Node], right: Sequence[Node]) -> Iterator[PairCorrelations]:
        ranks = {factor: self._ranks(factor) for factor in dict.fromkeys([*left, *right])}
        pairs = combinations(range(len(left)), 2) if left is right else product(range(len(left)), range(len(right)))
        for first, second in pairs:
            yield first, second, self._figures(ranks[left[first]], ranks[right[second]])[Figure.IC]

    def _values(self, node: Node) -> pl.Series:
        return as_series(self._evaluator.values(node, self._members))

    def _ranks(self, node: Node) -> pl.Series:
        members = pl.DataFrame({"time": self._times, "x": self._values(node)})
        return members.select(pl.col("x").rank().over("time")).to_series()

    def _figures(self, factor: pl.Series, label: pl.Series) -> NDArray[np.float64]:
        """Return the figures of one factor against one label, as [Figure, cross-section]."""
        members = pl.DataFrame({"section": self._times, "x": factor, "y": label})
        return ic_figures(members, len(self._members.rows))
