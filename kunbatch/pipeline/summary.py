"""The summary of a run, which `--json` prints and the Python API returns. Users' scripts rely on its field names."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Match:
    """How many bars found a row in one joined table."""

    path: str
    # The number of bars that the output depends on.
    bars: int
    # How many of those bars found a row, as a count and as a share.
    matched: int
    match_rate: float
    # The match rate on the last day only.
    last_day_rate: float


@dataclass(frozen=True)
class ClusterWork:
    """How a run with `--ray` was divided among the workers."""

    workers: int
    # The number of time ranges.
    ranges: int
    # The total time of all workers, on the ranges and on the state pre-pass.
    worker_seconds: float
    # The part of `worker_seconds` that went to the ranges' warm-up.
    replay_seconds: float
    # The part of `worker_seconds` that went to the state pre-pass.
    first_pass_seconds: float


@dataclass(frozen=True)
class Summary:
    """The outcome of a run. docs/commands.md describes each field."""

    engine: str
    rows_written: int
    rows_computed: int
    factors: int
    seconds: float
    last_time: str
    restated: int
    kernels_compiled: int
    seconds_by_phase: dict[str, float]
    rows_total: int
    files: Sequence[str]
    files_removed: Sequence[str]
    computed_from: str | None
    reasons: Sequence[str]
    joins: Sequence[Match]
    cluster: ClusterWork | None = None
