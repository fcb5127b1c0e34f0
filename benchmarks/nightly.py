"""Adding a day to an output that is up to date, and a run with nothing to do: whole processes, on a disk."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.bench import Bench, note, python
from benchmarks.figures import Row, Sample
from benchmarks.processes import alpha158_run, launch


def _nights(bench: Bench, files: Mapping[str, pa.Table]) -> tuple[Sample, Sample]:
    """The last days arrive one by one, each in the last file written again. Gives appends, and idle runs."""
    home = bench.disk / "nightly"
    (home / "bars").mkdir(parents=True)
    run = alpha158_run(bench.engine, home / "bars", home / "factors")
    *older, last = files
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: pq.write_table(files[name], home / "bars" / f"{name}.parquet"), older))

    appends, idle = [], []
    for night, day in enumerate(files[last]["date"].unique()[-2 - bench.runs :]):
        pq.write_table(files[last].filter(pc.field("date") <= day), home / "bars" / f"{last}.parquet")
        if night < 2:
            # The history; and a warm-up, which also shows that an append is what is timed.
            summary = json.loads(python(run))
            if night and not summary["reasons"][0].startswith("new bars"):
                sys.exit(f"not an append: {summary['reasons']}")
            note(f"  {summary['rows_computed']:,} rows computed: {summary['seconds_by_phase']}")
        else:
            appends.append(launch(run)[0])
            idle.append(launch(run)[0])
    shutil.rmtree(home)
    return Sample(appends), Sample(idle)


def nights(bench: Bench) -> Iterator[Row]:
    market = bench.market()
    months = market.months
    # Both end with the same whole month, which is what an append writes again.
    while len(months) > 1 and len(months[max(months)]["date"].unique()) < 2 + bench.runs:
        months = {name: months[name] for name in sorted(months)[:-1]}
    (append, idle), (short, short_idle) = (
        _nights(bench, {name: months[name] for name in names}) for names in (sorted(months), sorted(months)[-12:])
    )
    work = f"Alpha158 on {bench.engine}, {market}, disk"
    yield Row(f"a new day, {work}", append, "after one year", short, "at most 1.5 times, and 2 s", 1.5, cap=2)
    yield Row(f"nothing to do, {work}", idle, "after one year", short_idle, "1 s", cap=1)
    whole, _ = _nights(bench, {"all": pa.concat_tables(months.values())})
    yield Row(f"a new day in one big file, {work}", whole, "in monthly files", append)
