"""A run's stint, computed in ranges by a cluster and put together as if by one stream."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kunbatch.batch.task import Staged, Stint
from kunbatch.cluster.partition import cut
from kunbatch.cluster.tasks import Computed, Computing, Reached, RemoteEngine, Start, describe_engine
from kunbatch.data.read.day_hashes import Ledger
from kunbatch.errors import EngineUnavailableError
from kunbatch.incremental.checkpoints import Checkpoint
from kunbatch.incremental.store import Store
from kunbatch.ir.nodes import ALL_ROWS
from kunbatch.pipeline.hash_input import hash_rows
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import COMPILED_ENGINES, Options, Reporter, first_that_works
from kunbatch.pipeline.summary import ClusterWork
from kunbatch.util.timer import Stopwatch
from kunbatch.util.units import show_count

if TYPE_CHECKING:
    from kunbatch.cluster.pool import Pool


@dataclass(frozen=True)
class Backfill:
    pool: Pool
    options: Options
    reporter: Reporter
    clock: Stopwatch

    def _try_engine(self, name: str) -> RemoteEngine:
        if name == "cuda" and not self.pool.slots(on_gpu=True):
            hint = "`ray status` shows what there is; or use --engine cpu"
            raise EngineUnavailableError(f"no node has a GPU and {show_count(self.pool.threads, 'CPU')}", hint=hint)
        found: list[RemoteEngine] = []
        task = partial(describe_engine, name, self.options)
        self.pool.start(task, self.pool.share(None), found.append, on_gpu=name == "cuda")
        self.pool.finish()
        return found[0]

    @cached_property
    def engine_name(self) -> str:
        name, _ = first_that_works(self.options.engine, COMPILED_ENGINES, self._try_engine, self.reporter, "on Ray")
        return name

    def stage(
        self, job: Job, stint: Stint, resumed: Checkpoint | None, store: Store, advance: Callable[[int], None]
    ) -> tuple[Staged, ClusterWork]:
        workers = self.pool.slots(on_gpu=self.engine_name == "cuda")
        stints = cut(job, stint, workers)
        with self.clock.on("read"):
            # The first pass goes through what lies before the first range's stream, but reads only some columns.
            passed = job.survey.whole_days(range(stint.hashed.start, stints[0].hashed.start), self.pool.workers)
            ledgers = self.pool.map(partial(hash_rows, self.options, self.pool.folder), job, passed)
        with self.clock.on("compute"):
            start = Start(store.folder / resumed.name, False) if resumed else None
            reached, computed = self._compute(job, stint, stints, start, advance)
        with self.clock.on("write"):
            for each in computed:
                _move_files(each.folder, store.staging)

        first_pass, compiled = (reached[-1].seconds, reached[-1].kernels_compiled) if reached else (0, 0)
        staged = _end_to_end([each.staged for each in computed], ledgers, compiled)
        seconds = first_pass + sum(each.seconds for each in computed), staged.replay_seconds, first_pass
        return staged, ClusterWork(workers, len(stints), *(round(each, 3) for each in seconds))

    def _compute(
        self, job: Job, whole: Stint, stints: Sequence[Stint], start: Start | None, advance: Callable[[int], None]
    ) -> tuple[list[Reached], list[Computed]]:
        """Each range is handed to Ray as soon as what it starts from is there."""
        tasks = Computing(replace(self.options, engine=self.engine_name), self.pool.folder)
        reached, computed = list[Reached](), dict[Stint, Computed]()
        submit = partial(self.pool.start, shared=self.pool.share(job), on_gpu=self.engine_name == "cuda")

        def begin(row: int, start: Start | None) -> None:
            for stint in (each for each in stints if each.stream.start == row):
                submit(partial(tasks.compute, stint, start), hear=partial(computed.__setitem__, stint))

        def go_on(found: Reached) -> None:
            reached.append(found)
            begin(found.row, found.start)

        later = sorted({each.stream.start for each in stints} - {whole.stream.start})
        if later and job.back == ALL_ROWS:
            submit(partial(tasks.pass_first, whole.stream.start, start, later), hear=go_on)
            later = []
        begin(whole.stream.start, start)
        for row in later:
            begin(row, None)

        self.pool.finish(_teller(tasks, whole, stints, computed, advance))
        return reached, [computed[each] for each in stints]


def _teller(
    tasks: Computing, whole: Stint, stints: Sequence[Stint], finished: Collection[Stint], advance: Callable[[int], None]
) -> Callable[[], None]:
    """Tells of the whole stream's rows, as a local run would: what a range replays is another's."""
    told = 0

    def tell() -> None:
        nonlocal told
        done = 0
        for stint in stints:
            row = stint.stream.stop if stint in finished else stint.stream.start + tasks.rows_done(stint)
            done += max(0, row - (whole.stream.start if stint is stints[0] else stint.rows.start))
        if done > told:
            advance(done - told)
            told = done

    return tell


def _move_files(folder: Path, to: Path) -> None:
    for path in list(folder.iterdir()):
        path.replace(to / path.name)


def _end_to_end(parts: Sequence[Staged], earlier: Sequence[Ledger], compiled: int) -> Staged:
    return Staged(
        lengths={name: rows for each in parts for name, rows in each.lengths.items()},
        checkpoints={row: name for each in parts for row, name in each.checkpoints.items()},
        ledger=Ledger.end_to_end([*earlier, *(each.ledger for each in parts)]),
        failed_check=next(filter(None, (part.failed_check for part in parts)), None),
        gap_counts=np.sum([each.gap_counts for each in parts], axis=0),
        bars_computed=sum(each.bars_computed for each in parts),
        kernels_compiled=compiled + sum(each.kernels_compiled for each in parts),
        replay_seconds=sum(each.replay_seconds for each in parts),
    )
