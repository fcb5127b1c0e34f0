"""The stream of chunks: overlapping I/O with computing, timers, and the chunk schedule."""

import errno
import json
import time
from concurrent.futures import Future
from threading import Event
from types import SimpleNamespace

import pytest
from helpers import assert_says, cli, one_symbol

from kunbatch.commands.demo import write_market
from kunbatch.cpu.engine import CpuEngine
from kunbatch.errors import UserError
from kunbatch.pipeline import chunking
from kunbatch.pipeline.memory_estimate import estimate_memory
from kunbatch.pipeline.overlap import prefetch_chunks, write_chunks
from kunbatch.util.timer import Timer
from kunbatch.util.units import parse_size


def test_reading_and_writing_overlap_computing_and_few_chunks_are_buffered():
    read = [Event() for _ in range(11)]
    unwritten, buffered = set(), []

    def chunks():
        for number in range(10):
            read[number].set()
            yield SimpleNamespace(start=number, rows=1, bars=3, arranged=None)
        read[10].set()

    def compute(chunk):
        assert read[chunk.start + 1].wait(60)
        assert not any(event.is_set() for event in read[chunk.start + 2 :])
        buffered.append(len(unwritten))
        return chunk, None

    class Writing(Future):
        def result(self):
            unwritten.remove(self)

    def write(chunk, results):
        unwritten.add(writing := Writing())
        return [writing]

    done = []
    with prefetch_chunks(chunks()) as prefetched:
        assert write_chunks(prefetched, compute, SimpleNamespace(write=write), 3, done.append, Timer()) == 30
    assert max(buffered) == 3 and sum(done) == 10


def test_slow_writer_threads_do_not_cost_memory(project, monkeypatch):
    """A thread may lose its core just after it has reported a file done."""
    allocated, finish, allocate = [], Future.set_result, CpuEngine.host_memory

    def finish_and_stall(future, result):
        finish(future, result)
        time.sleep(0.05 * (result is None))

    monkeypatch.setattr(Future, "set_result", finish_and_stall)
    monkeypatch.setattr(CpuEngine, "host_memory", lambda *args: allocated.append(1) or allocate(*args))
    write_market(project.folder / "bars", symbols=300, days=400)
    assert len(project.config(factors=["close"]).run("--memory", "2MB", "--threads", 16, engine="cpu"))
    assert 1 <= len(allocated) <= 3


def test_a_run_says_where_its_time_went(project, any_engine):
    project.bars(one_symbol(x=[1, 2]))
    result = cli("run", project.config(factors=["x"]).file, "--engine", any_engine, "--json")
    summary = json.loads(result.stdout)
    phases = summary["seconds_by_phase"]
    assert list(phases) == ["start", "read", "compile", "compute", "write"]
    assert sum(phases.values()) == pytest.approx(summary["seconds"])
    assert_says(result.stderr, *(f"{phase} {seconds:.2f} s" for phase, seconds in phases.items()))


def test_a_phase_inside_another_is_counted_once(monkeypatch):
    monkeypatch.setattr("kunbatch.util.timer.time", SimpleNamespace(perf_counter=iter([0, 1, 3, 7, 15, 31]).__next__))
    timer = Timer()
    with timer.on("write"), timer.on("read"):
        pass
    assert timer.seconds() == {"start": 1 + 16, "read": 4, "compile": 0, "compute": 0, "write": 2 + 8}


def test_a_failed_sync_fails_the_run(project, monkeypatch):
    def failing(path):
        raise OSError(errno.EIO, "Input/output error")

    project.bars(one_symbol(x=[1, 2]))
    monkeypatch.setattr("kunbatch.data.write.parquet_writer.sync", failing)
    assert "Input/output error" in project.config(factors=["x"]).refusal(status=4)


@pytest.mark.parametrize(("text", "size"), [("512MB", 512 << 20), ("1.5 GiB", 3 << 29), ("2g", 2 << 30), ("100", 100)])
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "lots", "-1GB", "0", "1,5GB"])
def test_what_is_not_a_size(text):
    with pytest.raises(UserError, match="not a size"):
        parse_size(text)


def schedule(
    project, library, *, rows=range(2520), files=(), look_ahead=0, chunk_rows=None, memory_budget=None, threads=16
):
    estimate = estimate_memory(project.config(include=library).program().plan, 5000, 2520, look_ahead)
    return estimate, chunking.schedule(
        estimate,
        rows,
        files,
        chunk_rows=chunk_rows,
        memory_budget=memory_budget,
        default=chunking.USUAL_BUDGET,
        threads=threads,
    )


@pytest.mark.parametrize("megabytes", [60, 200, 512, 2048, 100_000])
def test_all_that_is_in_flight_fits_the_budget(project, megabytes):
    estimate, chosen = schedule(project, "alpha158", memory_budget=megabytes << 20)
    waiting = (chosen.waiting - 2) * chosen.chunk_rows * estimate.waiting_per_row
    assert estimate.total_bytes(chosen.chunk_rows) + waiting + chosen.scan_budget.prefetch_bytes <= megabytes << 20


def test_more_memory_keeps_more_writers_busy(project):
    waiting = [schedule(project, "alpha158", memory_budget=size << 20)[1].waiting for size in (256, 2048, 100_000)]
    assert waiting[0] == 2 < waiting[1] < waiting[2] == 16


def test_few_threads_take_smaller_chunks(project):
    rows = [schedule(project, "alpha158", threads=count)[1].chunk_rows for count in (1, 16, 64)]
    assert rows[0] < rows[1] == rows[2]


def test_by_default_a_far_label_at_most_doubles_the_work(project):
    _, chosen = schedule(project, "alpha101", rows=range(2500), files=range(0, 2500, 21), look_ahead=250)
    assert {len(chunk_range) for chunk_range in chosen.ranges} == {250}


def test_chunks_end_with_files_unless_their_size_is_given(project):
    def chunk_ranges(**options):
        return schedule(project, "alpha158", **options)[1].ranges

    months, years = range(0, 2520, 21), range(0, 2520, 252)
    assert {chunk_range.start for chunk_range in chunk_ranges(files=months)} < set(months)
    assert {len(chunk_range) for chunk_range in chunk_ranges(rows=range(2500), files=months, chunk_rows=50)} == {50}
    assert [row for chunk_range in chunk_ranges(rows=range(7, 2520), files=years) for row in chunk_range] == list(
        range(7, 2520)
    )


def test_too_little_memory_says_how_much_is_enough(project):
    project.bars(one_symbol(x=[1, 2]))
    message = project.config(factors=["ts_sum(x, 50)"]).refusal("--memory", "1KB")
    assert len(project.run("--memory", message.partition("at least ")[2].partition(",")[0])) == 2
