"""`kunbatch.compute`: computes a config's factors and labels for an Arrow table in memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config import Overrides, load_config
from kunbatch.data.dataset.catalog import Tables, with_hours_and_filter
from kunbatch.data.dataset.key_index import bar_times
from kunbatch.data.dataset.memory_table import long_form, memory_source
from kunbatch.data.keys.market_hours import MarketHours
from kunbatch.data.read.bars import with_weights
from kunbatch.data.read.external_sort import run_starts, sort_by_cell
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
class ComputedTable:
    """The factors and labels of an in-memory table."""

    # The names of the time column and the symbol column.
    key_names: list[str]
    # The factors and labels. If `is_row_for_row` is false, the time and symbol columns come first.
    results: pa.Table
    # Whether `results` has a row for each row of the input table. If the input is wide or resampled, `results` has a
    # row for each bar instead.
    is_row_for_row: bool


@dataclass(frozen=True)
class _SortedRows:
    """The rows of a table that make bars, sorted by time and then by symbol."""

    # The grid cell of each sorted row.
    cells: NDArray[np.int64]
    # `positions` holds each sorted row's position in the original table, and `inputs` reads a sorted copy of the table.
    # Both are None if the table is already sorted and all its rows make bars.
    positions: NDArray[np.int64] | None = None
    inputs: Inputs | None = None


def compute_table(
    table: pa.Table, config_keys: Mapping[str, object], options: Options, reporter: Reporter
) -> ComputedTable:
    """Compute the factors and labels that `config_keys` defines, for a table whose rows are in any order."""
    # 1. Read the config, and bind its formulas to the table's columns. A wide table is first converted to long form.
    diagnostics = Diagnostics()
    config = load_config(config_keys, Overrides(), diagnostics)
    tables = None
    is_wide = False
    with diagnostics.gather():
        long_table = long_form(table, config.input)
        if long_table is not None:
            table = long_table
            is_wide = True
        source = with_hours_and_filter(memory_source(table, config.input), config, MarketHours(config.input))
        tables = Tables(source, (), None)
    program, inputs = bind_config(config, tables, diagnostics)
    refuse_reversed_columns(inputs)

    # 2. Scan the keys. If the rows had to be sorted or filtered, scan the sorted copy too.
    parallel_map = ThreadMap(options.threads)
    dataset = scan_dataset(program, inputs, parallel_map)
    sorted_rows = _sort_rows(dataset, table)
    if sorted_rows.inputs:
        dataset = scan_dataset(program, sorted_rows.inputs, parallel_map)
    refuse_unclear_days(program, dataset, options)

    # 3. Compute a result for each row of the table or, if its rows are not bars, for each bar.
    key_names = [dataset.tables.bars.time, dataset.tables.bars.symbol]
    if not (is_wide or config.input.resample):
        results = _compute_columns(program, dataset, len(table), sorted_rows.positions, options, reporter)
        return ComputedTable(key_names, pa.table(results), is_row_for_row=True)
    grid = dataset.grid
    bar_cells = sorted_rows.cells[run_starts(sorted_rows.cells)]
    rows, symbols = np.divmod(bar_cells, len(grid.symbols))
    key_columns = dict(zip(key_names, (grid.times.take(rows), grid.symbols.take(symbols)), strict=True))
    results = _compute_columns(program, dataset, len(bar_cells), None, options, reporter)
    return ComputedTable(key_names, pa.table(key_columns | results), is_row_for_row=False)


def _compute_columns(
    program: Program,
    dataset: Dataset,
    length: int,
    positions: NDArray[np.int64] | None,
    options: Options,
    reporter: Reporter,
) -> dict[str, pa.Array]:
    """Return each factor and label, by name, as a column with `length` values.

    `positions` holds the index of each bar in those columns. If it is None, the bars fill the columns in order.
    """
    engine = choose_engine(options, ENGINES, reporter)
    rows = range(len(dataset.grid.calendar))
    gaps = GapWatch(program, dataset, rows, sampling_step(dataset, rows))
    columns = np.empty((len(program.roots), length), program.config.settings.precision)
    has_rows_without_bars = positions is not None and len(positions) < length
    if has_rows_without_bars:
        columns.fill(np.nan)

    bars_done = 0
    with open_stream(program, dataset.reader, rows, options, engine, observers=[gaps]) as stream:
        for computed in stream:
            chunk_bars = slice(bars_done, bars_done + computed.chunk.bars)
            bars_done = chunk_bars.stop
            destination = chunk_bars if positions is None else positions[chunk_bars]
            for column, values in zip(columns, computed.results.values, strict=True):
                column[destination] = values
    for warning in gap_warnings(program, dataset, gaps.counts(), gaps.bar_counts, 0, 0):
        reporter.warn(warning)

    names = [result.name for result in program.formulas.columns]
    return {name: pa.array(column, mask=np.isnan(column)) for name, column in zip(names, columns, strict=True)}


def _sort_rows(dataset: Dataset, table: pa.Table) -> _SortedRows:
    """Sort the table by time and then by symbol, and leave out the rows that make no bar."""
    source = dataset.tables.bars
    grid = dataset.grid
    (file,) = source.files
    file_batch = FileBatch(file.group_runs)

    # Find the grid cell of each row that passes `where`. The cell number is negative if the row makes no bar.
    cells_by_batch = []
    for keys, _ in source.read(file_batch):
        calendar_rows = grid.rows_of(bar_times(source, keys, file.path))
        cells_by_batch.append(grid.cells_of(keys, calendar_rows))
    cells = np.concatenate(cells_by_batch)
    is_ready = len(cells) == len(table) and cells[0] >= 0 and (cells[1:] >= cells[:-1]).all()
    if is_ready:
        return _SortedRows(cells)

    positions = np.arange(len(table))
    if source.where:
        passes_where = np.concatenate([np.asarray(passes) for _, passes in source.read_all_rows(file_batch)])
        positions = positions[passes_where]
    sorted_cells = sort_by_cell(pa.table({"cell": cells, "row": positions}).filter(cells >= 0))
    sorted_positions = sorted_cells["row"].to_numpy()

    # Copy only the columns that are read. The copy is already filtered, so its source has no `where`.
    value_names = [source.stored_name(file, column.name) for column in with_weights(dataset.wanted)]
    names = file.stored_columns([*source.key_names(file), *value_names])
    sorted_table = pa.table({name: as_declared(table[name], file.types[name]).take(sorted_positions) for name in names})
    sorted_source = replace(source, files=memory_source(sorted_table, source.settings).files, where=None)
    inputs = Inputs(Tables(sorted_source, (), None), dataset.wanted, dataset.kept)
    return _SortedRows(sorted_cells["cell"].to_numpy(), sorted_positions, inputs)
