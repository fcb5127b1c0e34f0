"""What a report needs that only the input holds: the universe, a column to group by, the calendar."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.chunk import Chunk, Results
from kunbatch.config import Config, Text
from kunbatch.data.keys.convert import name_time
from kunbatch.data.read.external_sort import Cursors
from kunbatch.data.write.end_of_day import to_write
from kunbatch.errors import Diagnostics, UserError
from kunbatch.formula.lower import Factor, Program, resolve
from kunbatch.incremental.previous_run import earlier_footers
from kunbatch.ops.declare import ONE
from kunbatch.pipeline.job import make_job, open_input
from kunbatch.pipeline.options import Options, Reporter, choose_engine, choose_schedule, stream_shape
from kunbatch.pipeline.overlap import read_ahead
from kunbatch.report.output_reader import RUN_FIRST, OutputBatch, OutputReader
from kunbatch.runtime.engine import ENGINES

# Of a slab's rows, given their symbols: which are in the universe, and the column to group by.
LookUp = Callable[[OutputBatch, pa.Array], tuple[NDArray[np.bool_], pa.Array | None]]


def universe_to_compute(program: Program) -> Factor | None:
    """None if every written row is in it."""
    where, universe = program.where, program.universe
    return None if where and universe and where.node is universe.node else universe


class UniverseReader:
    def __init__(self, config: Config, by: str | None, stored: OutputReader, threads: int) -> None:
        diagnostics, keep = Diagnostics(), (Text.from_option("--by", by),) if by is not None else ()
        config = replace(config, output=replace(config.output, keep=keep, start=None, end=None, mask=0))
        tables = open_input(config, diagnostics, earlier_footers(config))
        program = resolve(config, tables.columns() if tables else None, diagnostics)
        self._universe = universe_to_compute(program)
        only = self._universe or Factor("the universe", ONE, program.columns[0].definition)
        self._job = make_job(config, Program((only,), (), None, ()), tables, threads, diagnostics)
        self._timeline = timeline = stored.timeline
        # Each written time's row of the input's calendar.
        self.rows = self._job.target.rows_of(timeline.calendar)
        if (self.rows < 0).any():
            raise self._vanished(f"at {name_time(timeline.times, int(self.rows.argmin()))}")

    def _vanished(self, which: str) -> UserError:
        return UserError(f"the output has a row {which}, for which the input has no bar", hint=RUN_FIRST)

    @contextmanager
    def stream(self, options: Options, reporter: Reporter) -> Iterator[LookUp | None]:
        """To be asked about one slab after another. None if only the calendar was wanted."""
        job = self._job
        if not (self._universe or job.kept):
            yield None
            return
        engine = choose_engine(options, ENGINES, reporter) if self._universe else None
        first = job.grid.day_start(self.rows[0]) if job.target.is_daily else self.rows[0]
        target = replace(job.target, rows=range(first, self.rows[-1] + 1))
        rows = job.with_warm_up(target.rows)
        needs = job.estimate_memory(job.plan, rows)
        schedule, reduce = choose_schedule(needs, rows, options, engine), to_write(target)

        with read_ahead(job.reader.chunks(schedule.ranges, schedule.scan_budget)) as chunks:
            compute = engine.prepare(job.roots, job.plan, stream_shape(needs, schedule)).step if engine else _everyone
            batches = (each for chunk in chunks for each in _batches(*reduce(chunk, compute(chunk)), first))
            cursors = Cursors(iter([batches]), [0])
            yield lambda batch, symbols: self._look_up(cursors, batch, symbols)
        job.tables.check_unchanged()

    def _look_up(
        self, cursors: Cursors, batch: OutputBatch, symbols: pa.Array
    ) -> tuple[NDArray[np.bool_], pa.Array | None]:
        grid, rows = self._job.grid, self.rows[batch.times.start : batch.times.stop]
        columns, width = grid.columns_of(symbols), len(grid.symbols)
        cells = np.where(columns < 0, -1, (rows * width).repeat(np.diff(batch.starts)) + columns)
        is_found, found = np.zeros(len(cells), bool), []
        # Batch by batch, as `output.where` may have kept few of the bars.
        for members in cursors.take_before((rows[-1] + 1) * width):
            bars = members["cell"].to_numpy()
            places = np.minimum(bars.searchsorted(cells), len(bars) - 1)
            is_found |= (is_here := bars[places] == cells)
            found.append(members.take(places[is_here]))
        if not is_found.all():
            row = int(is_found.argmin())
            time = name_time(self._timeline.times, batch.times[batch.starts.searchsorted(row, "right") - 1])
            raise self._vanished(f"for {symbols[row].as_py()!r} at {time}")
        _, is_member, *kept = pa.Table.from_batches(found).columns
        return is_member.to_numpy(), kept[0].combine_chunks() if kept else None


def _everyone(chunk: Chunk) -> Results:
    return Results([np.ones(chunk.bars)])


def _batches(chunk: Chunk, results: Results, first_row: int) -> list[pa.RecordBatch]:
    columns = [chunk.cells + chunk.start * chunk.symbols, results.values[0] == 1, *chunk.kept]
    table = pa.table(columns, ["cell", "is_member", "key"][: len(columns)])
    return [batch for batch in table.slice(chunk.bars_before(first_row)).to_batches() if len(batch)]
