"""Process-wide settings that shorten start-up and limit memory use.

The computation itself is limited only by memory bandwidth, so start-up is a large part of a run's time.
"""

from __future__ import annotations

import gc
import os
import sys
from contextlib import suppress
from ctypes import CDLL, byref, c_void_p
from importlib.util import find_spec
from threading import Thread

# The option numbers of mallopt(), as defined in <malloc.h>.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
# The range of the mmap threshold. Mapping smaller blocks on every allocation would be slow, and glibc accepts no
# higher threshold.
_LEAST_MAPPED, _MOST_MAPPED = 1 << 20, 32 << 20


def tune() -> None:
    """Configure BLAS, Arrow's allocator and the garbage collector. Call this before importing NumPy or pyarrow."""
    # NumPy's BLAS would start a spinning thread on every core, but no matrix here is large enough to use two threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator keeps memory for every thread that has read or written, which would exceed the budget.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Imports and the graph create many objects but little garbage, so garbage collection only wastes time. The same is
    # true of the collection at exit.
    gc.set_threshold(200_000)


def preload_cuda_driver() -> None:
    """Start loading the CUDA driver and creating its context on a background thread, so that CuPy finds them ready.

    Loading takes as long as Python's imports. It does not need the interpreter, so the two can run at the same time.
    """

    def wake() -> None:
        # A failure is ignored here. The same failure recurs when the engine opens, and the engine then explains it to
        # the user.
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


def release_freed_memory(budget: int) -> None:
    """Make glibc return freed memory to the system sooner, with thresholds that scale with the memory budget.

    By default each thread may keep up to 64 MiB that it has freed, and a run on many cores has dozens of threads.
    """
    size = min(max(budget // 256, _LEAST_MAPPED), _MOST_MAPPED)
    _set_thresholds(size, 2 * size)


def keep_freed_memory() -> None:
    """Make glibc keep freed memory for reuse.

    This suits threads that allocate and free the same small arrays for each column. Taking page faults on those
    arrays every time would double the run time.
    """
    _set_thresholds(_MOST_MAPPED // 2, _MOST_MAPPED)


class _WithoutPandas:
    """An import hook that makes pandas appear not to be installed."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def skip_pandas_import() -> None:
    """Stop pyarrow from importing pandas, which is slow.

    pyarrow imports pandas to check whether an array is a pandas object. If that import fails once, pyarrow does not
    try again, so this function makes the first attempt fail.
    """
    import pyarrow

    finder = _WithoutPandas()
    sys.meta_path.insert(0, finder)
    pyarrow.array([])
    sys.meta_path.remove(finder)
