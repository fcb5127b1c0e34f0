"""A running operator on a block."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from kunbatch.ir.nodes import Kind, Node, current_inputs, per_row_terms
from kunbatch.ops.declare import call_reference
from kunbatch.ops.views.recursive import Histories
from kunbatch.reference.block import FLOAT64_EPSILON, Block, Floats, Result, as_series, summing_error


def evaluate_recursive(block: Block, node: Node, carried: list[Any], engines: Floats | None) -> Result:
    """`engines` is an engine's own result, when that is being checked."""
    chunk = block.chunk
    runs = Histories(chunk.all_rows, chunk.own_rows, carried)
    inputs = {
        series: as_series(chunk.pack(np.where(block.history > 0, block.current(series).to_numpy(), np.nan)))
        for series in current_inputs(node)
    }
    if node.op.binds:
        return Result(chunk.unpack(_recursion(block, node, runs, inputs, engines)))
    value, scale = call_reference(node, runs, [inputs[arg] for arg in node.args])
    summing = chunk.unpack(summing_error(0, scale(), FLOAT64_EPSILON)) if scale and engines is not None else 0.0
    return Result(chunk.unpack(value.to_numpy()), summing)


def _recursion(
    block: Block, node: Node, runs: Histories, inputs: Mapping[Node, pl.Series], engines: Floats | None
) -> Floats:
    terms = [term for term in per_row_terms(node.args) if term.free]

    def result(last: pl.Series, cells: slice) -> Floats:
        values = {series: whole[cells] for series, whole in inputs.items()}
        for term in terms:
            args = [values[arg] for arg in term.args]
            values[term] = (
                call_reference(term, last, args) if term.kind is Kind.VARIABLE else block.free_term(term, args)
            )
        return np.asarray(call_reference(node, last, [values[arg] for arg in node.args]).to_numpy())

    def next_row(state: Floats, cells: slice) -> tuple[Floats, Floats]:
        row = result(as_series(state[0]), cells)
        return np.where(np.isnan(row), state, row), row

    if engines is None:
        return runs.row_by_row(next_row)
    # A recursion can magnify a last digit without bound, so each row is checked from the engine's own row before.
    return result(runs.previous(as_series(block.chunk.pack(engines))), slice(None))
