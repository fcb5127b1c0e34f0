"""Times nightly runs on a disk, as whole processes: appending a day, having nothing to do, and opening a `Live`."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

from benchmarks.bench import Bench, note, python
from benchmarks.figures import Row, Sample, at_most
from benchmarks.processes import ALPHA158, alpha158_run, bare_engine_process, bare_process, compile_config, launch


def _time_nights(bench: Bench, files: Mapping[str, pa.Table]) -> tuple[Sample, Sample, Sample]:
    """Return the times of runs that append a day, of runs with nothing to do, and of opening a `Live` after them.

    The last days of the last file arrive one at a time, and each arrival rewrites that input file.
    """
    home = bench.disk / "nightly"
    (home / "bars").mkdir(parents=True)
    run = alpha158_run(bench.engine, home / "bars", home / "factors")
    config = yaml.safe_load(ALPHA158.read_bytes()) | {"input": str(home / "bars"), "output": str(home / "factors")}
    open_live = ["-c", f"import kunbatch; kunbatch.Live({config!r}, engine={bench.engine!r})"]
    *older, last = files
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: pq.write_table(files[name], home / "bars" / f"{name}.parquet"), older))

    appends = []
    idle = []
    openings = []
    for night, day in enumerate(files[last]["date"].unique()[-2 - bench.runs :]):
        pq.write_table(files[last].filter(pc.field("date") <= day), home / "bars" / f"{last}.parquet")
        if night < 2:
            # Two runs are not timed. The first computes the history, and the second confirms that a day is appended.
            summary = json.loads(python(run))
            if night == 1 and not summary["reasons"][0].startswith("new bars"):
                sys.exit(f"the run did not append the new day: {summary['reasons']}")
            note(f"  {summary['rows_computed']:,} rows computed: {summary['seconds_by_phase']}")
            python(open_live)
        else:
            appends.append(launch(run)[0])
            idle.append(launch(run)[0])
            openings.append(launch(open_live)[0])
    shutil.rmtree(home)
    return Sample(appends), Sample(idle), Sample(openings)


def nights(bench: Bench) -> Iterator[Row]:
    """Compare nightly runs after the whole history with those after one year, and with those on one input file."""
    compile_config(ALPHA158, bench.engine)
    market = bench.market()
    months = market.months
    # An append rewrites the last month, so both histories end with the same month. It must have a day for every run.
    while len(months) > 1 and len(months[max(months)]["date"].unique()) < 2 + bench.runs:
        months = {name: months[name] for name in sorted(months)[:-1]}
    names = sorted(months)
    append, idle, opening = _time_nights(bench, {name: months[name] for name in names})
    short_append, short_idle, _ = _time_nights(bench, {name: months[name] for name in names[-12:]})
    work = f"Alpha158 on {bench.engine}, {market}, disk"
    yield at_most(f"a new day, {work}", append, *bare_engine_process(bench), 1, 0.15)
    yield at_most(f"a new day, {work}", append, "after one year", short_append, 1.5)
    yield at_most(f"opening a Live, {work}", opening, "a new day", append, 1.5)
    importing = bare_process(bench, "import pyarrow")
    yield at_most(f"nothing to do, {work}", idle, "a process that imports pyarrow", importing, 1, 0.1)
    yield Row(f"nothing to do, {work}", idle, "after one year", short_idle)
    one_file_append, *_ = _time_nights(bench, {"all": pa.concat_tables(months.values())})
    yield Row(f"a new day, input in one file, {work}", one_file_append, "input in monthly files", append)
