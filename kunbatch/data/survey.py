"""The input's grid: the calendar, the symbols, and the rows that each piece covers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.data.bundles import Bundle
from kunbatch.data.calendar import with_empty_days
from kunbatch.data.clock import zone_of
from kunbatch.data.files import Piece, cast
from kunbatch.data.inventory import Inventory, Span, bar_times, spans_of, time_types
from kunbatch.data.keys import Keys, common_time_type, name_time
from kunbatch.data.listing import Location
from kunbatch.data.source import Source
from kunbatch.data.spread import shares
from kunbatch.data.timeline import Timeline
from kunbatch.errors import UserError


@dataclass(frozen=True)
class Extent:
    rows: range
    in_time_order: bool


@dataclass(frozen=True)
class Survey(Timeline):
    # Sorted; a symbol's position here is its column in every panel.
    symbols: pa.Array
    first_rows: NDArray[np.int64]
    # The rows that have bars: all, but for the empty days of `input.calendar`.
    busy_rows: NDArray[np.int64]
    extents: Mapping[Piece, Extent]

    def last_busy_row(self, stop: int) -> int:
        """Before `stop`, or -1."""
        count = self.busy_rows.searchsorted(stop)
        return int(self.busy_rows[count - 1]) if count else -1

    def has_bars(self, rows: range) -> bool:
        return self.last_busy_row(rows.stop) >= rows.start

    def whole_days(self, rows: range, count: int) -> list[range]:
        """The rows in at most so many parts, each of which but the first starts a day."""
        starts = {max(rows.start, self.day_start(part[0])) for part in shares(rows, count)}
        return [range(*ends) for ends in pairwise([*sorted(starts), rows.stop])]

    def columns_of(self, symbols: pa.Array) -> NDArray[np.int64]:
        """Return each symbol's position, or -1. An integer matches its plain text, as in a folder permno=10001."""
        kind = pa.string() if pa.string() in (symbols.type, self.symbols.type) else pa.int64()
        kind = symbols.type if symbols.type == self.symbols.type else kind
        found = pc.index_in(cast(symbols, kind, safe=False), cast(self.symbols, kind, safe=False))
        return np.asarray((found.fill_null(-1) if found.null_count else found).to_numpy(), np.int64)

    def refuse_padded_symbols(self, symbols: pa.Array, file: Location) -> None:
        """Refuse a joined file whose symbols would match the bars' only without their leading zeros."""
        if (symbols.type == pa.string()) == (self.symbols.type == pa.string()):
            return
        texts, numbers = (symbols, self.symbols) if symbols.type == pa.string() else (self.symbols, symbols)
        padded = texts.filter(pc.match_substring_regex(texts, r"^0[0-9]+$"))
        if len(alike := padded.filter(pc.is_in(pc.utf8_ltrim(padded, "0"), numbers.cast(pa.string())))):
            text = alike[0].as_py()
            ours, theirs = (text, int(text)) if texts is symbols else (int(text), text)
            message = f"{file} has the symbol {ours!r}, and the bars have {theirs!r}"
            raise UserError(message, hint="they may or may not be one symbol: write both with one type")

    def cells_of(self, keys: Keys, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Each row's place in the flattened [time, symbol] grid, or -1. `rows` are those of the distinct times."""
        columns, nowhere = self.columns_of(keys.symbols), -(1 << 62)
        cells = np.where(rows >= 0, rows * len(self.symbols), nowhere).take(keys.time_codes)
        cells += np.where(columns >= 0, columns, nowhere).take(keys.symbol_codes)
        return np.asarray(np.maximum(cells, -1, out=cells))

    def name_cell(self, cell: int) -> tuple[str, str | int]:
        row, column = divmod(cell, len(self.symbols))
        return name_time(self.times, row), self.symbols[column].as_py()


def survey_source(source: Source, inventory: Inventory, valid_days: NDArray[np.datetime64] | None) -> Survey:
    spans, calendar, clock = spans_of(source.files, inventory.files), inventory.times, source.clock
    types = time_types(spans)
    timeline = Timeline(calendar, common_time_type(types), clock)
    if clock.picks_bars and not clock.settings.timezone.market and len(zones := set(map(zone_of, types))) > 1:
        message = f"the files of {source} have times in several zones: {', '.join(sorted(map(str, zones)))}"
        raise UserError(message, hint="name the market's with `input.timezone`")
    if not len(calendar):
        hint = "check `session`; and if the times are not the market's own, give `input.timezone`"
        raise UserError(f"no bar of {source} is inside `input.session`", hint=hint)
    if valid_days is not None:
        if len(off := np.flatnonzero(~np.isin(timeline.days, valid_days))):
            file = _file_with(calendar[off[0]], source, spans)
            message = f"{file} has a bar at {name_time(timeline.times, off[0])}, which is on no day of `input.calendar`"
            hint = (
                f"remove the bar, or add its day to the calendar, which goes from {valid_days[0]} to {valid_days[-1]}"
            )
            raise UserError(message, hint=hint)
        calendar = with_empty_days(timeline, valid_days)

    firsts, lasts = calendar.searchsorted([(span.first, span.last) for span in spans.values()]).T.tolist()
    extents = {
        piece: Extent(range(first, last + 1), span.in_time_order)
        for (piece, span), first, last in zip(spans.items(), firsts, lasts, strict=True)
        if span.first <= span.last
    }
    first_rows, busy_rows = (calendar.searchsorted(each) for each in (inventory.listings, inventory.times))
    return Survey(calendar, timeline.time_type, clock, inventory.symbols, first_rows, busy_rows, extents)


def _file_with(time: int, source: Source, spans: Mapping[Piece, Span]) -> Location:
    return next(
        piece.file.path
        for piece, span in spans.items()
        if span.first <= time <= span.last
        for keys, _ in source.read(Bundle([piece]))
        if time in bar_times(source, keys, piece.file.path)
    )
