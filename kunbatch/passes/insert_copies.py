"""Inserts the nodes that move a series between a column and a panel.

A cross-section's kernel writes only columns, and a long window's kernel writes only panels. The inserted nodes are
pointwise and return their argument unchanged, so the pass changes no value.
"""

from __future__ import annotations

from collections.abc import Sequence

from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node, Op
from kunbatch.ir.specs import Kind, PointwiseSpec
from kunbatch.passes.fusion import is_long_window

# Scatters a cross-section's result, which has one value per bar, onto each symbol's rows. It is missing in gaps.
SCATTER = Op("scatter", PointwiseSpec("{0}"))
# Copies a long window's result from its panel to a column or an output.
_COPY = Op("copy", PointwiseSpec("{0}"))
COPIES = (SCATTER, _COPY)


def insert_copies(roots: Sequence[Node], *, per_cell: bool = False) -> list[Node]:
    """Return the roots of an equivalent graph, with a copy wherever a series is needed in the other kind of buffer.

    In the new graph, only cross-sections and scatters read a cross-section. No root is a long window, and no
    cross-section reads a long window. A cross-section is a root only if nothing else reads it: it then writes straight
    to the output, unless the outputs are `per_cell`.
    """
    order = topological(roots)
    arguments = {arg for node in order for arg in node.args}
    rebuilt: dict[Node, Node] = {}

    def as_read_by(reader: Node, series: Node) -> Node:
        if reader.kind is Kind.CROSS_SECTION:
            return _COPY(rebuilt[series]) if is_long_window(series) else rebuilt[series]
        return SCATTER(rebuilt[series]) if series.kind is Kind.CROSS_SECTION else rebuilt[series]

    def as_output(root: Node) -> Node:
        if root.kind is Kind.CROSS_SECTION and (per_cell or root in arguments):
            return SCATTER(rebuilt[root])
        return _COPY(rebuilt[root]) if is_long_window(root) else rebuilt[root]

    for node in order:
        rebuilt[node] = Node(node.op, [as_read_by(node, arg) for arg in node.args], node.attributes)
    return [as_output(root) for root in roots]
