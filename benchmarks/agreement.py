"""Checks that kunbatch and a peer computed the same values, since a timing counts only if they did."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from benchmarks.bench import note

Columns = Mapping[str, NDArray[np.floating]]

# The tolerance is a share of a column's median absolute deviation. It is wide because the peers keep running sums in
# float32, and a rank magnifies their rounding errors. A different formula still falls far outside it.
_TOLERANCE = 0.05
# The share of a column's values that must be within the tolerance.
_MIN_SHARE = 0.9


def _agree(ours: NDArray[np.floating], theirs: NDArray[np.floating]) -> bool:
    present = ours[np.isfinite(ours)]
    median_deviation = np.median(np.abs(present - np.median(present))) if len(present) else 0
    close = np.isclose(theirs, ours, rtol=1e-5, atol=_TOLERANCE * median_deviation + 1e-7, equal_nan=True)
    return bool(close.mean() >= _MIN_SHARE)


def check(peer: str, ours: Columns, theirs: Columns, alike: Collection[str]) -> None:
    """Exit unless both sides have the same columns, and agree on the values of the columns in `alike`.

    `alike` names the columns that the peer defines in the same way as kunbatch.
    """
    if set(ours) != set(theirs):
        sys.exit(f"only one of kunbatch and {peer} has {sorted(set(ours) ^ set(theirs))}")
    differing = [name for name in ours if not _agree(ours[name], theirs[name])]
    if wrong := [name for name in differing if name in alike]:
        sys.exit(f"kunbatch and {peer} differ on {wrong}")
    note(f"  {peer} agrees on {len(ours) - len(differing)} of {len(ours)} columns; it defines any others differently")
