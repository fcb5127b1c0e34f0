"""The `risk` library, against its definitions worked out in NumPy."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import day

import kunbatch


@pytest.mark.slow
def test_the_descriptors_on_the_last_day(engine):
    rng = np.random.default_rng(0)
    shape = days, symbols = 530, 12
    close = 50 * np.exp((rng.normal(0, 0.02, shape) + rng.normal(0, 0.01, (days, 1))).cumsum(axis=0))
    cap = close * rng.lognormal(18, 1, symbols)
    volume = rng.lognormal(13, 1, shape)
    keys = {"date": np.repeat([day(row) for row in range(days)], symbols).tolist(), "symbol": [*range(symbols)] * days}
    bars = pa.table(keys | {"close": close.ravel(), "cap": cap.ravel(), "volume": volume.ravel()})
    last = kunbatch.compute(bars, include=["risk"], engine=engine, precision="float64")[-symbols:]

    def fading(n, halflife):
        return 0.5 ** (np.arange(n)[::-1] / halflife)

    returns = close[1:] / close[:-1] - 1
    market = np.average(returns, axis=1, weights=cap[:-1])[-252:]
    beta, alpha = np.polyfit(market, returns[-252:], 1, w=fading(252, 63) ** 0.5)
    residuals = returns[-252:] - alpha - np.outer(market, beta)
    turnover = volume * close / cap
    size = np.log(cap[-1])
    z = (size - np.average(size, weights=cap[-1])) / size.std(ddof=1)
    expected = {
        "beta": beta,
        "hsigma": (np.average(residuals**2, axis=0, weights=fading(252, 63)) * 252 / 250) ** 0.5,
        "rstr": np.average(np.log1p(returns[-525:-21]), axis=0, weights=fading(504, 126)),
        "dastd": np.cov(returns[-252:].T, aweights=fading(252, 42)).diagonal() ** 0.5,
        "cmra": np.ptp([np.log(close[-1] / close[-1 - 21 * k]) for k in range(1, 13)], axis=0),
        **{name: np.log(turnover[-21 * k :].sum(axis=0) / k) for name, k in (("stom", 1), ("stoq", 3), ("stoa", 12))},
        "size": size,
        "nlsize": z**3 - np.polyval(np.polyfit(z, z**3, 1, w=cap[-1] ** 0.25), z),
    }
    assert last.column_names[-10:] == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(last[name], values, 1e-9, err_msg=name)
