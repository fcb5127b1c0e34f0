"""`where`: a pointwise condition, worked out on each batch as it is read."""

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
from kunbatch.ir.nodes import Kind, Node, topological

_OPERATORS = {op.name: op for op in (ops.constant, ops.column, *ops.OPERATORS.values(), *ops.INTERNAL.values())}


@dataclass(frozen=True)
class _Step:
    """A node, with its arguments as the numbers of earlier steps. Nodes themselves cannot be sent to a worker."""

    operator: str
    args: tuple[int, ...]
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class RowFilter:
    steps: Sequence[_Step]
    # One for each step that is an input, in their order.
    columns: Sequence[Column]
    precision: str

    @classmethod
    def of(cls, condition: Node, precision: str, column_for: Callable[..., Column]) -> RowFilter:
        """Return the filter for a condition. `column_for` makes a Column from an input node's settings."""
        numbers = {node: number for number, node in enumerate(topological([condition]))}
        steps = [_Step(node.op.name, tuple(numbers[arg] for arg in node.args), node.attributes) for node in numbers]
        return cls(steps, [column_for(**node.attributes) for node in numbers if node.kind is Kind.INPUT], precision)

    def passes(self, stored: Sequence[pa.Array], rows: int, file: Location) -> NDArray[np.bool_]:
        """Return, for each row, whether the condition is present and not 0. `stored` are the values of `columns`."""
        # A run without `where` need not wait for polars.
        from kunbatch.reference.block import as_series, rounded

        inputs = zip(self.columns, stored, strict=True)
        last_reader = {arg: number for number, step in enumerate(self.steps) for arg in step.args}
        results: dict[int, Any] = {}
        for number, step in enumerate(self.steps):
            op = _OPERATORS[step.operator]
            if op.kind is Kind.INPUT:
                column, values = next(inputs)
                exact = as_series(column.for_formulas(column.read(values, file), self.precision))
            elif op.reference:
                exact = op.reference(*(results[arg] for arg in step.args))
            else:
                exact = as_series(np.full(rows, step.settings["value"]))
            results[number] = rounded(exact, self.precision)
            for arg in {arg for arg in step.args if last_reader[arg] == number}:
                del results[arg]
        return np.asarray(results[len(self.steps) - 1].fill_null(0).to_numpy() != 0)
