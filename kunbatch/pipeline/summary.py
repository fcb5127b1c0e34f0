"""What a run says of itself, as `--json` and to Python. Users script against these names."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Match:
    """How many bars a join has a row for."""

    path: str
    # Of the bars that the output depends on, and of those on the last of their days.
    bars: int
    matched: int
    match_rate: float
    last_day_rate: float


@dataclass(frozen=True)
class ClusterWork:
    """How a run with `--ray` was shared out."""

    workers: int
    ranges: int
    # Added up over the workers: on ranges and the first pass; and of that, on replay and on the first pass.
    worker_seconds: float
    replay_seconds: float
    first_pass_seconds: float


@dataclass(frozen=True)
class Summary:
    """What a run did. The manual's page on commands describes each field."""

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
