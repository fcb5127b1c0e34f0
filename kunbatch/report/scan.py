"""The one pass over the written output. A slab is cut and its labels ranked while the one before is scored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from kunbatch.errors import UserError
from kunbatch.pipeline.overlap import one_ahead
from kunbatch.report.correlation import FactorCorrelation
from kunbatch.report.cross_sections import CrossSectionLayout, CrossSectionSplitter, GroupCodes
from kunbatch.report.metrics import Label, measure, prepare_label
from kunbatch.report.output_reader import OutputBatch, OutputReader
from kunbatch.report.ranks import sort_sections
from kunbatch.report.spill import SpillFile
from kunbatch.report.universe import LookUp
from kunbatch.util.units import show_size

# Larger slabs leave the processor's cache, and smaller ones queue for the interpreter.
AMPLE_BATCH_ROWS = 1 << 17
# More only queue for it: on 16 cores, 8 threads take almost twice as long as 4, and larger slabs do not help.
_MOST_THREADS = 4
# For each row: a factor's temporaries; and of each of the two slabs in hand, the keys and a label, for each view.
_FACTOR_BYTES, _KEY_BYTES, _LABEL_BYTES = 160, 100, 48
# A thread decodes one column of a whole row group, which has up to 2^20 rows.
_READER_BYTES = 24 << 20
_NOBODY = np.zeros(0, bool)


@dataclass
class View:
    """The universe as a whole, or in groups."""

    spill: SpillFile
    groups: GroupCodes | None = None
    likeness: FactorCorrelation | None = None
    cutter: CrossSectionSplitter = field(default_factory=CrossSectionSplitter)
    # By factor: which of the last time's members were in its top quantile.
    tops: dict[int, NDArray[np.bool_]] = field(default_factory=dict)


# A slab as one view sees it.
_Part = tuple[View, CrossSectionLayout, list[Label]]


@dataclass
class OutputScan:
    stored: OutputReader
    symbol: str
    factors: Sequence[str]
    labels: Sequence[str]
    quantiles: int
    # The whole universe first.
    views: Sequence[View]
    # A written column to group by. One of the input comes from `look_up`.
    by: str | None
    look_up: LookUp | None
    members: int = 0
    unlabelled: Counter[str] = field(default_factory=Counter)

    def run(self, budget: int, is_given: bool, threads: int, advance: Callable[[int], None]) -> None:
        threads, rows = self._schedule(budget, is_given, min(threads, len(self.factors), _MOST_THREADS))
        with one_ahead(map(self._prepare, self.stored.cuts(rows))) as prepared, ThreadPoolExecutor(threads) as pool:
            for batch, parts in prepared:
                self._score(batch, parts, pool)
                advance(len(batch.times))

    def _schedule(self, budget: int, is_given: bool, threads: int) -> tuple[int, int]:
        """The threads, and the rows of a slab."""
        widest, likeness = int(self.stored.counts.max()), self.views[0].likeness
        shared = 2 * len(self.views) * (_KEY_BYTES + _LABEL_BYTES * len(self.labels))
        shared += 4 * likeness.factors // likeness.every if likeness else 0
        fixed = _READER_BYTES + (12 * likeness.factors * widest if likeness else 0)
        room = budget - fixed - shared * widest
        if room < (one := _READER_BYTES + _FACTOR_BYTES * widest) and is_given:
            message = f"the memory for scoring, {show_size(budget)}, does not hold one time of {widest:,} symbols"
            raise UserError(message, hint=f"it needs {show_size(budget - room + one)}; raise --memory")
        threads = max(1, min(threads, room // (2 * one)))
        return threads, min(
            AMPLE_BATCH_ROWS, (budget - fixed - threads * _READER_BYTES) // (shared + threads * _FACTOR_BYTES)
        )

    def _prepare(self, times: range) -> tuple[OutputBatch, list[_Part]]:
        batch = self.stored.batch(times)
        symbols = batch.column(self.symbol).combine_chunks()
        is_member, keys = self.look_up(batch, symbols) if self.look_up else (np.ones(len(symbols), bool), None)
        keys = batch.column(self.by).combine_chunks() if self.by else keys
        columns = list(map(batch.numbers, self.labels))
        self.members += int(is_member.sum())
        for name, column in zip(self.labels, columns, strict=True):
            self.unlabelled[name] += int((is_member & np.isnan(column)).sum())
        parts = []
        for view in self.views:
            groups = view.groups.numbers(keys, is_member) if view.groups else None
            if sections := view.cutter.cut(batch, symbols, is_member, groups):
                parts.append((view, sections, [prepare_label(column, sections) for column in columns]))
        return batch, parts

    def _score(self, batch: OutputBatch, parts: Sequence[_Part], pool: ThreadPoolExecutor) -> None:
        if not parts:
            return
        for view, sections, _ in parts:
            view.spill.begin(sections)
            if view.likeness:
                view.likeness.begin(sections)
        list(pool.map(partial(self._score_factor, batch, parts), range(len(self.factors))))
        for view, _, _ in parts:
            if view.likeness:
                view.likeness.end()

    def _score_factor(self, batch: OutputBatch, parts: Sequence[_Part], number: int) -> None:
        column = batch.numbers(self.factors[number])
        for view, sections, labels in parts:
            factor, was_top = sort_sections(sections.of(column), sections.bounds), view.tops.get(number, _NOBODY)
            figures, view.tops[number] = measure(factor, labels, sections, self.quantiles, was_top)
            view.spill.write(number, figures)
            if view.likeness:
                view.likeness.take(number, factor)
