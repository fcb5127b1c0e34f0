"""On real Ray clusters, all on loopback. Each run is a process, as Ray settles into the one that imports it."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import vendor_keys
from helpers import ROOT, assert_says, day, needs_ray, process
from markets import CONFIGS, MARKET, ROWS, last_night, prepare

from benchmarks.loopback import loopback

pytestmark = [pytest.mark.slow, needs_ray]
# So slow that a run can be caught in the middle.
SLOWLY = "--chunk-rows", 1
# In each of Python's processes: notes the hosts that it asks for, and keeps it from any but this one.
WATCH = """
import os, sys

def watch(event, args):
    if event == "socket.getaddrinfo" and args[0] or event == "socket.connect" and isinstance(args[1], tuple):
        host = args[0] if event == "socket.getaddrinfo" else args[1][0]
        with open(HOSTS, "a") as file:
            print(host, file=file)
        if host not in ("127.0.0.1", "::1", "localhost"):
            raise OSError("not this host")

open(HOSTS := os.path.join(os.path.dirname(__file__), "hosts"), "a").close()
sys.addaudithook(watch)
"""


@pytest.fixture(scope="module")
def cluster():
    with loopback() as cluster:
        for _ in range(3):
            cluster.add_node()
        yield cluster


@pytest.fixture
def empty():
    with loopback() as cluster:
        yield cluster


@pytest.fixture
def start(project):
    """From the project's folder, which is not the workers'."""
    with ExitStack() as stack:

        def start(cluster, *options, engine="cpu", python=("-m", "kunbatch")):
            address = "local" if cluster is None else cluster.address
            command = [sys.executable, *python, "run", "config.yaml", "--json", "--engine", engine, "--ray", address]
            env, pipe = os.environ | (cluster.env if cluster else {}), subprocess.PIPE
            run = subprocess.Popen(
                [*command, *map(str, options)], cwd=project.folder, env=env, stdout=pipe, stderr=pipe, text=True
            )
            stack.enter_context(run)
            stack.callback(run.kill)
            return run

        yield start


def finished(run):
    out, messages = run.communicate(timeout=600)
    assert run.returncode == 0 and "\x1b" not in messages, messages
    return json.loads(out)


def refused(run, status):
    out, messages = run.communicate(timeout=600)
    assert (run.returncode, out) == (status, "") and "Traceback" not in messages, messages
    return messages


def wait_for(find, run):
    while not (found := find()):
        assert run.poll() is None, run.stderr.read()
        time.sleep(0.005)
    return found


def workers_at_work(cluster):
    for child in psutil.Process(cluster.process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if "".join(child.cmdline()).startswith("ray::enter"):
                yield child


def is_writing(worker):
    with suppress(psutil.Error):
        return any(Path(opened.path).match("kunbatch-staging/ray-*/*/*.parquet") for opened in worker.open_files())
    return False


def catch_a_writer(project, cluster, run):
    """A worker, stopped with one of its files half written."""

    def caught():
        for worker in filter(is_writing, workers_at_work(cluster)):
            worker.suspend()
            if is_writing(worker):
                return worker
            worker.resume()
        return None

    wait_for(lambda: list(project.state.glob("*/ray-*/*/*.parquet")), run)
    return wait_for(caught, run)


@pytest.mark.parametrize("form", vendor_keys.EVERY_KEY)
def test_workers_clean_and_reshape_the_input_as_a_local_run_does(project, cluster, start, form):
    vendor_keys.deliver(project, form, range(12))
    levels = {"date": ["2024-01-02T00:00+08:00", "2024-01-05T00:00+08:00"], "symbol": ["SPX"] * 2, "level": [7, -99]}
    joins = [
        {"path": project.table("index", levels), "symbol": "none", "asof": True, "missing": [-99], "where": "1"},
        {"path": project.table("firms", {"symbol": ["A"], "listed": [day(0)], "size": [2]}), "time": "none"},
    ]
    project.config(
        input=vendor_keys.EVERY_KEY[form], joins=joins, gaps="skip", factors={"f": "cumsum(vol) * level * size"}
    )
    assert finished(start(cluster))["cluster"]
    vendor_keys.deliver(project, form, [12])
    assert finished(start(cluster))["files"] == ["2024-01-13.parquet"]
    project.assert_as_if_rebuilt()


@pytest.mark.parametrize("name", CONFIGS)
def test_several_nodes_are_bit_identical_to_a_local_run_and_the_next_night_appends(project, cluster, start, name):
    prepare(project, name, ROWS - 1)
    work = finished(start(cluster, engine="auto"))["cluster"]
    assert (work["workers"], work["ranges"], work["first_pass_seconds"] > 0) == (3, 3, name != "windows")
    project.assert_as_if_rebuilt()
    assert not list(project.state.glob("*/"))

    last_night(project)
    night = project.night()
    # January is written again, as its last labels look ahead to the new bars.
    assert night["computed_from"] == "2025-01-01" and night["reasons"] == [f"new bars from {day(ROWS - 1)}"]
    project.assert_as_if_rebuilt()


@pytest.mark.parametrize("name", ["everything", "skipping"])
def test_ray_local(project, start, name, tmp_path_factory, monkeypatch):
    (watch := tmp_path_factory.mktemp("watch") / "sitecustomize.py").write_text(WATCH)
    monkeypatch.setenv("PYTHONPATH", str(watch.parent), prepend=os.pathsep)
    prepare(project, name)
    assert finished(start(None, "--threads", 1))["cluster"]["ranges"] >= min(2, len(os.sched_getaffinity(0)))
    assert set(watch.with_name("hosts").read_text().split()) <= {"127.0.0.1", "::1", "localhost"}
    project.assert_as_if_rebuilt()


def test_ray_local_finds_the_gpu_for_cuda(gpu, project, start):
    prepare(project, "skipping")
    assert finished(start(None, engine="auto"))["engine"] == "cuda"
    project.assert_as_if_rebuilt(engine="cuda")


def test_each_cuda_worker_has_a_gpu(gpu, project, empty, start):
    """Both nodes offer the same card."""
    prepare(project, "everything")
    for gpus in (0, 1, 1):
        empty.add_node(2, gpus)
    summary = finished(start(empty, engine="auto"))
    assert (summary["engine"], summary["cluster"]["workers"]) == ("cuda", 2)
    project.assert_as_if_rebuilt(engine="cuda")

    run = start(empty, "--full", *SLOWLY, engine="cuda")
    catch_a_writer(project, empty, run).kill()
    assert finished(run)["restated"] == 0
    project.assert_as_if_rebuilt(engine="cpu")


def test_no_bulk_data_passes_through_the_driver(project, cluster, start):
    """Not even to find the keys, what has changed, or what is restated."""
    prepare(project, "everything")
    blind = """
import filecmp, pyarrow.parquet as pq, kunbatch.cli, kunbatch.data.storage.file_batches as file_batches
file_batches.FileBatch.batches = pq.ParquetFile.read = pq.ParquetWriter = filecmp.cmpfiles = None
kunbatch.cli.main()"""
    finished(start(cluster, python=("-c", blind)))
    bars = MARKET.filter(pc.field("date") < day(ROWS - 1))
    close = pc.if_else(pc.equal(bars["date"], day(100)), 5.0, bars["close"])
    project.bars(bars.set_column(2, "close", close))
    summary = finished(start(cluster, python=("-c", blind)))
    assert summary["restated"] > 0 and summary["reasons"] == [f"the input has changed, first on {day(100)}"]
    project.assert_as_if_rebuilt()


def test_a_killed_worker_changes_no_bit(project, cluster, start):
    prepare(project, "everything")
    run = start(cluster, *SLOWLY)
    catch_a_writer(project, cluster, run).kill()
    finished(run)
    project.assert_as_if_rebuilt()


def test_nor_does_killing_all_during_the_state_prepass(project, cluster, start):
    prepare(project, "skipping")
    run = start(cluster, *SLOWLY)
    wait_for(lambda: list(project.state.glob("*/ray-*/*/*.arrays")), run)
    workers = list(workers_at_work(cluster))
    assert workers
    for worker in workers:
        worker.kill()
    finished(run)
    project.assert_as_if_rebuilt()


def test_nor_does_a_lost_node_unless_it_is_the_last(project, empty, start):
    def kill_node(node):
        worker = catch_a_writer(project, empty, run)
        empty.kill_node(node)
        with suppress(psutil.NoSuchProcess):
            worker.kill()

    prepare(project, "everything")
    first, second = empty.add_node(), empty.add_node()
    run = start(empty, *SLOWLY)
    kill_node(first)
    finished(run)
    project.assert_as_if_rebuilt()

    before, run = project.file_signatures(), start(empty, "--full", *SLOWLY)
    kill_node(second)
    assert "Ray" in refused(run, 4) and project.file_signatures() == before


@pytest.mark.parametrize(("how", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_stopped_driver_leaves_whole_files_and_the_next_run_finishes(project, cluster, start, how, status):
    prepare(project, "everything", 100).night()
    before, run = prepare(project, "everything").snapshot(), start(cluster, *SLOWLY)
    worker = catch_a_writer(project, cluster, run)
    assert "another run holds" in project.refusal(status=3)
    run.send_signal(how)
    worker.resume()
    refused(run, status)
    assert project.snapshot() == before and all(len(pq.read_table(path)) for path in project.out.iterdir())

    # At once, while that run's workers may still be at it.
    finished(start(cluster))
    project.assert_as_if_rebuilt()


def test_bad_input_is_refused_in_the_words_of_a_local_run(project, cluster, start):
    prepare(project, "windows")
    project.bars(MARKET.filter(pc.field("date") == day(300))[:1], "again.parquet")
    local = project.refusal(engine="cpu")
    theirs = refused(start(cluster), 2).replace(f"{project.folder}/", "")
    assert "duplicate row" in local and theirs.partition("error:")[2] == local.partition("error:")[2]
    assert not project.out.exists()


def test_a_node_with_another_kunbatch_or_without_the_engine(project, empty, start, tmp_path_factory):
    def refusal(status=2, engine="cpu", **env):
        node = empty.add_node(env=env)
        message = refused(start(empty, engine=engine), status)
        empty.kill_node(node)
        return message

    prepare(project, "windows")
    assert "no node of the Ray cluster has" in refused(start(empty), 2)
    other = tmp_path_factory.mktemp("other")
    shutil.copytree(ROOT / "kunbatch", other / "kunbatch")
    (other / "kunbatch" / "version.py").write_text('__version__ = "0.0.9"')
    # Ray itself may be found only through the path that is there already.
    python_path = os.pathsep.join(filter(None, [str(other), os.getenv("PYTHONPATH")]))
    assert_says(refusal(PYTHONPATH=python_path), "node 127.0.0.1", "it has kunbatch 0.0.9", "install the same")
    (other / "kunbatch" / "util" / "process.py").unlink()
    assert_says(refusal(PYTHONPATH=python_path), "node 127.0.0.1", "No module named", "install the same")
    assert_says(refusal(CXX="/nowhere/c++"), "the cpu engine does not work", "node 127.0.0.1", "/nowhere/c++")
    assert_says(refusal(engine="cuda"), "the cuda engine does not work", "no node has a GPU")
    assert not project.out.exists()


@pytest.mark.parametrize("keys", [{"input": "/proc/self/cwd/bars"}, {"output": {"state": "/proc/self/cwd/state"}}])
def test_storage_that_is_not_shared(project, cluster, start, keys):
    """That path leads each process to its own working folder."""
    prepare(project, "windows", **keys)
    assert_says(refused(start(cluster), 2), "node 127.0.0.1", "/proc/self/cwd/", "shared storage")


def test_a_dry_run_and_a_run_with_nothing_to_do(project, cluster, start):
    prepare(project, "windows")
    assert finished(start(cluster, "--dry-run"))["files"] and not project.out.exists()
    project.night()
    assert finished(start(cluster))["rows_computed"] == 0


def test_a_task_that_is_always_killed_for_memory_ends_the_run(project, start, monkeypatch):
    prepare(project, next(iter(CONFIGS)))
    # Ray then finds the machine full, whatever runs on it.
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.001")
    monkeypatch.setenv("RAY_task_oom_retry_delay_base_ms", "1")
    run = start(None, "--threads", 1)
    _, said = run.communicate(timeout=300)
    assert run.returncode == 4, said
    assert_says(said, "Ray gave up", "memory")
    assert project.night()["rows_written"]


def test_what_cannot_be_joined(project, cluster, start):
    prepare(project, "windows")
    assert "polars engine does not run on Ray" in project.refusal("--ray", "local")
    for address in ("", "head", "ray://127.0.0.1:10001", "127.0.0.1:99999"):
        assert "HOST:PORT" in project.refusal("--ray", address, engine="cpu")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert f"no Ray cluster answers at {address}" in project.refusal("--ray", address, engine="cpu", status=4)
    assert "has 2 CPUs" in refused(start(cluster, "--threads", 2), 2)
    stranger = process(
        "run", project.file, "--ray", cluster.address, env=os.environ | cluster.env | {"RAY_AUTH_TOKEN": "another"}
    )
    assert stranger.returncode == 2 and "cannot join" in stranger.stderr and "Traceback" not in stranger.stderr


def test_ray_is_an_extra(project, start):
    prepare(project, "windows")
    without = "import sys, kunbatch.cli; sys.modules['ray'] = None; kunbatch.cli.main()"
    assert "its extra `ray`" in refused(start(None, python=("-c", without)), 2)
    subprocess.run([sys.executable, "-c", without, "run", project.file, "--engine", "cpu"], check=True)
