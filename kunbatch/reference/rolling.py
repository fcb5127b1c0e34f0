"""A window operator on a block: every cell's window laid out in full, some cells at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from operator import or_

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kunbatch.ir.nodes import Kind, Node, Sums, per_row_terms
from kunbatch.ops.declare import call_reference
from kunbatch.ops.views.rolling import Windows
from kunbatch.reference.block import FLOAT64_EPSILON, Block, Floats, Result, rounded, summing_error

# Window rows laid out at a time: bounds the memory, and stays in cache.
_BATCH = 1 << 17


@lru_cache(maxsize=4)
def _layout(windows: int, width: int) -> tuple[pl.Series, pl.Series]:
    """Each laid-out row's window and age."""
    owners, ages = np.repeat(np.arange(windows), width), np.tile(np.arange(width - 1, -1, -1), windows)
    return pl.Series(owners, dtype=pl.UInt32), pl.Series(ages, dtype=pl.Float64)


def evaluate_window(block: Block, node: Node, with_tolerance: bool) -> Result:
    value, tolerance = np.full(block.cells, np.nan), np.zeros(block.cells)
    listed = np.flatnonzero(block.history > 0)
    width = int(np.clip(block.history.max(), 1, node.attributes["n"]))
    terms = per_row_terms(node.args)
    own_sums = node.method.sums is not Sums.NONE and not node.method.in_float64(node.attributes["n"])

    batch = math.ceil(_BATCH / width)
    for cells in (listed[start : start + batch] for start in range(0, len(listed), batch)):
        value[cells], count, scale = _reduce(block, node, terms, cells, width)
        if with_tolerance and scale:
            tolerance[cells] = summing_error(count, scale(), block.epsilon if own_sums else FLOAT64_EPSILON)
    return Result(value, tolerance)


def _reduce(
    block: Block, node: Node, terms: Sequence[Node], cells: NDArray[np.integer], width: int
) -> tuple[Floats, Floats, Callable[[], pl.Series] | None]:
    """These cells' results, their counts of values, and the scale of their sums."""
    ages = np.arange(width - 1, -1, -1)
    history = pl.Series(block.history[cells], dtype=pl.Float64)
    windows = Windows(width, *_layout(len(cells), width), history, history)

    rows: dict[Node, pl.Series] = {}
    for term in terms:
        if not term.free:
            rows[term] = block.earlier(term, cells, ages)
        elif term.kind is Kind.VARIABLE:
            rows[term] = call_reference(term, windows, [block.current(arg).gather(cells) for arg in term.args])
        else:
            rows[term] = block.free_term(term, [rows[arg] for arg in term.args])

    args = [rows[arg] for arg in node.args]
    if len(args) > 1 or node.args[0].free:
        absent = reduce(or_, (arg.is_null() for arg in args), windows.age >= windows.each(history))
        args = [arg.set(absent, None) for arg in args]
    windows = replace(windows, count=windows.sum(args[0].is_not_null().cast(pl.Float64)))
    value, scale = call_reference(node, windows, args)
    covered = rounded(value, block.precision).set(windows.count < node.attributes["needed"], None)
    return covered.to_numpy(), windows.count.to_numpy(), scale
