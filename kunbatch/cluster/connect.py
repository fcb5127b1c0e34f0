"""Joining a Ray cluster, or starting one, for the length of a run."""

from __future__ import annotations

import os
import re
import secrets
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from kunbatch.cluster.options import RayOptions
from kunbatch.cluster.worker import WorkerSetup
from kunbatch.data.dataset.catalog import Tables
from kunbatch.errors import MachineError, NodeError, UserError
from kunbatch.pipeline.options import Options
from kunbatch.runtime.engine import CAPABILITIES

if TYPE_CHECKING:
    from kunbatch.cluster.pool import WorkerPool

_CONNECT_SECONDS = 10
# Ray reads its switches when it is imported. Under `uv run` it would copy the working folder to each node;
# and it would colour its news, and its count of their repeats, even in a log file.
_SWITCHES = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", "RAY_COLOR_PREFIX": "0", "RAY_DEDUP_LOGS": "0"}
# By default Ray tries a task that it killed for memory again without end, and the output would stay locked.
_SWITCHES["RAY_task_oom_retries"] = "3"
# Despite its name, the first keeps a cluster on loopback on Linux too.
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
# Even with its statistics off, a new head asks the clouds where it is, and may report that they are off.
# With a proxy that is no address it cannot. The workers get the real values back.
NO_HTTP = {"http_proxy": "none://", "https_proxy": "none://", "no_proxy": ""}


def _check(asked: RayOptions, options: Options) -> None:
    if options.engine in CAPABILITIES and not CAPABILITIES[options.engine].can_resume:
        raise UserError(
            f"the {options.engine} engine does not run on Ray", hint="use --engine cuda or cpu, or leave --ray out"
        )
    if not find_spec("ray"):
        raise UserError("--ray needs Ray, which is not installed", hint="install kunbatch with its extra `ray`")
    if asked.address in ("local", "auto"):
        return
    if not (parts := re.fullmatch(r"\[?([\w.:-]+?)\]?:([0-9]{1,5})", asked.address)) or int(parts[2]) >> 16:
        hint = "give the head's HOST:PORT, as `ray start` prints it, or auto, on a node of the cluster; or local"
        raise UserError(f"--ray {asked.address!r} is not the address of a Ray cluster", hint=hint)
    # Ray itself would go on trying for many minutes.
    try:
        socket.create_connection((parts[1], int(parts[2])), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        hint = "check the address, and the cluster with `ray status`"
        raise MachineError(f"no Ray cluster answers at {asked.address}: {error}", hint=hint) from None


def _connect(address: str) -> None:
    is_local, stop = address == "local", signal.getsignal(signal.SIGTERM)
    real = {name: os.environ.get(name, os.environ.get(name.upper(), "")) for name in NO_HTTP if is_local}
    # Without a token of its own, a local cluster would leave one in the home folder.
    os.environ.update(_SWITCHES | (ON_LOOPBACK | NO_HTTP | {"RAY_AUTH_TOKEN": secrets.token_hex()} if is_local else {}))
    import ray

    local = {"include_dashboard": False, "runtime_env": {"env_vars": real}} if is_local else {}
    try:
        ray.init(address, logging_level="ERROR", log_to_driver=False, **local)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        is_lost = isinstance(error, ConnectionError) and not isinstance(error, ray.exceptions.AuthenticationError)
        kind = MachineError if is_local or is_lost else UserError
        hint = "run kunbatch on a node of the cluster, with the same Python, Ray and token"
        message = f"cannot {'start' if is_local else 'join'} the Ray cluster: {' '.join(str(error).split())}"
        raise kind(message, hint=None if is_local else hint) from error
    finally:
        os.environ.update(real)
        # Ray's handler would exit with another status.
        signal.signal(signal.SIGTERM, stop)


@contextmanager
def join_cluster(asked: RayOptions, options: Options, tables: Tables, staging: Path | None) -> Iterator[WorkerPool]:
    """Leaving it ends this run's workers."""
    _check(asked, options)
    _connect(asked.address)
    import ray

    from kunbatch.cluster.pool import WorkerPool, default_threads

    try:
        # A new name, so that only a node which shares the storage can see it.
        if folder := staging and staging / f"ray-{secrets.token_hex(8)}":
            folder.mkdir()
        inputs = [each.files[0].found for each in tables.sources]
        yield WorkerPool(WorkerSetup(asked.threads or default_threads(options.engine), options.memory, inputs, folder))
    except NodeError:
        # Or it is the input that has changed, for this machine too.
        tables.check_unchanged()
        raise
    finally:
        ray.shutdown()
