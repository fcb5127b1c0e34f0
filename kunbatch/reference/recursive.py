"""Evaluates a recursive operator in the reference, one block at a time."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import polars as pl

from kunbatch.ir.analysis import current_inputs, per_row_terms
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.ops.declare import call_reference
from kunbatch.ops.views.recursive import Histories
from kunbatch.reference.block import FLOAT64_EPSILON, Block, Floats, Result, as_series, summing_error


def evaluate_recursive(block: Block, node: Node, states: list[Floats], engine_values: Floats | None) -> Result:
    """Return a recursive operator's values on every cell of the block, and update its `states` in place.

    Each state is a [value, lane] array. During validation, `engine_values` holds the engine's result for this node.
    Otherwise it is None.
    """
    histories = Histories(block.band.rows, block.band.own_rows, states)
    inputs: dict[Node, pl.Series] = {}
    for series in current_inputs(node):
        since_first_bar = np.where(block.history > 0, block.current(series).to_numpy(), np.nan)
        inputs[series] = as_series(since_first_bar)
    if node.op.recursive.binds:
        return Result(_evaluate_recur(block, node, histories, inputs, engine_values))
    value, scale = call_reference(node, histories, [inputs[arg] for arg in node.args])
    if scale is None or engine_values is None:
        return Result(value.to_numpy())
    return Result(value.to_numpy(), summing_error(0, scale(), FLOAT64_EPSILON))


def _evaluate_recur(
    block: Block, node: Node, histories: Histories, inputs: Mapping[Node, pl.Series], engine_values: Floats | None
) -> Floats:
    """Evaluate a recursion that is written with prev()."""
    unbound_terms = [term for term in per_row_terms(node.args) if term.unbound]

    def result(last: pl.Series, cells: slice) -> Floats:
        values = {series: whole[cells] for series, whole in inputs.items()}
        for term in unbound_terms:
            args = [values[arg] for arg in term.args]
            if term.kind is Kind.VARIABLE:
                values[term] = call_reference(term, last, args)
            else:
                values[term] = block.evaluate_unbound(term, args)
        return np.asarray(call_reference(node, last, [values[arg] for arg in node.args]).to_numpy())

    def next_row(state: Floats, cells: slice) -> tuple[Floats, Floats]:
        row = result(as_series(state[0]), cells)
        return np.where(np.isnan(row), state, row), row

    if engine_values is None:
        return histories.row_by_row(next_row)
    # A recursion can magnify a rounding error without limit. So validation computes each row from the engine's own
    # previous result.
    return result(histories.previous(as_series(engine_values)), slice(None))
