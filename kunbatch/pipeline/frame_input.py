"""Opens bars that are given as a table in memory, and sorts their rows by time and then by symbol."""

from __future__ import annotations

from collections.abc import Mapping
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
from kunbatch.errors import Diagnostics
from kunbatch.pipeline.dataset import Dataset, scan_dataset
from kunbatch.pipeline.inputs import Inputs
from kunbatch.pipeline.program import Program
from kunbatch.util.parallel_map import ThreadMap


@dataclass(frozen=True)
class SortedRows:
    """The rows of a table that make bars, sorted by time and then by symbol."""

    # The grid cell of each sorted row.
    cells: NDArray[np.int64]
    # Each sorted row's position in the original table. None if the table is already sorted and all its rows make bars.
    positions: NDArray[np.int64] | None = None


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
    sorted_rows = _sort_rows(dataset)
    if sorted_rows.positions is None:
        return dataset, sorted_rows
    # The sorted rows are already filtered, so their source has no `where`.
    bars = replace(take_rows(inputs.tables.bars, sorted_rows.positions), where=None)
    sorted_inputs = replace(inputs, tables=replace(inputs.tables, bars=bars))
    return scan_dataset(program, sorted_inputs, parallel_map), sorted_rows


def _sort_rows(dataset: Dataset) -> SortedRows:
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
    is_ready = len(cells) == file.rows and cells[0] >= 0 and (cells[1:] >= cells[:-1]).all()
    if is_ready:
        return SortedRows(cells)

    positions = np.arange(file.rows)
    if source.where:
        passes_where = np.concatenate([np.asarray(passes) for _, passes in source.read_all_rows(file_batch)])
        positions = positions[passes_where]
    sorted_cells = sort_by_cell(pa.table({"cell": cells, "row": positions}).filter(cells >= 0))
    return SortedRows(sorted_cells["cell"].to_numpy(), sorted_cells["row"].to_numpy())
