"""The options of a run on a cluster."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RayOptions:
    """The values of --ray and --threads for a run on a cluster."""

    # The head node's HOST:PORT, or `auto`, or `local`.
    address: str
    # The threads of each worker. By default, the number is derived from the nodes' cores and GPUs.
    threads: int | None = None
