"""Runs a command, and prints its elapsed seconds and its peak resident memory in MiB.

This is a small, separate script because a child process's recorded peak starts from the memory of its parent.
"""

import os
import sys
import time

start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
