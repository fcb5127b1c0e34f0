"""The factors of one push, and their conversion to Arrow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.chunk import with_nulls


@dataclass(frozen=True)
class Factors:
    """The values of each factor for some rows. The arrays belong to this object."""

    # As [output, row], with NaN for null. Only the first `length` rows have a meaning.
    values: NDArray[np.floating]
    length: int
    # The output that holds each factor.
    outputs: Sequence[int]
    # A validity bit for each of `values`, if the engine has computed them.
    bitmaps: NDArray[np.uint8] | None = None

    @classmethod
    def of(cls, values: NDArray[np.floating]) -> Factors:
        """Return the factors in a [factor, row] array."""
        return cls(values, values.shape[1], range(len(values)))

    def placed(self, positions: NDArray[np.int64], length: int) -> Factors:
        """Return `length` rows, in which these rows are at the given positions and all others are null."""
        sources = np.full(length, -1)
        sources[positions] = np.arange(self.length)
        values = self.values.take(sources, axis=1, mode="clip")
        values[:, sources < 0] = np.nan
        return Factors(values, length, self.outputs)

    def columns(self) -> list[pa.Array]:
        """Return an Arrow array for each factor, without copying the values."""
        # Slicing one array is several times as fast as building an array for each factor.
        whole = with_nulls(self.values.ravel(), self.bitmaps)
        stride = self.values.shape[1]
        return [whole.slice(output * stride, self.length) for output in self.outputs]
