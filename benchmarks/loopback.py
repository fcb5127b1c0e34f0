"""Starts a real Ray cluster of several nodes on this machine, confined to the loopback interface. Tests use it too.

A child process owns the cluster. That process reads one JSON request per line from stdin, and exits when stdin closes.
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
    """A handle on the running cluster."""

    process: subprocess.Popen[str]
    address: str
    # The environment variables that a process must have to join the cluster.
    env: Mapping[str, str]

    def _request(self, **request: object) -> Any:
        """Send a request to the cluster's process, and return its reply."""
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def add_node(self, cpus: int = 1, gpus: int = 0, env: Mapping[str, str] = {}) -> int:
        """Start a worker node, and return its number for `kill_node`."""
        return int(self._request(num_cpus=cpus, num_gpus=gpus, env_vars=env))

    def kill_node(self, number: int) -> None:
        """Kill a worker node, without letting it shut down cleanly."""
        self._request(kill=number)


@contextmanager
def loopback() -> Iterator[Loopback]:
    """Start a cluster and yield it. At first it has only a head node, which runs no tasks."""
    # Ray creates Unix sockets here, and their paths must be short, so TMPDIR is not used.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        env = ON_LOOPBACK | {"RAY_AUTH_TOKEN": secrets.token_hex(), "RAY_TMPDIR": home}
        command = [sys.executable, "-P", __file__]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=home, env=os.environ | env) as process:
            assert process.stdout
            yield Loopback(process, json.loads(process.stdout.readline()), env)


def _serve() -> None:
    """Run the cluster, and answer requests until stdin closes. This is the child process."""
    from ray.cluster_utils import Cluster

    # Only replies may go to stdout, so anything that Ray prints is redirected to stderr.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    with patch.dict(os.environ, NO_HTTP):
        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    print(json.dumps(cluster.address), file=replies)
    nodes: list[Any] = []
    for request in map(json.loads, sys.stdin):
        if "kill" in request:
            cluster.remove_node(nodes[request["kill"]], allow_graceful=False)
        else:
            nodes.append(cluster.add_node(**request))
        print(len(nodes) - 1, file=replies)


if __name__ == "__main__":
    _serve()
