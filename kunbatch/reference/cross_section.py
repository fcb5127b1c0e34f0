"""Evaluates a cross-section in the reference, for all of a chunk's times at once, as groups of one long table."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from kunbatch.chunk import Chunk
from kunbatch.ir.nodes import Node
from kunbatch.ops.declare import call_reference
from kunbatch.ops.views.cross_section import CrossSections
from kunbatch.reference.block import FLOAT64_EPSILON, Block, Floats, Result, as_series, summing_error


def evaluate_cross_section(chunk: Chunk, blocks: Sequence[Block], node: Node, with_tolerance: bool) -> Result:
    """Return a cross-section's values on every cell of a chunk's blocks and, if requested, their error bounds."""

    def on_bars(series: Node) -> Floats:
        return np.concatenate([block.current(series).to_numpy() for block in blocks])[chunk.bar_cells]

    value = np.full(chunk.band_starts[-1], np.nan)
    tolerance = np.zeros(len(value))
    # Bars with the same `group_start` form a group. `group_place` is not used here: only kernels need it, and it is
    # validated as a separate node.
    starts = on_bars(node.group_start)
    bars = np.flatnonzero(~np.isnan(starts))
    if not len(bars):
        return Result(value)

    cells = chunk.bar_cells[bars]
    arguments = np.stack([on_bars(series)[bars] for series in node.series])
    is_member = ~np.isnan(arguments).any(axis=0)
    row, symbol = np.divmod(chunk.cells[bars], chunk.symbols)
    group = row * chunk.symbols + starts[bars].astype(np.int64)
    _, group_numbers = np.unique(group, return_inverse=True)
    count = np.bincount(group_numbers, is_member).astype(np.float64)[group_numbers]
    view = CrossSections(
        row=pl.Series(row),
        symbol=pl.Series(symbol),
        group=pl.Series(group),
        count=pl.Series(count),
        min_count=node.min_count,
        epsilon=blocks[0].epsilon,
    )

    member_values = [as_series(np.where(is_member, values, np.nan)) for values in arguments]
    result, scale = call_reference(node, view, member_values)
    has_result = (count >= node.min_count) & (is_member | node.op.cross_section.for_whole_group)
    value[cells] = np.where(has_result, result.to_numpy(), np.nan)
    if with_tolerance and scale:
        tolerance[cells] = summing_error(count, scale(), FLOAT64_EPSILON)
    return Result(value, tolerance)
