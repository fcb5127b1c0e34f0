"""Remembers the last graph that ran on its own fused kernels, so that an edit can still use them for other columns.

An edit changes the source of the kernels, and compiling them takes seconds. Reading the unchanged columns back avoids
that. But for a large output, a GPU computes them several times as fast with the kernels that it has already.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence

from kunbatch import ops
from kunbatch.ir.analysis import lookbacks, topological
from kunbatch.ir.nodes import Node
from kunbatch.pipeline.program import Program
from kunbatch.plan import inputs_of, make_plan
from kunbatch.runtime.engine import Engine
from kunbatch.runtime.paired_executor import EarlierPlan

# A stored graph names each operator by its position here. That is safe, as only the same code reads the state again.
_OPERATORS = [ops.constant, ops.column, *ops.OPERATORS.values(), *ops.STEPS.values(), *ops.INTERNAL.values()]
# Reading fewer values back takes less time than planning and loading the earlier kernels does.
MIN_RECOMPUTED_VALUES = 100_000_000


def dump_graph(roots: Sequence[Node]) -> str:
    """Return a graph as JSON text."""
    operators = {op: number for number, op in enumerate(_OPERATORS)}
    numbers = {node: number for number, node in enumerate(topological(roots))}
    nodes = [(operators[node.op], [numbers[arg] for arg in node.args], node.attributes) for node in numbers]
    return json.dumps({"nodes": nodes, "roots": [numbers[root] for root in roots]})


def load_graph(text: str) -> list[Node]:
    """Return the roots of a graph that `dump_graph` wrote."""
    graph = json.loads(text)
    nodes: list[Node] = []
    for operator, args, attributes in graph["nodes"]:
        nodes.append(Node(_OPERATORS[operator], [nodes[arg] for arg in args], attributes))
    return [nodes[root] for root in graph["roots"]]


def plan_to_recompute(
    graph: str, program: Program, reused: Collection[str], engine: Engine, stream: range, bars: int
) -> EarlierPlan | None:
    """Return the plan of a stored graph, if it would compute some reused columns sooner than they could be read.

    `stream` holds the calendar rows to compute, and `bars` is the number of bars to write.
    """
    if not engine.capabilities.outruns_reading or len(reused) * bars < MIN_RECOMPUTED_VALUES:
        return None
    roots = load_graph(graph)
    positions = {root: position for position, root in enumerate(roots)}
    columns = [column for column in program.formulas.columns if column.name in reused and column.node in positions]
    inputs = {node: position for position, node in enumerate(inputs_of(program.roots))}
    # The plan also computes its columns that are no longer wanted, which is worth it only if they are few.
    if 2 * len(columns) < len(roots) or not inputs.keys() >= set(inputs_of(roots)):
        return None
    # An executor's scratch memory is sized for a stream that has the whole warm-up of its plan.
    if stream.start > 0 and max(lookbacks(roots).values()) > program.look_back:
        return None
    plan = make_plan(roots, program.config.settings.precision)
    if not engine.has_compiled(plan):
        return None
    results = {column.name: positions[column.node] for column in columns}
    return EarlierPlan(roots, plan, [inputs[node] for node in plan.inputs], results)
