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
from kunbatch.guards.gaps import GapWatch, gap_warnings, sampling_step
from kunbatch.guards.reversed_columns import refuse_reversed_columns
from kunbatch.guards.unclear_days import refuse_unclear_days
from kunbatch.pipeline.dataset import Dataset, scan_dataset
from kunbatch.pipeline.inputs import Inputs, bind_config
from kunbatch.pipeline.options import Options, Reporter, choose_engine
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.stream import open_stream
from kunbatch.runtime.engine import ENGINES
from kunbatch.util.parallel_map import ThreadMap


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
    program, inputs = bind_config(config, tables, diagnostics)
    refuse_reversed_columns(inputs)
    threads = ThreadMap(options.threads)
    dataset = scan_dataset(program, inputs, threads)
    sorted_inputs, cells, order = _in_order(dataset, table)
    if sorted_inputs:
        dataset = scan_dataset(program, sorted_inputs, threads)
    refuse_unclear_days(program, dataset, options)
    key_names = [dataset.tables.bars.time, dataset.tables.bars.symbol]
    if long is None and not config.input.resample:
        return Computed(
            key_names, pa.table(_results(program, dataset, len(table), order, options, reporter)), is_row_for_row=True
        )
    rows, symbols = np.divmod(cells[run_starts(cells)], len(dataset.grid.symbols))
    key_columns = dict(zip(key_names, (dataset.grid.times.take(rows), dataset.grid.symbols.take(symbols)), strict=True))
    results = key_columns | _results(program, dataset, len(rows), None, options, reporter)
    return Computed(key_names, pa.table(results), is_row_for_row=False)


def _results(
    program: Program,
    dataset: Dataset,
    length: int,
    order: NDArray[np.int64] | None,
    options: Options,
    reporter: Reporter,
) -> dict[str, pa.Array]:
    """Return each factor and label as a column of this length. `order` has each bar's place in it."""
    engine = choose_engine(options, ENGINES, reporter)
    rows = range(len(dataset.grid.calendar))
    watch = GapWatch(program, dataset, rows, sampling_step(dataset, rows))
    values = np.empty((len(program.roots), length), program.config.settings.precision)
    if order is not None and len(order) < length:
        values.fill(np.nan)
    done = 0
    with open_stream(program, dataset.reader, rows, options, engine, observers=[watch]) as stream:
        for computed in stream:
            own = slice(done, done + computed.chunk.bars)
            done = own.stop
            for column, result in zip(values, computed.results.values, strict=True):
                column[own if order is None else order[own]] = result
    for warning in gap_warnings(program, dataset, watch.counts(), watch.bars, 0, 0):
        reporter.warn(warning)
    named = zip(program.formulas.columns, values, strict=True)
    return {column.name: pa.array(own, mask=np.isnan(own)) for column, own in named}


def _in_order(dataset: Dataset, table: pa.Table) -> tuple[Inputs | None, NDArray[np.int64], NDArray[np.int64] | None]:
    """Return the inputs as the rows that make bars, sorted by time and symbol; their cells; and where each row was.

    The first and the last are None if those are all the rows, in their own order.
    """
    source, grid = dataset.tables.bars, dataset.grid
    (file,) = source.files
    file_batch = FileBatch(file.group_runs)
    batches = (keys for keys, _ in source.read(file_batch))
    cells = np.concatenate([grid.cells_of(keys, grid.rows_of(bar_times(source, keys, file.path))) for keys in batches])
    if len(cells) == len(table) and cells[0] >= 0 and (cells[1:] >= cells[:-1]).all():
        return None, cells, None

    rows = np.arange(len(table))
    if source.where:
        rows = rows[np.concatenate([np.asarray(passes) for _, passes in source.read_all_rows(file_batch)])]
    placed = by_cell(pa.table({"cell": cells, "row": rows}).filter(cells >= 0))
    cells, order = (placed[name].to_numpy() for name in ("cell", "row"))
    used = file.stored(
        [*source.keys(file), *(source.column(file, column.name) for column in with_weights(dataset.wanted))]
    )
    ordered = pa.table({name: as_declared(table[name], file.types[name]).take(order) for name in used})
    bars = replace(source, files=memory_source(ordered, source.settings).files, where=None)
    return Inputs(Tables(bars, (), None), dataset.wanted, dataset.kept), cells, order
