"""What the commands that compute share: their options, the choice of engine, and the size of their chunks."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, TypeVar

from kunbatch.errors import EngineBusyError, EngineUnavailableError
from kunbatch.pipeline import chunking
from kunbatch.runtime.engine import Engine
from kunbatch.util.machine import available_threads


@dataclass(frozen=True)
class Options:
    engine: str = "auto"
    chunk_rows: int | None = None
    memory: int | None = None
    threads: int = field(default_factory=available_threads)


class Described(Protocol):
    @property
    def description(self) -> str: ...


Opened = TypeVar("Opened", bound=Described)


class Reporter(Protocol):
    def note(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def progress(self, label: str, rows: int) -> AbstractContextManager[Callable[[int], None]]:
        """Gives a function to call with each number of calendar rows done."""


def open_engine(name: str, threads: int, budget: int | None = None) -> Engine:
    """Imported only when asked for, as CuPy and polars each take a good part of a short run to load."""
    compilers = chunking.compilers_at_once(threads, budget)
    if name == "cuda":
        from kunbatch.cuda.engine import CudaEngine

        return CudaEngine(threads, compilers)
    if name == "cpu":
        from kunbatch.cpu.engine import CpuEngine

        return CpuEngine(threads, compilers)
    from kunbatch.runtime.polars_engine import PolarsEngine

    return PolarsEngine()


def open_candidate(name: str, options: Options, least_memory: int = 0) -> Engine:
    """Open an engine. With `auto`, also try it out, while it can still be passed over."""
    engine = open_engine(name, options.threads, options.memory)
    if options.engine == "auto":
        engine.try_out(least_memory)
    return engine


def choose_engine(options: Options, candidates: Sequence[str], reporter: Reporter, least_memory: int = 0) -> Engine:
    """Return the engine to use. `least_memory` is what the job needs with the smallest chunks, where that is known."""
    open_ = partial(open_candidate, options=options, least_memory=least_memory)
    return first_that_works(options.engine, candidates, open_, reporter)[1]


def first_that_works(
    asked: str, candidates: Sequence[str], open_: Callable[[str], Opened], reporter: Reporter, where: str = "here"
) -> tuple[str, Opened]:
    """A named engine is the only candidate."""
    reasons: list[str] = []
    hint = None
    for name in candidates if asked == "auto" else [asked]:
        try:
            engine = open_(name)
        except (EngineUnavailableError, EngineBusyError) as error:
            reasons.append(f"the {name} engine does not work {where}: {error.message}")
            hint = error.hint
            continue
        reporter.note("; ".join([f"engine: {name} ({engine.description})", *reasons]))
        return name, engine
    raise EngineUnavailableError("; ".join(reasons), hint=hint)


def choose_schedule(
    needs: chunking.MemoryEstimate,
    rows: range,
    options: Options,
    engine: Engine | None,
    files: Sequence[int] = (),
    breaks: Collection[int] = (),
) -> chunking.ChunkSchedule:
    asked, default = options.chunk_rows, chunking.default_budget()
    # Half of what is free leaves room for the device's other users.
    if engine and (free := engine.free_memory()) is not None:
        default = min(default, free // 2)
    return chunking.schedule(
        needs, rows, files, asked=asked, given=options.memory, default=default, threads=options.threads, breaks=breaks
    )
