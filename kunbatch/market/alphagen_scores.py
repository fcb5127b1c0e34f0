"""Scores AlphaGen's expressions, and weighted sums of them, by AlphaGen's conventions.

Each expression and the label are turned into z-scores at each time, with 0 for a missing value. Those are ordinary
nodes, so the market's cache of terms keeps the members of a pool from being computed again.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from datetime import date
from functools import reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kunbatch import ops
from kunbatch.codegen.interface import MIN_CORRELATED, Figure
from kunbatch.config import Text
from kunbatch.errors import UserError
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node
from kunbatch.market.candidates import Candidate, Combination, simplified
from kunbatch.market.open_market import OpenMarket
from kunbatch.market.period import find_period
from kunbatch.ops import cross_section, pointwise
from kunbatch.ops.declare import ONE, ZERO
from kunbatch.ops.group_by import Groups
from kunbatch.scoring.polars_figures import as_series, ic_figures

_SYNTAX = "alphagen"
# The number of expressions whose graphs are remembered. It is several times the size of a large pool.
_MAX_GRAPHS = 512
# AlphaGen does not divide a covariance by a deviation below this, so the IC of such a series is about 0.
_FLAT_DEVIATION = 1e-3
# The number of cells that are ranked at once, which limits the memory that polars takes.
_RANKED_CELLS = 1 << 20


class Alpha(NamedTuple):
    """A series to score: the z-scores of one expression or of the label, or a weighted sum of z-scores."""

    values: Combination
    # The same series, but 0 at the times at which it counts as flat for the IC.
    unless_flat: Combination


class AlphaGenScores:
    """Scores against one label over one period. Each method takes the market, so that a closed one can be freed."""

    def __init__(self, market: OpenMarket, label_name: str, start: date | None, end: date | None) -> None:
        (label,) = market.labels([label_name])
        market.resolver.refuse_hidden_functions(_SYNTAX)
        self.period = find_period(market.rows, label, start, end)
        if not market.rows.members_share_their_times:
            message = "the last bars of a day have different times, so they have no z-scores in common"
            raise UserError(message, hint="remove `output.every`, or keep one time of the day with `output.where`")
        formulas = market.program.formulas
        conditions = [simplified(setting.node).root for setting in (formulas.where, formulas.universe) if setting]
        self._members = reduce(Groups.among, conditions, Groups())
        self.label = self._standardised(market, simplified(label.node).root)
        # The alphas of the latest expressions, with the least recently used one first.
        self._alphas: OrderedDict[str, Alpha] = OrderedDict()

    def alpha(self, market: OpenMarket, expression: str) -> Alpha:
        """Return an expression's z-scores. Raise a UserError if it is invalid or looks ahead."""
        if expression not in self._alphas:
            candidate = Candidate(expression, Text.from_option("expression", expression), syntax=_SYNTAX)
            self._alphas[expression] = self._standardised(market, market.resolve(candidate).root)
        self._alphas.move_to_end(expression)
        if len(self._alphas) > _MAX_GRAPHS:
            self._alphas.popitem(last=False)
        return self._alphas[expression]

    def pool(self, market: OpenMarket, expressions: Sequence[str], weights: Sequence[float]) -> Alpha:
        """Return the weighted sum of the expressions' z-scores."""
        if not expressions:
            return _alpha_of(ZERO)
        parts = [self.alpha(market, expression).values.root for expression in expressions]
        terms = [pointwise.multiply(part, _number(weight)) for part, weight in zip(parts, weights, strict=True)]
        totals = list(accumulate(terms, pointwise.add))
        total = totals[-1]
        squares = Groups().apply(cross_section.cs_sum, pointwise.multiply(total, total))
        is_flat = pointwise.less(squares, _number(_FLAT_DEVIATION**2 * len(self.period.symbols)))
        # Squares that overflow are missing, and far from flat.
        unless_flat = pointwise.where(pointwise.fill(is_flat, ZERO), ZERO, total)
        return Alpha(Combination(total, parts, totals), Combination(unless_flat, parts, totals))

    def grid(self, market: OpenMarket, alpha: Alpha) -> NDArray[np.floating]:
        """Return an alpha's values as [time, symbol]."""
        return self.period.grid(market.rows, market.member_values(alpha.values))

    def ics(self, market: OpenMarket, x: Alpha, y: Alpha) -> NDArray[np.float64]:
        """Return the IC at each time, or 0 where it is undefined.

        The symbols that are not members would add only zeros to series whose mean is 0, which changes no IC.
        """
        ics = market.correlate_values(x.unless_flat, y.unless_flat)
        return np.nan_to_num(ics[self.period.cross_sections])

    def rank_ics(self, market: OpenMarket, x: Alpha, y: Alpha) -> NDArray[np.float64]:
        """Return the rank IC at each time, or 0 where it is undefined.

        The zeros of the symbols that are not members do move the ranks. Those symbols have no bars for a kernel to
        rank, so this is done on the host.
        """
        x_grid, y_grid = self.grid(market, x), self.grid(market, y)
        step = max(1, _RANKED_CELLS // x_grid.shape[1])
        blocks = [slice(first, first + step) for first in range(0, len(x_grid), step)]
        ics = np.concatenate([_rank_ics(x_grid[block], y_grid[block]) for block in blocks])
        return np.where(self.period.member_counts < MIN_CORRELATED, 0, np.nan_to_num(ics))

    def _standardised(self, market: OpenMarket, x: Node) -> Alpha:
        """Return the z-scores (ddof 0) of a series among the members, with 0 for every bar that has none."""
        count = self._members.apply(cross_section.cs_count, x)
        to_ddof_0 = pointwise.sqrt(pointwise.divide(count, pointwise.subtract(count, ONE)))
        scores = pointwise.fill(pointwise.multiply(self._members.apply(cross_section.zscore, x), to_ddof_0), ZERO)
        market.compile(topological([scores]))
        return _alpha_of(scores)


def _alpha_of(node: Node) -> Alpha:
    series = Combination(node, [node], [node])
    return Alpha(series, series)


def _number(value: float) -> Node:
    return ops.constant(value=value)


def _rank_ics(x: NDArray[np.floating], y: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the rank correlation of each row of two grids."""
    times, symbols = x.shape
    cells = {"section": np.arange(times).repeat(symbols), "x": as_series(x.ravel()), "y": as_series(y.ravel())}
    return np.array(ic_figures(pl.DataFrame(cells), times)[Figure.RANK_IC])
