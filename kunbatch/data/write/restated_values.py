"""Finds the values in which two columns differ, and counts the stored rows that a run restates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# One boolean for each row.
Flags = NDArray[np.bool_]


def differ(stored: pa.Array, staged: pa.Array) -> Flags:
    """Return for each position whether the values of two arrays differ. Two missing values count as equal."""
    if pa.types.is_floating(stored.type) and pa.types.is_floating(staged.type):
        old = stored.to_numpy(zero_copy_only=False)
        new = staged.to_numpy(zero_copy_only=False)
        differs = np.asarray(old != new)
        is_missing = np.isnan(old)
        return differs & ~(is_missing & np.isnan(new)) if is_missing.any() else differs
    if stored.equals(staged):
        return np.zeros(len(stored), bool)
    # The values are compared by their repr, because a NaN inside a list is not equal to itself.
    pairs = zip(stored.to_pylist(), staged.to_pylist(), strict=True)
    return np.array([repr(before) != repr(after) for before, after in pairs], bool)


@dataclass(frozen=True)
class Restated:
    """How many stored rows a run restates."""

    # The number of rows that are removed, or in which any factor's value changes.
    rows: int = 0
    # For each factor, the number of rows in which its value changes.
    by_factor: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, changes: Mapping[str, Flags]) -> Restated:
        """Count some rows, given for each factor whether its value changes in each of them."""
        by_factor = Counter({name: int(np.count_nonzero(is_changed)) for name, is_changed in changes.items()})
        return cls(int(np.count_nonzero(np.any([*changes.values()], axis=0))), by_factor)

    def __add__(self, other: Restated) -> Restated:
        return Restated(self.rows + other.rows, self.by_factor + other.by_factor)
