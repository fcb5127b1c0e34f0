"""Evaluates a window operator in the reference, by laying out every cell's window in full, in batches."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from operator import or_

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kunbatch.ir.analysis import per_row_terms
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.ir.window_kernel import Sums
from kunbatch.ops.declare import call_reference
from kunbatch.ops.views.rolling import Windows
from kunbatch.reference.block import FLOAT64_EPSILON, Block, Floats, Result, rounded, summing_error

# The number of window rows that are laid out at a time. This bounds memory, and keeps a batch in the CPU's cache.
_BATCH = 1 << 17


@lru_cache(maxsize=4)
def _layout(windows: int, width: int) -> tuple[pl.Series, pl.Series]:
    """Return the window number and the age of each row, for `windows` windows laid end to end."""
    owners = np.repeat(np.arange(windows), width)
    ages = np.tile(np.arange(width - 1, -1, -1), windows)
    return pl.Series(owners, dtype=pl.UInt32), pl.Series(ages, dtype=pl.Float64)


def evaluate_window(block: Block, node: Node, with_tolerance: bool) -> Result:
    """Return a window operator's values on every cell of the block and, if requested, their error bounds."""
    value = np.full(block.cells, np.nan)
    tolerance = np.zeros(block.cells)
    listed = np.flatnonzero(block.history > 0)
    width = int(np.clip(block.history.max(), 1, node.window_length))
    terms = per_row_terms(node.args)
    kernel = node.window_kernel
    sums_in_own_precision = kernel.sums is not Sums.NONE and not kernel.sums_in_float64(node.window_length)
    epsilon = block.epsilon if sums_in_own_precision else FLOAT64_EPSILON

    batch = math.ceil(_BATCH / width)
    for start in range(0, len(listed), batch):
        cells = listed[start : start + batch]
        value[cells], count, scale = _reduce(block, node, terms, cells, width)
        if with_tolerance and scale:
            tolerance[cells] = summing_error(count, scale(), epsilon)
    return Result(value, tolerance)


def _reduce(
    block: Block, node: Node, terms: Sequence[Node], cells: NDArray[np.integer], width: int
) -> tuple[Floats, Floats, Callable[[], pl.Series] | None]:
    """Reduce the windows of these cells.

    Return the results, the counts of present values, and the size of the summed terms.
    """
    ages = np.arange(width - 1, -1, -1)
    history = pl.Series(block.history[cells], dtype=pl.Float64)
    # The counts are not known yet. Until they are, `history` stands in for them, because it has the same length.
    windows = Windows(width, *_layout(len(cells), width), count=history, history=history, epsilon=block.epsilon)

    rows: dict[Node, pl.Series] = {}
    for term in terms:
        if not term.unbound:
            rows[term] = block.earlier(term, cells, ages)
        elif term.kind is Kind.VARIABLE:
            rows[term] = call_reference(term, windows, [block.current(arg).gather(cells) for arg in term.args])
        else:
            rows[term] = block.evaluate_unbound(term, [rows[arg] for arg in term.args])

    args = [rows[arg] for arg in node.args]
    if len(args) > 1 or node.args[0].unbound:
        # A row counts only if all the arguments are present on it, and it is not before the symbol's first bar.
        absent = reduce(or_, (arg.is_null() for arg in args), windows.age >= windows.broadcast(history))
        args = [arg.set(absent, None) for arg in args]
    windows = replace(windows, count=windows.sum(args[0].is_not_null().cast(pl.Float64)))
    value, scale = call_reference(node, windows, args)
    covered = rounded(value, block.precision).set(windows.count < node.min_periods, None)
    return covered.to_numpy(), windows.count.to_numpy(), scale
