"""The options of a run on a cluster."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RayOptions:
    """What `--ray` asks for."""

    address: str
    # Of each worker; by default they go by the nodes.
    threads: int | None = None
