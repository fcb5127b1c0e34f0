"""Time ranges and the state pre-pass. Workers run in this process, and receive pickles as Ray workers do."""

import pickle
import random
import shutil

import pyarrow.compute as pc
import pytest
from helpers import assert_same_files, cli, day, ragged_market, slow_except
from markets import CONFIGS, MARKET, ROWS, last_night, prepare
from strategies import Draw

from kunbatch.cluster.state_prepass import prepass_plan
from kunbatch.config import Overrides
from kunbatch.ir.nodes import describe
from kunbatch.pipeline.inputs import open_config
from kunbatch.pipeline.job import scan_job


@pytest.mark.parametrize("name", slow_except(CONFIGS, "everything"))
@pytest.mark.parametrize(("workers", "partition"), slow_except([(2, "year"), (5, "month"), (23, "day")], (5, "month")))
def test_any_ranges_give_the_files_and_the_state_of_a_local_run(project, engine, in_process, name, workers, partition):
    prepare(project, name, ROWS - 1, output={"partition": partition, "where": "volume > 2e5", "end": day(ROWS)})
    assert project.night(*in_process(workers), engine=engine)["cluster"]["ranges"] == workers
    project.assert_as_if_rebuilt(engine=engine)

    # Each day's hash is right, or the file written again would be taken for a change.
    project.bars(MARKET.filter(pc.field("date") < day(ROWS - 1)))
    assert project.night(engine=engine)["rows_computed"] == 0

    last_night(project)
    ours, theirs = project.night(engine=engine), project.night("--output", project.folder / "fresh", engine=engine)
    assert ours["rows_computed"] == theirs["rows_computed"] < len(MARKET)
    assert_same_files(project.out, project.folder / "fresh")


@pytest.mark.slow
@pytest.mark.parametrize("gaps", ["missing", "skip"])
def test_random_formulas(project, engine, in_process, gaps, seed):
    rng = random.Random(f"ranges {gaps} {seed}")
    factors = {f"f{number}": Draw(rng).formula(4) for number in range(16)}
    labels = {f"l{number}": Draw(rng, may_lead=True).formula(4) for number in range(8)}
    project.bars(ragged_market(330, 19, seed))
    output = {"start": day(rng.choice([0, 150]))}
    project.config(factors=factors, labels=labels, gaps=gaps, coverage=0.5, output=output)
    assert project.night(*in_process(6), "--chunk-rows", rng.randint(1, 40), engine=engine)["cluster"]["ranges"] > 4
    project.assert_as_if_rebuilt(engine=engine)


@pytest.mark.parametrize("formula", ["ts_sum(1, 40)", "cumsum(1)", "close", "ts_mean(close, 100000)"])
def test_a_state_prepass_may_have_next_to_nothing_to_do(project, engine, in_process, formula):
    prepare(project, "windows", factors=[formula], labels={}, gaps="skip", coverage=0.00001)
    project.night(*in_process(3), engine=engine)
    project.assert_as_if_rebuilt(engine=engine)


def test_the_state_prepass_has_only_what_recursive_operators_depend_on(project):
    def passed(**keys):
        factors = ["ts_max(ema(rank(delta(close, 2)), 5), 9) * wild", "rank(ts_std(log(volume), 20))"]
        plan = prepass_plan(prepare(project, "windows", factors=factors, labels={}, **keys).program())
        operators = {node.op.name for kernel in plan.kernels for node in kernel.nodes}
        assert not plan.outputs and not {"ts_max", "ts_std"} & operators
        return list(map(describe, plan.inputs)), len(plan.look_back_rows)

    assert passed() == (["close"], 1)
    # And what the windows read, though not the windows.
    assert passed(gaps="skip") == (["close", "volume"], 3)


def test_a_late_start_leaves_its_warm_up_to_the_state_prepass(project, in_process):
    prepare(project, "windows", factors=["ts_mean(ema(close, 9), 3)"], labels={}, output={"start": day(350)})
    assert project.night(*in_process(2))["rows_computed"] < len(MARKET) / 5
    project.assert_as_if_rebuilt()
    project.bars(MARKET.filter(pc.field("date") < day(ROWS - 1)))
    assert project.night()["rows_computed"] == 0


def test_a_range_warms_up_on_its_look_back_and_no_more(project, in_process):
    project.bars(bars := ragged_market(93, 1))
    project.config(factors=["ts_mean(delay(close, 3), 5)"], labels={"y": "lead(close, 9)"})
    summary = project.night(*in_process(3))
    assert (summary["cluster"]["ranges"], summary["rows_computed"]) == (3, len(bars) + 2 * 7)
    assert summary["cluster"]["first_pass_seconds"] == 0


def test_long_histories_get_several_ranges_for_each_worker(project, in_process, monkeypatch):
    monkeypatch.setattr("kunbatch.cluster.partition.MIN_RANGE_BARS", 1)
    monkeypatch.setattr("kunbatch.data.storage.parquet_file.GROUP_RUN_ROWS", 1)
    project.bars(ragged_market(ROWS, 1), row_group_size=2)
    counts = [
        project.config(factors={"f": f"ts_mean(close, {n})"}).summary(*in_process(2), engine="cpu")["cluster"]["ranges"]
        for n in (2, 10, 100)
    ]
    assert counts == [8, 4, 2]


def messages(project, *options):
    """Run, and return the exit status and the messages, except those about the engine and the timings."""
    result = cli("run", project.file, "--engine", "cpu", *options)
    lines = result.stderr.splitlines()
    return result.exit_code, [line for line in lines if not line.startswith(("wrote", "time:", "ray:", "compil"))][1:]


def test_warnings_and_progress_are_those_of_a_local_run(project, in_process):
    # The warning about gaps samples about 20,000 bars. With several times as many, each range must skip the same ones.
    market = ragged_market(ROWS, 250, seed=5)
    assert len(market) > 60_000
    project.bars(market.filter((pc.field("date") != day(200)) | (pc.field("symbol") == "S00")))
    project.config(factors=["ts_mean(close, 12)"], gaps="missing")
    status, said = messages(project, "--full")
    assert status == 0 and sum(line.startswith("warning") for line in said) == 2
    assert messages(project, "--full", *in_process(5)) == (status, said)


@pytest.mark.parametrize("checks", [{"min_symbols": 0.99}, {"max_missing": 0.01}])
def test_a_check_fails_as_in_a_local_run(project, in_process, checks):
    prepare(project, "windows", 40).night()
    before = prepare(project, "windows", checks=checks).snapshot()
    status, said = messages(project)
    assert status == 3 and messages(project, *in_process(7)) == (status, said) and project.snapshot() == before


def test_a_guard_refuses_as_in_a_local_run(project, in_process):
    prepare(project, "everything").night()
    project.bars(MARKET.filter((pc.field("date") < day(ROWS - 1)) & (pc.field("date") != day(140))))
    status, said = messages(project)
    assert status == 2 and messages(project, *in_process(4)) == (status, said)
    shutil.copytree(project.out, project.folder / "local")
    ours = project.night("--drop-vanished", *in_process(4))
    theirs = project.night("--drop-vanished", "--output", project.folder / "local")
    assert ours["restated"] == theirs["restated"] > 0 and ours["files"] == theirs["files"]


def test_a_join_without_a_match_is_refused(project, in_process):
    prepare(project, "everything", output={"end": day(100)})
    project.table("index", {"date": [day(-900)], "level": [1]})
    assert "index.parquet matches no bar" in project.refusal(*in_process(3), engine="cpu")


def test_a_worker_needs_neither_the_config_file_nor_the_environment(project, monkeypatch):
    monkeypatch.setenv("WHERE", "bars")
    job = scan_job(*open_config(prepare(project, "everything", input="${WHERE}").file, Overrides()), 1)
    sent = pickle.dumps(job)
    monkeypatch.delenv("WHERE")
    project.file.unlink()
    shutil.rmtree(project.folder / "bars")
    arrived = pickle.loads(sent)
    assert arrived.program.roots == job.program.roots and arrived.output.files == job.output.files
