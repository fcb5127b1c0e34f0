"""The contracts between a job, a stream, its observers and an engine's executor."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from kunbatch.config import Overrides
from kunbatch.pipeline.inputs import open_config
from kunbatch.pipeline.job import scan_job
from kunbatch.pipeline.options import Options, open_engine
from kunbatch.pipeline.stream import StreamObserver, open_stream

IN_CHUNKS = Options(chunk_rows=20, threads=1)


@pytest.fixture
def job(project, market):
    project.bars(market)
    project.config(factors=["ts_mean(close, 5)", "ema(close, 9)"], gaps="skip")
    return scan_job(*open_config(project.file, Overrides()), threads=1)


def stream_of(job, engine, rows, **keys):
    return open_stream(job.program, job.dataset.reader, rows, IN_CHUNKS, engine and open_engine(engine, 1), **keys)


class CallLog(StreamObserver):
    def __init__(self):
        self.calls = {}

    def after_read(self, chunk, columns):
        self.calls[chunk.start] = ["read"]

    def before_step(self, chunk, executor):
        self.calls[chunk.start].append("before")

    def after_step(self, computed):
        self.calls[computed.chunk.start].append("after")


class SnapshotAt(StreamObserver):
    def __init__(self, row):
        self.row = row

    def before_step(self, chunk, executor):
        if chunk.start == self.row:
            snapshot = executor.snapshot()
            self.resume = replace(snapshot, arrays=[array.copy() for array in snapshot.arrays])


def test_an_observer_sees_each_chunk_read_and_computed(job):
    log = CallLog()
    with stream_of(job, "polars", range(50), observers=[log], breaks=[7]) as stream:
        assert [computed.chunk.start for computed in stream] == [0, 7, 27, 47]
    assert log.calls == {row: ["read", "before", "after"] for row in (0, 7, 27, 47)}


def test_a_stream_without_an_engine_is_only_read(job):
    log = CallLog()
    with stream_of(job, None, range(50), observers=[log]) as stream:
        assert [chunk.rows for chunk in stream.chunks] == [20, 20, 10]
    assert log.calls == {row: ["read"] for row in (0, 20, 40)}


def test_a_restored_executor_continues_with_bit_identical_values(job, engine):
    def values_from(row, stream):
        return np.hstack([np.array(computed.results.values) for computed in stream if computed.chunk.start >= row])

    taken = SnapshotAt(40)
    with stream_of(job, engine, range(100), observers=[taken]) as stream:
        whole = values_from(40, stream)
    with stream_of(job, engine, range(40, 100), resume=taken.resume) as stream:
        assert values_from(40, stream).tobytes() == whole.tobytes()
    with stream_of(job, engine, range(40, 100)) as stream:
        assert values_from(40, stream).tobytes() != whole.tobytes()


def test_an_engine_that_cannot_resume_says_so_and_refuses(job):
    assert not open_engine("polars", 1).capabilities.can_resume
    with stream_of(job, "polars", range(50)) as stream, pytest.raises(TypeError, match="cannot save"):
        stream.executor.snapshot()


def test_no_property_of_a_job_reads_the_input(job, project):
    shutil.rmtree(project.folder / "bars")
    assert job.read_rows == job.output.rows == range(job.dataset.horizon) == range(330)
    assert job.output.files and len(job.dataset.grid.symbols) == 37
