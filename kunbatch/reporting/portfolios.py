"""Checks that a label can be traded, and turns a factor's trades into returns after costs and their summary."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kunbatch.codegen.interface import TradeFigure
from kunbatch.data.keys.convert import iso_time
from kunbatch.data.keys.time_axis import TimeAxis
from kunbatch.errors import UserError
from kunbatch.ir.analysis import ALL_ROWS
from kunbatch.reporting.results import Portfolio, Trade
from kunbatch.reporting.scores import mean_of, mean_over_deviation
from kunbatch.scoring.labels import Label, rows_spanned
from kunbatch.scoring.stream_scorer import Indices, Numbers
from kunbatch.util.json_values import finite_or_none

_BASIS_POINTS = 10_000
_DAYS_PER_YEAR = 365.25


class Returns(NamedTuple):
    """A portfolio's figures at each written time. They are NaN at the times at which no member has the label.

    The fields are columns of daily.parquet.
    """

    gross: Numbers
    net: Numbers
    traded: Numbers


def refuse_long_label(label: Label) -> None:
    """Refuse a label that spans several rows, or may do so. Trading it would earn each row's return many times."""
    if label.stored_label:
        message = f"--trade needs a label that is one row's return, and {label.name!r} {label.why_unknown}"
        raise UserError(message, hint="write the label's formula in this config, with lead(), so that it is checked")
    rows = rows_spanned(label.node)
    if rows > 1:
        span = f"{rows:,} rows" if rows < ALL_ROWS else "all earlier rows"
        message = f"--trade needs a label that is one row's return, and {label.name!r} spans {span}"
        hint = "add a label such as 'lead(close, 2) / lead(close, 1) - 1'; to keep positions for longer, use --hold"
        raise UserError(message, hint=hint)


def refuse_skipped_times(timeline: TimeAxis, calendar_rows: Indices) -> None:
    """Refuse an output that leaves out times, because what a position earns and costs at those times is unknown."""
    skips = np.flatnonzero(np.diff(calendar_rows) > 1)
    if len(skips):
        before, after = (iso_time(timeline.times, int(time)) for time in (skips[0], skips[0] + 1))
        message = f"--trade needs every time, and the output leaves out those between {before} and {after}"
        hint = "write an output without `output.where` and `output.every`; for daily bars, use `input.resample`"
        raise UserError(message, hint=hint)


def times_per_year(timeline: TimeAxis) -> float | None:
    """Return how many times a year of this data has, or None if the data covers only one day."""
    days = np.unique(timeline.days).astype(np.int64)
    if len(days) < 2:
        return None
    days_per_year = (len(days) - 1) / int(days[-1] - days[0]) * _DAYS_PER_YEAR
    return len(timeline.days) / len(days) * days_per_year


def returns_of(trades: Numbers, has_label: NDArray[np.bool_], trade: Trade) -> Returns:
    """Return a portfolio's returns, given its [TradeFigure, time] and the times at which some member has the label."""
    gross, traded = np.where(has_label, trades[[TradeFigure.GROSS, TradeFigure.TRADED]], np.nan)
    return Returns(gross, gross - traded * (trade.cost_bps / _BASIS_POINTS), traded)


def summarise_portfolio(factor: str, returns: Returns, trades: Numbers, trade: Trade) -> Portfolio:
    """Return the summary of a portfolio's returns over the times that have them."""
    is_counted = ~np.isnan(returns.traded)
    gross, net, traded = (figure[is_counted] for figure in returns)
    invested, unlabelled = trades[[TradeFigure.INVESTED, TradeFigure.UNLABELLED]][:, is_counted].sum(axis=1)

    def sharpe(values: Numbers) -> float | None:
        ratio = mean_over_deviation(values)
        return None if ratio is None or trade.times_per_year is None else ratio * math.sqrt(trade.times_per_year)

    with np.errstate(all="ignore"):
        total = np.append(0, net.cumsum())
        return Portfolio(
            factor=factor,
            gross=mean_of(gross),
            net=mean_of(net),
            traded=mean_of(traded),
            sharpe=sharpe(gross),
            net_sharpe=sharpe(net),
            drawdown=finite_or_none(float((np.maximum.accumulate(total) - total).max())) if len(net) else None,
            break_even_bps=finite_or_none(float(gross.sum() / traded.sum() * _BASIS_POINTS)),
            unlabelled=finite_or_none(float(unlabelled / invested)),
        )


def best_first(portfolio: Portfolio) -> float:
    """Return a sort key that puts the highest net Sharpe ratio first, and a portfolio without one last."""
    return math.inf if portfolio.net_sharpe is None else -portfolio.net_sharpe
