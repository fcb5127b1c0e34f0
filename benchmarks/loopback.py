"""A real Ray cluster of several nodes on this machine, which talks to nothing beyond loopback. The tests use it too.

It lives in a process of its own, which takes an order on each line and ends with its input.
"""

from __future__ import annotations

import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from kunbatch.cluster.connect import NO_HTTP, ON_LOOPBACK


@dataclass(frozen=True)
class Loopback:
    process: subprocess.Popen[str]
    address: str
    # What a process needs to join it.
    env: Mapping[str, str]

    def _order(self, **order: object) -> Any:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(order), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def add_node(self, cpus: int = 1, gpus: int = 0, env: Mapping[str, str] = {}) -> int:
        """Gives its number."""
        return int(self._order(num_cpus=cpus, num_gpus=gpus, env_vars=env))

    def kill_node(self, number: int) -> None:
        self._order(kill=number)


@contextmanager
def loopback() -> Iterator[Loopback]:
    """With a head that takes no work."""
    # Not in a deep folder, as the path of a socket must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        env = ON_LOOPBACK | {"RAY_AUTH_TOKEN": secrets.token_hex(), "RAY_TMPDIR": home}
        command, pipe = [sys.executable, "-P", __file__], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=home, env=os.environ | env) as process:
            assert process.stdout
            yield Loopback(process, json.loads(process.stdout.readline()), env)


def _serve() -> None:
    from ray.cluster_utils import Cluster

    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    with patch.dict(os.environ, NO_HTTP):
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    print(json.dumps(cluster.address), file=answers)
    nodes: list[Any] = []
    for order in map(json.loads, sys.stdin):
        if "kill" in order:
            cluster.remove_node(nodes[order["kill"]], allow_graceful=False)
        else:
            nodes.append(cluster.add_node(**order))
        print(len(nodes) - 1, file=answers)


if __name__ == "__main__":
    _serve()
