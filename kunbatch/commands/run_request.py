"""The options that only `kunbatch run` has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from kunbatch.cluster.options import RayOptions


@dataclass(frozen=True)
class RunRequest:
    """The options of one run. Each field holds the command-line option of the same name."""

    full: bool = False
    until: date | None = None
    expect: date | None = None
    dry_run: bool = False
    drop_vanished: bool = False
    accept: Sequence[str] = ()
    accept_rows: bool = False
    ray: RayOptions | None = None
