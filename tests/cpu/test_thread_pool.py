"""The CPU's threads run every job once, side by side, and end with their engine."""

import gc
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from kunbatch.codegen.interface import pack_argument
from kunbatch.cpu.engine import CpuEngine
from kunbatch.runtime.device import ThreadBlock
from kunbatch.runtime.kernel_cache import build

# Each job adds its thread block's number plus 1 to its own counter. It first waits until `rows` jobs have started.
KERNEL = """\
using scalar = float;
#include "base.h"
#include <unistd.h>
FN void count(const Chunk& chunk, int item, int thread_block) {
  int* const counters = reinterpret_cast<int*>(chunk.scratch);
  int* const started = counters + chunk.items;
  __atomic_fetch_add(started, 1, __ATOMIC_SEQ_CST);
  for (int i = 0; i < 20000 && __atomic_load_n(started, __ATOMIC_SEQ_CST) < chunk.rows; i++) usleep(1000);
  counters[item] += thread_block + 1;
}
JOBS_KERNEL(, count(chunk, item, thread_block))
"""


def run_jobs(engine, jobs, thread_blocks, at_once=0):
    """Return the number, from 1, of the thread block that ran each job."""
    (binary,) = build(engine.compiler, [KERNEL], 1)
    counters = np.zeros(jobs + 1, np.int32)
    fields = {"items": jobs, "tasks": 1, "thread_blocks": thread_blocks, "rows": at_once}
    engine.load_block_kernel(binary, ThreadBlock(1))(pack_argument(fields | {"scratch": counters.ctypes.data}))
    assert counters[-1] == jobs
    return counters[:-1].tolist()


def test_each_thread_of_a_launch_has_its_own_number():
    engine = CpuEngine(6, 1)
    for threads in (2, 6, 3, 1, 6):
        assert sorted(run_jobs(engine, threads, threads, at_once=threads)) == list(range(1, threads + 1))


def test_launches_from_several_threads_run_all_their_jobs():
    engine = CpuEngine(4, 1)
    run_jobs(engine, 1, 4)
    with ThreadPoolExecutor(3) as callers:
        for numbers in callers.map(lambda jobs: run_jobs(engine, jobs, 3), range(1, 200)):
            assert set(numbers) <= {1, 2, 3}


@pytest.mark.skipif(sys.platform != "linux", reason="lists the threads in /proc")
def test_the_threads_end_with_the_engine():
    before = set(Path("/proc/self/task").iterdir())
    engine = CpuEngine(5, 1)
    run_jobs(engine, 5, 5)
    workers = set(Path("/proc/self/task").iterdir()) - before
    assert len(workers) >= 4
    del engine
    gc.collect()
    for _ in range(2000):
        if workers.isdisjoint(Path("/proc/self/task").iterdir()):
            return
        time.sleep(0.01)
    pytest.fail("the workers are still running")


def test_a_forked_child_starts_threads_of_its_own():
    program = (
        "import os; from test_thread_pool import CpuEngine, run_jobs\n"
        "engine = CpuEngine(3, 1); run_jobs(engine, 3, 3)\n"
        "if os.fork(): os.wait()\n"
        "print(sorted(run_jobs(engine, 3, 3, at_once=3)))"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[1, 2, 3]"] * 2, done.stderr
