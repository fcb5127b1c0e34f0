"""The example crontab line and DAG, edited as a user would. Airflow is the real one, in an environment of its own."""

import os
import re
import shutil
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, read_folder

from kunbatch.commands.demo import market

pytestmark = pytest.mark.slow

AIRFLOW = os.environ.get("KUNBATCH_TEST_AIRFLOW")
MONDAY, HOLIDAY = date(2024, 7, 1), date(2024, 7, 4)


class Site:
    """Stands for /data and /opt/kunbatch."""

    def __init__(self, folder, days):
        self.folder, self.out = folder, folder / "factors" / "nightly"
        bars = pa.concat_tables(table for _, table in market(6, len(days), ragged=False))
        self.bars = bars.set_column(0, "date", pa.array(days).take(np.arange(len(bars)) // 6))
        self.env = {"BARS": str(folder / "bars"), "SESSIONS": str(folder / "sessions.parquet")}
        pq.write_table(pa.table({"date": days}), self.env["SESSIONS"])
        shutil.copy(ROOT / "configs" / "nightly.yaml", folder)
        for name in ("bars", "bin"):
            (folder / name).mkdir()
        self.command('exec "$@"')

    def command(self, script):
        """`kunbatch`, inside a shell script that gets it as its arguments."""
        path = self.folder / "bin" / "kunbatch"
        start = f"export KUNBATCH_CACHE={os.environ['KUNBATCH_CACHE']} PYTHONPATH={os.pathsep.join(sys.path)}"
        path.write_text(f'#!/bin/sh\n{start}\nset -- {sys.executable} -m kunbatch "$@" --engine cpu\n{script}\n')
        path.chmod(0o755)

    def edited(self, name):
        text = (ROOT / "configs" / name).read_text()
        return re.sub("/opt/kunbatch|/data", str(self.folder), text)

    def deliver(self, condition, name):
        pq.write_table(self.bars.filter(condition), self.folder / name)

    def last_day(self):
        return pc.max(read_folder(self.out)["date"]).as_py()


def test_the_crontab_line(tmp_path):
    today = date.today()
    # Tomorrow too, in case midnight passes meanwhile.
    site = Site(tmp_path, [today + timedelta(days) for days in range(-40, 2)])
    *variables, line = (entry for entry in site.edited("crontab").splitlines() if not entry.startswith("#"))
    command = line.split(maxsplit=5)[5]
    assert not re.search(r"(?<!\\)%", command)

    def tick():
        env = dict(variable.split("=") for variable in variables)
        return subprocess.run(["/bin/sh", "-c", command.replace(r"\%", "%")], env=env, cwd="/").returncode

    site.deliver(pc.field("date") < today, "bars/history.parquet")
    assert tick() == 3 and not site.out.exists()
    site.deliver(pc.field("date") >= today, "bars/tonight.parquet")
    assert [tick(), tick()] == [0, 0] and site.last_day() >= today
    assert (tmp_path / "nightly.log").read_text().splitlines()[-1].startswith("nothing to do")


def scheduled_runs(dag, env):
    """The days on which the scheduler's run after Monday's starts, and of its logical date."""
    script = f"""
import pendulum, runpy
from airflow.serialization.encoders import coerce_to_core_timetable
from airflow.timetables.base import TimeRestriction

timetable = coerce_to_core_timetable(runpy.run_path({str(dag)!r})["kunbatch_nightly"]().timetable)
earliest = TimeRestriction(pendulum.datetime(2024, 7, 2), None, True)
run = timetable.next_dagrun_info(last_automated_data_interval=None, restriction=earliest)
print(run.run_after.date(), run.logical_date.date())
"""
    done = subprocess.run([Path(AIRFLOW).with_name("python"), "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1:]


@pytest.mark.skipif(not AIRFLOW, reason="needs KUNBATCH_TEST_AIRFLOW to name the `airflow` command")
def test_the_dag_in_airflow(tmp_path):
    days = np.busday_offset(MONDAY, np.arange(-40, 5), holidays=[HOLIDAY]).tolist()
    site, home = Site(tmp_path, days), tmp_path / "airflow"
    (home / "dags").mkdir(parents=True)
    (home / "dags" / "nightly.py").write_text(site.edited("airflow_dag.py").replace("minutes=15", "seconds=1"))
    env = os.environ | site.env | {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}
    # With this, a cron string would give each run the logical date of the run before.
    env["AIRFLOW__SCHEDULER__CREATE_CRON_DATA_INTERVALS"] = "True"
    subprocess.run([AIRFLOW, "db", "migrate"], env=env, check=True, capture_output=True)
    assert scheduled_runs(home / "dags" / "nightly.py", env) == ["2024-07-02 2024-07-02"]
    # Each try notes its exit status, and the vendor's file comes only after the first.
    statuses, late = tmp_path / "statuses", tmp_path / "late.parquet"
    site.command(f'"$@"; s=$?; echo $s >>{statuses}; test -e {late} && mv {late} {tmp_path}/bars/$$.parquet; exit $s')

    def night(day):
        statuses.write_text("")
        done = subprocess.run([AIRFLOW, "dags", "test", "kunbatch_nightly", str(day)], env=env, capture_output=True)
        print(done.stdout.decode()[-3000:], done.stderr.decode()[-3000:])
        return done.returncode == 0, statuses.read_text().split()

    # Wednesday's bars are late, and then come with Friday's, which are not for this logical date.
    wednesday = HOLIDAY - timedelta(1)
    site.deliver(pc.field("date") < wednesday, "bars/history.parquet")
    site.deliver(pc.field("date") >= wednesday, late.name)
    assert night(wednesday) == (True, ["3", "0"]) and site.last_day() == wednesday

    written = {path: path.stat().st_mtime_ns for path in site.out.iterdir()}
    assert night(HOLIDAY) == (True, ["0"])
    assert {path: path.stat().st_mtime_ns for path in site.out.iterdir()} == written

    config = tmp_path / "nightly.yaml"
    config.write_text(config.read_text().replace("ts_std(ret", "ts_std(rett"))
    assert night(HOLIDAY + timedelta(1)) == (False, ["2"])
