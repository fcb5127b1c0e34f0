"""Connects to a Ray cluster, or starts a local one, for the length of a run."""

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
from typing import TYPE_CHECKING, Any

from kunbatch.cluster.options import RayOptions
from kunbatch.cluster.worker import WorkerSetup
from kunbatch.data.dataset.catalog import Tables
from kunbatch.errors import MachineError, NodeError, UserError
from kunbatch.pipeline.options import Options
from kunbatch.runtime.engine import CAPABILITIES

if TYPE_CHECKING:
    from kunbatch.cluster.pool import WorkerPool

_CONNECT_SECONDS = 10
_MAX_PORT = 65535
# Ray reads these environment variables when it is imported.
_RAY_SETTINGS = {
    # Under `uv run`, Ray would copy the working folder to each node.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Ray would colour its messages, and its count of repeated messages, even in a log file.
    "RAY_COLOR_PREFIX": "0",
    "RAY_DEDUP_LOGS": "0",
    # Ray would retry for ever a task that it killed for using too much memory, and the output would stay locked.
    "RAY_task_oom_retries": "3",
}
# The first variable keeps a cluster on the loopback interface. Despite its name, it does so on Linux too.
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
# Even with usage statistics off, a new head node queries the cloud providers' metadata services, and may report that
# its statistics are off. An invalid proxy blocks those requests. The workers get the user's real proxy settings.
NO_HTTP = {"http_proxy": "none://", "https_proxy": "none://", "no_proxy": ""}


@contextmanager
def join_cluster(
    ray_options: RayOptions, options: Options, tables: Tables, staging: Path | None
) -> Iterator[WorkerPool]:
    """Connect to the cluster, and yield a pool of its workers. Leaving the context stops this run's workers.

    `staging` is the output's staging folder, or None for a dry run.
    """
    _check_prerequisites(options.engine)
    if ray_options.address not in ("local", "auto"):
        _check_address(ray_options.address)
    _connect(ray_options.address)
    import ray

    from kunbatch.cluster.pool import WorkerPool, default_threads

    try:
        folder = None
        if staging:
            # The folder has a new name, so a node can see it only if the node really shares the storage.
            folder = staging / f"ray-{secrets.token_hex(8)}"
            folder.mkdir()
        threads = ray_options.threads or default_threads(options.engine)
        sample_files = [source.files[0].listed for source in tables.sources]
        yield WorkerPool(WorkerSetup(threads, options.memory, sample_files, folder))
    except NodeError:
        # A node may see a different file because the input has changed during the run. Check for that before blaming
        # the node.
        tables.check_unchanged()
        raise
    finally:
        ray.shutdown()


def _check_prerequisites(engine: str) -> None:
    """Raise an error if the engine cannot run on a cluster, or if Ray is not installed."""
    if engine in CAPABILITIES and not CAPABILITIES[engine].can_resume:
        raise UserError(f"the {engine} engine does not run on Ray", hint="use --engine cuda or cpu, or leave --ray out")
    if not find_spec("ray"):
        raise UserError("--ray needs Ray, which is not installed", hint="install kunbatch with its extra `ray`")


def _check_address(address: str) -> None:
    """Raise an error unless the address has the form HOST:PORT and accepts a connection."""
    match = re.fullmatch(r"\[?(?P<host>[\w.:-]+?)\]?:(?P<port>[0-9]{1,5})", address)
    if not match or int(match["port"]) > _MAX_PORT:
        hint = (
            "use the head node's HOST:PORT, as `ray start` prints it. Or use auto on a node of a running cluster, "
            "or local to start a cluster on this machine"
        )
        raise UserError(f"--ray {address!r} is not the address of a Ray cluster", hint=hint)
    # Test the connection here, because Ray itself would keep trying for many minutes.
    try:
        socket.create_connection((match["host"], int(match["port"])), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        hint = "check the address, and check with `ray status` that the cluster is running"
        raise MachineError(f"no Ray cluster answers at {address}: {error}", hint=hint) from None


def _connect(address: str) -> None:
    """Set Ray's environment variables, import Ray, and connect it to the cluster at this address."""
    is_local = address == "local"
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    proxy_settings: dict[str, str] = {}
    local_arguments: dict[str, Any] = {}
    os.environ.update(_RAY_SETTINGS)
    if is_local:
        proxy_settings = {name: os.environ.get(name, os.environ.get(name.upper(), "")) for name in NO_HTTP}
        local_arguments = {"include_dashboard": False, "runtime_env": {"env_vars": proxy_settings}}
        os.environ.update(ON_LOOPBACK | NO_HTTP)
        # Without a token of its own, a local cluster would leave a token file in the home folder.
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()
    import ray

    try:
        ray.init(address, logging_level="ERROR", log_to_driver=False, **local_arguments)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        reason = " ".join(str(error).split())
        if is_local:
            raise MachineError(f"cannot start the Ray cluster: {reason}") from error
        message = f"cannot join the Ray cluster: {reason}"
        hint = "run kunbatch on a node of the cluster, with the same Python, Ray and token"
        if isinstance(error, ConnectionError) and not isinstance(error, ray.exceptions.AuthenticationError):
            raise MachineError(message, hint=hint) from error
        raise UserError(message, hint=hint) from error
    finally:
        os.environ.update(proxy_settings)
        # Ray installs its own handler, which would exit with a different status.
        signal.signal(signal.SIGTERM, sigterm_handler)
