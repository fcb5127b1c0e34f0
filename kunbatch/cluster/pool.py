"""Tasks on a Ray cluster that this process has joined. Where and when they run, and trying again, is left to Ray."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from kunbatch.cluster.worker import WorkerSetup, map_items, packed
from kunbatch.errors import EngineUnavailableError, MachineError, NodeError, UserError, explanation_of
from kunbatch.incremental.fingerprint import release_name
from kunbatch.util.parallel_map import Item, Result, Shared, shares
from kunbatch.util.units import show_count

Heard = TypeVar("Heard")

# Beyond these, a process's threads mostly wait for its interpreter, unless they write for a GPU.
_MOST_THREADS = 8
_TASKS_PER_WORKER = 4
_SECONDS_BETWEEN_LOOKS = 1


def _nodes() -> list[tuple[int, int]]:
    """The cores and the GPUs of each that takes work."""
    offers = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [(int(each["CPU"]), int(each.get("GPU", 0))) for each in offers if each.get("CPU", 0) >= 1]


def default_threads(engine: str) -> int:
    """A GPU's share of its node's cores, or else as many as every node has."""
    nodes = _nodes()
    per_gpu = [max(1, cores // gpus) for cores, gpus in nodes if gpus and engine != "cpu"]
    return min(per_gpu or [_MOST_THREADS, *(cores for cores, _ in nodes)])


def _entrance() -> Callable[[bytes, bytes], Iterator[object]]:
    """A closure travels as code, and so runs on a node with any kunbatch or none, before anything is unpickled."""
    ours = release_name()

    def enter(call: bytes, shared: bytes) -> Iterator[object]:
        try:
            from kunbatch.util.process import tune

            tune()
            from kunbatch.incremental.fingerprint import release_name

            if (theirs := release_name()) != ours:
                raise ImportError(f"it has {theirs}, and this machine has {ours}")
            from kunbatch.cluster.worker import serve

            yield from serve(call, shared)
        except Exception as error:
            vars(error)["node"] = ray.util.get_node_ip_address()
            raise

    return enter


class WorkerPool:
    def __init__(self, setting: WorkerSetup) -> None:
        self._setting, self.threads = setting, setting.threads
        # Each with who hears its results, and whether it needs a GPU.
        self._tasks: dict[Any, tuple[Callable[[Any], None], bool]] = {}
        self.workers = self.slots(on_gpu=False)
        if not self.workers:
            hint = "--threads is for each worker, and `ray status` shows what there is"
            raise UserError(f"no node of the Ray cluster has {show_count(self.threads, 'CPU')}", hint=hint)

    @property
    def folder(self) -> Path:
        assert self._setting.folder
        return self._setting.folder

    def slots(self, *, on_gpu: bool) -> int:
        """How many workers fit the nodes that are up."""
        return sum(min(cores // self.threads, gpus if on_gpu else cores) for cores, gpus in _nodes())

    @cached_property
    def _remotes(self) -> dict[bool, Any]:
        # Ray gives each task with a GPU a new process, as CUDA would keep an old one on its first GPU.
        return {gpu: ray.remote(num_cpus=self.threads, num_gpus=int(gpu))(_entrance()) for gpu in (False, True)}

    def share(self, value: object) -> object:
        return ray.put(packed(value))

    def start(
        self, task: Callable[[Any], Iterator[Heard]], shared: object, hear: Callable[[Heard], None], *, on_gpu: bool
    ) -> None:
        self._tasks[self._remotes[on_gpu].remote(packed((self._setting, task)), shared)] = hear, on_gpu

    def finish(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Waits for all tasks, those that their hearers start included."""
        while self._tasks:
            ready, _ = ray.wait(list(self._tasks), timeout=_SECONDS_BETWEEN_LOOKS)
            for task in ready:
                self._hear(task)
            # Ray would wait for ever for another node, and the output would stay locked.
            if not ready and not self.slots(on_gpu=any(on_gpu for _, on_gpu in self._tasks.values())):
                raise MachineError("the Ray cluster has lost all its workers", hint="start them, and run again")
            meanwhile()

    def _hear(self, task: Any) -> None:
        hear, on_gpu = self._tasks.pop(task)
        if (reference := next(task, None)) is None:
            return
        try:
            result = ray.get(reference)
        except RayTaskError as error:
            raise _explained(error.cause) from error
        except RayError as error:
            said = str(error).strip().partition("\n")[0]
            raise MachineError(f"Ray gave up on a worker: {said}", hint="see Ray's logs; try less --memory") from error
        self._tasks[task] = hear, on_gpu
        hear(result)

    def map(self, work: Callable[[Shared, Item], Result], shared: Shared, items: Sequence[Item]) -> list[Result]:
        if not items:
            return []
        reference, parts = self.share(shared), shares(items, _TASKS_PER_WORKER * self.workers)
        results: list[list[Result]] = [[] for _ in parts]
        for part, own in zip(parts, results, strict=True):
            self.start(partial(map_items, work, part, self.threads), reference, own.extend, on_gpu=False)
        self.finish()
        return [each for own in results for each in own]


def _explained(cause: BaseException) -> BaseException:
    """As a local run would have it; and with the node, where that is at fault."""
    node = f"Ray's node {getattr(cause, 'node', '?')}"
    if isinstance(cause, ImportError):
        return UserError(f"{node} lacks this release of kunbatch: {cause}", hint="install the same on every node")
    explained = explanation_of(cause) if isinstance(cause, Exception) else None
    if isinstance(explained, NodeError | MachineError | EngineUnavailableError):
        return type(explained)(f"on {node}: {explained.message}", hint=explained.hint)
    return explained or cause
