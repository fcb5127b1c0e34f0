"""What `run` does before its imports. Starting up is a large part of a run that writes at the speed of memory."""

from __future__ import annotations

import sys
from contextlib import suppress
from ctypes import CDLL, byref, c_void_p
from importlib.util import find_spec
from threading import Thread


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
