"""Reads the universe, a column to group by and the calendar from the input, if the output does not contain them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.chunk import Chunk, Results
from kunbatch.config import Config, Text
from kunbatch.data.keys.convert import iso_time
from kunbatch.data.read.external_sort import Cursors
from kunbatch.data.write.end_of_day import output_reducer
from kunbatch.errors import Diagnostics, UserError
from kunbatch.formula.lower import Factor, Formulas, resolve
from kunbatch.incremental.previous_run import earlier_footers
from kunbatch.ops.declare import ONE
from kunbatch.pipeline.inputs import bind_inputs, open_config_tables
from kunbatch.pipeline.job import scan_job
from kunbatch.pipeline.options import Options
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.stream import open_stream
from kunbatch.reporting.output_index import RUN_FIRST, OutputIndex
from kunbatch.runtime.engine import Engine

# A function that takes a range of written times, the first row of each, and the number of each row's symbol. It returns
# whether each row is in the universe, and each row's value in the column to group by if that is read from the input.
LookUp = Callable[[range, NDArray[np.int64], NDArray[np.int32]], tuple[NDArray[np.bool_], pa.Array | None]]


def universe_to_compute(formulas: Formulas) -> Factor | None:
    """Return the `universe` formula, or None if every written row is in the universe.

    Every written row is in the universe if the config has no universe, or if `output.where` is the same formula.
    """
    where = formulas.where
    universe = formulas.universe
    if where and universe and where.node is universe.node:
        return None
    return universe


class UniverseReader:
    """Streams the input alongside the output, to look up facts that the output does not hold.

    For each written row, it finds whether the row is in the universe, and the row's value in the `--by` column.
    """

    def __init__(self, config: Config, by: str | None, index: OutputIndex, threads: int) -> None:
        """Open the input and scan its keys. `by` names an input column to group by, if there is one."""
        diagnostics = Diagnostics()
        keep = () if by is None else (Text.from_option("--by", by),)
        config = replace(config, output=replace(config.output, keep=keep, start=None, end=None, mask=0))
        tables = open_config_tables(config, diagnostics, earlier_footers(config))
        formulas = resolve(config, tables.columns() if tables else None, diagnostics)
        self._universe = universe_to_compute(formulas)
        # The program computes only the universe. A program must have a result, so if there is no universe it computes a
        # constant.
        only_factor = self._universe or Factor("the universe", ONE, formulas.columns[0].definition)
        program = Program(config, Formulas((only_factor,), (), None, ()))
        assert tables is not None, "resolve raises the error that kept the tables from being opened"
        self._job = scan_job(program, bind_inputs(program, tables, diagnostics), threads)
        self._timeline = index.timeline
        self._symbols = index.symbols
        # For each written symbol, its column in the input's grid, or -1 if the input does not have it.
        self._columns = self._job.dataset.grid.columns_of(index.symbols)
        # For each written time, its row in the input's calendar.
        self.calendar_rows = self._job.output.rows_of(self._timeline.calendar)
        if (self.calendar_rows < 0).any():
            time = iso_time(self._timeline.times, int(self.calendar_rows.argmin()))
            raise _missing_bar_error(f"at {time}")

    @property
    def has_stream(self) -> bool:
        """Whether there is a universe to compute or a column to read. If not, the input supplies only the calendar."""
        return bool(self._universe or self._job.dataset.kept)

    @contextmanager
    def stream(self, options: Options, engine: Engine) -> Iterator[LookUp]:
        """Open the input's stream and yield a look-up function, which must be called on the times in order."""
        job = self._job
        first_row = self.calendar_rows[0]
        if job.output.is_daily:
            first_row = job.dataset.grid.day_start(first_row)
        output = replace(job.output, rows=range(first_row, self.calendar_rows[-1] + 1))
        rows = job.program.with_warm_up(output.rows)
        reduce_to_output = output_reducer(output)
        with open_stream(job.program, job.dataset.reader, rows, options, engine if self._universe else None) as stream:
            compute = stream.executor.step if self._universe else _all_members

            def membership_batches() -> Iterator[pa.RecordBatch]:
                for chunk in stream.chunks:
                    yield from _to_batches(*reduce_to_output(chunk, compute(chunk)), first_row)

            cursors = Cursors(iter([membership_batches()]), [0])
            yield partial(self._look_up, cursors)
        job.dataset.tables.check_unchanged()

    def _look_up(
        self, cursors: Cursors, times: range, starts: NDArray[np.int64], symbols: NDArray[np.int32]
    ) -> tuple[NDArray[np.bool_], pa.Array | None]:
        """Find the bar of each output row in the input's stream. See `LookUp` for the results."""
        width = len(self._job.dataset.grid.symbols)
        rows = self.calendar_rows[times.start : times.stop]
        columns = self._columns.take(symbols)
        # Each output row's cell in the input's grid, or -1 if the input does not have its symbol.
        cells = np.where(columns < 0, -1, (rows * width).repeat(np.diff(starts)) + columns)
        is_found = np.zeros(len(cells), bool)
        matched_bars = []
        # The bars are filtered one batch at a time to save memory, because `output.where` may have kept few of them.
        for bars in cursors.take_before((rows[-1] + 1) * width):
            bar_cells = bars["cell"].to_numpy()
            positions = np.minimum(bar_cells.searchsorted(cells), len(bar_cells) - 1)
            is_in_batch = bar_cells[positions] == cells
            is_found |= is_in_batch
            matched_bars.append(bars.take(positions[is_in_batch]))
        if not is_found.all():
            row = int(is_found.argmin())
            time = iso_time(self._timeline.times, times[starts.searchsorted(row, "right") - 1])
            raise _missing_bar_error(f"for {self._symbols[symbols[row]].as_py()!r} at {time}")
        _, is_member, *kept = pa.Table.from_batches(matched_bars).columns
        group_keys = kept[0].combine_chunks() if kept else None
        return is_member.to_numpy(), group_keys


def _missing_bar_error(which_row: str) -> UserError:
    return UserError(f"the output has a row {which_row}, for which the input has no bar", hint=RUN_FIRST)


def _all_members(chunk: Chunk) -> Results:
    """Return results that put every bar of the chunk in the universe, without running an engine."""
    return Results([np.ones(chunk.bars)])


def _to_batches(chunk: Chunk, results: Results, first_row: int) -> list[pa.RecordBatch]:
    """Return a chunk's bars from `first_row` on, with their cell, universe mask and `--by` value, if any."""
    columns = [chunk.cells + chunk.start * chunk.symbols, results.values[0] == 1, *chunk.kept]
    table = pa.table(columns, ["cell", "is_member", "key"][: len(columns)])
    return [batch for batch in table.slice(chunk.bars_before(first_row)).to_batches() if len(batch)]
