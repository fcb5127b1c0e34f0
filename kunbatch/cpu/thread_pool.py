"""Shares a kernel's jobs among native threads (see include/thread_pool.h).

Python's own threads each take the GIL before and after a kernel, one after another. With 16 threads, that adds over a
millisecond to every launch.
"""

from __future__ import annotations

import ctypes
import os
import threading
import weakref

SOURCE = '#include "thread_pool.h"\n'


class ThreadPool:
    """Worker threads that start when a launch first needs them, and end with this object.

    It serves only the process that created it, because a forked child inherits no threads.
    """

    def __init__(self, library: ctypes.CDLL) -> None:
        """`library` is the compiled SOURCE."""
        library.open_pool.restype = ctypes.c_void_p
        library.close_pool.restype = None
        library.launch.restype = None
        self.process = os.getpid()
        self._library = library
        self._pool = ctypes.c_void_p(library.open_pool())
        self._lock = threading.Lock()
        weakref.finalize(self, _close, library, self._pool, self.process).atexit = False

    def launch(self, kernel: object, argument: bytes, thread_blocks: int) -> None:
        """Run a kernel on this many threads, including the calling thread.

        Even after Ctrl-C, this returns only when all the threads have finished. So no buffer is freed while a thread is
        writing to it.
        """
        with self._lock:
            self._library.launch(self._pool, kernel, argument, thread_blocks)


def _close(library: ctypes.CDLL, pool: ctypes.c_void_p, process: int) -> None:
    if process == os.getpid():
        library.close_pool(pool)
