"""A cross-section on a block: all its times at once, as groups of one long table."""

from __future__ import annotations

import numpy as np
import polars as pl

from kunbatch.ir.nodes import Node
from kunbatch.ops.declare import call_reference
from kunbatch.ops.views.cross_section import CrossSections
from kunbatch.reference.block import FLOAT64_EPSILON, Block, Result, as_series, summing_error


def evaluate_cross_section(block: Block, node: Node, with_tolerance: bool) -> Result:
    value, tolerance = np.full(block.cells, np.nan), np.zeros(block.cells)
    # Only which bars share a start counts here. The places are for the kernels, and are checked as a step of their own.
    starts, symbols = block.current(node.args[-2]).to_numpy(), block.chunk.symbols
    cells = block.chunk.cells[~np.isnan(starts[block.chunk.cells])]
    if not len(cells):
        return Result(value)

    series = np.stack([block.current(each).to_numpy()[cells] for each in node.series])
    is_member = ~np.isnan(series).any(axis=0)
    row, symbol = np.divmod(cells, symbols)
    group = row * symbols + starts[cells].astype(np.int64)
    count = np.bincount(group, is_member)[group]
    needed = node.attributes["needed"]
    view = CrossSections(pl.Series(row), pl.Series(symbol), pl.Series(group), pl.Series(count), needed, block.epsilon)

    result, scale = call_reference(node, view, [as_series(np.where(is_member, each, np.nan)) for each in series])
    value[cells] = np.where((count >= needed) & (is_member | node.op.for_whole_group), result.to_numpy(), np.nan)
    if with_tolerance and scale:
        tolerance[cells] = summing_error(count, scale(), FLOAT64_EPSILON)
    return Result(value, tolerance)
