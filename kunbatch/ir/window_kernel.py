"""The window kernel spec: which C++ accumulator reduces a window, in what precision, and up to what length."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

# A window's sums are centred on its newest value. If that value is a spike, the sums can be wrong by up to n * n / 4
# units in the last place. In float32, that is a relative error of 6e-5 at this window length.
_LONGEST_FLOAT32_SUM = 64

# The accumulator for half-life weights and for regressions on several series.
WEIGHTED = "Weighted"


class Sums(Enum):
    """The kind of terms that an accumulator adds up, which decides the precision of its sums."""

    NONE = auto()
    LINEAR = auto()
    SQUARES = auto()
    # Higher powers or products, which are kept in float64 at any window length.
    FLOAT64 = auto()


@dataclass(frozen=True)
class WindowKernelSpec:
    """The C++ code and constants with which a kernel reduces a window."""

    # The C++ class that collects the window's values, if the operator uses one.
    accumulator: str | None
    # The name of the accumulator's method that returns the result. If there is no accumulator, this names a C++
    # function that computes the result from the window's rows.
    result: str
    sums: Sums = Sums.NONE
    # The only constant besides the window length that the result may read, such as ddof or the quantile.
    constant: float = 0
    # The number of values that the accumulator keeps, for quantiles, or the number of series of a weighted one.
    capacity: int = 0
    # The weight of each row, as a share of the next row's.
    decay: float = 1.0
    # Whether the result depends on the age of each value in the window.
    reads_ages: bool = False
    # The longest window that is computed by walking (looping over) its rows. A longer window uses `sorting_class` if
    # that is set, and is otherwise merged from partial results (see scan.h).
    longest_walk: float = _LONGEST_FLOAT32_SUM
    # The C++ class that computes a long window from a sorted stretch of rows.
    sorting_class: str | None = None

    @property
    def shared_sums(self) -> tuple[str | None, float]:
        """A key that is equal for specs that can read their results from one accumulator of the same series."""
        return self.accumulator, self.decay

    def sums_in_float64(self, length: int) -> bool:
        """Return whether a window of this length keeps its sums in float64 even when the precision is float32."""
        return self.sums is Sums.FLOAT64 or (self.sums is not Sums.NONE and length > _LONGEST_FLOAT32_SUM)
