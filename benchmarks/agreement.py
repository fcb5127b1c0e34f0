"""A time only counts if both sides computed the same columns."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from benchmarks.bench import note

Columns = Mapping[str, NDArray[np.floating]]

# Wide, as the peers keep running sums in float32 and a rank magnifies their rounding. Another formula is far outside.
_TOLERANCE = 0.05
_LEAST_SHARE = 0.9


def _agree(ours: NDArray[np.floating], theirs: NDArray[np.floating]) -> bool:
    present = ours[np.isfinite(ours)]
    spread = np.median(np.abs(present - np.median(present))) if len(present) else 0
    close = np.isclose(theirs, ours, rtol=1e-5, atol=_TOLERANCE * spread + 1e-7, equal_nan=True)
    return bool(close.mean() >= _LEAST_SHARE)


def check(peer: str, ours: Columns, theirs: Columns, alike: Collection[str]) -> None:
    """`alike` are the columns that the peer defines as kunbatch does."""
    if set(ours) != set(theirs):
        sys.exit(f"only one of kunbatch and {peer} has {sorted(set(ours) ^ set(theirs))}")
    differing = [name for name in ours if not _agree(ours[name], theirs[name])]
    if wrong := [name for name in differing if name in alike]:
        sys.exit(f"kunbatch and {peer} differ on {wrong}")
    note(f"  {peer} agrees on {len(ours) - len(differing)} of {len(ours)} columns; it defines the rest otherwise")
