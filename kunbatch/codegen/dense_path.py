"""Writes the dense path: a faster version of a group of windows, for cells whose windows have no missing value.

A window that allows missing values tests every row, and counts those that are present. In float32, it also tests its
result for overflow and underflow. A kernel can instead test each value once, for a whole patch of cells. If all the
values that a cell reads are present and of moderate size (see dense.h), the cell takes the dense path. That path does
the same arithmetic in the same order, without the tests, and its counts are constants. So it is bit-identical to the
general path.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from kunbatch.codegen.layout import SHORT_WINDOW
from kunbatch.codegen.rolling_kernel import WalkWriter
from kunbatch.ir.analysis import look_back_buffer_rows
from kunbatch.ir.nodes import Node
from kunbatch.ir.specs import Kind
from kunbatch.ir.window_kernel import Sums
from kunbatch.ops.pointwise import divide
from kunbatch.passes.fusion import Group

# With shorter windows, the dense path saves too little to repay its test and its compile time.
_MIN_WINDOW_ROWS = 16
# The parameter of the C++ function that holds a dense path's test.
TEST_PARAMETER = "const PatchRows& rows"


def tested_look_backs(nodes: Sequence[Node]) -> dict[Node, int]:
    """Return the look-back of each series that these nodes' windows read, or nothing if they get no dense path."""
    windows = [node for node in nodes if node.kind is Kind.WINDOW]
    if all(map(_can_be_dense, windows)) and any(map(_gains_from_dense_path, windows)):
        return look_back_buffer_rows(windows)
    return {}


def irregular_condition(nodes: Sequence[Node], window_rows: Mapping[Node, str], precision: str) -> str:
    """Return the C++ condition that keeps a symbol off these nodes' dense path.

    `window_rows` holds the C++ type that describes each tested series' rows (see part.h).
    """
    windows = [node for node in nodes if node.kind is Kind.WINDOW]
    squared = {series for node in windows if _has_float32_squares(node, precision) for series in node.args}
    tests = []
    for series, rows in window_rows.items():
        function = "irregular_for_squares" if series in squared else "irregular_for_sums"
        tests.append(f"{function}<{rows}>(rows)")
    return " | ".join(tests)


def has_dense_path(source: str) -> bool:
    """Return whether any part of a cell kernel's source has a dense path."""
    return TEST_PARAMETER in source


def _can_be_dense(node: Node) -> bool:
    """Return whether a window reads only panels that hold its whole look-back, and has a result when it is full."""
    reads_panels = not any(arg.unbound or arg.kind is Kind.CONSTANT for arg in node.args)
    return reads_panels and node.min_periods <= node.window_length <= SHORT_WINDOW


def _gains_from_dense_path(node: Node) -> bool:
    # A window that requires all its rows does not test them on the general path either.
    return node.min_periods < node.window_length and node.window_length >= _MIN_WINDOW_ROWS


def _has_float32_squares(node: Node, precision: str) -> bool:
    spec = node.window_kernel
    return precision == "float32" and spec.sums is Sums.SQUARES and not spec.sums_in_float64(node.window_length)


class DensePathWriter(WalkWriter):
    """Writes a dense path. The path ends the cell's part, unless a division requires the general path after all."""

    _UNROLL = "UNROLL_DENSE_WALK"

    def write(self, groups: Sequence[Group]) -> list[str]:
        return ["Divider divider;", *super().write(groups), "if (divider.was_exact()) return;"]

    def _is_full(self, node: Node) -> bool:
        return True

    def _coverage(self, node: Node) -> tuple[str, str]:
        return f"real({node.window_length})", self.is_used

    def _accumulated_result(self, node: Node, window: str, readers: str) -> str:
        spec = node.window_kernel
        result = f"real(when_full({self._value_accumulator(node).name}, {window}).{spec.result}({window}))"
        # The path's test ensures that these kinds of result are finite.
        return result if spec.sums in (Sums.NONE, Sums.LINEAR) else f"finite({result})"

    def _pointwise_expression(self, node: Node) -> str:
        if node.op is not divide:
            return super()._pointwise_expression(node)
        operands = [self._values[arg] for arg in node.args]
        checks = [f"divider.check({operand});" for operand in operands]
        self.lines += [check for check in checks if check not in self.lines]
        return f"divider.quotient({', '.join(operands)})"
