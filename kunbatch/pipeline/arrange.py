"""Lays out each chunk of a stream for the engine: as a full grid if the market is dense, and otherwise in bands.

In a sparse market, a symbol's rows are computed only as far as its last bar. By default its rows go on through gaps,
where series such as `fill(close, 0)` have values. So when the symbol returns, its lane starts with the rows that it has
missed. They have no bars, and so depend on nothing but the symbol's own state and the calendar. If the formulas look
back only n rows, the lane starts afresh n rows before the bar instead, as a warm-up does.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, fields, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Band, Chunk
from kunbatch.codegen import layout
from kunbatch.codegen.interface import TILE
from kunbatch.data.read.reader import Reader
from kunbatch.ir.analysis import ALL_ROWS
from kunbatch.pipeline.chunking import BandLimit
from kunbatch.runtime.engine import Snapshot

Numbers = NDArray[np.int64]

# A market is sparse if less than this share of its [time, symbol] grid has bars. With a fifth, bands were measured
# to be no faster if the symbols are short-lived, and a third slower if the gaps are scattered.
SPARSE_SHARE = 1 / 8
# A band takes the lanes that are longer than this share of its longest lane.
_BAND_SHARE = 2 / 3
# Absent symbols are brought forward by at least this many rows at a time, as each step moves their whole state.
_LEAST_CATCH_UP_ROWS = 64
# A bar's index takes the low bits of the key by which the bars are sorted, and its symbol takes the high bits.
_BAR_BITS = 32


def is_sparse(reader: Reader, rows: range) -> bool:
    """Return whether these calendar rows have so few bars that they are better laid out in bands."""
    grid = reader.grid
    return has_few_bars(int(grid.bar_counts[rows.start : rows.stop].sum()), len(rows), len(grid.symbols))


def has_few_bars(bars: int, rows: int, symbols: int) -> bool:
    """Return whether a market with these numbers of bars, calendar rows and symbols is sparse."""
    # No band is narrower than a tile.
    return symbols > TILE and bars < SPARSE_SHARE * rows * symbols


def fits_full_grids(reader: Reader, rows: range, resume: Snapshot | None) -> bool:
    """Return whether a stream over these calendar rows should be laid out in full grids.

    A full grid starts all its lanes on one calendar row, so it cannot continue from a state in which some lag behind.
    """
    if is_sparse(reader, rows):
        return False
    if not resume or reader.skips_gaps:
        return True
    first_rows = reader.grid.first_rows
    has_all_symbols = len(resume.symbols) == np.count_nonzero(first_rows < rows.start)
    return bool(has_all_symbols and (first_rows[resume.symbols] + resume.history == rows.start).all())


def in_full_grids(
    chunks: Generator[Chunk, None, None], symbols: int, resume: Snapshot | None
) -> Generator[Chunk, None, None]:
    """Yield each of a stream's chunks with its full grid. `chunks` is closed at the end."""
    depths = np.zeros(symbols, np.int64)
    if resume:
        depths[resume.symbols] = resume.depths
    with closing(chunks):
        for chunk in chunks:
            band = chunk.full_grid(depths)
            depths = band.depths_after
            yield replace(chunk, arranged=(band,))


@dataclass(frozen=True)
class _Lanes:
    """A chunk's lanes, in the order of their symbols and then of time. Band describes the fields that it shares."""

    symbols: Numbers
    history: Numbers
    depths: Numbers
    own_rows: Numbers
    anchors: Numbers
    is_continued: NDArray[np.bool_]
    # The number of each lane's rows, including look-ahead.
    lengths: Numbers

    def only(self, chosen: Numbers) -> _Lanes:
        """Return the lanes with these indices."""
        return _Lanes(*(getattr(self, field.name)[chosen] for field in fields(self)))


@dataclass(frozen=True)
class _PlacedBars:
    """A chunk's bars, sorted by lane and then by time."""

    # Per bar: its index in the chunk's columns, and its row in its lane.
    bars: Numbers
    rows: Numbers
    # The position at which each lane's bars start, followed by the number of bars.
    bounds: Numbers

    @classmethod
    def none(cls, lanes: int) -> _PlacedBars:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.zeros(lanes + 1, np.int64))


def _group_into_bands(lanes: _Lanes) -> list[Numbers]:
    """Return the indices of each band's lanes.

    Lanes that start afresh are kept apart from the others, because their long windows need no look-back rows.
    """
    groups = []
    for members in (np.flatnonzero(lanes.depths), np.flatnonzero(lanes.depths == 0)):
        longest_first = members[np.argsort(-lanes.lengths[members], kind="stable")]
        negated_lengths = -lanes.lengths[longest_first]
        start = 0
        while start < len(members):
            similar = int(negated_lengths.searchsorted(math.floor(negated_lengths[start] * _BAND_SHARE), "right"))
            # Shorter lanes fill the band's last tile, which is computed anyway.
            stop = start + layout.padded(similar - start)
            group = np.sort(longest_first[start:stop])
            # The kernels are faster on a tile whose lanes start on the same row.
            groups.append(group[np.argsort(lanes.anchors[group], kind="stable")])
            start = stop
    return groups


def _make_band(lanes: _Lanes, placed: _PlacedBars, group: Numbers) -> Band:
    """Return the band of the lanes with these indices."""
    starts = placed.bounds[group]
    counts = placed.bounds[group + 1] - starts
    positions = (starts - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())
    own = lanes.only(group)
    return Band(
        rows=int(own.lengths.max()),
        symbols=own.symbols,
        history=own.history,
        depths=own.depths,
        own_rows=own.own_rows,
        anchors=own.anchors,
        is_continued=own.is_continued,
        bars=placed.bars[positions],
        cells=placed.rows[positions] * len(group) + np.arange(len(group)).repeat(counts),
    )


class BandArranger:
    """Lays out the consecutive chunks of a sparse stream in bands. It tracks how far each symbol has been computed."""

    def __init__(
        self, first_rows: Numbers, look_back: int, look_ahead: int, resume: Snapshot | None = None, *, skips_gaps: bool
    ) -> None:
        """`first_rows` holds the calendar row of each symbol's first bar, and is read only once the symbol has a bar.

        `look_back` and `look_ahead` are the numbers of earlier and later calendar rows that any result can depend on.
        """
        self._first_rows = first_rows
        self._skips_gaps = skips_gaps
        self._look_ahead = look_ahead
        self._look_back = look_back
        # For each symbol, the fields `history` and `depths` of a lane that continues from its state.
        self._history = np.zeros(len(self._first_rows), np.int64)
        self._depths = np.zeros(len(self._first_rows), np.int64)
        # The symbols that have a state which will expire.
        self._expiring: Numbers = np.empty(0, np.int64)
        if resume:
            self._note_states(resume.symbols, resume.history, resume.depths)

    @classmethod
    def for_reader(cls, reader: Reader, look_back: int, resume: Snapshot | None = None) -> BandArranger:
        """Return an arranger for the chunks of a reader."""
        return cls(reader.grid.first_rows, look_back, reader.look_ahead, resume, skips_gaps=reader.skips_gaps)

    def arrange(self, chunks: Generator[Chunk, None, None], limit: BandLimit) -> Generator[Chunk, None, None]:
        """Yield the chunks with their bands, and split those whose bands would exceed the limit. Close `chunks`."""
        with closing(chunks):
            for chunk in chunks:
                yield from self._within_limit(chunk, limit)

    def arrange_whole(self, chunk: Chunk) -> Chunk:
        """Return the next chunk with its bands, whatever their size."""
        lanes, placed = self._find_lanes(chunk)
        return self._advance(chunk, lanes, placed, _group_into_bands(lanes))

    def preview(self, chunk: Chunk) -> Chunk:
        """Return a chunk with the bands that it would have as the next one, without counting it as computed."""
        lanes, placed = self._find_lanes(chunk)
        return replace(chunk, arranged=tuple(_make_band(lanes, placed, group) for group in _group_into_bands(lanes)))

    def _within_limit(self, chunk: Chunk, limit: BandLimit) -> Iterator[Chunk]:
        lanes, placed = self._find_lanes(chunk)
        groups = _group_into_bands(lanes)
        size = sum(
            layout.padded(len(group)) * (int(lanes.lengths[group].max()) + limit.cells_per_lane) for group in groups
        )
        parts = min(math.ceil(size / limit.cells), chunk.rows // limit.least_rows)
        if size > limit.cells and self._rows_behind(chunk, lanes).any():
            yield from self._catch_up(chunk, lanes, limit)
            yield from self._within_limit(chunk, limit)
        elif parts > 1:
            del lanes, placed, groups
            for start, stop in pairwise(chunk.start + chunk.rows * part // parts for part in range(parts + 1)):
                yield from self._within_limit(chunk.part(range(start, stop), self._look_ahead), limit)
        else:
            yield self._advance(chunk, lanes, placed, groups)

    def _find_lanes(self, chunk: Chunk) -> tuple[_Lanes, _PlacedBars]:
        """Return the lanes that computing a chunk's bars requires, and the place of each bar in them."""
        # Sorting plain integers is several times as fast as a stable argsort.
        keys = np.sort(chunk.symbol_of_each_bar() << _BAR_BITS | np.arange(len(chunk.cells)))
        symbols = keys >> _BAR_BITS
        bars = keys & ((1 << _BAR_BITS) - 1)
        starts_lane = np.ones(len(bars) + 1, bool)
        starts_lane[1:-1] = symbols[1:] != symbols[:-1]
        if self._skips_gaps:
            return self._lanes_of_bars(chunk, symbols, bars, np.flatnonzero(starts_lane))
        rows = chunk.all_bars.row_of_each_bar()[bars]
        # After a gap that no formula can see across, the symbol starts another lane.
        starts_lane[1:-1] |= np.diff(rows) > self._look_back + self._look_ahead + 1
        return self._lanes_of_calendar_rows(chunk, symbols, bars, rows, np.flatnonzero(starts_lane))

    def _lanes_of_bars(
        self, chunk: Chunk, symbols: Numbers, bars: Numbers, bounds: Numbers
    ) -> tuple[_Lanes, _PlacedBars]:
        """Return the lanes for `gaps: skip`. `bars` are sorted by lane, and `bounds` divides them into the lanes."""
        starts = bounds[:-1]
        lengths = np.diff(bounds)
        own_rows = _own_bar_counts(chunk, bars, bounds)
        history = self._history[symbols[starts]]
        is_continued = (own_rows > 0) & (self._look_back > 0)
        lanes = _Lanes(symbols[starts], history, history, own_rows, history, is_continued, lengths)
        return lanes, _PlacedBars(bars, np.arange(len(bars)) - starts.repeat(lengths), bounds)

    def _lanes_of_calendar_rows(
        self, chunk: Chunk, symbols: Numbers, bars: Numbers, rows: Numbers, bounds: Numbers
    ) -> tuple[_Lanes, _PlacedBars]:
        """Return the lanes for rows that go on through gaps. `rows` holds the calendar row of each of `bars`."""
        starts = bounds[:-1]
        symbols = symbols[starts]
        first_rows = self._first_rows[symbols]

        # A lane continues from its symbol's state if that takes fewer rows than a warm-up.
        warm_up_starts = np.maximum(rows[starts] - self._look_back, first_rows)
        next_rows = first_rows + self._history[symbols]
        continues = (self._depths[symbols] > 0) & (next_rows > warm_up_starts)
        anchors = np.where(continues, next_rows, warm_up_starts)

        # Its own rows end with its last bar before the look-ahead. lead() may read further rows, even if they are gaps.
        own_bars = _own_bar_counts(chunk, bars, bounds)
        own_stops = np.where(own_bars > 0, rows[starts + own_bars - 1] + 1, anchors)
        stops = np.minimum(rows[bounds[1:] - 1] + 1 + self._look_ahead, chunk.start + chunk.all_rows)
        lanes = _Lanes(
            symbols=symbols,
            history=anchors - first_rows,
            depths=self._depths[symbols] * continues,
            own_rows=own_stops - anchors,
            anchors=anchors,
            is_continued=(own_bars > 0) & self._is_needed_after(chunk, own_stops),
            lengths=stops - anchors,
        )
        return lanes, _PlacedBars(bars, rows - anchors.repeat(np.diff(bounds)), bounds)

    def _is_needed_after(self, chunk: Chunk, next_rows: Numbers) -> NDArray[np.bool_]:
        """Return whether a bar after this chunk may continue from each state. `next_rows` are where the states end."""
        return next_rows > chunk.start + chunk.rows - self._look_back

    def _rows_behind(self, chunk: Chunk, lanes: _Lanes) -> Numbers:
        """Return the number of each lane's first rows that do not depend on any of the chunk's bars."""
        if self._skips_gaps:
            return np.zeros_like(lanes.anchors)
        return np.maximum(0, chunk.start - self._look_ahead - lanes.anchors)

    def _catch_up(self, chunk: Chunk, lanes: _Lanes, limit: BandLimit) -> Iterator[Chunk]:
        """Yield chunks without bars, which compute the rows by which these lanes start before a chunk."""
        empty = chunk.part(range(chunk.start, chunk.start), 0)
        behind = self._rows_behind(chunk, lanes)
        extra_cells = self._look_ahead + limit.cells_per_lane
        # Lanes that are about as far behind go together, so that little of their band is padding.
        waiting = np.argsort(-behind, kind="stable")[: np.count_nonzero(behind)]
        while len(waiting):
            most_rows = int(behind[waiting[0]])
            step = min(most_rows, max(_LEAST_CATCH_UP_ROWS, limit.cells // TILE - extra_cells))
            count = max(1, limit.cells // (step + extra_cells) // TILE) * TILE
            group = lanes.only(waiting[:count])
            remaining = behind[waiting[:count]]
            waiting = waiting[count:]
            while len(remaining):
                own_rows = np.minimum(remaining, step)
                group = replace(
                    group,
                    own_rows=own_rows,
                    is_continued=np.ones(len(own_rows), bool),
                    lengths=own_rows + self._look_ahead,
                )
                yield self._advance(empty, group, _PlacedBars.none(len(own_rows)), _group_into_bands(group))
                unfinished = np.flatnonzero(remaining > step)
                remaining = remaining[unfinished] - step
                group = group.only(unfinished)
                group = replace(
                    group, history=group.history + step, depths=group.depths + step, anchors=group.anchors + step
                )

    def _advance(self, chunk: Chunk, lanes: _Lanes, placed: _PlacedBars, groups: list[Numbers]) -> Chunk:
        """Return a chunk with a band for each group of lanes, and note how far they take their symbols."""
        continued = lanes.only(np.flatnonzero(lanes.is_continued))
        own_rows = continued.own_rows
        self._note_states(continued.symbols, continued.history + own_rows, continued.depths + own_rows)
        bands = tuple(_make_band(lanes, placed, group) for group in groups)
        if not chunk.rows:
            return replace(chunk, arranged=bands)
        is_needed = self._is_needed_after(chunk, self._first_rows[self._expiring] + self._history[self._expiring])
        expired = self._expiring[~is_needed]
        self._expiring = self._expiring[is_needed]
        self._depths[expired] = 0
        return replace(chunk, arranged=bands, expired=expired)

    def _note_states(self, symbols: Numbers, history: Numbers, depths: Numbers) -> None:
        if self._look_back < ALL_ROWS:
            self._expiring = np.append(self._expiring, symbols[self._depths[symbols] == 0])
        self._history[symbols] = history
        self._depths[symbols] = depths


def _own_bar_counts(chunk: Chunk, bars: Numbers, bounds: Numbers) -> Numbers:
    """Return the number of each lane's bars that come before the chunk's look-ahead."""
    if not chunk.look_ahead:
        return np.diff(bounds)
    return np.add.reduceat(bars < chunk.bars, bounds[:-1], dtype=np.int64)
