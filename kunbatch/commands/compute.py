"""`kunbatch.compute`: computes a config's factors and labels for an Arrow table in memory."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.chunk import with_nulls
from kunbatch.config import Overrides, load_config
from kunbatch.data.read.external_sort import run_starts
from kunbatch.errors import Diagnostics
from kunbatch.guards.gaps import GapWatch, gap_warnings, sampling_step
from kunbatch.guards.reversed_columns import refuse_reversed_columns
from kunbatch.guards.unclear_days import refuse_unclear_days
from kunbatch.pipeline.dataset import Dataset
from kunbatch.pipeline.frame_input import ComputedTable, open_frame_tables, scan_frame
from kunbatch.pipeline.inputs import bind_config
from kunbatch.pipeline.options import Options, Reporter, choose_engine
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.stream import open_stream
from kunbatch.runtime.engine import ENGINES


def compute_table(
    table: pa.Table, config_keys: Mapping[str, object], options: Options, reporter: Reporter
) -> ComputedTable:
    """Compute the factors and labels that `config_keys` defines, for a table whose rows are in any order."""
    # 1. Read the config, and bind its formulas to the table's columns. A wide table is first converted to long form.
    diagnostics = Diagnostics()
    config = load_config(config_keys, Overrides(), diagnostics)
    tables, is_wide = open_frame_tables(table, config, diagnostics, {})
    program, inputs = bind_config(config, tables, diagnostics)
    refuse_reversed_columns(inputs)

    # 2. Scan the keys, and sort the rows.
    dataset, sorted_rows = scan_frame(program, inputs, options.threads)
    refuse_unclear_days(program, dataset, options)

    # 3. Compute a result for each row of the table or, if its rows are not bars, for each bar.
    key_names = [dataset.tables.bars.time, dataset.tables.bars.symbol]
    if not (is_wide or config.input.resample):
        results = _compute_columns(program, dataset, len(table), sorted_rows.positions, options, reporter)
        return ComputedTable(key_names, _as_struct(results), is_row_for_row=True)
    grid = dataset.grid
    cells = np.concatenate(sorted_rows.cell_parts)
    bar_cells = cells[run_starts(cells)]
    rows, symbols = np.divmod(bar_cells, len(grid.symbols))
    key_columns = dict(zip(key_names, (grid.times.take(rows), grid.symbols.take(symbols)), strict=True))
    results = _compute_columns(program, dataset, len(bar_cells), None, options, reporter)
    return ComputedTable(key_names, _as_struct(key_columns | results), is_row_for_row=False)


def _as_struct(columns: Mapping[str, pa.Array]) -> pa.StructArray:
    return pa.StructArray.from_arrays(list(columns.values()), list(columns))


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
    return {name: with_nulls(column) for name, column in zip(names, columns, strict=True)}
