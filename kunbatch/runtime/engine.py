"""The Engine and Executor protocols, and what each engine can do."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from kunbatch.chunk import Chunk, Results
from kunbatch.ir.nodes import Node
from kunbatch.plan import Plan
from kunbatch.runtime.kernel_cache import CompileProgress


@dataclass(frozen=True)
class Capabilities:
    """What an engine can do. Callers check these fields, and never compare an engine's name or class."""

    # Whether the engine runs the generated kernels. All such engines produce bit-identical values, so any of them may
    # continue another's output. Only these engines can be validated against the reference.
    runs_kernels: bool
    # Whether its executors support `snapshot` and `restore`, which incremental runs and clusters need.
    can_resume: bool
    needs_gpu: bool
    # Whether it computes columns of any kind sooner than they can be read back from Parquet.
    outruns_reading: bool = False


# Each engine's capabilities by engine name, in the order that `auto` tries the engines. The table is separate from the
# engines because importing an engine is slow, and because a cluster's driver must plan for an engine that only its
# workers can open.
CAPABILITIES = {
    "cuda": Capabilities(runs_kernels=True, can_resume=True, needs_gpu=True, outruns_reading=True),
    "cpu": Capabilities(runs_kernels=True, can_resume=True, needs_gpu=False),
    "polars": Capabilities(runs_kernels=False, can_resume=False, needs_gpu=False),
}
ENGINES = tuple(CAPABILITIES)
KERNEL_ENGINES = tuple(name for name, capabilities in CAPABILITIES.items() if capabilities.runs_kernels)


@dataclass(frozen=True)
class StreamShape:
    """The size of a stream of chunks, from which an engine sizes its buffers."""

    symbols: int
    # The most rows that a symbol can have by the stream's end, including those of a stream that this one continues.
    rows: int
    chunk_rows: int
    # The largest number of look-ahead rows that follow a chunk's own rows.
    look_ahead: int = 0
    # If the chunks are laid out in bands, the most bars on one calendar row. None if each chunk is a full grid.
    widest_row: int | None = None


@dataclass(frozen=True)
class Snapshot:
    """All that an executor keeps from earlier chunks, so that another executor can continue the stream."""

    # The symbols that have a state. Any other symbol starts afresh.
    symbols: NDArray[np.int64]
    # Per symbol: the number of its rows before the point at which it continues, and how many of them have gone into its
    # state. In a sparse market, that point is just after the symbol's last bar.
    history: NDArray[np.int64]
    depths: NDArray[np.int64]
    # The symbols form consecutive groups of these sizes, so that those with short histories take little space.
    group_sizes: Sequence[int]
    # For each group: the recursive operators' states, then each look-back buffer. Each is [row, symbol], with the
    # newest row last. The arrays are produced one at a time to save memory. Read them only once, and do so before the
    # executor's next step.
    arrays: Iterable[NDArray[np.floating]]

    @property
    def rows_before(self) -> int:
        """The most rows that have gone into any symbol's state."""
        return int(self.depths.max(initial=0))

    @property
    def groups(self) -> list[slice]:
        """The positions of each group's symbols."""
        return [slice(start, stop) for start, stop in pairwise([0, *accumulate(self.group_sizes)])]


class Executor(Protocol):
    """Runs one plan over one stream of chunks, and keeps the state between the chunks."""

    # The number of kernels that had to be compiled for this executor, because they were not in the cache.
    kernels_compiled: int

    def step(self, chunk: Chunk) -> Results:
        """Compute the next chunk of the stream."""

    def snapshot(self) -> Snapshot:
        """Return the state after the last step. The engine must have `can_resume`."""

    def restore(self, snapshot: Snapshot) -> None:
        """Continue from a snapshot of the same plan. The engine must have `can_resume`."""


class Engine(Protocol):
    """A way to compute plans: kernels on the GPU, kernels on the CPU, or polars."""

    name: str
    # The hardware or library that it runs on, as shown to the user.
    description: str

    @property
    def capabilities(self) -> Capabilities:
        return CAPABILITIES[self.name]

    def free_memory(self) -> int | None:
        """Return the free bytes of the engine's own memory, or None if it uses the host's."""
        return None

    def try_out(self, least_memory: int) -> None:
        """Raise EngineUnavailableError or EngineBusyError if a job that needs this much memory would fail here."""

    def show_compiling(self, progress: CompileProgress) -> None:
        """Report progress through this function whenever `prepare` has to compile."""
        return None

    def has_compiled(self, plan: Plan) -> bool:
        """Return whether all of a plan's kernels are in the cache."""
        return False

    def quicker_plan(self, plan: Plan, cells: int, chunks: int) -> Plan | None:
        """Return another plan for the same results, if it would finish a stream of this size sooner."""
        return None

    def prepare(self, roots: Sequence[Node], plan: Plan, shape: StreamShape) -> Executor:
        """Return an executor for one stream, and compile the kernels that it needs."""
