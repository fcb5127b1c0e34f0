"""Minute bars in several shapes, with the `input` that reads and cleans each."""

from datetime import datetime, timedelta

import numpy as np
import pytest


def some_minutes(days):
    """Returns bars from 09:30 on, with padded rows and codes."""
    pd = pytest.importorskip("pandas")
    rng = np.random.default_rng(days[0])
    rows = [
        (datetime(2024, 1, 1, 9, 30) + timedelta(row, minutes=step), name)
        for row in days
        for step in range(9)
        for name in "ABC"
    ]
    values = {"close": rng.choice([-99, 1.5, 2.5, 4], len(rows)), "vol": rng.integers(4, size=len(rows)).astype(float)}
    return pd.DataFrame(rows, columns=["time", "symbol"]).assign(**values)


def deliver(project, form, days):
    frame = some_minutes(days)
    (project.folder / "bars").mkdir(exist_ok=True)
    if form == "pattern":
        for name, own in frame.groupby("symbol"):
            own.drop(columns="symbol").to_parquet(project.folder / f"bars/{name}-1m-{days[0]}.parquet")
    else:
        shaped = reshaped(frame, form)
        shaped.to_parquet(project.folder / f"bars/{days[0]}.parquet")
    return frame


def reshaped(frame, form):
    wide = frame.pivot(index="time", columns="symbol")
    return {"long": frame, "two levels": wide, "wide": wide["close"]}[form]


CLEANED = {"missing": [-99], "where": "vol > 0"}
RESAMPLED = {"stamp": "end", "resample": "5m", "session": "09:30-15:00", "auction": True, "combine": {"vol": "sum"}}
EVERY_KEY = {
    "long": CLEANED | RESAMPLED,
    "two levels": CLEANED | RESAMPLED,
    "pattern": CLEANED | RESAMPLED | {"symbol_from": "{symbol}-1m-*"},
    "wide": {"wide": "vol", "missing": {"vol": [4]}, "where": "vol > 0"},
}
