"""A dataset: the input after its keys have been scanned, so that its calendar and its symbols are known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import pyarrow as pa

from kunbatch.data.dataset.grid import Grid, build_grid
from kunbatch.data.dataset.key_index import KeyIndex, KeysByFile, build_key_index, index_files
from kunbatch.data.read.point_in_time import Visibility
from kunbatch.data.read.reader import Reader
from kunbatch.pipeline.inputs import Inputs
from kunbatch.pipeline.program import Program
from kunbatch.util.parallel_map import ParallelMap


@dataclass(frozen=True)
class ScannedKeys:
    """What a scan of the time and symbol columns found in each file."""

    bars: KeyIndex
    # The keys of each joined table.
    joins: Sequence[KeysByFile]


@dataclass(frozen=True)
class Cutoff:
    """Where `--until` makes the input end."""

    day: date
    # The last time that an earlier run saw. `--until` never cuts the input before this time, because stored rows would
    # then be lost.
    last_seen: pa.Array | None


@dataclass(frozen=True)
class Dataset(Inputs):
    """The inputs, with their grid of times and symbols. No property reads a file; `reader` streams the values."""

    keys: ScannedKeys
    cutoff: Cutoff | None
    grid: Grid
    # For each join, the bars that may use each of its rows.
    visibilities: Sequence[Visibility]
    # This run may read only the first `horizon` calendar rows.
    horizon: int
    reader: Reader


def scan_dataset(
    program: Program,
    inputs: Inputs,
    parallel_map: ParallelMap,
    known: ScannedKeys | None = None,
    cutoff: Cutoff | None = None,
) -> Dataset:
    """Read the time and symbol columns of the input.

    `known` holds the keys from an earlier scan. Files that have not changed since that scan are not read again.
    """
    tables = inputs.tables
    bars = build_key_index(tables.bars, parallel_map, known.bars if known else None)
    known_joins = known.joins if known else [{} for _ in tables.joins]
    joins = [
        index_files(join.source, parallel_map, files) for join, files in zip(tables.joins, known_joins, strict=True)
    ]
    return make_dataset(program, inputs, ScannedKeys(bars, joins), cutoff, parallel_map.threads)


def make_dataset(program: Program, inputs: Inputs, keys: ScannedKeys, cutoff: Cutoff | None, threads: int) -> Dataset:
    """Build a dataset from keys that have already been scanned."""
    tables = inputs.tables
    settings = program.config.settings
    grid = build_grid(tables.bars, keys.bars, inputs.valid_days)
    visibilities = [Visibility(join, files, grid) for join, files in zip(tables.joins, keys.joins, strict=True)]
    horizon = _horizon(grid, cutoff)
    reader = Reader(
        tables,
        grid,
        visibilities,
        inputs.wanted,
        list(inputs.kept.values()),
        settings.precision,
        settings.skips_gaps,
        program.look_ahead,
        horizon,
        threads,
    )
    return Dataset(tables, inputs.wanted, inputs.kept, keys, cutoff, grid, visibilities, horizon, reader)


def _horizon(grid: Grid, cutoff: Cutoff | None) -> int:
    """Return the number of calendar rows up to the last bar before the cutoff."""
    stop = grid.rows_between(None, cutoff.day if cutoff else None).stop
    if cutoff and cutoff.last_seen is not None:
        stop = max(stop, grid.rows_through(cutoff.last_seen))
    return grid.last_row_with_bars(stop) + 1
