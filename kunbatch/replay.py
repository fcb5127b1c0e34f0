"""Computing what is to be redone, into the staging folder."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from kunbatch.checks import check
from kunbatch.data.day_ends import to_write
from kunbatch.data.digests import Digests, Ledger
from kunbatch.data.panel import Chunk, Results
from kunbatch.data.write import Writer
from kunbatch.engine import Engine
from kunbatch.gaps import GapWatch
from kunbatch.job import Job
from kunbatch.matches import refuse_unmatched
from kunbatch.runner import Runner
from kunbatch.session import Options, Reporter, choose_pace, stream_shape
from kunbatch.state.checkpoints import taking_checkpoints, wanted_checkpoints
from kunbatch.state.redo import Redo
from kunbatch.state.store import Store
from kunbatch.stopwatch import Stopwatch
from kunbatch.stream import read_ahead, stream


@dataclass(frozen=True)
class Staged:
    # Each file's rows.
    lengths: Mapping[str, int]
    bars_computed: int
    kernels_compiled: int
    ledger: Ledger
    checkpoints: Mapping[int, str]


@dataclass(frozen=True)
class Replay:
    job: Job
    redo: Redo
    store: Store
    options: Options
    reporter: Reporter
    clock: Stopwatch

    def run(self, engine: Engine, checked: range) -> Staged:
        job, redo, reporter, clock = self.job, self.redo, self.reporter, self.clock
        target, resumed = replace(job.target, rows=redo.rows), redo.checkpoint
        wanted = set() if engine.name == "polars" else wanted_checkpoints(job)
        checkpoints = {row: name for row, name in redo.checkpoints.items() if row in wanted}
        # During a warm-up, what the stream carries is not yet whole.
        is_warming_up = redo.stream.start > 0 and not resumed
        due = {row for row in wanted - checkpoints.keys() if row >= (redo.rows if is_warming_up else redo.stream).start}

        rows_before, earlier_bars = (resumed.rows_before, resumed.before) if resumed else (0, None)
        needs = job.footprint(job.plan, redo.stream, rows_before)
        pace = choose_pace(needs, redo.stream, self.options, engine, target.file_starts, due)
        first_new = max(redo.unchanged, job.read.start)
        digests = Digests(job.survey, range(first_new, job.read.stop), len(job.sights), redo.ledger)
        watch, room, reduce = GapWatch(job, redo.rows), replace(pace.room, scratch=self.store.staging), to_write(target)

        with read_ahead(job.reader.chunks(pace.cuts, room, digests, earlier_bars)) as chunks:
            with clock.on("compile"):
                compute, compiled = engine.prepare(job.roots, job.plan, stream_shape(needs, pace, rows_before))
            if compiled:
                reporter.note(f"compiled {compiled} kernel{'s' * (compiled > 1)}")
            if isinstance(compute, Runner):
                if resumed:
                    with clock.on("read"):
                        compute.resume(rows_before, resumed.carried)
                compute = taking_checkpoints(compute, due, job.survey.symbols, self.store, checkpoints)
            checked = range(max(checked.start, redo.rows.start), checked.stop)
            compute = watch.around(compute)

            def written(chunk: Chunk) -> tuple[Chunk, Results]:
                check(job, checked, digests.ledger.bars, *(reduced := reduce(chunk, compute(chunk))))
                return reduced

            with (
                clock.on("write"),
                Writer(target, self.store.staging, self.options.threads) as writer,
                reporter.progress("run", len(redo.stream)) as advance,
            ):
                computed = stream(chunks, written, writer, pace.waiting, advance, clock)
        refuse_unmatched(job, digests.ledger, self.options, self.store.staging)
        for warning in watch.warnings(digests.ledger.bars, first_new):
            reporter.warn(warning)
        return Staged(writer.lengths, computed, compiled, digests.ledger, checkpoints)
