"""A nightly kunbatch run, for Airflow 3.2 or later. Copy this file to the DAGs folder, and edit the values below.

kunbatch can be installed in a separate environment, because the task only runs the kunbatch command.
"""

import subprocess
from datetime import UTC, datetime, timedelta

from airflow.sdk import CronTriggerTimetable, dag, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

KUNBATCH = "/opt/kunbatch/bin/kunbatch"
CONFIG = "/data/nightly.yaml"
RETRIES = 12
RETRY_DELAY = timedelta(minutes=15)
# Exit statuses that a retry cannot fix: 2 is bad usage, config or input, and 70 is a bug.
HOPELESS = (2, 70)


@dag(
    # The logical date is a UTC date, so pick an hour at which the market's local date is the same.
    # Keep this timetable: with a plain cron string, `create_cron_data_intervals` would make it the previous day.
    schedule=CronTriggerTimetable("30 22 * * 1-5", timezone="UTC"),
    start_date=datetime(2024, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
)
def kunbatch_nightly() -> None:
    @task(retries=RETRIES, retry_delay=RETRY_DELAY)
    def factors() -> str:
        """Run kunbatch and return its JSON summary, for downstream tasks."""
        run = get_current_context()["dag_run"]
        # A run that is started by hand may have no logical date.
        day = f"{run.logical_date or run.run_after:%Y-%m-%d}"
        command = [KUNBATCH, "run", CONFIG, "--expect", day, "--until", day, "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        print(done.stderr)
        if done.returncode in HOPELESS:
            raise AirflowFailException(f"kunbatch exited {done.returncode}")
        # Airflow retries any other failure: status 3 (late data, a failed check or another run in progress),
        # and status 4 or a signal (a problem with the machine).
        done.check_returncode()
        return done.stdout

    factors()


kunbatch_nightly()
