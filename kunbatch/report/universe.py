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
from kunbatch.formula.lower import Factor, resolve
from kunbatch.formula.lower import Program as Formulas
from kunbatch.incremental.previous_run import earlier_footers
from kunbatch.ops.declare import ONE
from kunbatch.pipeline.inputs import bind_inputs, open_config_tables
from kunbatch.pipeline.job import scan_job
from kunbatch.pipeline.options import Options, Reporter, choose_engine
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.stream import open_stream
from kunbatch.report.output_reader import RUN_FIRST, OutputBatch, OutputReader
from kunbatch.runtime.engine import ENGINES

# Of a slab's rows, given their symbols: which are in the universe, and the column to group by.
LookUp = Callable[[OutputBatch, pa.Array], tuple[NDArray[np.bool_], pa.Array | None]]


def universe_to_compute(formulas: Formulas) -> Factor | None:
    """None if every written row is in it."""
    where, universe = formulas.where, formulas.universe
    return None if where and universe and where.node is universe.node else universe


class UniverseReader:
    def __init__(self, config: Config, by: str | None, stored: OutputReader, threads: int) -> None:
        diagnostics, keep = Diagnostics(), (Text.from_option("--by", by),) if by is not None else ()
        config = replace(config, output=replace(config.output, keep=keep, start=None, end=None, mask=0))
        tables = open_config_tables(config, diagnostics, earlier_footers(config))
        formulas = resolve(config, tables.columns() if tables else None, diagnostics)
        self._universe = universe_to_compute(formulas)
        only = self._universe or Factor("the universe", ONE, formulas.columns[0].definition)
        program = Program(config, Formulas((only,), (), None, ()))
        assert tables is not None, "resolve raises the error that kept the tables from being opened"
        self._job = scan_job(program, bind_inputs(program, tables, diagnostics), threads)
        self._timeline = timeline = stored.timeline
        # Each written time's row of the input's calendar.
        self.rows = self._job.output.rows_of(timeline.calendar)
        if (self.rows < 0).any():
            raise self._vanished(f"at {name_time(timeline.times, int(self.rows.argmin()))}")

    def _vanished(self, which: str) -> UserError:
        return UserError(f"the output has a row {which}, for which the input has no bar", hint=RUN_FIRST)

    @contextmanager
    def stream(self, options: Options, reporter: Reporter) -> Iterator[LookUp | None]:
        """To be asked about one slab after another. None if only the calendar was wanted."""
        job = self._job
        if not (self._universe or job.dataset.kept):
            yield None
            return
        engine = choose_engine(options, ENGINES, reporter) if self._universe else None
        first = job.dataset.grid.day_start(self.rows[0]) if job.output.is_daily else self.rows[0]
        target = replace(job.output, rows=range(first, self.rows[-1] + 1))
        rows = job.program.with_warm_up(target.rows)
        reduce = to_write(target)
        with open_stream(job.program, job.dataset.reader, rows, options, engine) as stream:
            compute = stream.executor.step if engine else _everyone
            batches = (each for chunk in stream.chunks for each in _batches(*reduce(chunk, compute(chunk)), first))
            cursors = Cursors(iter([batches]), [0])
            yield lambda batch, symbols: self._look_up(cursors, batch, symbols)
        job.dataset.tables.check_unchanged()

    def _look_up(
        self, cursors: Cursors, batch: OutputBatch, symbols: pa.Array
    ) -> tuple[NDArray[np.bool_], pa.Array | None]:
        grid, rows = self._job.dataset.grid, self.rows[batch.times.start : batch.times.stop]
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
