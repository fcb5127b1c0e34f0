"""Finds how many cores and how much memory this process may use, including a container's limits."""

from __future__ import annotations

import math
import os
import sys
from contextlib import suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def available_threads() -> int:
    """Return the number of cores, or the CPU quota rounded up if that is less."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = []
    for folder in _cgroup_folders("cpu"):
        # Version 2 of cgroups keeps the quota and its period in one file.
        match _numbers(folder / "cpu.max") + _numbers(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"):
            case [quota, period]:
                quotas.append(math.ceil(quota / period))
    return min([cores, *quotas])


def memory_limit() -> int | None:
    """Return the lowest memory limit of this process's cgroups, in bytes, or None if they have none."""
    names = "memory.max", "memory.limit_in_bytes"
    limits = []
    for folder in _cgroup_folders("memory"):
        for name in names:
            limits += _numbers(folder / name)
    return min(limits, default=None)


def total_memory() -> int:
    """Return the bytes of the machine's memory, or the container's limit if that is less."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(physical, memory_limit() or physical)


def _cgroup_folders(controller: str) -> list[Path]:
    """Return the folders of this process's cgroups and of their ancestors, whose limits also apply.

    A container mounts its own cgroup as the root, so some of the returned folders may not exist.
    """
    folders = []
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            # Version 2 of cgroups names no controller, because all controllers share one tree.
            if not controllers or controller in controllers.split(","):
                top = _CGROUPS / controller if controllers else _CGROUPS
                own = PurePosixPath(path.lstrip("/"))
                folders += [top / group for group in (own, *own.parents)]
    return folders


def _numbers(*files: Path) -> list[int]:
    """Return the whole numbers in the files, skipping "max" and -1, which mean that there is no limit."""
    try:
        return [int(word) for file in files for word in file.read_text().split() if word.isdigit()]
    except OSError:
        return []
