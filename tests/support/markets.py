"""Configs and a ragged market that are hard to compute correctly in separate time ranges."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from helpers import day, ragged_market

ROWS = 400
_RAGGED = ragged_market(ROWS, 35, seed=5)
# S01 is away for several ranges, and S02 until the last night.
_AWAY = (pc.field("symbol") == "S01") & (pc.field("date") > day(50)) & (pc.field("date") < day(330))
_AWAY |= (pc.field("symbol") == "S02") & (pc.field("date") > day(30)) & (pc.field("date") < day(ROWS - 1))
MARKET = _RAGGED.filter(~_AWAY)

WINDOWS = {
    "long": "ts_corr(close, volume, 70) + ts_median(signed, 90) + ts_std(close, 270)",
    "nested": "ts_max(ts_mean(rank(ts_std(delay(close, 3), 9), by=sector), 12), 7)",
    "since_listing": "ts_sum(1, 30) + ts_argmax(close, 20)",
}
RECURSIVE = {
    "over_cross_sections": "ema(rank(ts_mean(close, 5), by=sector), 12) + cumsum(zscore(volume), reset=new_month())",
    "stacked": "ts_mean(ema(ts_mean(rank(cummax(signed)), 80), 30), 6) + sar(close + 1, close - 1)",
    "own": "recur(prev() * 0.99 + fill(delta(signed, 2), 0), close) + bars_since(signed > 2)",
}
JOINED = {"joined": "ts_mean(filed, 3) + cumsum(fill(event, 0)) * level + rank(close, by=tier)"}
LABELS = {"forward": "lead(close, 40) / lead(close, 1) - 1", "around": "ts_mean(rank(lead(close, 2)), 5)"}
_ALL = {
    "factors": WINDOWS | RECURSIVE | JOINED,
    "labels": LABELS | {"smooth": "ema(lead(close, 3), 4)"},
    "joins": [
        {"path": "filings.parquet", "asof": True, "lag": "1d", "max_age": "60d"},
        {"path": "events.parquet", "events": True, "combine": "sum"},
        *("index.parquet", "tiers.parquet"),
    ],
}
CONFIGS = {
    "windows": {"factors": WINDOWS, "labels": LABELS},
    "everything": _ALL,
    "skipping": _ALL | {"gaps": "skip"},
}


def prepare(project, name, rows=ROWS, **keys):
    """Write the bars of the first `rows` days, the joined tables and the named config."""
    rng = np.random.default_rng(0)
    project.bars(MARKET.filter(pc.field("date") < day(min(rows, ROWS - 1))), row_group_size=1500)
    if rows == ROWS:
        last_night(project)
    for table, column in (("filings", "filed"), ("events", "event")):
        some = _RAGGED.select([0, 1]).filter(rng.random(len(_RAGGED)) < 0.04)
        project.table(table, some.append_column(column, pa.array(rng.random(len(some)))))
    project.table("index", {"date": list(map(day, range(ROWS))), "level": rng.random(ROWS)})
    project.table("tiers", {"symbol": [f"S{number:02}" for number in range(35)], "tier": rng.integers(3, size=35)})
    return project.config(**{"coverage": 0.5, "output": {"keep": ["sector"]}, **CONFIGS[name], **keys})


def last_night(project):
    project.bars(MARKET.filter(pc.field("date") == day(ROWS - 1)), "last.parquet")
