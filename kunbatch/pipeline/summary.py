"""The summary of a run, which `--json` prints and the Python API returns. Users' scripts rely on its field names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace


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
class ColumnSummary:
    """What a run did to one factor, and how complete that factor is."""

    name: str
    # The number of stored rows in which the factor's value changed.
    restated: int
    # The share of the rows at the output's last time in which the factor is null. None if that is unknown.
    missing: float | None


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

    def __add__(self, other: "ClusterWork") -> "ClusterWork":
        """Return the work of two tasks that ran one after the other."""
        return ClusterWork(
            workers=max(self.workers, other.workers),
            ranges=self.ranges + other.ranges,
            worker_seconds=round(self.worker_seconds + other.worker_seconds, 3),
            replay_seconds=round(self.replay_seconds + other.replay_seconds, 3),
            first_pass_seconds=round(self.first_pass_seconds + other.first_pass_seconds, 3),
        )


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
    columns_computed: Sequence[str]
    columns: Sequence[ColumnSummary]
    cluster: ClusterWork | None = None

    def timed(self, seconds_by_phase: dict[str, float]) -> "Summary":
        """Return the summary with these times."""
        return replace(self, seconds=round(sum(seconds_by_phase.values()), 3), seconds_by_phase=seconds_by_phase)
