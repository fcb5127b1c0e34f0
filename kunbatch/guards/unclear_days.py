"""Refuses input in which the trading day of a row is ambiguous, if the config depends on that day."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from kunbatch.config.field_types import DAY, MINUTE
from kunbatch.data.dataset.time_meaning import refuse_unknown_zone
from kunbatch.data.keys.convert import as_times, iso_time
from kunbatch.data.keys.zones import ZONE_STEP, Times, to_local
from kunbatch.data.read.point_in_time import Visibility
from kunbatch.data.storage.file_batches import FileBatch
from kunbatch.errors import UserError
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Op
from kunbatch.ir.specs import Kind
from kunbatch.ops import calendar
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.hash_input import read_chunks
from kunbatch.pipeline.options import Options
from kunbatch.pipeline.program import Program

# The calendar inputs that depend on a bar's date, on where its day starts, or on its time of day. Each has the name
# that a message shows.
_DATE_INPUTS = {
    calendar.week: "new_week()",
    calendar.month: "new_month()",
    calendar.time_days: "a formula on the time column",
    **{op: f"{op.name}()" for op in (calendar.year, calendar.month_, calendar.day_of_week)},
}
_DAY_INPUTS = {calendar.day: "new_day()", **_DATE_INPUTS}
_TIME_OF_DAY_INPUTS = {calendar.minute_of_day: "minute_of_day()", **_DAY_INPUTS}
# How many of the last days are read to find out whether each symbol has only one bar a day.
_DAYS_SAMPLED = 3
# This is less than 24 hours, because the day on which summer time starts is shorter.
_ABOUT_A_DAY = 22 * 60 * MINUTE


def refuse_unclear_days(program: Program, dataset: Dataset, options: Options) -> None:
    """Refuse input whose trading days are ambiguous.

    The causes are an unknown time zone, a night session without a calendar, and times that may be local midnights
    converted to another zone.
    """
    refuse_unclear_bar_days(program, dataset, options, [node.op for node in topological(program.roots)])
    if not program.config.input.timezone.market:
        for visibility in dataset.visibilities:
            _refuse_joined_local_midnights(visibility)


def may_depend_on_days(operator: Op) -> bool:
    """Return whether using this operator can make `refuse_unclear_bar_days` refuse input that it otherwise accepts."""
    return operator in _TIME_OF_DAY_INPUTS or operator.kind is Kind.CROSS_SECTION


def refuse_unclear_bar_days(program: Program, dataset: Dataset, options: Options, operators: Sequence[Op]) -> None:
    """Refuse bars whose trading days are ambiguous, if the config's settings or these operators depend on the days."""
    grid = dataset.grid
    # If the bars have only one time a day, a wrong zone shifts each bar's date, but every bar still starts a new day.
    calendar_inputs = _DATE_INPUTS if grid.meaning.has_one_zone else _TIME_OF_DAY_INPUTS
    if dependant := _what_depends_on_days(program, dataset, operators, calendar_inputs):
        refuse_unknown_zone(dataset.tables.bars, grid, grid.meaning, dependant)
    if grid.hours.has_nights and dataset.valid_days is None:
        _refuse_saturday_nights(program, dataset, operators)
    may_be_daily = grid.is_intraday and not (grid.hours.has_session_or_resample or program.config.input.intraday)
    if may_be_daily and any(operator.kind is Kind.CROSS_SECTION for operator in operators):
        _refuse_misaligned_daily_bars(program, dataset, options)


def _what_depends_on_days(
    program: Program, dataset: Dataset, operators: Sequence[Op], calendar_inputs: Mapping[Op, str]
) -> str | None:
    """Name a part of the config that depends on the bars' days, for a message. Return None if no part does."""
    if program.config.output.every:
        return "`output.every`"
    if program.config.input.resample == DAY:
        return "`input.resample`"
    for visibility in dataset.visibilities:
        if visibility.join.settings.until or (visibility.join.source.time and visibility.meaning.are_dates):
            return f"the join on the dates of {visibility.join.source}"
    for operator in operators:
        if operator in calendar_inputs:
            return calendar_inputs[operator]
    return None


def _refuse_saturday_nights(program: Program, dataset: Dataset, operators: Sequence[Op]) -> None:
    """Refuse to count Friday's night session as Saturday, in a market that has day sessions but none on Saturdays."""
    grid = dataset.grid
    is_night = grid.hours.is_night(grid.local_times.astype(np.int64))
    is_saturday = np.is_busday(grid.days, weekmask="Sat")
    if is_night.all() or not is_saturday.any() or not is_night[is_saturday].all():
        return
    if dependant := _what_depends_on_days(program, dataset, operators, _DAY_INPUTS):
        row = int(is_saturday.argmax())
        message = f"the night session at {iso_time(grid.times, row)} would count as Saturday, {grid.days[row]}"
        hint = (
            f"{dependant} needs its trading day: name the valid days in `input.calendar`, "
            "and the session will count towards the next valid day"
        )
        raise UserError(message, hint=hint)


def _refuse_joined_local_midnights(visibility: Visibility) -> None:
    """Refuse a joined table whose UTC times may be local midnights.

    Such times could be instants or local dates. The table is refused only if the two readings match different bars.
    """
    source = visibility.join.source
    grid = visibility.grid
    if not source.time or source.settings.intraday or visibility.meaning.are_dates or not visibility.meaning.is_utc:
        return
    # The first and last times of each row-group run are already known, so they are tested before any file is read.
    times = np.array([(span.first, span.last) for span in visibility.spans.values()]).ravel()
    if not _may_be_midnights(times):
        return
    first_group_run = next(iter(visibility.spans))
    keys, _ = next(source.read(FileBatch([first_group_run])))
    if not _may_be_midnights(np.append(times, keys.times)):
        return

    if grid.meaning.zones and not grid.meaning.is_utc:
        # The bars' own time zone shows whether the times are local midnights.
        is_unclear = not (to_local(times, grid.meaning.zones[0]) % DAY).any()
    else:
        # If daily bars have such timestamps too, both sides are compared as instants, which is right in any time zone.
        is_unclear = not (grid.is_intraday and _may_be_midnights(grid.calendar))
    # If the bars have dates, a joined row with a timestamp becomes visible on the day after that timestamp. East of
    # UTC, local midnight falls late on the previous UTC day, so such a row already matches the right date.
    if is_unclear and (grid.is_intraday or times[0] % DAY < DAY // 2):
        example = iso_time(as_times(times, visibility.time_type), 0)
        message = (
            f"all the times of {source} are in UTC at one time of day, as in {example}, and may be local midnights"
        )
        hint = "name the market's zone in `input.timezone`; if they are times of day, set the join's `intraday: true`"
        raise UserError(message, hint=hint)


def _may_be_midnights(times: Times) -> bool:
    """Return whether the times span several days and share one round time of day, allowing an hour for summer time."""
    return bool(np.ptp(times) > _ABOUT_A_DAY and np.ptp(times % DAY) <= 60 * MINUTE and not (times % ZONE_STEP).any())


def _refuse_misaligned_daily_bars(program: Program, dataset: Dataset, options: Options) -> None:
    """Refuse cross-sections over daily bars of several exchanges, whose midnights were all converted to one zone.

    Each exchange's bars then have their own time of day, so two exchanges never share a cross-section.
    """
    grid = dataset.grid
    bars = dataset.tables.bars
    days = np.unique(grid.days)
    has_at_most_one_bar_a_day = sum(file.rows for file in bars.files) <= len(days) * len(grid.symbols)
    is_suspect = has_at_most_one_bar_a_day and 1 < len(days) < len(grid.rows_with_bars)
    if not is_suspect or not (grid.meaning.zones or grid.meaning.is_utc) or (grid.calendar % ZONE_STEP).any():
        return

    sampled_rows = grid.rows_between(days[-_DAYS_SAMPLED:][0].item(), None)
    reader = replace(dataset.reader.narrowed((), ()), horizon=sampled_rows.stop)
    with closing(read_chunks(program, reader, sampled_rows, options, None)) as chunks:
        cells = np.concatenate([chunk.cells + chunk.start * chunk.symbols for chunk in chunks])
    rows, symbols = np.divmod(cells, len(grid.symbols))
    by_symbol = np.lexsort((rows, symbols))
    # The time between each two consecutive bars of the same symbol.
    intervals = np.diff(grid.calendar[rows[by_symbol]])[np.diff(symbols[by_symbol]) == 0]
    # The position of each bar whose next bar is later, but by less than a day.
    misaligned = np.flatnonzero((np.diff(rows) > 0) & (np.diff(grid.calendar[rows]) < _ABOUT_A_DAY))
    if len(intervals) and intervals.min() >= _ABOUT_A_DAY and len(misaligned):
        examples = (grid.describe_cell(cell) for cell in cells[misaligned[0] :][:2])
        pair = " and ".join(f"{symbol!r} at {time}" for time, symbol in examples)
        message = f"each symbol of {bars} has one bar a day, but {pair} never share a cross-section"
        hint = (
            "store dates, or store each exchange in a file with its own time zone; "
            "if the times are meant to differ, set `input.intraday: true`"
        )
        raise UserError(message, hint=hint)
