"""`kunbatch run`: compute into a staging folder, and publish only a run that finished."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from kunbatch.data.publish import Output
from kunbatch.data.restate import compare
from kunbatch.data.survey import name_time
from kunbatch.data.write import Target, Writer
from kunbatch.errors import UserError
from kunbatch.gaps import GapWatch
from kunbatch.job import Job
from kunbatch.session import ENGINES, Options, Reporter, choose_engine, choose_pace, stream_shape
from kunbatch.stopwatch import Stopwatch
from kunbatch.stream import read_ahead, stream


@dataclass(frozen=True)
class Summary:
    """What `--json` prints. Users script against these names."""

    engine: str
    rows_written: int
    rows_computed: int
    factors: int
    seconds: float
    last_time: str
    restated: int
    kernels_compiled: int
    seconds_by_phase: dict[str, float]


def run(job: Job, options: Options, reporter: Reporter, *, full: bool = False) -> Summary:
    clock = Stopwatch()
    output = Output(job.config.output_path(), job.config.state_path())
    engine = choose_engine(options, ENGINES, reporter)
    output.written()
    with output.held():
        with clock.on("read"):
            target = job.target()
        rows = job.with_warm_up(target.rows)
        needs = job.footprint(job.plan, rows)
        pace = choose_pace(needs, rows, options, engine, target.file_starts)
        watch = GapWatch(job, target.rows)

        with read_ahead(job.reader.chunks(pace.cuts, pace.room, output.staging)) as chunks:
            with clock.on("compile"):
                compute, compiled = engine.prepare(job.roots, job.plan, stream_shape(needs, pace))
            if compiled:
                reporter.note(f"compiled {compiled} kernel{'s' * (compiled > 1)}")
            with (
                clock.on("write"),
                Writer(target, output.staging, options.threads) as writer,
                reporter.progress("run", len(rows)) as advance,
            ):
                computed, written = stream(chunks, watch.around(compute), writer, pace.waiting, advance, clock)
        for warning in watch.warnings():
            reporter.note(f"warning: {warning}")

        with clock.on("write"):
            restated = _count_restated(job, output, target, options.threads, full)
            for file in job.source.files:
                file.check_unchanged()
            output.publish()
    last_time, phases = name_time(job.survey.times, rows[-1]), clock.seconds()
    seconds = round(sum(phases.values()), 3)
    return Summary(engine.name, written, computed, target.factors, seconds, last_time, restated, compiled, phases)


def _count_restated(job: Job, output: Output, target: Target, threads: int, full: bool) -> int:
    start, end = job.config.output.start, job.config.output.end
    with ThreadPoolExecutor(threads) as pool:
        changes = list(pool.map(lambda file: compare(file, output.staging, target, start, end), output.written()))
    if (vanished := [each for each in changes if each.vanished]) and not full:
        count = sum(each.vanished for each in vanished)
        message = f"{count:,} rows of {output.folder} are no longer in the input, first {vanished[0].example}"
        raise UserError(message, hint="restore the input, or give --full to drop them")
    return sum(each.restated for each in changes)
