"""Computes nodes one operator at a time, and reuses the terms that earlier formulas have left on the device."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Chunk, Selection
from kunbatch.codegen import layout
from kunbatch.codegen.operator_kernels import has_variables
from kunbatch.errors import UserError
from kunbatch.ir.nodes import Node, Op
from kunbatch.ir.specs import Kind
from kunbatch.resident.launcher import OperatorLauncher
from kunbatch.resident.protocol import MarketEvaluator, ReadInput
from kunbatch.resident.slot_pool import SlotPool
from kunbatch.resident.steps import COLUMN_COPY, GRID_COPY, PANEL_COPY, UPLOADED, OperatorStep, Route, Term, route_to
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.util.units import show_size

# The number of slots that a market always leaves for intermediate results. It is enough for every built-in formula.
WORKING_SLOTS = 16
# The most further slots, which keep terms for later formulas. A search over six columns shares about this many.
MAX_CACHED_TERMS = 512


class ResidentEvaluator(MarketEvaluator):
    """Computes any nodes over one market. Kernels are only launched, so a GPU may still be at work after a call."""

    def __init__(self, engine: CompiledEngine, chunk: Chunk, precision: str, slots: int, read: ReadInput) -> None:
        """`chunk` is the whole market. `read` is called for each input that is needed and is not on the device."""
        self.launcher = OperatorLauncher(engine, chunk, precision, slots)
        self.pool = SlotPool(slots)
        self._chunk = chunk
        self._read = read
        # The operators whose kernels have been built, or that have none.
        self._compiled: set[Op] = set()

    @property
    def kernels_compiled(self) -> int:
        return self.launcher.kernels_compiled

    def compile(self, nodes: Iterable[Node], sources: Iterable[str] = ()) -> None:
        """Compile the kernels that these nodes need, and any further `sources`, in parallel."""
        wanted = []
        for node in (PANEL_COPY, COLUMN_COPY, *nodes):
            if has_variables(node):
                wanted.append(node)
            elif not (node.op in self._compiled or node.unbound):
                self._compiled.add(node.op)
                if node.kind not in (Kind.CONSTANT, Kind.INPUT):
                    wanted.append(GRID_COPY if node.kind is Kind.CALENDAR else node)
        self.launcher.compile(wanted, sources)

    def keep_input(self, node: Node) -> None:
        self.hold((node, None))
        self.pool.pin((node, None))

    def cache(self, node: Node) -> None:
        term = node, None
        self.hold(term)
        self.pool.count_as_reused(term)
        self.pool.release(term)

    def retain(self, node: Node) -> None:
        self.hold((node, None))

    def release(self, node: Node) -> None:
        self.pool.release((node, None), is_worth_keeping=False)

    def values(self, node: Node, selection: Selection) -> NDArray[np.floating]:
        term = node, selection
        self.hold(term)
        values = self.launcher.download(self.pool.slots[term], selection.size)
        self.pool.release(term, is_worth_keeping=False)
        return values

    def recover(self) -> None:
        self.pool.reset()

    def hold(self, goal: Term) -> int:
        """Compute a term unless it is on the device, and return its operand. Call `pool.release` when done with it."""
        pool = self.pool
        order, steps = self._route_that_fits(goal)
        last_readers = {}
        for term in order:
            if term in steps:
                for source in steps[term].inputs:
                    last_readers[source] = term
            else:
                pool.hold(term)
        for term in order:
            if step := steps.get(term):
                self._run(term, step)
                for source in step.inputs:
                    if last_readers[source] is term:
                        pool.release(source, is_worth_keeping=source[1] is not UPLOADED)
        return self.launcher.offset(pool.slots[goal])

    def _route_that_fits(self, goal: Term) -> Route:
        """Return a route to a term that the available slots allow, or raise a UserError if there is none."""
        pool = self.pool
        route = route_to(goal, pool.slots, self._chunk.all_bars)
        if len(route.order) <= pool.available:
            return route
        # Terms that are found in the pool are held from the start, and might leave no slot to work in.
        pool.evict_all()
        route = route_to(goal, pool.slots, self._chunk.all_bars).deepest_first()
        needed = route.most_at_once()
        if needed > pool.available:
            if needed > MAX_CACHED_TERMS:
                message = f"the formula needs more than the limit of {MAX_CACHED_TERMS} intermediate results at once"
                raise UserError(message, hint="split the formula, or compute it with `kunbatch run`")
            size = show_size((needed - pool.available) * self.launcher.shape.slot_bytes * 1.01)
            message = "the formula needs more intermediate results at once than the market has memory for"
            raise UserError(message, hint=f"raise the market's memory by {size}, or split the formula")
        return route

    def _calendar_grids(self, node: Node) -> NDArray[np.floating]:
        """Return a calendar input's value on every cell, for each band in turn."""
        precision = self.launcher.shape.precision
        return np.concatenate([layout.calendar_grid(self._chunk, band, node, precision) for band in self._chunk.bands])

    def _run(self, term: Term, step: OperatorStep) -> None:
        """Take a slot for a term, and fill it."""
        node, selection = term
        launcher = self.launcher
        slot = self.pool.add(term)
        if step.node is None:
            launcher.upload(slot, self._read(node) if node.kind is Kind.INPUT else self._calendar_grids(node))
            return
        slots = self.pool.slots
        operands: list[float] = [launcher.offset(slot), 0.0]
        for operand in step.operands:
            operands += (launcher.offset(slots[operand]), 0.0) if isinstance(operand, tuple) else (-1, operand)
        launcher.call(step.node, selection)(operands)
