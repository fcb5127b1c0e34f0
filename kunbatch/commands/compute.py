"""A config's results for a table in memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config import Overrides, load_config
from kunbatch.data.dataset.catalog import Tables, prepared
from kunbatch.data.dataset.key_index import bar_times
from kunbatch.data.dataset.memory_table import long_form, memory_source
from kunbatch.data.keys.market_hours import MarketHours
from kunbatch.data.read.bars import with_weights
from kunbatch.data.read.external_sort import by_cell, run_starts
from kunbatch.data.storage.file_batches import FileBatch
from kunbatch.data.storage.parquet_file import as_declared
from kunbatch.errors import Diagnostics
from kunbatch.formula.lower import resolve
from kunbatch.guards.gaps import GapWatch, gap_warnings, sampling_step
from kunbatch.guards.unclear_days import refuse_unclear_days
from kunbatch.pipeline.job import Job, make_job
from kunbatch.pipeline.options import Options, Reporter, choose_engine, choose_schedule, stream_shape
from kunbatch.pipeline.overlap import read_ahead
from kunbatch.runtime.engine import ENGINES


@dataclass(frozen=True)
class Computed:
    # The names of the time and the symbol.
    keys: list[str]
    # The factors and labels, row for row; or, for bars that are not the table's own rows, after their keys.
    results: pa.Table
    is_row_for_row: bool


def compute_table(table: pa.Table, keys: Mapping[str, object], options: Options, reporter: Reporter) -> Computed:
    diagnostics, tables, long = Diagnostics(), None, None
    config = load_config(keys, Overrides(), diagnostics)
    with diagnostics.gather():
        long = long_form(table, config.input)
        table = table if long is None else long
        tables = Tables(prepared(memory_source(table, config.input), config, MarketHours(config.input)), (), None)
    program = resolve(config, tables.columns() if tables else None, diagnostics)
    job = make_job(config, program, tables, options.threads, diagnostics)
    job.refuse_reversed_columns()
    job, cells, order = _in_order(job, table)
    refuse_unclear_days(job, options)

    key_names = [job.tables.bars.time, job.tables.bars.symbol]
    if long is None and not config.input.resample:
        return Computed(key_names, pa.table(_results(job, len(table), order, options, reporter)), is_row_for_row=True)
    rows, symbols = np.divmod(cells[run_starts(cells)], len(job.grid.symbols))
    key_columns = dict(zip(key_names, (job.grid.times.take(rows), job.grid.symbols.take(symbols)), strict=True))
    results = key_columns | _results(job, len(rows), None, options, reporter)
    return Computed(key_names, pa.table(results), is_row_for_row=False)


def _results(
    job: Job, length: int, order: NDArray[np.int64] | None, options: Options, reporter: Reporter
) -> dict[str, pa.Array]:
    """Return each factor and label as a column of this length. `order` has each bar's place in it."""
    engine, rows = choose_engine(options, ENGINES, reporter), range(len(job.grid.calendar))
    needs = job.estimate_memory(job.plan, rows)
    schedule, watch = choose_schedule(needs, rows, options, engine), GapWatch(job, rows, sampling_step(job, rows))
    values = np.empty((len(job.roots), length), job.config.settings.precision)
    if order is not None and len(order) < length:
        values.fill(np.nan)
    done = 0
    with read_ahead(job.reader.chunks(schedule.ranges, schedule.scan_budget)) as chunks:
        compute = watch.around(engine.prepare(job.roots, job.plan, stream_shape(needs, schedule)).step)
        for chunk in chunks:
            own = slice(done, done + chunk.bars)
            done = own.stop
            for column, result in zip(values, compute(chunk).values, strict=True):
                column[own if order is None else order[own]] = result
    for warning in gap_warnings(job, watch.counts(), watch.bars, 0):
        reporter.warn(warning)
    named = zip(job.program.columns, values, strict=True)
    return {column.name: pa.array(own, mask=np.isnan(own)) for column, own in named}


def _in_order(job: Job, table: pa.Table) -> tuple[Job, NDArray[np.int64], NDArray[np.int64] | None]:
    """Return the job on the rows that make bars, sorted by time and symbol; their cells; and where each row was.

    The last is None if those are all the rows, in their own order.
    """
    source, grid = job.tables.bars, job.grid
    (file,) = source.files
    file_batch = FileBatch(file.group_runs)
    batches = (keys for keys, _ in source.read(file_batch))
    cells = np.concatenate([grid.cells_of(keys, grid.rows_of(bar_times(source, keys, file.path))) for keys in batches])
    if len(cells) == len(table) and cells[0] >= 0 and (cells[1:] >= cells[:-1]).all():
        return job, cells, None

    rows = np.arange(len(table))
    if source.where:
        rows = rows[np.concatenate([np.asarray(passes) for _, passes in source.read_all_rows(file_batch)])]
    placed = by_cell(pa.table({"cell": cells, "row": rows}).filter(cells >= 0))
    cells, order = (placed[name].to_numpy() for name in ("cell", "row"))
    used = file.stored([*source.keys(file), *(source.column(file, column.name) for column in with_weights(job.wanted))])
    ordered = pa.table({name: as_declared(table[name], file.types[name]).take(order) for name in used})
    bars = replace(source, files=memory_source(ordered, source.settings).files, where=None)
    return replace(job, tables=Tables(bars, (), None)), cells, order
