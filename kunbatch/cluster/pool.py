"""Runs calls on the workers of a Ray cluster. Ray decides where and when each call runs, and retries it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from kunbatch.cluster.worker import WorkerSetup, map_items, pack
from kunbatch.errors import EngineUnavailableError, MachineError, NodeError, UserError, explain_error
from kunbatch.incremental.release import release_name
from kunbatch.runtime.engine import CAPABILITIES
from kunbatch.util.parallel_map import Item, Result, Shared, split_evenly
from kunbatch.util.units import show_count

Yielded = TypeVar("Yielded")

# With more threads than this, a worker's threads mostly wait for the interpreter's lock. The limit does not apply to a
# worker with a GPU, whose threads write the results.
_MAX_DEFAULT_THREADS = 8
# `map` splits its items into this many calls for each worker.
_CALLS_PER_WORKER = 4
_POLL_SECONDS = 1


def _nodes() -> list[tuple[int, int]]:
    """Return the numbers of cores and of GPUs of each live node that accepts work."""
    nodes = []
    for node in ray.nodes():
        if not node["Alive"]:
            continue
        resources = node["Resources"]
        if resources.get("CPU", 0) >= 1:
            nodes.append((int(resources["CPU"]), int(resources.get("GPU", 0))))
    return nodes


def default_threads(engine: str) -> int:
    """Return the number of threads for each worker when --threads is not given.

    With GPUs, this is the lowest number of cores per GPU on any node. Otherwise it is the smallest node's core count,
    up to a limit.
    """
    nodes = _nodes()
    cores_per_gpu = [max(1, cores // gpus) for cores, gpus in nodes if gpus]
    may_use_gpu = engine == "auto" or CAPABILITIES[engine].needs_gpu
    if cores_per_gpu and may_use_gpu:
        return min(cores_per_gpu)
    return min([_MAX_DEFAULT_THREADS, *(cores for cores, _ in nodes)])


def _make_entry_point() -> Callable[[bytes, bytes], Iterator[object]]:
    """Return the function that Ray runs on a worker. It checks the node's release of kunbatch, then serves the call.

    The function is a closure, because Ray sends a closure as code. It can therefore run before anything is unpickled,
    even on a node that has another release of kunbatch or none.
    """
    driver_release = release_name()

    def enter(call: bytes, shared: bytes) -> Iterator[object]:
        try:
            from kunbatch.util.process import tune

            tune()
            from kunbatch.incremental.release import release_name

            if (node_release := release_name()) != driver_release:
                raise ImportError(f"it has {node_release}, and this machine has {driver_release}")
            from kunbatch.cluster.worker import serve

            yield from serve(call, shared)
        except Exception as error:
            # The driver names this node in its message.
            vars(error)["node"] = ray.util.get_node_ip_address()
            raise

    return enter


@dataclass(frozen=True)
class _RunningCall:
    # The driver calls this with each result that the call yields.
    callback: Callable[[Any], None]
    on_gpu: bool


class WorkerPool:
    """The workers of a connected Ray cluster. It also serves as the run's parallel map."""

    def __init__(self, setup: WorkerSetup) -> None:
        self._setup = setup
        # The keys are Ray's generators, which produce the results of each call.
        self._running: dict[Any, _RunningCall] = {}
        self.threads = setup.threads
        self.workers = self.worker_count(on_gpu=False)
        if not self.workers:
            hint = "lower --threads, which applies to each worker. `ray status` shows the cluster's CPUs"
            raise UserError(f"no node of the Ray cluster has {show_count(self.threads, 'CPU')}", hint=hint)

    @property
    def folder(self) -> Path:
        """This run's own folder on the shared storage."""
        assert self._setup.folder, "a dry run has no folder"
        return self._setup.folder

    def worker_count(self, *, on_gpu: bool) -> int:
        """Return how many workers can run at once on the live nodes. With `on_gpu`, each worker takes one GPU."""
        total = 0
        for cores, gpus in _nodes():
            workers = cores // self.threads
            total += min(workers, gpus) if on_gpu else workers
        return total

    @cached_property
    def _remote_functions(self) -> dict[bool, Any]:
        """Two Ray functions for the entry point: the key True reserves a GPU, and the key False does not."""
        # Ray starts a new process for each call with a GPU, because CUDA would keep a reused process on its first GPU.
        return {
            on_gpu: ray.remote(num_cpus=self.threads, num_gpus=int(on_gpu))(_make_entry_point())
            for on_gpu in (False, True)
        }

    def share(self, value: object) -> object:
        """Send a value to the cluster once, and return a reference that any number of calls can use."""
        return ray.put(pack(value))

    def start(
        self,
        call: Callable[[Any], Iterator[Yielded]],
        shared: object,
        callback: Callable[[Yielded], None],
        *,
        on_gpu: bool,
    ) -> None:
        """Submit a call for a worker to run.

        The call's argument is the value that `shared` refers to. `finish` passes each result that the call yields to
        `callback`.
        """
        generator = self._remote_functions[on_gpu].remote(pack((self._setup, call)), shared)
        self._running[generator] = _RunningCall(callback, on_gpu)

    def finish(self, poll: Callable[[], None] = lambda: None) -> None:
        """Wait for all calls, including those that callbacks submit. `poll` is called regularly during the wait."""
        while self._running:
            ready, _ = ray.wait(list(self._running), timeout=_POLL_SECONDS)
            for generator in ready:
                self._receive(generator)
            if not ready:
                self._require_workers()
            poll()

    def _require_workers(self) -> None:
        """Raise an error if no worker is left. Ray would wait for ever for a new node, with the output locked."""
        needs_gpu = any(call.on_gpu for call in self._running.values())
        if not self.worker_count(on_gpu=needs_gpu):
            raise MachineError("the Ray cluster has lost all its workers", hint="restart the nodes, and run again")

    def _receive(self, generator: Any) -> None:
        """Pass a call's next result to its callback, or forget the call if it has finished."""
        call = self._running.pop(generator)
        if (reference := next(generator, None)) is None:
            return
        try:
            result = ray.get(reference)
        except RayTaskError as error:
            raise _explain_worker_error(error.cause) from error
        except RayError as error:
            first_line = str(error).strip().partition("\n")[0]
            hint = "see Ray's logs. If the worker ran out of memory, lower --memory"
            raise MachineError(f"Ray gave up on a worker: {first_line}", hint=hint) from error
        self._running[generator] = call
        call.callback(result)

    def map(self, work: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]) -> list[Result]:
        """Run `work(shared, item)` for each item on the workers, and return the results in the order of the items."""
        if not items:
            return []
        reference = self.share(shared)
        batches = split_evenly(items, _CALLS_PER_WORKER * self.workers)
        results_by_batch: list[list[Result]] = [[] for _ in batches]
        for batch, results in zip(batches, results_by_batch, strict=True):
            self.start(partial(map_items, work, batch, self.threads), reference, results.extend, on_gpu=False)
        self.finish()
        return list(chain.from_iterable(results_by_batch))


def _explain_worker_error(cause: BaseException) -> BaseException:
    """Return a worker's error as a local run would raise it. If the node is to blame, the message names the node."""
    node = f"Ray's node {getattr(cause, 'node', '?')}"
    if isinstance(cause, ImportError):
        hint = "install the same release of kunbatch on every node"
        return UserError(f"{node} lacks this release of kunbatch: {cause}", hint=hint)
    explained = explain_error(cause) if isinstance(cause, Exception) else None
    if isinstance(explained, NodeError | MachineError | EngineUnavailableError):
        return type(explained)(f"on {node}: {explained.message}", hint=explained.hint)
    return explained or cause
