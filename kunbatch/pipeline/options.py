"""The options that all computing commands share, and how those options choose an engine and a chunk schedule."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, TypeVar

from kunbatch.errors import EngineBusyError, EngineUnavailableError
from kunbatch.pipeline import chunking
from kunbatch.pipeline.memory_estimate import MemoryEstimate
from kunbatch.runtime.engine import Engine
from kunbatch.util.machine import available_threads
from kunbatch.util.units import show_count


@dataclass(frozen=True)
class Options:
    """The values of --engine, --chunk-rows, --memory (in bytes) and --threads."""

    engine: str = "auto"
    chunk_rows: int | None = None
    memory: int | None = None
    threads: int = field(default_factory=available_threads)


class Described(Protocol):
    """A local or remote engine that can describe its hardware to the user."""

    @property
    def description(self) -> str: ...


Opened = TypeVar("Opened", bound=Described)


class Reporter(Protocol):
    """Receives a command's messages and progress, so that the command itself prints nothing."""

    def note(self, message: str) -> None:
        """Report what the command is doing."""

    def warn(self, message: str) -> None:
        """Report a likely problem that does not stop the command."""

    def progress(self, label: str, rows: int, unit: str = "times") -> AbstractContextManager[Callable[[int], None]]:
        """Start a progress bar over `rows` calendar rows, or over this many of another `unit`.

        To advance the bar, call the yielded function with the number of rows that have just been finished.
        """


def open_engine(name: str, threads: int, budget: int | None = None) -> Engine:
    """Open the engine with this name.

    Each engine is imported only here, because loading CuPy or polars takes a large part of a short run.
    """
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
    """Open an engine. With `--engine auto`, also test it now, so that another engine can be chosen if it fails."""
    engine = open_engine(name, options.threads, options.memory)
    if options.engine == "auto":
        engine.try_out(least_memory)
    return engine


def choose_engine(options: Options, candidates: Sequence[str], reporter: Reporter, least_memory: int = 0) -> Engine:
    """Open the engine that --engine names or, for `auto`, the first candidate that works.

    `least_memory` is the number of bytes that the job uses with the smallest chunks, or 0 if that is unknown.
    """
    open_by_name = partial(open_candidate, options=options, least_memory=least_memory)
    _, engine = first_that_works(options.engine, candidates, open_by_name, reporter)
    engine.show_compiling(partial(compile_progress, reporter))
    return engine


def compile_progress(reporter: Reporter, kernels: int) -> AbstractContextManager[Callable[[int], None]]:
    """Announce that this many kernels must be compiled, and start a progress bar over them."""
    reporter.note(f"compiling {show_count(kernels, 'kernel')}")
    return reporter.progress("compile", kernels, "kernels")


def first_that_works(
    requested: str,
    candidates: Sequence[str],
    open_by_name: Callable[[str], Opened],
    reporter: Reporter,
    where: str = "here",
) -> tuple[str, Opened]:
    """Return the name and the opened engine of the first candidate that works, and report the choice.

    If `requested` is not `auto`, only that engine is tried. If no engine works, the error says why each one failed.
    """
    reasons: list[str] = []
    hint = None
    names = candidates if requested == "auto" else [requested]
    for name in names:
        try:
            engine = open_by_name(name)
        except (EngineUnavailableError, EngineBusyError) as error:
            reasons.append(f"the {name} engine does not work {where}: {error.message}")
            hint = error.hint
            continue
        reporter.note("; ".join([f"engine: {name} ({engine.description})", *reasons]))
        return name, engine
    raise EngineUnavailableError("; ".join(reasons), hint=hint)


def default_budget_on(engine: Engine | None) -> int:
    """Return the memory budget to use on an engine without --memory."""
    default = chunking.default_budget()
    # Take at most half of the device's free memory, because other programs may share the device.
    if engine and (free := engine.free_memory()) is not None:
        return min(default, free // 2)
    return default


def choose_schedule(
    memory: MemoryEstimate,
    rows: range,
    options: Options,
    engine: Engine | None,
    file_starts: Sequence[int] = (),
    breaks: Collection[int] = (),
) -> chunking.ChunkSchedule:
    """Return the chunk schedule for these calendar rows, given the options and the engine's free memory."""
    return chunking.schedule(
        memory,
        rows,
        file_starts,
        chunk_rows=options.chunk_rows,
        memory_budget=options.memory,
        default=default_budget_on(engine),
        threads=options.threads,
        breaks=breaks,
    )
