"""`kunbatch.AlphaGenCalculator`: the calculator that AlphaGen's pools and scripts call, on a `Market`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsFloat, TypeAlias

from kunbatch.api.arguments import LogReporter, to_date
from kunbatch.api.market import Market, call_in_turn
from kunbatch.errors import UserError

if TYPE_CHECKING:
    import numpy as np
    import polars as pl
    from numpy.typing import NDArray

    from kunbatch.market.alphagen_scores import Alpha
    from kunbatch.market.open_market import OpenMarket

    # Builds a series to score, once it is the calculator's turn on the market.
    Build: TypeAlias = Callable[[OpenMarket], Alpha]
    Floats: TypeAlias = NDArray[np.floating[Any]]


class _Data(NamedTuple):
    """The sizes that AlphaGen's scripts read from a calculator's `data`."""

    n_days: int
    n_stocks: int


class AlphaGenCalculator:
    """Scores AlphaGen's expressions on a market, with the methods and the conventions of AlphaGen's calculators.

    An expression is any object whose `str` is a formula in the alphagen syntax. The members of a pool stay in the
    market's cache, so they are not computed again for each candidate. Where AlphaGen returns a tensor, this returns a
    NumPy array.
    """

    def __init__(
        self,
        market: Market,
        label: str,
        *,
        start: date | str | None = None,
        end: date | str | None = None,
        strict: bool = True,
    ) -> None:
        """Choose the label and the period. Any number of calculators may share one market.

        Args:
            market: An open market, with any syntax. Its universe and its `post` apply.
            label: The name of one of the market's labels.
            start: The first day to score, such as "2015-01-01". Windows still read earlier bars.
            end: The last day whose bars may be read. A time whose label would read a later bar is not scored.
            strict: Raise a UserError for an expression that is invalid or looks ahead. If this is false, its results
                are NaN, and a warning goes to the logger `kunbatch`.

        Raises:
            UserError: The market is closed or has no such label, or there is no time to score.
        """
        import polars as pl

        from kunbatch.market.alphagen_scores import AlphaGenScores

        if not isinstance(market, Market):
            raise TypeError(f"the first argument is a kunbatch.Market, not {type(market).__name__}")
        if not isinstance(label, str):
            raise TypeError(f"a label is named by text, such as 'forward_5', not {type(label).__name__}")
        self._market = market
        self._is_strict = strict
        first, last = to_date(start), to_date(end)
        self._scores = call_in_turn(market, lambda opened: AlphaGenScores(opened, label, first, last))
        period = self._scores.period
        rows = call_in_turn(market, lambda opened: opened.rows)
        # The times that are scored, and the symbols that are members on any of them. They label the arrays' axes.
        self.times: pl.Series = pl.Series(rows.times_at(rows.members.rows[period.cross_sections]))
        self.symbols: pl.Series = pl.Series(rows.symbols_at(period.symbols))
        self.n_days: int = len(self.times)
        self.data = _Data(self.n_days, len(self.symbols))

    def calc_single_IC_ret(self, expr: object) -> float:
        """Return an expression's mean IC against the label."""
        return float(self.calc_single_IC_ret_daily(expr).mean())

    def calc_single_IC_ret_daily(self, expr: object) -> Floats:
        """Return an expression's IC against the label at each time."""
        return self._ics(self._single(expr), self._label)

    def calc_single_rIC_ret(self, expr: object) -> float:
        """Return an expression's mean rank IC against the label."""
        return float(self._rank_ics(self._single(expr)).mean())

    def calc_single_all_ret(self, expr: object) -> tuple[float, float]:
        """Return an expression's mean IC and mean rank IC against the label."""
        return self.calc_single_IC_ret(expr), self.calc_single_rIC_ret(expr)

    def calc_mutual_IC(self, expr1: object, expr2: object) -> float:
        """Return the mean IC between two expressions."""
        return float(self.calc_mutual_IC_daily(expr1, expr2).mean())

    def calc_mutual_IC_daily(self, expr1: object, expr2: object) -> Floats:
        """Return the IC between two expressions at each time."""
        return self._ics(self._single(expr1), self._single(expr2))

    def calc_pool_IC_ret(self, exprs: Iterable[object], weights: Iterable[SupportsFloat]) -> float:
        """Return the mean IC of the weighted sum of the expressions' z-scores."""
        return float(self._ics(self._pool(exprs, weights), self._label).mean())

    def calc_pool_rIC_ret(self, exprs: Iterable[object], weights: Iterable[SupportsFloat]) -> float:
        """Return the mean rank IC of the weighted sum of the expressions' z-scores."""
        return float(self._rank_ics(self._pool(exprs, weights)).mean())

    def calc_pool_all_ret(self, exprs: Iterable[object], weights: Iterable[SupportsFloat]) -> tuple[float, float]:
        """Return a pool's mean IC and mean rank IC."""
        ic, _, rank_ic, _ = self.calc_pool_all_ret_with_ir(exprs, weights)
        return ic, rank_ic

    def calc_pool_all_ret_with_ir(
        self, exprs: Iterable[object], weights: Iterable[SupportsFloat]
    ) -> tuple[float, float, float, float]:
        """Return a pool's mean IC, that mean over the ICs' deviation (ddof 1), and the same two for the rank IC."""
        pool = self._pool(exprs, weights)
        return *_mean_and_ratio(self._ics(pool, self._label)), *_mean_and_ratio(self._rank_ics(pool))

    def evaluate_alpha(self, expr: object) -> Floats:
        """Return an expression's z-scores as [time, symbol], with 0 for a missing value."""
        return self._grid(self._single(expr))

    def make_ensemble_alpha(self, exprs: Iterable[object], weights: Iterable[SupportsFloat]) -> Floats:
        """Return the weighted sum of the expressions' z-scores as [time, symbol]."""
        return self._grid(self._pool(exprs, weights))

    @property
    def target(self) -> Floats:
        """The label's z-scores as [time, symbol], with 0 for a missing value."""
        return self._grid(self._label)

    def _label(self, _: OpenMarket) -> Alpha:
        return self._scores.label

    def _single(self, expr: object) -> Build:
        return partial(self._scores.alpha, expression=str(expr))

    def _pool(self, exprs: Iterable[object], weights: Iterable[SupportsFloat]) -> Build:
        if isinstance(exprs, str):
            raise TypeError("a pool is a list of expressions, not one text")
        expressions = [str(expr) for expr in exprs]
        numbers = [float(weight) for weight in weights]
        if len(numbers) != len(expressions):
            hint = "give one weight for each expression"
            raise UserError(f"the pool's size is {len(expressions)}, and that of its weights {len(numbers)}", hint=hint)
        if not all(map(math.isfinite, numbers)):
            raise UserError("a weight of the pool is NaN or infinite", hint="look for a member whose IC is NaN")
        return partial(self._scores.pool, expressions=expressions, weights=numbers)

    def _ics(self, x: Build, y: Build) -> Floats:
        return self._compute(lambda market: self._scores.ics(market, x(market), y(market)), (self.n_days,))

    def _rank_ics(self, x: Build) -> Floats:
        scores = self._scores
        return self._compute(lambda market: scores.rank_ics(market, x(market), scores.label), (self.n_days,))

    def _grid(self, x: Build) -> Floats:
        return self._compute(lambda market: self._scores.grid(market, x(market)), self.data)

    def _compute(self, work: Callable[[OpenMarket], Floats], shape: tuple[int, ...]) -> Floats:
        """Return the result of `work`. If an expression is invalid, raise its error, or return NaN in this shape."""
        import numpy as np

        def attempt(market: OpenMarket) -> Floats:
            try:
                return work(market)
            except UserError as error:
                if self._is_strict:
                    raise
                LogReporter().warn(str(error))
                return np.full(shape, np.nan)

        return call_in_turn(self._market, attempt)


def _mean_and_ratio(ics: Floats) -> tuple[float, float]:
    """Return the mean of the ICs, and that mean over their deviation, which is NaN if they do not vary."""
    mean = float(ics.mean())
    deviation = float(ics.std(ddof=1)) if len(ics) > 1 else 0
    return mean, mean / deviation if deviation else math.nan
