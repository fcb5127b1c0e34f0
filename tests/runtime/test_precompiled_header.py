"""The precompiled <immintrin.h> saves time, and can never fail a build or change a kernel."""

import os
import platform
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from kunbatch.cpu.compiler import BuildError, CppCompiler
from kunbatch.cpu.precompiled import MAX_FILES
from kunbatch.runtime.kernel_cache import build

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 kernels include a system header")


def kernel(number=1):
    return f'using scalar = float;\n#include "cell.h"\nreal f(real x) {{ return root(x) + {number}; }}\n'


class Toolchain:
    """Sets CXX to a script that logs each call and then runs a real compiler, with an empty kernel cache."""

    def __init__(self, folder, monkeypatch):
        self.script = folder / "cxx"
        self.log = folder / "calls"
        self.folder = folder / "kernel cache" / "precompiled"
        monkeypatch.setenv("KUNBATCH_CACHE", str(self.folder.parent))
        monkeypatch.setenv("CCACHE_DIR", str(folder / "ccache"))
        monkeypatch.setenv("CXX", f"{self.script} -march=haswell")
        self.use("c++")

    def use(self, program, refuse="no-such-flag"):
        for word in program.split():
            if not shutil.which(word):
                pytest.skip(f"needs {word}")
        lines = ["#!/bin/sh", f'echo "$*" >>{self.log}', f'case "$*" in *{refuse}*) exit 1;; esac', f'{program} "$@"']
        self.script.write_text("\n".join(lines))
        self.script.chmod(0o755)

    def calls(self, flag):
        return sum(flag in line.split() for line in self.log.read_text().splitlines())

    def uses(self):
        """Count the kernel builds that were given the header."""
        return sum({"-include", "-shared"} <= set(line.split()) for line in self.log.read_text().splitlines())

    def files(self):
        return sorted(self.folder.glob("*"))


@pytest.fixture
def toolchain(tmp_path, monkeypatch):
    yield (toolchain := Toolchain(tmp_path, monkeypatch))
    shutil.rmtree(toolchain.folder, ignore_errors=True)


@pytest.mark.slow
@pytest.mark.parametrize("program", ["g++", "clang++", "ccache g++"])
def test_the_header_is_used_and_changes_no_byte_of_a_kernel(toolchain, program):
    toolchain.use(program)
    with_header = CppCompiler().compile(kernel())
    assert toolchain.uses() == toolchain.calls("-shared") == len(toolchain.files()) == 1

    toolchain.use(program, refuse="c++-header")
    shutil.rmtree(toolchain.folder)
    assert CppCompiler().compile(kernel()) == with_header
    assert toolchain.uses() == 1 and not toolchain.files()


def test_the_header_is_built_once_and_not_for_cached_kernels(toolchain):
    sources = [kernel(number) for number in range(4)]
    build(CppCompiler(), sources[:3], 3)
    build(CppCompiler(), sources, 3)
    assert (toolchain.calls("c++-header"), toolchain.uses()) == (1, 4)

    shutil.rmtree(toolchain.folder)
    assert all(binary.cached for binary in build(CppCompiler(), sources, 3))
    assert not toolchain.folder.exists()


@pytest.mark.slow
def test_runs_that_build_it_at_once_leave_one_file(toolchain):
    # Two compilers share nothing but the cache folder, just as two processes do.
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: CppCompiler().compile(kernel()), range(2))
    assert first == second and len(toolchain.files()) <= 1


@pytest.mark.slow
def test_a_damaged_or_deleted_header_is_built_again(toolchain):
    compiler = CppCompiler()
    expected = compiler.compile(kernel())
    damages = [
        lambda path: os.truncate(path, path.stat().st_size // 2),
        lambda path: path.write_bytes(path.read_bytes().replace(b"sqrt_ps", b"sqrt_pd")[:-1] + b"?"),
        lambda path: shutil.rmtree(path.parent),
    ]
    for builds, damage in enumerate(damages, 2):
        (path,) = toolchain.files()
        damage(path)
        assert compiler.compile(kernel()) == expected
        assert toolchain.calls("c++-header") == toolchain.calls("-shared") == builds


@pytest.mark.slow
def test_a_header_that_the_compiler_refuses_is_dropped(toolchain):
    toolchain.use("c++", refuse="-include*-shared")
    compiler = CppCompiler()
    assert compiler.compile(kernel()) == compiler.compile(kernel())
    assert toolchain.uses() == 1 and not toolchain.files()


@pytest.mark.slow
def test_a_wrong_kernel_is_reported_and_other_compilers_headers_are_pruned(toolchain):
    toolchain.folder.mkdir(parents=True)
    for age in range(MAX_FILES + 1):
        (old := toolchain.folder / f"old{age}.h.gch").touch()
        os.utime(old, (0, 1000 - age))
    with pytest.raises(BuildError, match="misspelt"):
        CppCompiler().compile(kernel("misspelt"))
    new, *others = toolchain.files()
    assert new.stat().st_size and [path.name for path in others] == [f"old{age}.h.gch" for age in range(MAX_FILES - 1)]


@pytest.mark.slow
def test_a_folder_that_cannot_be_written_costs_only_time(toolchain):
    toolchain.folder.parent.mkdir()
    toolchain.folder.touch()
    assert CppCompiler().compile(kernel())[0] and toolchain.uses() == 0


def test_no_header_is_built_for_kernels_without_intrinsics(toolchain, monkeypatch):
    CppCompiler().compile('using scalar = float;\n#include "base.h"\n')
    monkeypatch.setenv("CXX", f"{toolchain.script} -march=x86-64")
    CppCompiler().compile(kernel())
    assert toolchain.calls("-shared") == 2 and not toolchain.folder.exists()
