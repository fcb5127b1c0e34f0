"""What a command does to its own process first. Starting up is a large part of a run at the speed of memory."""

from __future__ import annotations

import gc
import os
import sys
from contextlib import suppress
from ctypes import CDLL, byref, c_void_p
from importlib.util import find_spec
from threading import Thread

# As in <malloc.h>.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
# Mapping smaller blocks afresh each time would be slow, and glibc takes no higher threshold.
_LEAST_MAPPED, _MOST_MAPPED = 1 << 20, 32 << 20


def tune() -> None:
    """Before NumPy and pyarrow are imported."""
    # NumPy's BLAS would start a spinning thread on every core, and no problem here is large enough for two.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator keeps memory for every thread that has read or written, beyond any budget.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Imports and the graph make many objects and little garbage, so collecting is all cost; at the exit too.
    gc.set_threshold(200_000)


def wake_gpu() -> None:
    """The driver and its context take as long as the imports, and need no interpreter. CuPy then finds them ready."""

    def wake() -> None:
        # Whatever fails here fails again in the engine, which says why.
        with suppress(OSError):
            driver = CDLL("libcuda.so.1")
            driver.cuInit(0)
            driver.cuDevicePrimaryCtxRetain(byref(c_void_p()), 0)

    if find_spec("cupy"):
        Thread(target=wake).start()


def _set_thresholds(mapped: int, trimmed: int) -> None:
    if mallopt := getattr(CDLL(None), "mallopt", None):
        mallopt(_MMAP_THRESHOLD, mapped)
        mallopt(_TRIM_THRESHOLD, trimmed)


def give_back_freed_memory(budget: int) -> None:
    """glibc lets each thread keep up to 64 MiB that it has freed, and a run on many cores has dozens of threads."""
    size = min(max(budget // 256, _LEAST_MAPPED), _MOST_MAPPED)
    _set_thresholds(size, 2 * size)


def keep_freed_memory() -> None:
    """For threads that free the same small arrays for each column. To fault them in again would double the time."""
    _set_thresholds(4 * _LEAST_MAPPED, _MOST_MAPPED)


class _WithoutPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def spare_pandas() -> None:
    """pyarrow imports pandas to ask whether an array is one of pandas', and remembers if it is not there."""
    import pyarrow

    sys.meta_path.insert(0, finder := _WithoutPandas())
    pyarrow.array([])
    sys.meta_path.remove(finder)
