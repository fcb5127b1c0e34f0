"""Opens a stream of chunks, computes them on an engine, and passes each chunk to the observers."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from kunbatch.chunk import Chunk, Results
from kunbatch.data.read.day_hashes import Values
from kunbatch.data.read.reader import Reader
from kunbatch.data.write.end_of_day import output_reducer
from kunbatch.data.write.parquet_writer import OutputSpec
from kunbatch.pipeline.arrange import BandArranger, fits_full_grids, in_full_grids
from kunbatch.pipeline.chunking import ChunkSchedule
from kunbatch.pipeline.memory_estimate import MemoryEstimate, estimate_memory, parked_bytes, with_reused_columns
from kunbatch.pipeline.options import Options, choose_schedule, default_budget_on
from kunbatch.pipeline.overlap import prefetch_chunks
from kunbatch.pipeline.program import Program
from kunbatch.plan import Plan
from kunbatch.runtime.engine import Engine, Executor, Snapshot, StreamShape
from kunbatch.runtime.paired_executor import EarlierPlan, PairedExecutor
from kunbatch.util.timer import Timer


@dataclass(frozen=True)
class ComputedChunk:
    """A chunk with its results."""

    chunk: Chunk
    results: Results
    # The bars that go to the output, with their results. They are the same as `chunk` and `results` unless the config
    # sets `output.every`.
    output: tuple[Chunk, Results]


class StreamObserver:
    """Watches a stream, for example to hash, check or checkpoint it. A subclass overrides the hooks that it needs."""

    def after_read(self, chunk: Chunk, columns: Sequence[Values]) -> None:
        """Receive a chunk and its unrounded columns.

        This may run on the reading thread, while the previous chunk is still being computed.
        """

    def before_step(self, chunk: Chunk, executor: Executor) -> None:
        """Receive the executor while it holds the state from before this chunk."""

    def after_step(self, computed: ComputedChunk) -> None:
        """Receive a chunk's results."""


class Stream:
    """An open stream. Iterate over it to compute each chunk in turn, or take `chunks` and call `step` on each."""

    def __init__(
        self,
        chunks: Iterator[Chunk],
        plan: Plan,
        schedule: ChunkSchedule,
        shape: StreamShape,
        executor: Executor | None,
        output: OutputSpec | None,
        observers: Sequence[StreamObserver],
    ) -> None:
        self.chunks = chunks
        self.plan = plan
        self.schedule = schedule
        self.shape = shape
        self._executor = executor
        self._select_output = output_reducer(output) if output else None
        self._observers = observers

    @property
    def executor(self) -> Executor:
        assert self._executor is not None, "a stream without an engine can only be read"
        return self._executor

    def step(self, chunk: Chunk) -> ComputedChunk:
        """Compute the next chunk, and call the observers before and after."""
        for observer in self._observers:
            observer.before_step(chunk, self.executor)
        results = self.executor.step(chunk)
        output = self._select_output(chunk, results) if self._select_output else (chunk, results)
        computed = ComputedChunk(chunk, results, output)
        for observer in self._observers:
            observer.after_step(computed)
        return computed

    def __iter__(self) -> Iterator[ComputedChunk]:
        return map(self.step, self.chunks)


def stream_memory(plan: Plan, reader: Reader, rows: range, resume: Snapshot | None = None) -> MemoryEstimate:
    """Estimate the memory for reading and computing these calendar rows, in full grids or in bands as suits them.

    `resume` is the state of an earlier stream that this stream continues.
    """
    grid = reader.grid
    rows_before = resume.rows_before if resume else 0
    if fits_full_grids(reader, rows, resume):
        return _memory_of_width(plan, reader, rows, len(grid.symbols), rows_before)
    widest_row = int(grid.bar_counts[rows.start : reader.rows_to_read(rows).stop].max(initial=1))
    memory = _memory_of_width(plan, reader, rows, widest_row, rows_before)
    parked = parked_bytes(plan, grid, widest_row, skips_gaps=reader.skips_gaps)
    return replace(memory, fixed=memory.fixed + parked, parked=parked, bar_counts=grid.bar_counts)


def _memory_of_width(plan: Plan, reader: Reader, rows: range, width: int, rows_before: int = 0) -> MemoryEstimate:
    """Estimate the memory for reading and computing these calendar rows in full grids of `width` symbols."""
    look_ahead = min(reader.look_ahead, reader.horizon - rows.start - 1)
    computing = estimate_memory(plan, width, rows_before + len(rows), look_ahead, len(reader.kept))
    fixed, per_row = reader.working_bytes(width)
    return computing + replace(computing, fixed=fixed + look_ahead * per_row, per_row=per_row, lane_bytes=0)


def _leaves_room(memory: MemoryEstimate, schedule: ChunkSchedule, budget: int) -> bool:
    """Return whether a stream with this estimate could have chunks at least half as long as the schedule's."""
    return memory.total_bytes(math.ceil(schedule.chunk_rows / 2)) <= budget


@contextmanager
def open_stream(
    program: Program,
    reader: Reader,
    rows: range,
    options: Options,
    engine: Engine | None,
    *,
    observers: Sequence[StreamObserver] = (),
    output: OutputSpec | None = None,
    resume: Snapshot | None = None,
    breaks: Collection[int] = (),
    scratch: Path | None = None,
    plan: Plan | None = None,
    earlier: EarlierPlan | None = None,
    memory: MemoryEstimate | None = None,
    timer: Timer | None = None,
    prefetch: bool = True,
) -> Iterator[Stream]:
    """Open a stream over these calendar rows. Without an engine, its chunks can only be read.

    If `output` is given, chunks end at the boundaries of its files where possible. A chunk always starts at each row in
    `breaks`. `scratch` is the folder for sorting an input that is not in time order. `plan` replaces the program's own
    plan, and `earlier` then supplies some of the other columns. `memory` replaces the memory estimate, for a caller
    that keeps extra data for each chunk. Without it, the engine may choose a quicker plan. With `prefetch`, another
    thread reads the next chunk in advance. Turn prefetching off if the caller may stop after any chunk and has little
    work to do during the read.
    """
    plan = plan or program.plan
    timer = timer or Timer()
    rows_before = resume.rows_before if resume else 0

    # 1. Cut the rows into chunks that fit the memory budget.
    def estimate(plan: Plan) -> MemoryEstimate:
        memory = stream_memory(plan, reader, rows, resume)
        if earlier:
            memory = stream_memory(earlier.plan, reader, rows) + memory
        return with_reused_columns(
            memory, len(output.reused.renames) if output and output.reused else 0, plan.precision
        )

    def cut(memory: MemoryEstimate) -> ChunkSchedule:
        return choose_schedule(memory, rows, options, engine, output.file_starts if output else (), breaks)

    may_change_plan = memory is None
    memory = memory or estimate(plan)
    schedule = cut(memory)
    if engine and may_change_plan:
        with timer.on("compile"):
            quicker = engine.quicker_plan(plan, memory.cells(rows), len(schedule.ranges))
        if quicker and _leaves_room(needs := estimate(quicker), schedule, options.memory or default_budget_on(engine)):
            plan, memory, schedule = quicker, needs, cut(needs)
    stream_rows = rows_before + len(rows) + memory.look_ahead
    widest_row = memory.symbols if schedule.band_limit else None
    shape = StreamShape(len(reader.grid.symbols), stream_rows, schedule.chunk_rows, memory.look_ahead, widest_row)

    # 2. Start reading and arranging the chunks, so that the first chunk is read while the kernels compile.
    def after_read(chunk: Chunk, columns: Sequence[Values]) -> None:
        for observer in observers:
            observer.after_read(chunk, columns)

    scan_budget = replace(schedule.scan_budget, scratch=scratch)
    source = reader.chunks(schedule.ranges, scan_budget, after_read)
    if engine and schedule.band_limit:
        source = BandArranger.for_reader(reader, program.look_back, resume).arrange(source, schedule.band_limit)
    elif engine:
        source = in_full_grids(source, shape.symbols, resume)
    with prefetch_chunks(source) if prefetch else closing(source) as chunks:
        # 3. Compile the kernels, and restore the state.
        executor = None
        if engine:
            with timer.on("compile"):
                executor = engine.prepare(program.roots, plan, shape)
                if earlier:
                    assert output is not None
                    # The condition of `output.where` and the checks follow the columns, and have no name there.
                    names = output.from_engine + [""] * (len(program.roots) - len(output.computed))
                    executor = PairedExecutor(
                        executor, engine.prepare(earlier.roots, earlier.plan, shape), earlier, names
                    )
            if resume:
                assert engine.capabilities.can_resume
                with timer.on("read"):
                    executor.restore(resume)
        yield Stream(chunks, plan, schedule, shape, executor, output, observers)
