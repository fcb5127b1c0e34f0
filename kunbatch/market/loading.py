"""Reads a market's columns, chooses its engine, and moves the columns there."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Chunk, Selection
from kunbatch.data.read.reader import Reader
from kunbatch.errors import UserError
from kunbatch.ir.analysis import ALL_ROWS
from kunbatch.ir.nodes import Node
from kunbatch.market.market_data import MarketData
from kunbatch.market.memory import MarketMemory
from kunbatch.pipeline.arrange import BandArranger, is_sparse
from kunbatch.pipeline.options import Options, Reporter, choose_engine
from kunbatch.resident.evaluator import ResidentEvaluator
from kunbatch.resident.launcher import ResidentShape
from kunbatch.resident.protocol import MarketEvaluator
from kunbatch.runtime.engine import ENGINES, Engine
from kunbatch.runtime.executor import CompiledEngine
from kunbatch.scoring.kernel_scorer import KernelScorer
from kunbatch.scoring.scorer import Scorer

# How many inputs read after opening, such as a text column's groups, stay on the host in case the device evicts them.
_LATER_INPUTS_KEPT = 4


@dataclass(frozen=True)
class LoadedMarket:
    """A market whose inputs are on its engine."""

    engine: Engine
    # The whole market's bars, without their values.
    chunk: Chunk
    evaluator: MarketEvaluator

    def new_scorer(self, members: Selection, labels: int) -> Scorer:
        """Return a scorer on the market's engine, for cross-sections of these members."""
        if isinstance(self.evaluator, ResidentEvaluator):
            return KernelScorer(self.evaluator, members, labels)
        from kunbatch.scoring.polars_scorer import PolarsScorer

        return PolarsScorer(self.evaluator, members, labels)


class _InputReader:
    """Hands an evaluator the inputs that were read at opening, and reads any other input when it is first needed."""

    def __init__(self, data: MarketData, opening: dict[Node, NDArray[np.floating]]) -> None:
        self._data = data
        self._opening = opening
        self._later: OrderedDict[Node, NDArray[np.floating]] = OrderedDict()
        # Why a text column cannot be read as numbers. Many formulas may try, and each attempt would read the column.
        self._refusals: dict[Node, tuple[str, str | None]] = {}

    def __call__(self, node: Node) -> NDArray[np.floating]:
        if node in self._opening:
            return self._opening.pop(node)
        if node not in self._later and node not in self._refusals:
            try:
                (self._later[node],) = self._data.read([node]).values
            except UserError as error:
                self._refusals[node] = error.message, error.hint
        if node in self._refusals:
            message, hint = self._refusals[node]
            raise UserError(message, hint=hint)
        self._later.move_to_end(node)
        if len(self._later) > _LATER_INPUTS_KEPT:
            self._later.popitem(last=False)
        return self._later[node]


def _in_bands(chunk: Chunk, reader: Reader) -> Chunk:
    """Return a whole market laid out in bands that serve any formula."""
    # A later formula may look back any distance. Only the config's own labels can look ahead.
    return BandArranger.for_reader(reader, ALL_ROWS).arrange_whole(chunk)


def load_market(
    data: MarketData, inputs: Sequence[Node], options: Options, reporter: Reporter, *, keeps_files: bool, terms: int
) -> LoadedMarket:
    """Read these inputs, and keep them on the engine together with a cache of up to `terms` terms.

    With `keeps_files`, the files are read into memory too, and are not touched again.
    """
    precision = data.program.config.settings.precision
    reader = data.dataset.reader
    rows = range(reader.horizon)
    has_bands = is_sparse(reader, rows)
    shape = ResidentShape.of_full_grid(len(rows), len(reader.grid.symbols), precision)
    memory = MarketMemory(shape, len(inputs), len(data.program.formulas.labels), data.file_bytes if keeps_files else 0)
    if has_bands:
        # The size of the bands is known only once the bars have been read. Until then, the bars stand in for them.
        memory = replace(memory, shape=replace(shape, cells=int(reader.grid.bar_counts[: rows.stop].sum())))
        memory.refuse_too_large(None)
        if options.memory and memory.total_bytes > options.memory:
            # The refusal must name a size that is enough, which takes reading the keys.
            memory = replace(memory, shape=ResidentShape.of(_in_bands(data.read([]), reader), precision))
    memory.refuse_too_large(options.memory)
    engine = choose_engine(options, ENGINES, reporter, memory.device_bytes)
    cache_slots = memory.cache_slots(engine, options.memory)

    if keeps_files:
        data.keep_files()
    chunk = data.read(inputs)
    read = _InputReader(data, dict(zip(inputs, chunk.values, strict=True)))
    chunk = replace(chunk, values=())
    if has_bands:
        chunk = _in_bands(chunk, reader)
        memory = replace(memory, shape=ResidentShape.of(chunk, precision))
        memory.refuse_too_large(options.memory)
        cache_slots = memory.cache_slots(engine, options.memory)
    data.check_bars(chunk)
    evaluator: MarketEvaluator
    if isinstance(engine, CompiledEngine):
        evaluator = ResidentEvaluator(engine, chunk, precision, memory.slots + min(cache_slots, terms), read)
    else:
        from kunbatch.resident.polars_evaluator import PolarsEvaluator

        evaluator = PolarsEvaluator(engine, chunk, precision, read)
    evaluator.compile([])
    for node in inputs:
        evaluator.keep_input(node)
    return LoadedMarket(engine, chunk, evaluator)
