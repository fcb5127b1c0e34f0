"""Computes nodes one operator at a time, and reuses the terms that earlier formulas have left on the device.

A term is a node's values in one layout: a panel, or a column of some selection of bars. Cross-sections read and write
columns of all bars, and every other operator reads panels.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Chunk, Selection
from kunbatch.codegen import layout
from kunbatch.codegen.operator_kernels import FROM_COLUMN, FROM_GRID, FROM_PANEL, has_variables, operand_series
from kunbatch.errors import UserError
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node, Op
from kunbatch.ir.specs import Kind
from kunbatch.ops import cross_section
from kunbatch.ops.declare import ZERO
from kunbatch.passes.fusion import is_long_window
from kunbatch.resident.launcher import OperatorLauncher
from kunbatch.resident.protocol import MarketEvaluator, ReadInput
from kunbatch.resident.slot_pool import SlotPool
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.util.units import show_size

# A node, and the selection of bars that its column holds. None stands for a panel.
Term = tuple[Node, Selection | None]

# The number of slots that are always left for intermediate results. It is enough for every built-in formula.
WORKING_SLOTS = 16
# The kinds of node that have no kernel of their own.
_NOT_COMPUTED = (Kind.CONSTANT, Kind.INPUT, Kind.CALENDAR)
# Stands for the layout in which an input arrives from the host, before its infinities are made missing.
_UPLOADED = Selection(None, np.empty(0, np.int64), np.zeros(1, np.int32))
# Ranks within the cross-sections of whichever selection it is computed for, instead of among all bars.
_RANK_WITHIN = replace(cross_section.rank, name="rank_within")
# A kernel depends only on its operator, so these nodes stand for the three ways to move any series.
_FROM_PANEL, _FROM_COLUMN, _FROM_GRID = FROM_PANEL(ZERO), FROM_COLUMN(ZERO), FROM_GRID(ZERO)


class _Step(NamedTuple):
    """How to compute a term."""

    # The node whose kernel is run, or None if the term is uploaded from the host.
    node: Node | None
    # For each of the kernel's series, the term that holds it, or the value of a constant.
    operands: Sequence[Term | float]
    # The operands that are terms.
    inputs: Sequence[Term]


_UPLOAD = _Step(None, (), ())


def rank_within(node: Node) -> Node:
    """Return a node whose column for any selection holds the ranks of `node` within that selection's cross-sections."""
    return _RANK_WITHIN(node, ZERO, ZERO, min_count=1)


class ResidentEvaluator(MarketEvaluator):
    """Computes any nodes over one market. Kernels are only launched, so a GPU may still be at work after a call."""

    def __init__(self, engine: CompiledEngine, chunk: Chunk, precision: str, slots: int, read: ReadInput) -> None:
        """`chunk` is the whole market. `read` is called for each input that is needed and is not on the device."""
        self.launcher = OperatorLauncher(engine, chunk, precision, slots)
        self.pool = SlotPool(slots)
        self._chunk = chunk
        self._all_bars = chunk.all_bars
        self._read = read
        self._compiled: set[Op] = set()

    def compile(self, nodes: Iterable[Node], sources: Iterable[str] = ()) -> None:
        """Build the kernels for these nodes, and those with these sources, side by side."""
        wanted = []
        for node in (_FROM_PANEL, _FROM_COLUMN, *nodes):
            if node.kind is Kind.CALENDAR:
                node = _FROM_GRID
            if node.unbound or node.kind in _NOT_COMPUTED:
                continue
            if has_variables(node):
                wanted.append(node)
            elif node.op not in self._compiled:
                wanted.append(node)
                self._compiled.add(node.op)
        self.launcher.compile(wanted, sources)

    @property
    def kernels_compiled(self) -> int:
        return self.launcher.kernels_compiled

    def keep_input(self, node: Node) -> None:
        self.hold((node, None))
        self.pool.pin((node, None))

    def recover(self) -> None:
        self.pool.reset()

    def values(self, node: Node, selection: Selection) -> NDArray[np.floating]:
        term = node, selection
        self.hold(term)
        values = self.launcher.download(self.pool.slots[term], selection.size)
        self.pool.release(term, is_worth_keeping=False)
        return values

    def hold(self, goal: Term) -> int:
        """Compute a term unless it is on the device, and return its operand. Call `pool.release` when done with it."""
        pool = self.pool
        order, steps = self._steps_to(goal)
        if len(order) > pool.available:
            order, steps = self._frugal_steps_to(goal)

        last_readers = {source: term for term in order if term in steps for source in steps[term].inputs}
        for term in order:
            if term not in steps:
                pool.hold(term)
        for term in order:
            if step := steps.get(term):
                self._run(term, step)
                for source in step.inputs:
                    if last_readers[source] is term:
                        pool.release(source, is_worth_keeping=source[1] is not _UPLOADED)
        return self.launcher.offset(pool.slots[goal])

    def _run(self, term: Term, step: _Step) -> None:
        """Take a slot for a term, and fill it."""
        node, selection = term
        launcher = self.launcher
        slot = self.pool.add(term)
        if step.node is None:
            is_input = node.kind is Kind.INPUT
            precision = launcher.shape.precision
            launcher.upload(slot, self._read(node) if is_input else layout.calendar_grid(self._chunk, node, precision))
            return
        slots = self.pool.slots
        operands: list[float] = [launcher.offset(slot), 0.0]
        for operand in step.operands:
            operands += (launcher.offset(slots[operand]), 0.0) if isinstance(operand, tuple) else (-1, operand)
        launcher.call(step.node, selection)(operands)

    def _steps_to(self, goal: Term) -> tuple[list[Term], dict[Term, _Step]]:
        """Return the terms that lead to a goal, inputs first, and a step for each that is not on the device."""
        steps = {}
        on_device = self.pool.slots

        def missing_inputs(term: Term) -> Sequence[Term]:
            if term in on_device:
                return ()
            step = steps[term] = self._step(*term)
            return step.inputs

        return topological([goal], missing_inputs), steps

    def _frugal_steps_to(self, goal: Term) -> tuple[list[Term], dict[Term, _Step]]:
        """Return the steps to a goal in an order that holds few terms at once, or refuse if those are too many.

        Each operator's deepest input is computed first, so that its other inputs do not wait in slots meanwhile.
        """
        self.pool.evict_all()
        order, steps = self._steps_to(goal)
        depths: dict[Term, int] = {}

        def deepest_first(term: Term) -> list[Term]:
            return sorted(steps[term].inputs, key=lambda source: -depths[source]) if term in steps else []

        for term in order:
            depths[term] = 1 + max((depths[source] for source in deepest_first(term)), default=0)
        order = topological([goal], deepest_first)

        if (lacking := _most_at_once(order, steps) - self.pool.available) > 0:
            size = show_size(lacking * self.launcher.shape.slot_bytes * 1.01)
            message = "the formula needs more intermediate results at once than the market has memory for"
            raise UserError(message, hint=f"raise the market's memory by {size}, or split the formula")
        return order, steps

    def _step(self, node: Node, selection: Selection | None) -> _Step:
        """Return the step that computes a node into a column of the selected bars or, without any, into a panel."""
        kind = node.kind
        if selection is _UPLOADED:
            return _UPLOAD
        if kind is Kind.CONSTANT:
            return _Step(_FROM_PANEL, [node.attributes["value"]], ())
        if kind is Kind.CROSS_SECTION:
            if selection is self._all_bars or node.op is _RANK_WITHIN:
                return _operator_step(node, selection)
            if selection is None:
                return _moving_step(_FROM_COLUMN, (node, self._all_bars))
        elif selection is None:
            if kind is Kind.INPUT or kind is Kind.CALENDAR:
                return _moving_step(_FROM_COLUMN if kind is Kind.INPUT else _FROM_GRID, (node, _UPLOADED))
            return _operator_step(node, None)
        elif _can_write_columns(node) and (node, None) not in self.pool.slots:
            return _operator_step(node, None)
        return _moving_step(_FROM_PANEL, (node, None))


def _can_write_columns(node: Node) -> bool:
    return node.kind not in _NOT_COMPUTED and not (is_long_window(node) or has_variables(node))


def _moving_step(node: Node, source: Term) -> _Step:
    return _Step(node, [source], [source])


def _operator_step(node: Node, selection: Selection | None) -> _Step:
    """Return the step that runs a node's own kernel, on series that are panels or columns of the selected bars."""
    # Windows and shifts read other rows, on which even a constant may be missing, so they need it as a panel.
    takes_constants = node.kind is not Kind.WINDOW and node.kind is not Kind.SHIFT
    operands = [
        series.attributes["value"] if takes_constants and series.kind is Kind.CONSTANT else (series, selection)
        for series in operand_series(node)
    ]
    return _Step(node, operands, list({operand: None for operand in operands if isinstance(operand, tuple)}))


def _most_at_once(order: Sequence[Term], steps: Mapping[Term, _Step]) -> int:
    """Return the largest number of newly computed terms that are held at once, if the steps run in this order."""
    readers = Counter(source for step in steps.values() for source in step.inputs)
    held = most = 0
    for term in order:
        if term in steps:
            held += 1
            most = max(most, held)
            for source in steps[term].inputs:
                readers[source] -= 1
                if not readers[source] and source in steps:
                    held -= 1
    return most
