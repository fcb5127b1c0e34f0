"""Window operators that regress a series on several others. All five read the same sums, which a kernel shares."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from kunbatch.ops.declare import Decorator, Halflife, Length, window
from kunbatch.ops.halflife import weighted_kernel
from kunbatch.ops.views.error_bound import Estimate
from kunbatch.ops.views.rolling import Windows
from kunbatch.ops.views.weighted import Bounded, Regression, evaluate

if TYPE_CHECKING:
    from polars import Series


def _regression(result: str, spare_rows: int = 0) -> Decorator:
    """Declare a regression that requires a row for each of its coefficients, and `spare_rows` more."""
    return window(
        lambda series, halflife=None, **_: weighted_kernel(result, series, halflife),
        min_count=lambda series, **_: series + spare_rows,
    )


def _fitted(
    result: Callable[[Regression], Bounded], windows: Windows, *series: Series, halflife: float | None
) -> Estimate:
    return evaluate(lambda view: result(Regression(view)), windows, *series, halflife=halflife)


@_regression("first_slope")
def ts_ols_beta(windows: Windows, y: Series, *x: Series, n: Length, halflife: Halflife | None = None) -> Estimate:
    """The slope of x1 in a least-squares regression of y on up to 8 series x and an intercept, over those of the last n
    rows that have them all. A series that is collinear with earlier ones is dropped. Missing if x1 is constant over the
    window.
    """
    return _fitted(Regression.first_slope, windows, y, *x, halflife=halflife)


@_regression("intercept")
def ts_ols_alpha(windows: Windows, y: Series, *x: Series, n: Length, halflife: Halflife | None = None) -> Estimate:
    """The intercept of the regression of ts_ols_beta."""
    return _fitted(Regression.intercept, windows, y, *x, halflife=halflife)


@_regression("residual")
def ts_ols_resid(windows: Windows, y: Series, *x: Series, n: Length, halflife: Halflife | None = None) -> Estimate:
    """The current row's residual in the regression of ts_ols_beta."""
    return _fitted(Regression.residual, windows, y, *x, halflife=halflife)


@_regression("residual_deviation", spare_rows=1)
def ts_ols_resid_std(windows: Windows, y: Series, *x: Series, n: Length, halflife: Halflife | None = None) -> Estimate:
    """The standard deviation of the residuals in the regression of ts_ols_beta. With m rows and k series x that are not
    dropped, it is the root of the residuals' weighted mean square times m / (m - k - 1).
    """
    return _fitted(Regression.residual_deviation, windows, y, *x, halflife=halflife)


@_regression("rsquare")
def ts_ols_rsquare(windows: Windows, y: Series, *x: Series, n: Length, halflife: Halflife | None = None) -> Estimate:
    """The R² of the regression of ts_ols_beta, in [0, 1]. Missing if y is constant over the window."""
    return _fitted(Regression.rsquare, windows, y, *x, halflife=halflife)
