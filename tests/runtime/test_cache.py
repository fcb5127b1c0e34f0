"""The kernel cache: what is compiled again, and what is reused."""

import shutil

import pytest
from helpers import cli, one_symbol, process, slow_case, use_empty_kernel_cache

from kunbatch.cpu.compiler import CppCompiler
from kunbatch.runtime.executor import build_plan


@pytest.fixture(autouse=True)
def cache(project, monkeypatch):
    use_empty_kernel_cache(project.folder / "cache", monkeypatch)
    project.bars(one_symbol(x=[1, 2, 4]))
    project.config(params={"n": 2}, factors={"f": "x * n"})
    return project.folder / "cache"


def test_a_second_run_compiles_nothing_even_on_other_data_and_names(project, engine):
    # One kernel computes the factor, one updates the look-back buffers, and one marks missing values.
    assert project.summary(engine=engine)["kernels_compiled"] == 3
    project.bars(one_symbol(y=range(500)))
    assert project.config(factors={"g": "y * 2"}).summary("--full", engine=engine)["kernels_compiled"] == 0


@pytest.mark.slow
def test_another_constant_is_another_kernel(project, engine):
    project.run(engine=engine)
    assert project.run("--set", "n=0.5", engine=engine)["f"].to_pylist() == [0.5, 1, 2]


def test_compile_fills_the_cache_for_run(project, engine):
    assert cli("compile", project.file, *(["--arch", "cpu"] if engine == "cpu" else [])).exit_code == 0
    assert project.summary(engine=engine)["kernels_compiled"] == 0


@pytest.mark.parametrize("damaged", ["binary", slow_case("record")])
def test_a_damaged_entry_is_rebuilt(project, engine, cache, damaged):
    # In a process of its own, so that the file is not cut short while it is loaded here.
    assert process("compile", project.file, *(["--arch", "cpu"] if engine == "cpu" else [])).returncode == 0
    path = min(path for path in cache.iterdir() if (path.suffix == ".json") == (damaged == "record"))
    path.write_bytes(path.read_bytes()[:40])
    assert project.summary(engine=engine)["kernels_compiled"] == 1
    assert project.run(engine=engine)["f"].to_pylist() == [2, 4, 8]


@pytest.mark.slow
def test_headers_and_compiler_are_part_of_the_key(project):
    plan, compiler = project.program().plan, CppCompiler()
    paths = [build_plan(plan, compiler, 1)[0].path]
    compiler.headers["window.h"] += "\n"
    paths.append(build_plan(plan, compiler, 1)[0].path)
    compiler.identity += "a later version"
    paths.append(build_plan(plan, compiler, 1)[0].path)
    assert len(set(paths)) == 3


def test_a_cache_that_cannot_be_written_is_a_machine_error(project, cache):
    shutil.rmtree(cache)
    cache.touch()
    assert "KUNBATCH_CACHE" in project.refusal(engine="cpu", status=4)
