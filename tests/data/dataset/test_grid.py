"""The grid's counts of bars, and finding a few symbols among many."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import day

from kunbatch.config import Overrides
from kunbatch.pipeline.inputs import open_config
from kunbatch.pipeline.job import scan_job


def dataset_of(project, known=None):
    return scan_job(*open_config(project.file, Overrides()), threads=1, known=known).dataset


def bars(*cells):
    return {"date": [time for time, _ in cells], "symbol": [symbol for _, symbol in cells], "x": [1.0] * len(cells)}


def test_bars_are_counted_once_when_a_scan_reuses_an_earlier_one(project):
    project.bars(bars((day(0), "A"), (day(1), "B"), (day(0), "C"), (day(2), "C")), "old.parquet")
    earlier = dataset_of(project.config(factors=["x"]))
    assert earlier.grid.bar_counts.tolist() == [2, 1, 1]
    project.bars(bars((day(2), "A"), (day(3), "D")), "new.parquet")
    assert dataset_of(project, earlier.keys).grid.bar_counts.tolist() == [2, 1, 2, 1]


@pytest.mark.parametrize("others", [0, 40])
def test_the_rows_of_a_resampled_bar_count_as_one(project, others):
    start = datetime(2024, 1, 29, 10)
    cells = [(start + timedelta(minutes=minute), "A") for minute in (1, 2, 3, 6, 7)]
    cells += [(start + timedelta(minutes=8), f"B{number}") for number in range(others + 1)]
    project.bars(bars(*cells))
    project.config(factors=["1"], input={"resample": "5m", "stamp": "start"})
    assert dataset_of(project).grid.bar_counts.tolist() == [1, 2 + others]


@pytest.mark.parametrize("kind", [pa.string(), pa.int64()])
def test_a_few_symbols_are_found_among_many(project, kind):
    project.bars({"date": [day(0)] * 300, "symbol": pa.array(np.arange(300) * 2 + 10).cast(kind), "x": np.ones(300)})
    grid = dataset_of(project.config(factors=["x"])).grid
    for wanted in pa.array(np.arange(620)).cast(kind).to_pylist()[::3], grid.symbols.to_pylist()[::-1]:
        for start in range(0, len(wanted), 15):
            symbols = pa.array(wanted[start : start + 15], kind)
            assert grid.columns_of(symbols).tolist() == pc.index_in(symbols, grid.symbols).fill_null(-1).to_pylist()


def test_a_batch_may_use_few_symbols_of_a_long_dictionary(project):
    codes = [19_999, 7, 7, 300]
    symbols = pa.DictionaryArray.from_arrays(codes, [f"S{number:05}" for number in range(20_000)])
    project.bars({"date": [day(0), day(0), day(1), day(1)], "symbol": symbols, "x": pa.array(codes, pa.float64())})
    rows = project.config(factors={"f": "x"}).run().to_pylist()
    assert [(row["symbol"], row["f"]) for row in rows] == [(f"S{code:05}", code) for code in (7, 19_999, 7, 300)]
