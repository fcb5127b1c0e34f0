"""Refuses input whose days are not clear, if the config depends on them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace

import numpy as np

from kunbatch.config.field_types import DAY, MINUTE
from kunbatch.data.dataset.time_meaning import refuse_unknown_zone
from kunbatch.data.keys.convert import as_times, name_time
from kunbatch.data.keys.zones import ZONE_STEP, Times, to_wall
from kunbatch.data.read.point_in_time import Visibility
from kunbatch.data.storage.file_batches import FileBatch
from kunbatch.errors import UserError
from kunbatch.ir.nodes import Kind, Op, topological
from kunbatch.ops import calendar
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.hash_input import read_chunks
from kunbatch.pipeline.options import Options
from kunbatch.pipeline.program import Program

_MONTHS = {calendar.month: "new_month()"}
_DAYS = {calendar.day: "new_day()", **_MONTHS}
_DAYS_LOOKED_AT = 3
# Less than a day, as clocks are put forward.
_ABOUT_A_DAY = 22 * 60 * MINUTE


def refuse_unclear_days(program: Program, dataset: Dataset, options: Options) -> None:
    grid = dataset.grid
    # With one time a day, a wrong zone moves each day's number but starts no other day.
    clocks = _MONTHS if grid.meaning.has_one_zone else {calendar.minute_of_day: "minute_of_day()", **_DAYS}
    if user := _user_of_days(program, dataset, clocks):
        refuse_unknown_zone(dataset.tables.bars, grid, grid.meaning, user)
    if grid.hours.has_nights and dataset.valid_days is None:
        _refuse_saturday_nights(program, dataset)
    if grid.is_intraday and not (grid.hours.picks_bars or program.config.input.intraday):
        _refuse_days_that_never_meet(program, dataset, options)
    if not program.config.input.timezone.market:
        for visibility in dataset.visibilities:
            _refuse_joined_local_midnights(visibility)


def _user_of_days(program: Program, dataset: Dataset, clocks: Mapping[Op, str]) -> str | None:
    """Return words for a part of the config that depends on the bars' days, or None if none does."""
    if program.config.output.every:
        return "`output.every`"
    if program.config.input.resample == DAY:
        return "`input.resample`"
    for visibility in dataset.visibilities:
        if visibility.join.source.time and visibility.meaning.are_dates:
            return f"the join on the dates of {visibility.join.source}"
    return next((clocks[node.op] for node in topological(program.roots) if node.op in clocks), None)


def _refuse_saturday_nights(program: Program, dataset: Dataset) -> None:
    """Refuse Friday's night as a day of its own, in a market that has days but none at the weekend."""
    grid = dataset.grid
    is_night = grid.hours.is_night(grid.wall_times.astype(np.int64))
    is_saturday = np.is_busday(grid.days, weekmask="Sat")
    if is_night.all() or not is_saturday.any() or not is_night[is_saturday].all():
        return
    if user := _user_of_days(program, dataset, _DAYS):
        row = int(is_saturday.argmax())
        message = f"the night session at {name_time(grid.times, row)} would count as Saturday, {grid.days[row]}"
        hint = f"{user} needs its trading day: name the valid days in `input.calendar`, and it goes to the next one"
        raise UserError(message, hint=hint)


def _refuse_joined_local_midnights(visibility: Visibility) -> None:
    """Refuse a joined table in UTC that may hold local midnights, if as dates its rows would reach other bars."""
    source, grid = visibility.join.source, visibility.grid
    if not source.time or source.settings.intraday or visibility.meaning.are_dates or not visibility.meaning.is_utc:
        return
    times = np.array([(span.first, span.last) for span in visibility.spans.values()]).ravel()
    if not _may_be_midnights(times):
        return
    keys, _ = next(source.read(FileBatch([next(iter(visibility.spans))])))
    if not _may_be_midnights(np.append(times, keys.times)):
        return

    if grid.meaning.zones and not grid.meaning.is_utc:
        # The bars' own zone shows whether they are.
        is_unclear = not (to_wall(times, grid.meaning.zones[0]) % DAY).any()
    else:
        # Daily bars with such stamps meet the table's rows as instants, which is right on any clock.
        is_unclear = not (grid.is_intraday and _may_be_midnights(grid.calendar))
    # Dates see a time from the next day on, which is the very day of a midnight east of UTC.
    if is_unclear and (grid.is_intraday or times[0] % DAY < DAY // 2):
        example = name_time(as_times(times, visibility.time_type), 0)
        message = (
            f"all the times of {source} are in UTC at one time of day, as in {example}, and may be local midnights"
        )
        hint = "name the market's zone in `input.timezone`; if they are times of day, set the join's `intraday: true`"
        raise UserError(message, hint=hint)


def _may_be_midnights(times: Times) -> bool:
    """Return whether these are of several days and at one round time of day, but for a change of the clocks."""
    return bool(np.ptp(times) > _ABOUT_A_DAY and np.ptp(times % DAY) <= 60 * MINUTE and not (times % ZONE_STEP).any())


def _refuse_days_that_never_meet(program: Program, dataset: Dataset, options: Options) -> None:
    """Refuse cross-sections of daily bars of several exchanges, whose midnights were all converted to one zone."""
    grid, bars = dataset.grid, dataset.tables.bars
    days = np.unique(grid.days)
    has_a_bar_a_day_at_most = sum(file.rows for file in bars.files) <= len(days) * len(grid.symbols)
    is_suspect = has_a_bar_a_day_at_most and 1 < len(days) < len(grid.busy_rows)
    if not is_suspect or not (grid.meaning.zones or grid.meaning.is_utc) or (grid.calendar % ZONE_STEP).any():
        return
    if not any(node.kind is Kind.CROSS_SECTION for node in topological(program.roots)):
        return

    rows = grid.rows_between(days[-_DAYS_LOOKED_AT:][0].item(), None)
    reader = replace(dataset.reader.narrowed((), ()), horizon=rows.stop)
    with closing(read_chunks(program, reader, rows, options, None)) as chunks:
        cells = np.concatenate([chunk.cells + chunk.start * chunk.symbols for chunk in chunks])
    row, symbol = np.divmod(cells, len(grid.symbols))
    order = np.lexsort((row, symbol))
    steps = np.diff(grid.calendar[row[order]])[np.diff(symbol[order]) == 0]
    later = np.flatnonzero((np.diff(row) > 0) & (np.diff(grid.calendar[row]) < _ABOUT_A_DAY))
    if len(steps) and steps.min() >= _ABOUT_A_DAY and len(later):
        examples = (grid.name_cell(cell) for cell in cells[later[0] :][:2])
        shown = " and ".join(f"{name!r} at {time}" for time, name in examples)
        message = f"each symbol of {bars} has one bar a day, but {shown} never share a cross-section"
        hint = "store dates, or give each exchange a file in its own zone; if that is meant, set `input.intraday: true`"
        raise UserError(message, hint=hint)
