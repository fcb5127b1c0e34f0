"""`kunbatch run`: brings the output up to date with the input. The function `run` lists the five steps.

Step 4 is in `run_staging.py` and step 5 is in `run_publishing.py`. `run_summary.py` builds the result.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

from kunbatch.batch.scheduler import LocalScheduler, Scheduler
from kunbatch.commands.run_publishing import files_at_risk, publish, record_touched_input
from kunbatch.commands.run_request import RunRequest
from kunbatch.commands.run_staging import Stager
from kunbatch.commands.run_summary import summarise_published, summarise_unwritten
from kunbatch.data.storage.local_file import LocalSignature
from kunbatch.data.write.output_folder import OutputFolder
from kunbatch.guards.expected_day import expect_bars
from kunbatch.guards.findings import Accepted
from kunbatch.guards.lost_input import find_losses
from kunbatch.guards.opened_files import check_opened_files
from kunbatch.guards.restatement import Guards
from kunbatch.guards.unclear_days import refuse_unclear_days
from kunbatch.guards.unclear_joins import refuse_unclear_joins
from kunbatch.incremental.invalidation import RecomputePlan, plan_recompute, recompute_all
from kunbatch.incremental.previous_run import PreviousRun
from kunbatch.incremental.receipt import Receipt
from kunbatch.pipeline.dataset import scan_dataset
from kunbatch.pipeline.inputs import Inputs
from kunbatch.pipeline.job import Job, make_job
from kunbatch.pipeline.options import Options, Reporter
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.summary import Summary
from kunbatch.runtime.engine import CAPABILITIES
from kunbatch.util.parallel_map import ParallelMap, ThreadMap
from kunbatch.util.timer import Timer


def run(
    program: Program,
    inputs: Inputs,
    options: Options,
    reporter: Reporter,
    request: RunRequest,
    timer: Timer,
    receipt: Receipt | None = None,
) -> Summary:
    """Bring the output up to date with the input, and return a summary of the work.

    1. Lock the output folder, load the previous run's state, and connect to the cluster if there is one.
    2. Scan the input's keys, and refuse input that is ambiguous or incomplete.
    3. Decide which rows and columns to recompute. Stop here if there are none, or if this is a dry run.
    4. Compute those rows into the staging folder, here or on the cluster, and apply the checks.
    5. Refuse losses that the user has not accepted. Then publish the files and save the manifest.

    Only step 5 changes the output, so a run that fails or is stopped earlier leaves the output as it was. `timer`
    has been running since the command started. `receipt` is saved once the output is up to date.
    """
    folder = OutputFolder(program.config.output_path(), program.config.state_path())
    check_opened_files(inputs, reporter)

    with ExitStack() as stack:
        # 1. Lock, load and connect. A dry run writes nothing, so it takes no lock and has no scratch folder.
        if not request.dry_run:
            stack.enter_context(folder.locked())
        with timer.on("read"):
            previous = PreviousRun(folder)
        parallel_map: ParallelMap = ThreadMap(options.threads)
        scheduler: Scheduler | None = None
        if request.ray is not None:
            from kunbatch.cluster.connect import join_cluster
            from kunbatch.cluster.driver import ClusterScheduler

            scratch = None if request.dry_run else folder.staging
            pool = stack.enter_context(join_cluster(request.ray, options, inputs.tables, scratch))
            options = replace(options, threads=pool.threads)
            parallel_map = pool
            scheduler = ClusterScheduler(pool, options, reporter, timer)

        # 2. Scan the input.
        with timer.on("read"):
            job = _scan_input(program, inputs, previous, parallel_map, options, reporter, request)

        # 3. Decide what to recompute.
        with timer.on("read"):
            recompute = _plan_recompute(job, previous, options, request)
        scheduler = scheduler or LocalScheduler(job, options, reporter, timer)
        engine, recompute = _settle_engine(job, previous, recompute, scheduler, options.engine)

        is_up_to_date = not recompute.rows
        if is_up_to_date:
            summary = summarise_unwritten(job, previous, recompute, engine, timer)
            if not request.dry_run:
                record_touched_input(job.dataset, previous)
                _save_receipt(receipt, summary, job, previous.written)
            return summary

        guards = Guards(job, previous, _accepted(request))
        stager = Stager(job, previous, recompute, options, reporter, is_full=request.full)
        if request.dry_run:
            _check_dry_run(stager, guards, reporter, timer)
            return summarise_unwritten(job, previous, recompute, engine, timer)

        # 4. Compute into the staging folder. First run the guards that need no computed results.
        with timer.on("read"):
            guards.refuse_early(files_at_risk(job.output, previous, recompute))
        for reason in recompute.reasons:
            reporter.note(f"why: {reason}")
        staged, cluster_work = stager.compute(scheduler, engine)

        # 5. Publish.
        with timer.on("write"):
            published = publish(job, previous, recompute, staged, guards, engine, is_full=request.full)
            summary = summarise_published(job, previous, recompute, staged, published, engine, timer)
            _save_receipt(receipt, summary, job, published.signatures)
        return replace(summary, cluster=cluster_work)


def _accepted(request: RunRequest) -> Accepted:
    """Return the losses and changes that the user allows. `--full` allows them all."""
    if request.full:
        return Accepted(columns=["*"], rows=True, lost_input=True)
    return Accepted(columns=request.accept, rows=request.accept_rows, lost_input=request.drop_vanished)


def _save_receipt(
    receipt: Receipt | None, summary: Summary, job: Job, written: Mapping[str, LocalSignature | None]
) -> None:
    """Save the receipt, unless the next run would recompute everything anyway."""
    if receipt and CAPABILITIES[summary.engine].can_resume:
        tables = ([file.listed for file in source.files] for source in job.dataset.tables.sources)
        receipt.save(summary, tables, written)


def _scan_input(
    program: Program,
    inputs: Inputs,
    previous: PreviousRun,
    parallel_map: ParallelMap,
    options: Options,
    reporter: Reporter,
    request: RunRequest,
) -> Job:
    """Scan the input's keys, refuse input that is ambiguous or incomplete, and return the job."""
    known_keys = None
    if previous.manifest and not request.full:
        known_keys = previous.manifest.known_keys(inputs.tables)
    cutoff = previous.cutoff(request.until) if request.until else None
    dataset = scan_dataset(program, inputs, parallel_map, known_keys, cutoff)
    refuse_unclear_joins(dataset, known_keys)
    refuse_unclear_days(program, dataset, options)
    if request.expect:
        expect_bars(program, dataset, request.expect, options, reporter)
    return make_job(program, dataset, parallel_map)


def _plan_recompute(job: Job, previous: PreviousRun, options: Options, request: RunRequest) -> RecomputePlan:
    """Return the rows to recompute: all of them with `--full`, and otherwise only the new or changed rows."""
    if request.full:
        return recompute_all(job.program, job.output, "--full was given")
    scratch = None if request.dry_run else previous.store.staging
    return plan_recompute(job, previous, options, scratch)


def _settle_engine(
    job: Job, previous: PreviousRun, recompute: RecomputePlan, scheduler: Scheduler, requested_engine: str
) -> tuple[str, RecomputePlan]:
    """Return the name of the run's engine, and the recompute plan.

    If the engine cannot resume from a checkpoint, the returned plan recomputes the whole output.
    """
    if previous.manifest and not recompute.rows:
        # Starting an engine would take most of the time of a run that has nothing to compute.
        last_engine = previous.manifest.engine
        keeps_last_engine = requested_engine in ("auto", last_engine)
        if keeps_last_engine:
            return last_engine, recompute

    engine = scheduler.engine_name
    if not CAPABILITIES[engine].can_resume:
        return engine, recompute_all(job.program, job.output, f"the {engine} engine recomputes everything")
    return engine, recompute


def _check_dry_run(stager: Stager, guards: Guards, reporter: Reporter, timer: Timer) -> None:
    """Raise any error that a real run would raise and that can be found without computing.

    Also warn about lost input.
    """
    job = stager.job
    previous = stager.previous
    with timer.on("read"):
        input_record = stager.check_without_computing()
        guards.refuse_without_computing(files_at_risk(job.output, previous, stager.recompute))
    if previous.manifest and not guards.accepted.lost_input:
        for loss in find_losses(job, previous, input_record):
            reporter.warn(f"{loss.message}; the run will be refused if that changes the output")
