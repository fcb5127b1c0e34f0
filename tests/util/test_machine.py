"""Containers' limits, and engines that `auto` must pass over."""

import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import assert_says, cli, one_symbol, ragged_market

from kunbatch.cpu.compiler import CppCompiler
from kunbatch.pipeline import chunking
from kunbatch.runtime.polars_engine import PolarsEngine
from kunbatch.util import machine

GB = 1 << 30


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Return a function that puts this process into made-up cgroups, on a machine of 64 cores."""
    made_up = tmp_path / "cgroup"
    real_open = Path.open

    def enter(memberships, files):
        for name, text in {"self": memberships, **files}.items():
            (path := made_up / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")

    def open_made_up(path, *args, **options):
        if path == Path("/proc/self/cgroup"):
            path = made_up / "self"
        elif path.is_relative_to("/sys/fs/cgroup"):
            path = made_up / path.relative_to("/sys/fs/cgroup")
        return real_open(path, *args, **options)

    monkeypatch.setattr(Path, "open", open_made_up)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    return enter


VERSION_1 = "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n0::/"


@pytest.mark.parametrize(
    ("memberships", "files", "threads", "budget"),
    [
        ("0::/", {}, 64, 2 * GB),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, 2 * GB),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": GB}, 3, GB // 2),
        ("0::/", {"cpu.max": "1000 100000", "memory.max": 64 * GB}, 1, 2 * GB),
        ("0::/a/b", {"a/cpu.max": "20 10", "a/b/cpu.max": "80 10", "a/b/memory.max": 2 * GB}, 2, GB),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": 40, "cpu/cpu.cfs_period_us": 10}, 4, 2 * GB),
        (VERSION_1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 10}, 64, 2 * GB),
        (VERSION_1, {"memory/memory.limit_in_bytes": 2**63, "memory/docker/a/memory.limit_in_bytes": GB}, 64, GB // 2),
    ],
)
def test_defaults_follow_a_containers_limits(cgroups, memberships, files, threads, budget):
    cgroups(memberships, files)
    assert (machine.available_threads(), chunking.default_budget()) == (threads, budget)


def test_the_polars_engine_keeps_to_the_default_budget(project, monkeypatch):
    shapes, prepare = [], PolarsEngine.prepare
    monkeypatch.setattr(PolarsEngine, "prepare", lambda *args: shapes.append(args[-1]) or prepare(*args))
    project.bars(ragged_market())
    whole = project.config(factors=["ts_std(close, 9)", "rank(ema(volume, 5))"], output={"partition": "year"}).run()
    monkeypatch.setattr(chunking, "USUAL_BUDGET", 1 << 20)
    assert project.run().equals(whole)
    assert shapes[0].chunk_rows == 330 > shapes[1].chunk_rows


@pytest.fixture
def compiler(project, monkeypatch):
    """Return a function that makes CXX a shell script. The kernel cache starts empty."""

    def script(text):
        (path := project.folder / "cxx").write_text(f"#!/bin/sh\ncd {project.folder}\n{text}\n")
        path.chmod(0o755)
        monkeypatch.setenv("CXX", str(path))

    monkeypatch.setenv("KUNBATCH_CACHE", str(project.folder / "cache"))
    project.bars(one_symbol(x=[1, 2, 4]))
    project.config(factors=["rank(ema(ts_mean(rank(x), 2), 2))"])
    return script


@pytest.mark.slow
def test_compilers_count_in_the_budget(project, compiler):
    compiler('touch live.$$; ls live.* | wc -l >>counts; c++ "$@"; status=$?; rm live.$$; exit $status')
    assert project.night("--threads", 32, "--memory", "256MB")["kernels_compiled"] > 4
    assert max(map(int, (project.folder / "counts").read_text().split())) <= 2


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["env", "nice -n 1", "ccache"])
def test_a_launcher_in_cxx(project, compiler, monkeypatch, launcher):
    if not shutil.which(launcher.split()[0]):
        pytest.skip(f"needs {launcher}")
    monkeypatch.setenv("CCACHE_DIR", str(project.folder / "ccache"))
    monkeypatch.setenv("CXX", f"{launcher} c++ -g0")
    assert project.config(factors=["x * 2"]).run(engine="cpu")["= x * 2"].to_pylist() == [2, 4, 8]


def test_a_target_in_cxx_replaces_the_native_one(monkeypatch):
    monkeypatch.setenv("CXX", "c++ -march=x86-64")
    assert "native" not in CppCompiler().identity and "__AVX__" not in CppCompiler().identity


def auto(project):
    result = cli("run", project.file)
    assert result.exit_code == 0, result.stderr
    return result.stderr.splitlines()[0]


def test_auto_passes_over_a_compiler_that_cannot_build(project, compiler, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    compiler('case "$*" in *-shared*) echo "cannot find ld" >&2; exit 1;; esac; exec c++ "$@"')
    assert "cannot find ld" in project.refusal(engine="cpu", status=4)
    assert_says(auto(project), "engine: polars", "cannot find ld")


class CudaError(RuntimeError):
    pass


def pretend_gpu(monkeypatch, major, free):
    """CuPy, as far as opening the engine needs it. With no `free` memory given, another process holds the GPU."""

    def memory_info():
        if free is None:
            raise CudaError("cudaErrorDevicesUnavailable")
        return free, 80 * GB

    card = {"major": major, "minor": 0, "name": b"A card"}
    runtime = SimpleNamespace(
        getDevice=lambda: 0, getDeviceProperties=lambda _: card, memGetInfo=memory_info, CUDARuntimeError=CudaError
    )
    cuda = SimpleNamespace(
        runtime=runtime,
        memory=SimpleNamespace(OutOfMemoryError=MemoryError),
        driver=SimpleNamespace(CUDADriverError=CudaError),
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr("kunbatch.util.process.preload_cuda_driver", lambda: None)


@pytest.mark.parametrize(
    ("major", "free", "said"), [(6, GB, "older than sm_70"), (9, None, "busy"), (9, 50 << 20, "is full: 50MB is free")]
)
def test_auto_passes_over_a_gpu_that_cannot_do_the_job(project, nvrtc, monkeypatch, major, free, said):
    pretend_gpu(monkeypatch, major, free)
    project.bars(one_symbol(x=[1]))
    assert_says(auto(project.config(factors=["x"])), "engine: cpu", said)


@pytest.mark.parametrize(("major", "free", "status"), [(6, GB, 2), (9, None, 4)])
def test_a_named_gpu_never_falls_back_and_a_busy_one_is_worth_a_retry(project, nvrtc, monkeypatch, major, free, status):
    pretend_gpu(monkeypatch, major, free)
    project.bars(one_symbol(x=[1]))
    assert "GPU" in project.config(factors=["x"]).refusal(engine="cuda", status=status)
