"""Scores stored factors in polars. It serves the polars engine, and is the reference for the kernels."""

from __future__ import annotations

from collections import deque
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kunbatch.codegen.interface import Figure, QuantileFigure, TradeFigure
from kunbatch.scoring.polars_figures import add_quantile_figures, as_series, ic_figures, with_quantiles
from kunbatch.scoring.stream_scorer import (
    ChunkFigures,
    CrossSections,
    Numbers,
    ScoringSpec,
    StoredChunk,
    StreamScorer,
    Trading,
)


class _Turnover:
    """Follows one factor's top quantiles in one view."""

    def __init__(self) -> None:
        # The members of the top quantiles at the latest step that had any.
        self._last = pl.DataFrame(schema={"step": pl.Int32, "symbol": pl.Int32})

    def new_shares(self, members: pl.DataFrame, top_quantiles: Numbers) -> Numbers:
        """Return the figure NEW_SHARE of each cross-section."""
        tops = members.filter(members["quantile"] == as_series(top_quantiles).gather(members["section"]))
        known = pl.concat([self._last, tops.select("step", "symbol")])
        self._last = known.filter(pl.col("step") == pl.col("step").max())
        entered = tops.join(known.with_columns(pl.col("step") + 1), on=["step", "symbol"], how="anti")
        in_top, new = (
            np.bincount(rows["section"].to_numpy(), minlength=len(top_quantiles)) for rows in (tops, entered)
        )
        return np.asarray(new / np.where(in_top, in_top, np.nan))


class _Portfolios:
    """The weights that all the factors hold, time by time."""

    def __init__(self, spec: ScoringSpec, trading: Trading) -> None:
        self._trading = trading
        self._held = np.zeros((spec.factors, spec.symbols))
        # For each of the last times: its members' symbols, and their parts of the held weights as [factor, member].
        self._targets: deque[tuple[NDArray[np.int32], Numbers]] = deque()

    def trade(self, chunk: StoredChunk, ranks: Numbers) -> Numbers:
        """Return a chunk's figures as [factor, TradeFigure, time], given the ranks as [factor, member]."""
        members = chunk.views[0]
        figures = np.empty((len(ranks), len(TradeFigure), len(members.steps)))
        for time, (first, stop) in enumerate(pairwise(members.bounds)):
            change = self._next_change(chunk.symbols[members.bars[first:stop]], ranks[:, first:stop])
            self._held += change
            bars = slice(*chunk.starts[time : time + 2])
            labels = np.full(self._held.shape[1], np.nan)
            labels[chunk.symbols[bars]] = chunk.values[self._trading.label, bars]
            sizes = np.abs(self._held)
            figures[:, TradeFigure.GROSS, time] = (self._held * np.nan_to_num(labels)).sum(axis=1)
            figures[:, TradeFigure.TRADED, time] = np.abs(change).sum(axis=1)
            figures[:, TradeFigure.INVESTED, time] = sizes.sum(axis=1)
            figures[:, TradeFigure.UNLABELLED, time] = sizes[:, np.isnan(labels)].sum(axis=1)
        return figures

    def _next_change(self, symbols: NDArray[np.int32], ranks: Numbers) -> Numbers:
        """Return the change in the held weights that the next time's members and their ranks bring."""
        ranked = np.isfinite(ranks).sum(axis=1, keepdims=True)
        distances = np.nan_to_num(np.rint(2 * ranked * ranks) - (ranked + 1))
        totals = np.maximum(1, np.abs(distances).sum(axis=1, keepdims=True))
        # Multiples of 2^-52 add up exactly, so a position that is closed leaves no rounding error behind.
        weights = np.trunc(distances / totals / self._trading.hold * 2.0**52) * 2.0**-52
        change = np.zeros_like(self._held)
        change[:, symbols] = weights
        self._targets.append((symbols, weights))
        if len(self._targets) > self._trading.hold:
            oldest_symbols, oldest_weights = self._targets.popleft()
            change[:, oldest_symbols] -= oldest_weights
        return change


class PolarsStreamScorer(StreamScorer):
    """Reduces one factor at a time, by cross-section."""

    def __init__(self, spec: ScoringSpec, chunk_bars: int) -> None:
        self._spec = spec
        self._chunk_bars = chunk_bars
        self._turnovers = [[_Turnover() for _ in range(spec.factors)] for _ in range(spec.views)]
        self._portfolios = _Portfolios(spec, spec.trading) if spec.trading else None

    def new_buffer(self) -> NDArray[np.floating]:
        return np.empty((self._spec.columns, self._chunk_bars), self._spec.precision)

    def step(self, chunk: StoredChunk) -> ChunkFigures:
        scored = [self._score(chunk, *view) for view in zip(chunk.views, self._turnovers, strict=True)]
        _, ranks = scored[0]
        bounds = chunk.views[0].bounds
        return ChunkFigures(
            views=[figures for figures, _ in scored],
            trades=self._portfolios.trade(chunk, ranks) if self._portfolios else None,
            ranks=[ranks[:, bounds[sampled] : bounds[sampled + 1]] for sampled in chunk.sampled],
        )

    def _score(self, chunk: StoredChunk, view: CrossSections, turnovers: list[_Turnover]) -> tuple[Numbers, Numbers]:
        """Return a view's figures, and the results of `rank` as [factor, member]."""
        spec = self._spec
        count = len(view.steps)
        sections = np.arange(count).repeat(np.diff(view.bounds))
        keys = pl.DataFrame({"section": sections, "step": view.steps[sections], "symbol": chunk.symbols[view.bars]})
        labels = [as_series(values[view.bars]) for values in chunk.values[: spec.labels]]
        figures = np.full((spec.factors, spec.labels, spec.figures, count), np.nan)
        ranks = np.empty((spec.factors, len(view.bars)))
        for factor, values in enumerate(chunk.values[spec.labels :]):
            members = with_quantiles(keys.with_columns(x=as_series(values[view.bars])), spec.quantiles)
            ranks[factor] = (members["twice_rank"] / (2 * members["ranked"])).to_numpy()
            for label, own_figures in zip(labels, figures[factor], strict=True):
                labelled = members.with_columns(y=label)
                own_figures[: len(Figure)] = ic_figures(labelled, count)
                add_quantile_figures(labelled, own_figures)
            if labels:
                first = figures[factor, 0]
                first[QuantileFigure.NEW_SHARE] = turnovers[factor].new_shares(
                    members, first[QuantileFigure.TOP_QUANTILE]
                )
        return figures, ranks
