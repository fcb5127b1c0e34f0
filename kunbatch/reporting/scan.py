"""Streams the written output through the scorer, and yields the figures of each factor.

While the scorer works on one chunk, other threads read the next. One of them finds the cross-sections, and each of
the others decodes a few columns straight into the scorer's buffer.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kunbatch.codegen.interface import TradeFigure
from kunbatch.errors import UserError
from kunbatch.pipeline.options import Options, Reporter, default_budget_on
from kunbatch.pipeline.overlap import prefetch
from kunbatch.reporting.budget import ScanBudget
from kunbatch.reporting.column_stream import parallel_filler
from kunbatch.reporting.correlation import FactorCorrelation
from kunbatch.reporting.cross_sections import GroupCodes, SplitChunk, ViewKeys, split_chunks
from kunbatch.reporting.output_index import OutputFiles, OutputIndex
from kunbatch.reporting.series import FactorSeries, series_of
from kunbatch.reporting.universe import UniverseReader
from kunbatch.runtime.engine import Engine
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.scoring.kernel_stream_scorer import KernelStreamScorer
from kunbatch.scoring.stream_scorer import ChunkFigures, Numbers, ScoringSpec, StoredChunk, StreamScorer, Trading
from kunbatch.util.parallel_map import split_evenly

_Advance = Callable[[int], None]


class ScoredFactor(NamedTuple):
    """The figures of one factor over all the times."""

    name: str
    # For each view, the series against each label.
    views: Sequence[Sequence[FactorSeries]]
    # [TradeFigure, time], or None if nothing is traded.
    trades: Numbers | None


class Grouping(NamedTuple):
    """The column of `--by`."""

    codes: GroupCodes
    # The output's spelling of the column, or None if the column comes from the input.
    written_name: str | None


class OutputScan:
    """Scores the factors of an output, in as many passes as the memory budget requires."""

    def __init__(
        self,
        written: OutputFiles,
        index: OutputIndex,
        universe: UniverseReader | None,
        grouping: Grouping | None,
        engine: Engine,
        options: Options,
    ) -> None:
        self._written = written
        self._index = index
        self._universe = universe if universe and universe.has_stream else None
        self.grouping = grouping
        self._engine = engine
        self._options = options
        self._labels = written.names("labels")
        # For each time: its number of members, and for each label, the number of them that have it. Both are known
        # once the first factor has been yielded.
        self.members = np.zeros_like(index.counts)
        self.labelled = np.zeros((len(self._labels), len(index.counts)), np.int64)

        # If the input is streamed too, it gets half of the memory.
        size = options.memory or default_budget_on(engine)
        self._budget = ScanBudget(
            size // 2 if self._universe else size,
            options.threads,
            index.counts,
            np.ones_like(index.counts),
            index.file_starts,
        )
        self._input_options = replace(options, memory=options.memory and options.memory // 2)

    def scores(
        self,
        factors: Sequence[str],
        quantiles: int,
        trading: Trading | None,
        correlation: FactorCorrelation | None,
        reporter: Reporter,
    ) -> Generator[ScoredFactor]:
        """Yield the figures of each factor, and fill in the correlation, whose factors must come first."""
        index = self._index
        spec = ScoringSpec(
            precision=self._written.precision,
            factors=len(factors),
            labels=len(self._labels),
            views=2 if self.grouping else 1,
            quantiles=quantiles,
            trading=trading,
            times=len(index.counts),
            symbols=len(index.symbols),
            widest=int(index.counts.max()),
        )
        if self._options.memory:
            self._budget.require_one_time(spec)
        if self.grouping:
            self._count_cross_sections(spec)

        correlated = correlation.factors if correlation else ()
        if correlation:
            reserved = correlation.bytes_in_flight(spec.widest, np.dtype(spec.precision).itemsize)
            self._budget = replace(self._budget, reserved=reserved)
        at_once = self._budget.factors_per_pass(spec)
        passes = split_evenly(factors, math.ceil(len(factors) / at_once))
        # Correlating needs all its factors at once, so it may take a pass of its own, which keeps no figures.
        has_own_pass = len(passes[0]) < len(correlated)
        with reporter.progress("scoring", spec.times * (len(passes) + has_own_pass)) as advance:
            if has_own_pass:
                only_ranks = replace(spec, factors=len(correlated), labels=0, views=1, trading=None)
                for _ in self._steps(only_ranks, correlated, correlation, advance):
                    pass
                correlation = None
            for names in passes:
                yield from self._one_pass(replace(spec, factors=len(names)), names, correlation, advance)
                # Only the first pass has all the factors to correlate.
                correlation = None

    def _count_cross_sections(self, spec: ScoringSpec) -> None:
        """Read the keys once, as the memory for the figures depends on the number of groups at each time."""
        counts = np.zeros_like(self._index.counts)
        with self._split_chunks(self._budget.chunks(replace(spec, factors=0)), spec) as chunks:
            for chunk in chunks:
                for keys in chunk.keys:
                    np.add.at(counts, keys.times, 1)
        self._budget = replace(self._budget, cross_sections=counts)

    def _one_pass(
        self, spec: ScoringSpec, names: Sequence[str], correlation: FactorCorrelation | None, advance: _Advance
    ) -> Iterator[ScoredFactor]:
        """Score these factors over all the times, and then yield them one by one."""
        counts = [spec.times, int(self._budget.cross_sections.sum()) - spec.times][: spec.views]
        figures = [np.empty((spec.factors, spec.labels, spec.figures, count)) for count in counts]
        keys = [np.empty((len(ViewKeys._fields), count), np.int64) for count in counts]
        filled = [0] * spec.views
        trades = np.empty((spec.factors, len(TradeFigure), spec.times)) if spec.trading else None
        for chunk_keys, results in self._steps(spec, names, correlation, advance):
            if trades is not None:
                trades[:, :, chunk_keys[0].times] = results.trades
            for view, own_keys in enumerate(chunk_keys):
                part = slice(filled[view], filled[view] + len(own_keys.times))
                figures[view][..., part] = results.views[view]
                keys[view][:, part] = own_keys
                filled[view] = part.stop

        view_keys = [ViewKeys(*own_keys) for own_keys in keys]
        self.members = view_keys[0].members
        if not self.members.any():
            raise UserError("no written row is in the universe", hint="loosen `universe`, or widen --start and --end")
        if self.grouping and not counts[-1]:
            raise UserError(f"--by {self.grouping.codes.column!r} is missing in every row of the universe")
        for number, name in enumerate(names):
            views = [series_of(own[number], own_keys) for own, own_keys in zip(figures, view_keys, strict=True)]
            # A view of the trades would keep this pass's array alive during the next pass.
            yield ScoredFactor(name, views, None if trades is None else trades[number].copy())

    def _steps(
        self, spec: ScoringSpec, names: Sequence[str], correlation: FactorCorrelation | None, advance: _Advance
    ) -> Iterator[tuple[Sequence[ViewKeys], ChunkFigures]]:
        """Yield each chunk's cross-sections and figures, and add the sampled ranks to the correlation."""
        ranges = self._budget.chunks(spec)
        scorer = self._open_scorer(spec, max(map(self._rows_in, ranges)))
        columns = [*self._labels[: spec.labels], *names]
        with ExitStack() as stack:
            reads = stack.enter_context(closing(self._read(ranges, spec, columns, scorer)))
            add_ranks = stack.enter_context(correlation.adding(self._options.threads)) if correlation else None
            for split, values in stack.enter_context(prefetch(reads)):
                sampled = correlation.sampled(split.keys[0]) if correlation else []
                results = scorer.step(StoredChunk(values, split.symbols, split.starts, split.views, sampled))
                self._count_labelled(split, values[: spec.labels])
                if add_ranks:
                    for ranks in results.ranks:
                        add_ranks(ranks)
                advance(len(split.starts) - 1)
                yield split.keys, results

    def _rows_in(self, times: range) -> int:
        return int(self._index.counts[times.start : times.stop].sum())

    def _count_labelled(self, split: SplitChunk, labels: NDArray[np.floating]) -> None:
        members = split.views[0]
        for counts, values in zip(self.labelled, labels, strict=False):
            with_label = np.flatnonzero(np.isfinite(values.take(members.bars)))
            counts[split.keys[0].times] = np.diff(with_label.searchsorted(members.bounds))

    def _open_scorer(self, spec: ScoringSpec, chunk_bars: int) -> StreamScorer:
        if isinstance(self._engine, CompiledEngine):
            return KernelStreamScorer(self._engine, spec, chunk_bars, self._budget.scratch_bytes)
        from kunbatch.scoring.polars_stream_scorer import PolarsStreamScorer

        return PolarsStreamScorer(spec, chunk_bars)

    def _read(
        self, ranges: Sequence[range], spec: ScoringSpec, columns: Sequence[str], scorer: StreamScorer
    ) -> Generator[tuple[SplitChunk, NDArray[np.floating]]]:
        """Yield each chunk's cross-sections and values. The chunks take turns in two buffers."""
        buffers = [scorer.new_buffer() for _ in ranges[:2]]
        filler = parallel_filler(self._index.files, columns, self._options.threads)
        with self._split_chunks(ranges, spec) as splits, filler as start_filling:
            for span, values in zip(ranges, cycle(buffers)):
                filling = start_filling(values[:, : self._rows_in(span)])
                split = next(splits)
                list(filling)
                yield split, values

    @contextmanager
    def _split_chunks(self, ranges: Sequence[range], spec: ScoringSpec) -> Iterator[Iterator[SplitChunk]]:
        """Yield an iterator over each chunk's cross-sections, and stream the input for it if that is necessary."""
        key_names = self._written.schema.names[1:2]
        grouping = self.grouping if spec.views > 1 else None
        if grouping and grouping.written_name:
            key_names.append(grouping.written_name)
        with ExitStack() as stack:
            look_up = None
            if self._universe:
                look_up = stack.enter_context(self._universe.stream(self._input_options, self._engine))
            chunks = split_chunks(self._index, ranges, key_names, look_up, grouping.codes if grouping else None)
            yield stack.enter_context(closing(chunks))
