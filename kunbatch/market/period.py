"""Finds the times of a period whose labels stay inside it, and lays their members out as a grid of times by symbols."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date

import numpy as np
from numpy.typing import NDArray

from kunbatch.errors import UserError
from kunbatch.market.rows import MarketRows
from kunbatch.scoring.labels import Label
from kunbatch.util.units import show_count


@dataclass(frozen=True)
class Period:
    """The times that are scored, and the symbols that are members on any of them."""

    # The index of each time's cross-section among those of the market's members, and its number of members.
    cross_sections: NDArray[np.int64]
    member_counts: NDArray[np.int32]
    # The numbers of the symbols, in order.
    symbols: NDArray[np.int64]

    def grid(self, market_rows: MarketRows, values: NDArray[np.floating]) -> NDArray[np.floating]:
        """Return the values of the market's members as [time, symbol], with 0 for a symbol that is not a member."""
        members = _members_of(market_rows, self.cross_sections)
        times = np.arange(len(self.cross_sections)).repeat(self.member_counts)
        columns = np.zeros(self.symbols[-1] + 1, np.int64)
        columns[self.symbols] = np.arange(len(self.symbols))
        grid = np.zeros((len(self.cross_sections), len(self.symbols)), values.dtype)
        grid[times, columns[market_rows.symbol_numbers(market_rows.members)[members]]] = values[members]
        return grid


def find_period(market_rows: MarketRows, label: Label, start: date | None, end: date | None) -> Period:
    """Return the times from `start` to `end` that have members, less those whose label reads a bar after `end`.

    Raise a UserError if no time is left, or if `end` is before the market's last day and the look-ahead is unknown.
    """
    rows = market_rows.between(start, end)
    cross_sections = market_rows.cross_sections_in(rows)
    if not label.look_ahead and rows.stop < market_rows.between(None, None).stop:
        hint = (
            "write the label with lead(); if a column y already looks 5 rows ahead, as y + 0 * is_missing(lead(y, 5))"
        )
        raise UserError(f"label {label.name!r} may reach past `end`: it {label.why_unknown}", hint=hint)
    cross_sections = cross_sections[market_rows.members.rows[cross_sections] + label.look_ahead < rows.stop]
    if not len(cross_sections):
        reason = f"label {label.name!r} looks {show_count(label.look_ahead, 'row')} ahead"
        raise UserError(f"the period has no time to score, as {reason}", hint="make it longer than that")
    symbols = market_rows.symbol_numbers(market_rows.members)[_members_of(market_rows, cross_sections)]
    return Period(cross_sections, market_rows.member_counts[cross_sections], np.flatnonzero(np.bincount(symbols)))


def _members_of(market_rows: MarketRows, cross_sections: NDArray[np.int64]) -> slice:
    """Return the positions of a period's members among all the market's members."""
    bounds = market_rows.members.bounds
    return slice(bounds[cross_sections[0]], bounds[cross_sections[-1] + 1])
