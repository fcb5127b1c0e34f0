"""The protocol of a scorer that takes stored factors chunk by chunk, and the data that goes in and out of it.

It computes the figures of `Scorer` with the same code, and adds the quantiles, the turnover and the portfolios.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from kunbatch.codegen.interface import QuantileFigure

Indices = NDArray[np.int64]
Numbers = NDArray[np.float64]
# The step of the first time that has members. A symbol that was never in a top quantile has the step 0, which must
# not pass for the step before this one.
FIRST_STEP = 2


class Trading(NamedTuple):
    """How to trade the factors."""

    # The index of the label that is one row's return.
    label: int
    # The number of times whose weights are averaged.
    hold: int


@dataclass(frozen=True)
class ScoringSpec:
    """What a scorer computes, and the size of its whole stream."""

    precision: str
    factors: int
    # With no label, the factors are only ranked.
    labels: int
    # The number of ways in which each time is split into cross-sections.
    views: int
    quantiles: int
    trading: Trading | None
    # The numbers of times and of symbols, and the most bars that one time has.
    times: int
    symbols: int
    widest: int

    @property
    def columns(self) -> int:
        return self.labels + self.factors

    @property
    def figures(self) -> int:
        """The number of figures for a factor and a label in one cross-section."""
        return QuantileFigure.FIRST_MEAN + self.quantiles

    @property
    def targets_words(self) -> int:
        """The size of the struct Targets of portfolio.h with all its members, in words of 8 bytes."""
        return 2 + self.widest

    @property
    def portfolio_words(self) -> int:
        """The size of the state of one factor's portfolio, in words of 8 bytes."""
        if not self.trading:
            return 0
        return 1 + 2 * self.symbols + min(self.trading.hold, self.times) * self.targets_words

    @property
    def state_bytes(self) -> int:
        """The bytes that each factor keeps from one chunk to the next."""
        return 4 * self.views * self.symbols + 8 * self.portfolio_words


class CrossSections(NamedTuple):
    """The members of a chunk, ordered so that its cross-sections lie end to end, in time order."""

    # Each member's bar in the chunk.
    bars: NDArray[np.int32]
    # The position at which each cross-section starts, followed by the number of members.
    bounds: NDArray[np.int32]
    # For each cross-section, a count of the times that have had members. Turnover compares consecutive steps.
    steps: NDArray[np.int32]


class StoredChunk(NamedTuple):
    """The bars of some consecutive times."""

    # The labels and then the factors, as [column, bar], in a buffer from `new_buffer`. A missing value is NaN.
    values: NDArray[np.floating]
    # The number of each bar's symbol.
    symbols: NDArray[np.int32]
    # Each time's first bar, followed by the number of bars.
    starts: NDArray[np.int32]
    # The cross-sections of each view. The first view is traded, and has a cross-section for every time.
    views: Sequence[CrossSections]
    # The cross-sections of the first view whose ranks are wanted.
    sampled: Sequence[int]


class ChunkFigures(NamedTuple):
    """The figures of all factors in one chunk."""

    # For each view: [factor, label, Figure or QuantileFigure, cross-section].
    views: Sequence[Numbers]
    # [factor, TradeFigure, time], or None if nothing is traded.
    trades: Numbers | None
    # For each sampled cross-section, the results of `rank` as [factor, member].
    ranks: Sequence[NDArray[np.floating]]


class StreamScorer(Protocol):
    """Scores the consecutive chunks of one stream, and keeps the top quantiles and the portfolios between them."""

    def new_buffer(self) -> NDArray[np.floating]:
        """Return host memory for the values of any one chunk."""

    def step(self, chunk: StoredChunk) -> ChunkFigures:
        """Score the next chunk. Its buffer may be filled again once this returns."""
