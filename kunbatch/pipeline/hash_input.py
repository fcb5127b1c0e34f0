"""Reads the input without computing, and records its row counts and day hashes."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from kunbatch.chunk import Chunk
from kunbatch.data.read.day_hashes import InputHasher, InputRecord, Values
from kunbatch.data.read.reader import Reader
from kunbatch.pipeline.job import Job
from kunbatch.pipeline.options import Options
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.stream import StreamObserver, open_stream, stream_memory


class InputRecorder(StreamObserver):
    """Counts and hashes the input of some calendar rows as a stream reads them."""

    def __init__(self, reader: Reader, rows: range) -> None:
        self._hasher = InputHasher(reader.grid, rows, len(reader.wanted) + len(reader.kept), len(reader.visibilities))

    def after_read(self, chunk: Chunk, columns: Sequence[Values]) -> None:
        self._hasher.add(chunk, columns)

    @property
    def input_record(self) -> InputRecord:
        """The counts and hashes of the rows read so far."""
        return self._hasher.input_record


def read_chunks(
    program: Program,
    reader: Reader,
    rows: range,
    options: Options,
    scratch: Path | None,
    observers: Sequence[StreamObserver] = (),
) -> Generator[Chunk, None, None]:
    """Yield the input's chunks for these calendar rows, with no look-ahead."""
    # The estimate includes the look-ahead, so that a dry run refuses a budget that the real run would refuse.
    memory = stream_memory(program.plan, reader, rows)
    reader = replace(reader, look_ahead=0)
    with open_stream(
        program, reader, rows, options, None, observers=observers, scratch=scratch, memory=memory, prefetch=False
    ) as stream:
        yield from stream.chunks


def read_input_record(
    program: Program, reader: Reader, rows: range, options: Options, scratch: Path | None
) -> Generator[tuple[range, InputRecord], None, None]:
    """Read these calendar rows. After each chunk, yield the chunk's rows and the input record so far."""
    recorder = InputRecorder(reader, rows)
    with closing(read_chunks(program, reader, rows, options, scratch, [recorder])) as chunks:
        for chunk in chunks:
            yield range(chunk.start, chunk.start + chunk.rows), recorder.input_record


def hash_rows(options: Options, scratch: Path | None, job: Job, rows: range) -> InputRecord:
    """Return the input record of these calendar rows alone."""
    steps = read_input_record(job.program, job.dataset.reader, rows, options, scratch)
    _, input_record = deque(steps, maxlen=1).pop()
    return input_record.part(rows)
