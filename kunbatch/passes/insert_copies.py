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


def insert_copies(roots: Sequence[Node]) -> list[Node]:
    """Return the roots of an equivalent graph, with a copy wherever a series is needed in the other kind of buffer.

    In the new graph, only cross-sections and scatters read a cross-section. No root is a cross-section or a long
    window, and no cross-section reads a long window.
    """
    rebuilt: dict[Node, Node] = {}

    def as_read_by(reader: Node | None, series: Node) -> Node:
        """Return the node that `reader` reads in place of `series`. If `reader` is None, the output is the reader."""
        reader_is_cross_section = reader is not None and reader.kind is Kind.CROSS_SECTION
        if is_long_window(series) and (reader_is_cross_section or reader is None):
            return _COPY(rebuilt[series])
        if series.kind is Kind.CROSS_SECTION and not reader_is_cross_section:
            return SCATTER(rebuilt[series])
        return rebuilt[series]

    for node in topological(roots):
        rebuilt[node] = Node(node.op, [as_read_by(node, arg) for arg in node.args], node.attributes)
    return [as_read_by(None, root) for root in roots]
