"""Scans the written output once, and computes every factor's figures in every cross-section.

One thread splits the next batch into cross-sections and ranks its labels, while a pool scores the current batch.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from kunbatch.errors import UserError
from kunbatch.pipeline.overlap import prefetch
from kunbatch.report.correlation import FactorCorrelation
from kunbatch.report.cross_sections import CrossSectionLayout, CrossSectionSplitter, GroupCodes
from kunbatch.report.metrics import Label, measure, prepare_label
from kunbatch.report.output_reader import OutputBatch, OutputReader
from kunbatch.report.ranks import sort_cross_sections
from kunbatch.report.spill import SpillFile
from kunbatch.report.universe import LookUp
from kunbatch.util.units import show_size

# Larger batches overflow the processor's cache. With smaller batches, the threads mostly wait for the GIL.
AMPLE_BATCH_ROWS = 1 << 17
# More threads only wait for the GIL. On 16 cores, 8 threads take almost twice as long as 4, even with larger batches.
_MAX_THREADS = 4
# The bytes per row of the temporary arrays that a thread uses to score one factor.
_FACTOR_BYTES = 160
# The bytes per row for the keys, and the bytes per row for each label. Both apply to every view of each of the two
# batches that are in memory.
_KEY_BYTES = 100
_LABEL_BYTES = 48
# A thread decodes one column of a whole row group, which has up to 2^20 rows.
_READER_BYTES = 24 << 20
_NO_MEMBERS = np.zeros(0, bool)


@dataclass
class View:
    """One way to form cross-sections, together with its results.

    A view covers either the whole universe or the groups of `--by COLUMN`.
    """

    spill: SpillFile
    # The group numbers of the `--by` column, or None for the view of the whole universe.
    groups: GroupCodes | None = None
    # The factor correlations. Only the HTML page shows them, and only for the whole universe.
    correlation: FactorCorrelation | None = None
    splitter: CrossSectionSplitter = field(default_factory=CrossSectionSplitter)
    # For each factor, by its number: a mask of the members that were in its top quantile at the last time scored.
    was_top: dict[int, NDArray[np.bool_]] = field(default_factory=dict)


# A view, with the layout of one batch's cross-sections in that view, and the labels ranked within them.
_PreparedView = tuple[View, CrossSectionLayout, list[Label]]


@dataclass
class OutputScan:
    """One pass over the output, which writes the figures of each view to that view's spill file."""

    reader: OutputReader
    # The names of the columns to read.
    symbol: str
    factors: Sequence[str]
    labels: Sequence[str]
    quantiles: int
    # The first view is the whole universe.
    views: Sequence[View]
    # The column to group by, if the output has it. Otherwise `look_up` supplies that column from the input.
    by: str | None
    # A function that returns a batch's universe mask and group keys from the input. None if the output alone is enough.
    look_up: LookUp | None
    # The number of rows in the universe so far, and for each label, how many of those rows have no value.
    members: int = 0
    unlabelled: Counter[str] = field(default_factory=Counter)

    def run(self, budget: int, is_explicit: bool, threads: int, advance: Callable[[int], None]) -> None:
        """Score all batches within `budget` bytes, and call `advance` with the number of times in each batch.

        A budget that is too small is an error only if `is_explicit`, which means that the user set `--memory`.
        """
        threads, batch_rows = self._schedule(budget, is_explicit, min(threads, len(self.factors), _MAX_THREADS))
        batches = map(self._prepare, self.reader.batch_ranges(batch_rows))
        with prefetch(batches) as prepared, ThreadPoolExecutor(threads) as pool:
            for batch, views in prepared:
                self._score(batch, views, pool)
                advance(len(batch.times))

    def _schedule(self, budget: int, is_explicit: bool, max_threads: int) -> tuple[int, int]:
        """Return the number of threads and the number of rows per batch that the memory budget allows."""
        # A batch holds all the rows of at least one time, so the time with the most rows sets the minimum size.
        widest = int(self.reader.counts.max())
        fixed_bytes = _READER_BYTES
        shared_row_bytes = 2 * len(self.views) * (_KEY_BYTES + _LABEL_BYTES * len(self.labels))
        if correlation := self.views[0].correlation:
            fixed_bytes += 12 * correlation.factors * widest
            shared_row_bytes += 4 * correlation.factors // correlation.stride
        min_shared_bytes = fixed_bytes + shared_row_bytes * widest
        min_thread_bytes = _READER_BYTES + _FACTOR_BYTES * widest
        minimum = min_shared_bytes + min_thread_bytes
        if is_explicit and budget < minimum:
            message = f"the memory for scoring, {show_size(budget)}, does not hold one time of {widest:,} symbols"
            raise UserError(message, hint=f"scoring takes at least {show_size(minimum)}; raise --memory")
        threads = max(1, min(max_threads, (budget - min_shared_bytes) // (2 * min_thread_bytes)))
        rows = (budget - fixed_bytes - threads * _READER_BYTES) // (shared_row_bytes + threads * _FACTOR_BYTES)
        return threads, min(AMPLE_BATCH_ROWS, rows)

    def _prepare(self, times: range) -> tuple[OutputBatch, list[_PreparedView]]:
        """Open a batch, and do the work that all factors share: form the cross-sections and rank the labels."""
        batch = self.reader.batch(times)
        symbols = batch.column(self.symbol).combine_chunks()
        if self.look_up:
            is_member, keys = self.look_up(batch, symbols)
        else:
            is_member = np.ones(len(symbols), bool)
            keys = None
        if self.by:
            keys = batch.column(self.by).combine_chunks()
        label_columns = list(map(batch.numbers, self.labels))
        self.members += int(is_member.sum())
        for name, column in zip(self.labels, label_columns, strict=True):
            self.unlabelled[name] += int((is_member & np.isnan(column)).sum())
        prepared = []
        for view in self.views:
            groups = view.groups.encode(keys, is_member) if view.groups else None
            if layout := view.splitter.split(batch, symbols, is_member, groups):
                prepared.append((view, layout, [prepare_label(column, layout) for column in label_columns]))
        return batch, prepared

    def _score(self, batch: OutputBatch, views: Sequence[_PreparedView], pool: ThreadPoolExecutor) -> None:
        """Score all factors of a batch in parallel."""
        if not views:
            return
        for view, layout, _ in views:
            view.spill.begin_batch(layout)
            if view.correlation:
                view.correlation.begin_batch(layout)
        list(pool.map(partial(self._score_factor, batch, views), range(len(self.factors))))
        for view, _, _ in views:
            if view.correlation:
                view.correlation.end_batch()

    def _score_factor(self, batch: OutputBatch, views: Sequence[_PreparedView], number: int) -> None:
        """Read one factor's column of a batch, and record its figures in each view."""
        column = batch.numbers(self.factors[number])
        for view, layout, labels in views:
            factor = sort_cross_sections(layout.gather(column), layout.bounds)
            was_top = view.was_top.get(number, _NO_MEMBERS)
            figures, is_top = measure(factor, labels, layout, self.quantiles, was_top)
            view.was_top[number] = is_top
            view.spill.write(number, figures)
            if view.correlation:
                view.correlation.add_factor(number, factor)
