"""Scores stored factors with kernels. Each launch serves all the factors of a chunk."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kunbatch.codegen import layout
from kunbatch.codegen.interface import TradeFigure, pack_argument
from kunbatch.codegen.operator_kernels import number_operands
from kunbatch.codegen.scoring_kernels import QUANTILE_MEANS, RANK_MEMBERS, SCORE, TRADE, TURNOVER, ScoringKernel
from kunbatch.runtime import launch_config
from kunbatch.runtime.device import Buffer, Launch, ThreadBlock, to_device
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.runtime.kernel_cache import Binary
from kunbatch.runtime.launch_config import LaunchFields
from kunbatch.scoring.stream_scorer import ChunkFigures, CrossSections, Numbers, ScoringSpec, StoredChunk, StreamScorer


def _compile(engine: CompiledEngine, spec: ScoringSpec) -> dict[ScoringKernel, Binary]:
    """Return the binary of each kernel that a stream needs."""
    kernels = [RANK_MEMBERS, SCORE, QUANTILE_MEANS, TURNOVER]
    if spec.trading:
        kernels.append(TRADE)
    return dict(zip(kernels, engine.build([kernel.source(spec.precision) for kernel in kernels]), strict=True))


class _View:
    """One view's cross-sections of a chunk, on the device."""

    def __init__(self, engine: CompiledEngine, cross_sections: CrossSections) -> None:
        self.bounds = cross_sections.bounds
        self.count = len(cross_sections.steps)
        self.widest = int(np.diff(self.bounds).max(initial=0))
        # The fields point into these buffers, so they must live as long as the view.
        self._buffers = {
            "bars": to_device(engine, cross_sections.bars),
            "row_starts": to_device(engine, cross_sections.bounds),
            "table": to_device(engine, cross_sections.steps),
        }
        self.fields = {name: engine.address(buffer) for name, buffer in self._buffers.items()}


class KernelStreamScorer(StreamScorer):
    """Ranks the members with the code of `rank`, and reduces them with score.h, quantiles.h and portfolio.h.

    The device's `columns` hold one view at a time: first the members' values of each column, and then their ranks.
    """

    def __init__(self, engine: CompiledEngine, spec: ScoringSpec, chunk_bars: int, scratch_bytes: int) -> None:
        """`chunk_bars` is the size of the largest chunk. `scratch_bytes` limits the thread blocks' work arrays."""
        self._engine = engine
        self._spec = spec
        self._binaries = _compile(engine, spec)
        self._launches: dict[tuple[ScoringKernel, ThreadBlock], Launch] = {}
        self._stride = layout.column_stride(chunk_bars)
        self._columns = engine.zeros((2 * spec.columns, self._stride), spec.precision)
        self._uploaded = None if engine.is_host else engine.zeros((spec.columns, self._stride), spec.precision)
        self._last_steps = engine.zeros((spec.views, spec.factors * spec.symbols), np.int32)
        self._portfolios = engine.zeros((spec.factors * spec.portfolio_words,), np.int64)
        self._times_before = 0

        block_bytes = max(self._needs(kernel, spec.widest)[1]["thread_block_bytes"] for kernel in self._binaries)
        useful_bytes = block_bytes * engine.max_thread_blocks(self._needs(SCORE, spec.widest)[0])
        self._scratch = engine.zeros((max(block_bytes, min(useful_bytes, scratch_bytes)),), np.uint8)

    def new_buffer(self) -> NDArray[np.floating]:
        memory = self._engine.host_memory(self._columns.nbytes // 2)
        return np.frombuffer(memory, self._spec.precision).reshape(self._spec.columns, self._stride)

    def step(self, chunk: StoredChunk) -> ChunkFigures:
        engine = self._engine
        stored = chunk.values
        if self._uploaded is not None:
            engine.upload(self._uploaded, stored)
            stored = self._uploaded
        symbols = to_device(engine, chunk.symbols)

        figures = []
        trades = None
        ranks = []
        for number, cross_sections in enumerate(chunk.views):
            view = _View(engine, cross_sections)
            self._rank(view, stored, range(view.count), engine.address(self._columns[self._spec.columns]), self._stride)
            figures.append(self._figures(view, symbols, self._last_steps[number]))
            if number == 0:
                trades = self._trade(view, stored, symbols, chunk.starts)
                ranks = [self._ranks_at(view, stored, cross_section) for cross_section in chunk.sampled]
        self._times_before += len(chunk.starts) - 1
        return ChunkFigures(figures, trades, ranks)

    def _values_of(self, column: int) -> int:
        """Return the operand for a column's values. The labels come first, and the factors follow."""
        return column * self._stride

    def _ranks_of(self, column: int) -> int:
        """Return the operand for a column's ranks."""
        return self._values_of(self._spec.columns + column)

    def _rank(self, view: _View, stored: Buffer, cross_sections: range, address: int, stride: int) -> None:
        """Pick the members of these cross-sections, and rank them into columns that lie `stride` apart."""
        row_starts = view.fields["row_starts"] + cross_sections.start * view.bounds.itemsize
        fields = {"row_starts": row_starts, "items": len(cross_sections), "tasks": self._spec.columns}
        fields |= {"outputs": address, "output_stride": stride}
        self._launch(RANK_MEMBERS, view, view.widest, fields, [self._engine.address(stored)])

    def _ranks_at(self, view: _View, stored: Buffer, cross_section: int) -> NDArray[np.floating]:
        """Return the factors' ranks in one cross-section. Ranking it again costs less than a copy for each factor."""
        first, stop = view.bounds[cross_section : cross_section + 2].tolist()
        ranks = self._engine.zeros((self._spec.columns, stop - first), self._spec.precision)
        address = self._engine.address(ranks) - first * ranks.itemsize
        self._rank(view, stored, range(cross_section, cross_section + 1), address, stop - first)
        return self._engine.fetch(ranks)[self._spec.labels :]

    def _figures(self, view: _View, symbols: Buffer, last_steps: Buffer) -> Numbers:
        """Return a view's figures as [factor, label, figure, cross-section]."""
        engine = self._engine
        spec = self._spec
        figures = engine.zeros((spec.factors, spec.labels, spec.figures, view.count), np.float64)
        fields = {"outputs": engine.address(figures), "output_stride": math.prod(figures.shape[1:])}
        each_time = fields | {"items": view.count, "tasks": spec.factors}
        in_order = fields | {"items": 1, "steps": view.count, "tasks": spec.factors}
        values = self._values_of(spec.labels)
        ranks = self._ranks_of(spec.labels)
        for label in range(spec.labels):
            offset = label * spec.figures * view.count
            label_values = self._values_of(label)
            operands = [offset, values, label_values, ranks, self._ranks_of(label)]
            self._launch(SCORE, view, view.widest, each_time, operands)
            self._launch(QUANTILE_MEANS, view, view.widest, each_time, [offset, ranks, label_values, spec.quantiles])
        if spec.labels:
            operands = [0, ranks, spec.quantiles, engine.address(symbols), spec.symbols, engine.address(last_steps)]
            self._launch(TURNOVER, view, view.widest, in_order, operands)
        return engine.fetch(figures)

    def _trade(self, view: _View, stored: Buffer, symbols: Buffer, starts: NDArray[np.int32]) -> Numbers | None:
        """Return the portfolios' figures as [factor, TradeFigure, time], or None if nothing is traded."""
        engine = self._engine
        spec = self._spec
        if not spec.trading:
            return None
        figures = engine.zeros((spec.factors, len(TradeFigure), view.count), np.float64)
        fields = {"outputs": engine.address(figures), "output_stride": math.prod(figures.shape[1:])}
        fields |= {"items": 1, "steps": view.count, "tasks": spec.factors}
        arrays = [stored[spec.trading.label], symbols, to_device(engine, starts), self._portfolios]
        numbers = [spec.portfolio_words, spec.targets_words, spec.symbols, spec.trading.hold, self._times_before]
        operands = [0, self._ranks_of(spec.labels), *map(engine.address, arrays), *numbers]
        self._launch(TRADE, view, spec.widest, fields, operands)
        return engine.fetch(figures)

    def _needs(self, kernel: ScoringKernel, widest: int) -> tuple[ThreadBlock, LaunchFields]:
        """Return a kernel's thread block and the fields for its scratch memory, for cross-sections of this size."""
        if kernel in (RANK_MEMBERS, TRADE):
            block = launch_config.cross_section_thread_block(widest, self._columns.itemsize)
            return block, launch_config.cross_section_arrays(widest, series=1)
        return launch_config.score_thread_block(widest), launch_config.score_arrays(widest)

    def _launch(
        self, kernel: ScoringKernel, view: _View, widest: int, fields: LaunchFields, operands: Sequence[int]
    ) -> None:
        engine = self._engine
        if not view.count:
            return
        # A kernel is loaded once for each thread block, so the sizes are rounded up to a few.
        block, arrays = self._needs(kernel, min(1 << widest.bit_length(), self._spec.widest))
        if (kernel, block) not in self._launches:
            self._launches[kernel, block] = engine.load_block_kernel(self._binaries[kernel], block)
        buffers = {"columns": engine.address(self._columns), "scratch": engine.address(self._scratch)}
        fields = view.fields | buffers | arrays | {"column_stride": self._stride} | fields
        fields = launch_config.with_thread_blocks(fields, engine.max_thread_blocks(block), len(self._scratch))
        self._launches[kernel, block](pack_argument(fields, number_operands(operands)))
