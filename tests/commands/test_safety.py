"""Whatever stops a run, the output holds only whole files, and the next run finishes the job."""

import errno
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import assert_same_files, assert_says, cli, day, process, slow_except
from kill_runs import kill_runs

from kunbatch.data.storage.parquet_file import RowGroupRun
from kunbatch.runtime.executor import KernelExecutor

# Waits in its first chunk until its input is closed. It returns to Python now and then, as a run does between kernels.
# Python would not notice a signal that came just before one endless wait.
PAUSED = """
import select
from kunbatch import cli
from kunbatch.runtime import executor
compute = executor.KernelExecutor.step

def wait_then_compute(*args):
    print(flush=True)
    while not select.select([0], [], [], 0.05)[0]:
        pass
    return compute(*args)

executor.KernelExecutor.step = wait_then_compute
cli.main()
"""
# Waits after compiling, with an NVRTC that leaves the handlers as 12.9 and 13.0 do, whichever is installed.
COMPILED = """
import os, signal
from cuda.bindings import nvrtc
from kunbatch import cli, display
compile = nvrtc.nvrtcCompileProgram
restart = lambda: [signal.siginterrupt(number, False) for number in (signal.SIGINT, signal.SIGTERM)]
nvrtc.nvrtcCompileProgram = lambda *args: (restart(), compile(*args))[-1]
display.show_binaries = lambda *args: (print(flush=True), os.read(0, 1))
cli.main()
"""


def paused(job, engine="cpu"):
    return waiting(PAUSED, "run", job.file, "--engine", engine)


@contextmanager
def waiting(script, *args):
    command = [sys.executable, "-c", script, *args]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    # A shell starts its background jobs with Ctrl-C ignored.
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, text=True, preexec_fn=heed, **pipes) as child:
        assert child.stdout.readline(), child.stderr.read()
        yield child


@pytest.mark.slow
def test_killed_runs(tmp_path):
    assert kill_runs(tmp_path, 12, "cpu", 0).total() == 12


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_signal(done, engine, number, status, monkeypatch):
    # So that the run compiles first, which may touch the handlers.
    monkeypatch.setenv("KUNBATCH_CACHE", str(done.folder / "cache"))
    before = done.deliver(110).snapshot()
    with paused(done, engine) as child:
        child.send_signal(number)
        assert child.wait(60) == status and "Traceback" not in child.stderr.read()
    assert done.snapshot() == before and (done.state / "kunbatch-staging").exists() == (number == signal.SIGKILL)
    assert done.night(engine=engine)["computed_from"] == "2024-05-01"
    done.assert_as_if_rebuilt()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_a_wait_after_compiling(job, nvrtc, number, monkeypatch):
    monkeypatch.setenv("KUNBATCH_CACHE", str(job.folder / "cache"))
    with waiting(COMPILED, "compile", job.file, "--arch", "sm_90") as child:
        # A signal that came before the wait began would be heeded in any case.
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(0.5)
        child.send_signal(number)
        assert child.wait(60) == 128 + number


def test_two_runs_at_once(done):
    with paused(done.deliver(110)) as first:
        assert "another run holds" in done.refusal(status=3)
        assert done.night("--dry-run")["files"] == ["2024-05.parquet"]
        assert "another run holds" in done.edit(output={"state": "elsewhere"}).refusal(status=3)
        first.communicate()
    assert first.returncode == 0 and done.edit().night()["rows_computed"] == 0


def test_deleting_the_state_folder_lets_no_second_run_in(done):
    with paused(done.deliver(110)) as first:
        shutil.rmtree(done.state)
        assert "another run holds" in done.refusal(status=3)
        first.communicate()
    assert first.returncode == 4 and done.night()["rows_written"]
    done.assert_as_if_rebuilt()


@pytest.mark.parametrize("row", slow_except([5, 99], 99))
def test_input_that_changes_during_a_run_is_not_recorded(done, row):
    with paused(done.deliver(110)) as child:
        done.correct(row)
        assert "changed during the run" in child.communicate()[1]
    assert child.returncode == 3 and done.night()["restated"]
    done.assert_as_if_rebuilt()


def test_input_that_changes_while_it_is_hashed_is_not_recorded(done, monkeypatch):
    read, batches = count(), RowGroupRun.batches

    def then_correct(group_run, names):
        yield from batches(group_run, names)
        # The first reading is of the keys.
        if next(read) == 1:
            done.correct(95)

    (done.folder / "bars" / "2024-05.parquet").touch()
    monkeypatch.setattr(RowGroupRun, "batches", then_correct)
    assert "changed during the run" in done.refusal(status=3, engine="cpu")
    assert done.night()["restated"]


def test_a_file_that_arrives_during_a_run_is_for_the_next(done):
    with paused(done.deliver(110)) as child:
        done.bars(done.market.filter(pc.field("date") == day(110)), "late.parquet")
        child.communicate()
    assert child.returncode == 0 and done.night()["last_time"] == str(day(110))


@pytest.mark.parametrize("name", ["2024-05.parquet", "theirs.csv"])
def test_a_file_put_in_the_output_during_a_run_is_not_replaced(done, name):
    with paused(done.deliver(110)) as child:
        (done.out / name).write_text("someone else's")
        child.communicate()
    assert child.returncode == 2 and (done.out / name).read_text() == "someone else's"


@pytest.mark.parametrize("months", [["01"], ["05"], ["02", "03"]])
@pytest.mark.parametrize("state", ["kept", "lost"])
def test_vanished_files_erase_no_history(done, months, state):
    for month in months:
        (done.folder / "bars" / f"2024-{month}.parquet").unlink()
    if state == "lost":
        shutil.rmtree(done.state)
    for options in ([], ["--until", day(20)]):
        assert_says(done.refusal(*options, engine="cpu"), "no longer in the input", f"2024-{months[0]}")
    assert done.night("--full")["files_removed"] == [f"2024-{month}.parquet" for month in months]


def in_a_small_disk(job, script):
    """A shell script, for which `disk` is a real file system of 256 KiB. `run` runs the job and prints its status."""
    (job.folder / "disk").mkdir()
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=256k none disk"
    if not shutil.which("unshare") or subprocess.run([*unshare, mount], cwd=job.folder, capture_output=True).returncode:
        pytest.skip("needs to mount a file system in a namespace of its own")
    run = f'run() {{ {shlex.quote(sys.executable)} -m kunbatch run config.yaml --engine cpu "$@"; echo $?; }}'
    return subprocess.run([*unshare, f"{mount}; {run}; {script}"], cwd=job.folder, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("state", ["disk/state", "state"], ids=["same-disk", "mount-point"])
def test_a_full_disk(job, state):
    job.edit(output={"path": "disk/out", "state": state})
    script = "run --until 2024-03-20; cp -r disk/out before; cat /dev/zero >disk/filler; run; cp -r disk/out during"
    done = in_a_small_disk(job, f"{script}; rm disk/filler; run; cp -r disk/out out")
    assert done.stdout.split() == ["0", "4", "0"] and "Traceback" not in done.stderr
    assert "check the disk's free space" in done.stderr
    assert_same_files(job.folder / "during", job.folder / "before")
    job.assert_as_if_rebuilt()


@pytest.mark.slow
def test_an_output_that_cannot_be_written(job):
    job.edit(output={"path": "disk/out", "state": "state"})
    script = "mount -o remount,ro disk; run; mount -o remount,rw disk; run --until 2024-03-20; cp -r disk/out before"
    script += (
        "; mount -o remount,ro disk; run; cp -r disk/out during; mount -o remount,rw disk; run; cp -r disk/out out"
    )
    done = in_a_small_disk(job, script)
    assert done.stdout.split() == ["4", "0", "4", "0"] and done.stderr.count("Read-only file system") == 2
    assert_same_files(job.folder / "during", job.folder / "before")
    job.assert_as_if_rebuilt()


def test_the_host_out_of_memory(done, monkeypatch):
    def fail(*args):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(KernelExecutor, "step", fail)
        assert "lower --memory" in done.deliver(110).refusal(status=4, engine="cpu")
    assert done.night()["computed_from"] == "2024-05-01"


def test_cuda_out_of_memory(gpu, done):
    before = done.deliver(110).snapshot()
    failed = process("run", done.file, "--engine", "cuda", env=os.environ | {"CUPY_GPU_MEMORY_LIMIT": "4096"})
    assert failed.returncode == 4 and "the GPU is out of memory" in failed.stderr and done.snapshot() == before
    assert done.night(engine="cuda")["computed_from"] == "2024-05-01"
    done.assert_as_if_rebuilt()


class Publishing:
    """A run that changes the columns, replaces files, adds one and removes one. Without --full it would be refused."""

    def __init__(self, job, monkeypatch, *, mount_point):
        self.job, self.act, self.steps = job, None, 0
        job.deliver(80).night()
        job.deliver(100, pc.field("date") > day(2)).edit(factors=["ema(close, 2)"], output={"restate": "never"})
        (job.folder / "bars" / "2024-01.parquet").unlink()
        self.before = self.save("before")
        for owner, name in ((os, "replace"), (os, "unlink"), (os, "fsync"), (Path, "write_text"), (shutil, "copyfile")):
            monkeypatch.setattr(owner, name, self._counted(getattr(owner, name), mount_point and name == "replace"))
        assert self.run(lambda: None) == 0
        self.after, self.all_steps = self.save("after"), self.steps
        assert self.all_steps > 12

    def _counted(self, call, stays_on_its_disk):
        def step(*args, **options):
            if (act := self.act) and threading.current_thread() is threading.main_thread():
                self.act, self.steps = None, self.steps + 1
                try:
                    act()
                finally:
                    self.act = act
            if stays_on_its_disk and len({Path(path).parent == self.job.out for path in args}) == 2:
                raise OSError(errno.EXDEV, "Invalid cross-device link")
            return call(*args, **options)

        return step

    def save(self, name):
        # The reader's thread may remove its temporary folder in the middle of the copy.
        temporary = shutil.ignore_patterns("kunbatch-????????")
        for folder in (self.job.out, self.job.state):
            shutil.copytree(folder, self.job.folder / "saved" / name / folder.name, ignore=temporary)
        return self.job.folder / "saved" / name

    def restore(self, saved):
        for folder in (self.job.out, self.job.state):
            shutil.rmtree(folder)
            shutil.copytree(saved / folder.name, folder)

    def run(self, act):
        self.restore(self.before)
        self.act, self.steps = act, 0
        status = cli("run", self.job.file, "--engine", "cpu", "--full").exit_code
        self.act = None
        return status

    def visible(self, out):
        return {path.name: pq.ParquetFile(path).read() for path in out.glob("[!.]*")}

    def assert_finished_by_the_next_run(self):
        """Assert that the next run finishes the job. Once any file has moved, it must do so without --full."""
        has_begun = self.visible(self.job.out) != self.visible(self.before / "out")
        self.job.night(*["--full"] * (not has_begun))
        assert_same_files(self.job.out, self.after / "out")


@pytest.mark.slow
@pytest.mark.parametrize("mount_point", [False, True])
def test_a_kill_at_each_step_of_publishing(job, monkeypatch, mount_point):
    it, moments = Publishing(job, monkeypatch, mount_point=mount_point), []
    assert it.run(lambda: moments.append(it.save(str(it.steps)))) == 0
    ends = [it.visible(saved / "out") for saved in (it.before, it.after)]
    assert sum(it.visible(moment / "out") not in ends for moment in moments) >= 4
    for moment in moments:
        it.restore(moment)
        it.assert_finished_by_the_next_run()


@pytest.mark.slow
@pytest.mark.parametrize("mount_point", [False, True])
@pytest.mark.parametrize(("error", "status"), [(OSError(errno.EIO, "Input/output error"), 4), (SystemExit(143), 143)])
def test_an_error_at_each_step_of_publishing(job, monkeypatch, mount_point, error, status):
    it = Publishing(job, monkeypatch, mount_point=mount_point)
    ends, statuses = [it.visible(saved / "out") for saved in (it.before, it.after)], []
    for step in range(1, it.all_steps + 1):

        def fail(step=step):
            if it.steps == step:
                raise error

        statuses.append(it.run(fail))
        # A run that lives to clean up leaves no mix.
        assert it.visible(job.out) in ends
        it.assert_finished_by_the_next_run()
    # A staged file that cannot be deleted is no failure.
    assert set(statuses) <= {status, 0} and statuses.count(status) > 10


@pytest.mark.parametrize("victim", ["out/2024-03.parquet", "out.state/kunbatch-staging/2024-03.parquet"])
def test_a_stopped_move_is_not_finished_over_what_has_changed_since(job, monkeypatch, victim):
    it, moments = Publishing(job, monkeypatch, mount_point=False), []
    assert it.run(lambda: moments.append(it.save(str(it.steps)))) == 0
    it.restore(next(moment for moment in moments if it.visible(moment / "out") != it.visible(it.before / "out")))
    (job.folder / victim).write_text("not ours")
    if victim.startswith("out/"):
        assert "did not write" in job.refusal("--full", engine="cpu")
    else:
        job.night("--full")
        assert_same_files(job.out, it.after / "out")
