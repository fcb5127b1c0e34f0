"""Evaluates a cross-section in the reference, for all of a block's times at once, as groups of one long table."""

from __future__ import annotations

import numpy as np
import polars as pl

from kunbatch.ir.nodes import Node
from kunbatch.ops.declare import call_reference
from kunbatch.ops.views.cross_section import CrossSections
from kunbatch.reference.block import FLOAT64_EPSILON, Block, Result, as_series, summing_error


def evaluate_cross_section(block: Block, node: Node, with_tolerance: bool) -> Result:
    """Return a cross-section's values on every cell of the block and, if requested, their error bounds."""
    value = np.full(block.cells, np.nan)
    tolerance = np.zeros(block.cells)
    # Bars with the same `group_start` form a group. `group_place` is not used here: only kernels need it, and it is
    # validated as a separate node.
    starts = block.current(node.group_start).to_numpy()
    cells = block.chunk.cells[~np.isnan(starts[block.chunk.cells])]
    if not len(cells):
        return Result(value)

    arguments = np.stack([block.current(series).to_numpy()[cells] for series in node.series])
    is_member = ~np.isnan(arguments).any(axis=0)
    row, symbol = np.divmod(cells, block.chunk.symbols)
    group = row * block.chunk.symbols + starts[cells].astype(np.int64)
    count = np.bincount(group, is_member)[group]
    view = CrossSections(
        row=pl.Series(row),
        symbol=pl.Series(symbol),
        group=pl.Series(group),
        count=pl.Series(count),
        min_count=node.min_count,
        epsilon=block.epsilon,
    )

    member_values = [as_series(np.where(is_member, values, np.nan)) for values in arguments]
    result, scale = call_reference(node, view, member_values)
    has_result = (count >= node.min_count) & (is_member | node.op.cross_section.for_whole_group)
    value[cells] = np.where(has_result, result.to_numpy(), np.nan)
    if with_tolerance and scale:
        tolerance[cells] = summing_error(count, scale(), FLOAT64_EPSILON)
    return Result(value, tolerance)
