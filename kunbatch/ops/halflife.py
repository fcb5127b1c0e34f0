"""Turns a half-life into the numbers that kernels take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from decimal import Context, Decimal
from functools import lru_cache

from kunbatch.ir.window_kernel import WEIGHTED, Sums, WindowKernelSpec

# Decimal arithmetic is the same on every machine, whereas the last digit of a float's power depends on the C library.
_EXACT = Context(prec=40)
# Adding a row to a weighted accumulator costs so much that merging summaries wins as soon as scan.h can do it.
_LONGEST_WEIGHTED_WALK = 32


@lru_cache(maxsize=1024)
def _decay(halflife: float) -> Decimal:
    return _EXACT.power(Decimal("0.5"), _EXACT.divide(1, Decimal(halflife)))


def decay_of(halflife: float | None) -> float:
    """Return the weight of a row as a share of the next row's. Without a half-life, it is 1."""
    return float(_decay(halflife)) if halflife else 1.0


def ema_span(halflife: float) -> float:
    """Return the span n of the exponential moving average that has this half-life."""
    decay = _decay(halflife)
    return float(_EXACT.divide(_EXACT.add(1, decay), _EXACT.subtract(1, decay)))


def weighted_kernel(result: str, series: int, halflife: float | None, constant: float = 0) -> WindowKernelSpec:
    """Return the kernel spec that reads this result from the weighted sums of some series."""
    decay = decay_of(halflife)
    return WindowKernelSpec(
        WEIGHTED, result, Sums.FLOAT64, constant, capacity=series, decay=decay, longest_walk=_LONGEST_WEIGHTED_WALK
    )


def or_weighted(plain: WindowKernelSpec) -> Callable[..., WindowKernelSpec]:
    """Return the `kernel` of a window that accepts halflife=, and perhaps ddof=."""

    def kernel(series: int, halflife: float | None = None, ddof: int = 0, **_: int) -> WindowKernelSpec:
        if halflife:
            return weighted_kernel(plain.result, series, halflife, ddof)
        return replace(plain, constant=ddof) if ddof else plain

    return kernel
