"""Opens bars that are given as a table in memory, and sorts their rows by time and then by symbol."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config import Config
from kunbatch.data.dataset.catalog import Tables, open_joins, with_hours_and_filter
from kunbatch.data.dataset.key_index import bar_times
from kunbatch.data.dataset.memory_table import long_form, memory_source, take_rows
from kunbatch.data.dataset.opener import Opener
from kunbatch.data.keys.market_hours import MarketHours
from kunbatch.data.read.external_sort import sort_by_cell
from kunbatch.data.storage.file_batches import FileBatch
from kunbatch.data.storage.object_store import forget_connections
from kunbatch.data.storage.parquet_file import RowGroupRun
from kunbatch.errors import Diagnostics
from kunbatch.pipeline.dataset import Dataset, scan_dataset
from kunbatch.pipeline.inputs import Inputs
from kunbatch.pipeline.program import Program
from kunbatch.util.parallel_map import ThreadMap


@dataclass(frozen=True)
class SortedRows:
    """The rows of a table that make bars, sorted by time and then by symbol."""

    # The grid cell of each sorted row, in consecutive parts.
    cell_parts: Sequence[NDArray[np.int64]]
    # Each sorted row's position in the original table. None if the table is already sorted and all its rows make bars.
    positions: NDArray[np.int64] | None = None


@dataclass(frozen=True)
class ComputedTable:
    """The factors and labels of an in-memory table."""

    # The names of the time column and the symbol column.
    key_names: list[str]
    # The factors and labels. If `is_row_for_row` is false, the time and symbol columns come first.
    # Unlike a table, a struct array passes many short columns on without work in Python for each.
    results: pa.StructArray
    # Whether `results` has a row for each row of the input table. If the input is wide or resampled, `results` has a
    # row for each bar instead.
    is_row_for_row: bool


def open_frame_tables(
    table: pa.Table, config: Config, diagnostics: Diagnostics, frames: Mapping[Path, pa.Table]
) -> tuple[Tables | None, bool]:
    """Open a table as the bars of a config. Return all the config's tables, and whether the bars were wide.

    `frames` holds joined tables in memory, each under the path that stands for it in the config. If a table cannot be
    opened, its error is added to `diagnostics`, and None is returned in place of the tables.
    """
    with diagnostics.gather():
        long_table = long_form(table, config.input)
        source = memory_source(table if long_table is None else long_table, config.input)
        bars = with_hours_and_filter(source, config, MarketHours(config.input))
        if config.joins:
            forget_connections()
        return open_joins(config, bars, None, Opener((), {}, frames), diagnostics), long_table is not None
    return None, False


def scan_frame(program: Program, inputs: Inputs, threads: int) -> tuple[Dataset, SortedRows]:
    """Scan the keys of bars in memory. Return a dataset that reads the bars in order, and the rows that it reads."""
    parallel_map = ThreadMap(threads)
    dataset = scan_dataset(program, inputs, parallel_map)
    sorted_rows = _sort_rows(dataset, parallel_map)
    if sorted_rows.positions is None:
        return dataset, sorted_rows
    # The sorted rows are already filtered, so their source has no `where`.
    bars = replace(take_rows(inputs.tables.bars, sorted_rows.positions), where=None)
    sorted_inputs = replace(inputs, tables=replace(inputs.tables, bars=bars))
    return scan_dataset(program, sorted_inputs, parallel_map), sorted_rows


def _sort_rows(dataset: Dataset, parallel_map: ThreadMap) -> SortedRows:
    """Sort the table by time and then by symbol, and leave out the rows that make no bar."""
    source = dataset.tables.bars
    (file,) = source.files
    parts = parallel_map.map(_locate_rows, dataset, file.group_runs)
    cell_parts = [cells for cells, _ in parts if len(cells)]
    ends = np.concatenate([cells[[0, -1]] for cells in cell_parts])
    is_sorted = all(is_ascending for _, is_ascending in parts) and _is_ascending(ends)
    if is_sorted and ends[0] >= 0 and sum(map(len, cell_parts)) == file.rows:
        return SortedRows(cell_parts)

    cells = np.concatenate(cell_parts)
    positions = np.arange(file.rows)
    if source.where:
        batches = (batch for group_run in file.group_runs for batch in source.read_all_rows(FileBatch([group_run])))
        positions = positions[np.concatenate([np.asarray(passes) for _, passes in batches])]
    sorted_cells = sort_by_cell(pa.table({"cell": cells, "row": positions}).filter(cells >= 0))
    return SortedRows([sorted_cells["cell"].to_numpy()], sorted_cells["row"].to_numpy())


def _locate_rows(dataset: Dataset, group_run: RowGroupRun) -> tuple[NDArray[np.int64], bool]:
    """Return the grid cell of each row that passes `where`, and whether they ascend. A row with no bar has cell -1."""
    source = dataset.tables.bars
    grid = dataset.grid
    parts = [
        grid.cells_of(keys, grid.rows_of(bar_times(source, keys, group_run.file.path)))
        for keys, _ in source.read(FileBatch([group_run]))
    ]
    cells = parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, np.int64), *parts])
    return cells, _is_ascending(cells)


def _is_ascending(cells: NDArray[np.int64]) -> bool:
    return bool((cells[1:] >= cells[:-1]).all())
