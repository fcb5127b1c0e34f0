"""Implements a table's `where`: evaluates a pointwise condition on each batch of rows as it is read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch import ops
from kunbatch.data.dataset.columns import Column
from kunbatch.data.storage.listing import Location
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind

_OPERATORS = {op.name: op for op in (ops.constant, ops.column, *ops.OPERATORS.values(), *ops.INTERNAL.values())}


@dataclass(frozen=True)
class _Step:
    """One node of the condition, stored as plain data because node objects cannot be sent to a worker."""

    operator: str
    # The indices of the earlier steps that compute the arguments.
    args: tuple[int, ...]
    # The node's attributes.
    attributes: Mapping[str, Any]


@dataclass(frozen=True)
class RowFilter:
    """A `where` condition, as a list of steps that the reference operators evaluate."""

    # The steps, in the order of evaluation. The last step is the condition itself.
    steps: Sequence[_Step]
    # The column that each input step reads, in the order of the steps.
    columns: Sequence[Column]
    precision: str

    @classmethod
    def of(cls, condition: Node, precision: str, column_for: Callable[..., Column]) -> RowFilter:
        """Return the filter for a condition. `column_for` makes a Column from an input node's attributes."""
        indices = {node: index for index, node in enumerate(topological([condition]))}
        steps = [_Step(node.op.name, tuple(indices[arg] for arg in node.args), node.attributes) for node in indices]
        columns = [column_for(**node.attributes) for node in indices if node.kind is Kind.INPUT]
        return cls(steps, columns, precision)

    def passes(self, stored: Sequence[pa.Array], rows: int, file: Location) -> NDArray[np.bool_]:
        """Return, for each row, whether it passes: the condition's value must be neither missing nor 0.

        `stored` holds the file's values for each of `columns`.
        """
        # Imported here, so that a run without `where` does not wait for polars to load.
        from kunbatch.reference.block import as_series, rounded

        inputs = zip(self.columns, stored, strict=True)
        last_use = {arg: index for index, step in enumerate(self.steps) for arg in step.args}
        results: dict[int, Any] = {}
        for index, step in enumerate(self.steps):
            op = _OPERATORS[step.operator]
            if op.kind is Kind.INPUT:
                column, values = next(inputs)
                unrounded = as_series(column.for_formulas(column.read(values, file), self.precision))
            elif op.reference:
                unrounded = op.reference(*(results[arg] for arg in step.args))
            else:
                unrounded = as_series(np.full(rows, step.attributes["value"]))
            results[index] = rounded(unrounded, self.precision)
            for arg in set(step.args):
                if last_use[arg] == index:
                    del results[arg]
        return np.asarray(results[len(self.steps) - 1].fill_null(0).to_numpy() != 0)
