"""A nightly kunbatch run, for Airflow 3.2 or later. Copy this file to the DAGs folder, and edit the values below.

kunbatch may live in an environment of its own: the task only starts its command.
"""

import subprocess
from datetime import UTC, datetime, timedelta

from airflow.sdk import CronTriggerTimetable, dag, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

KUNBATCH = "/opt/kunbatch/bin/kunbatch"
CONFIG = "/data/nightly.yaml"
RETRIES = 12
RETRY_DELAY = timedelta(minutes=15)
# Bad usage, config or input; and a bug. The same command would fail again.
HOPELESS = (2, 70)


@dag(
    # The logical date is a day in UTC, so pick an hour at which that is the market's day too.
    # With a plain cron string, `create_cron_data_intervals` would make it the day before.
    schedule=CronTriggerTimetable("30 22 * * 1-5", timezone="UTC"),
    start_date=datetime(2024, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
)
def kunbatch_nightly() -> None:
    @task(retries=RETRIES, retry_delay=RETRY_DELAY)
    def factors() -> str:
        """Gives the JSON summary, for the tasks that follow."""
        run = get_current_context()["dag_run"]
        # A run that is started by hand may have no logical date.
        day = f"{run.logical_date or run.run_after:%Y-%m-%d}"
        command = [KUNBATCH, "run", CONFIG, "--expect", day, "--until", day, "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        print(done.stderr)
        if done.returncode in HOPELESS:
            raise AirflowFailException(f"kunbatch exited {done.returncode}")
        # 3 is late data, a failed check or another run; 4 and a signal are the machine. Airflow tries those again.
        done.check_returncode()
        return done.stdout

    factors()


kunbatch_nightly()
