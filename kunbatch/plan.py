"""A graph as a plan: kernels in order, the panels between them, and the rows carried from chunk to chunk.

A plan is plain data, the same for the cuda and cpu engines and for any size of input.
"""

from __future__ import annotations

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kunbatch import fuse
from kunbatch.ir import Kind, Node, current_inputs, reaches, topological, walked_inputs
from kunbatch.simplify import simplify


@dataclass(frozen=True)
class Kernel:
    stage: int
    groups: tuple[fuse.Group, ...]
    # Series by their panel in the pool: those that earlier kernels left, and those that this one leaves.
    loads: Mapping[Node, int]
    stores: Mapping[Node, int]
    # Series by their output column.
    writes: Mapping[Node, int]

    @property
    def nodes(self) -> list[Node]:
        return [node for group in self.groups for node in group]


@dataclass(frozen=True)
class Plan:
    precision: str
    inputs: tuple[Node, ...]
    # Each distinct result once, and for each root the one that it is.
    outputs: tuple[Node, ...]
    columns: tuple[int, ...]
    kernels: tuple[Kernel, ...]
    panels: int
    # For each walked series, how many of its last rows the next chunk needs.
    tails: Mapping[Node, int]


def inputs_of(roots: Sequence[Node]) -> tuple[Node, ...]:
    """In an order that no rewrite changes, so that every plan of the same roots takes the same chunks."""
    return tuple(sorted((node for node in topological(roots) if node.kind is Kind.INPUT), key=repr))


def make_plan(roots: Sequence[Node], precision: str, *, rewrite: bool = True) -> Plan:
    results = simplify(roots) if rewrite else list(roots)
    outputs = {node: index for index, node in enumerate(dict.fromkeys(results))}
    stages = fuse.stages(list(outputs))
    packed = [(number, groups) for number, stage in enumerate(stages) for groups in fuse.kernels(stage)]
    reads = [_panel_reads(groups) for _, groups in packed]
    last_reader = {series: index for index, loaded in enumerate(reads) for series in loaded}

    pool = _Pool()
    kernels = []
    for index, ((stage, groups), loaded) in enumerate(zip(packed, reads, strict=True)):
        nodes = [node for group in groups for node in group]
        loads = {series: pool.panels[series] for series in loaded}
        stores = {node: pool.take(node) for node in nodes if node in last_reader}
        writes = {node: outputs[node] for node in nodes if node in outputs}
        kernels.append(Kernel(stage, tuple(groups), loads, stores, writes))
        # Only now: a kernel must not write a panel that its other threads still read.
        for series in loaded:
            if last_reader[series] == index:
                pool.release(series)

    tails = {series: rows for series, rows in reaches(node for stage in stages for node in stage).items() if rows}
    columns = tuple(outputs[node] for node in results)
    return Plan(precision, inputs_of(roots), tuple(outputs), columns, tuple(kernels), pool.size, tails)


def _panel_reads(groups: Sequence[fuse.Group]) -> list[Node]:
    nodes = dict.fromkeys(node for group in groups for node in group)
    reads = []
    for node in nodes:
        reads += walked_inputs(node)
        reads += [series for series in current_inputs(node) if series not in nodes and not fuse.is_at_hand(series)]
    return list(dict.fromkeys(reads))


class _Pool:
    def __init__(self) -> None:
        self.panels: dict[Node, int] = {}
        self.size = 0
        self._free: list[int] = []

    def take(self, series: Node) -> int:
        self.panels[series] = heapq.heappop(self._free) if self._free else self.size
        self.size = max(self.size, self.panels[series] + 1)
        return self.panels[series]

    def release(self, series: Node) -> None:
        heapq.heappush(self._free, self.panels.pop(series))
