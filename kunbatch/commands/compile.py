"""`kunbatch compile`: compiles a config's kernels before a run. It requires no data and no GPU."""

from __future__ import annotations

import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kunbatch.errors import EngineUnavailableError, UserError
from kunbatch.pipeline.chunking import compilers_at_once
from kunbatch.pipeline.options import Reporter, compile_progress
from kunbatch.plan import Plan
from kunbatch.runtime.executor import build_plan
from kunbatch.runtime.kernel_cache import Binary, Compiler
from kunbatch.util.machine import available_threads


@dataclass(frozen=True)
class Compilation:
    """A plan's binaries, the compiler that they are from, and the time that it took to compile or find them."""

    compiler: Compiler
    binaries: Sequence[Binary]
    seconds: float


def compile_plan(plan: Plan, arch: str | None, threads: int | None, reporter: Reporter) -> Compilation:
    """Compile those of a plan's kernels that are not in the cache."""
    compiler = _compiler_for(arch)
    started = time.perf_counter()
    at_once = compilers_at_once(threads or available_threads(), None)
    binaries = build_plan(plan, compiler, at_once, partial(compile_progress, reporter))
    return Compilation(compiler, binaries, time.perf_counter() - started)


def _compiler_for(arch: str | None) -> Compiler:
    """Return the compiler for `arch`: a GPU architecture such as sm_90, `cpu`, or None for this machine's GPU."""
    if arch == "cpu":
        from kunbatch.cpu.compiler import CppCompiler

        return CppCompiler()
    from kunbatch.cuda.compiler import NvrtcCompiler
    from kunbatch.cuda.engine import CudaEngine

    if arch:
        return NvrtcCompiler(arch)
    try:
        return CudaEngine(threads=1, compilers=1).compiler
    except EngineUnavailableError as error:
        message = f"cannot detect the GPU architecture: {error.message}"
        raise UserError(message, hint="name the architecture, as in --arch sm_90, or use --arch cpu") from None


def emit_kernels(compilation: Compilation, folder: Path) -> None:
    """Write each kernel's source and binary to the folder, with the headers, so that the sources compile there."""
    if folder.is_file():
        raise UserError(f"--emit {folder} is a file", hint="name a folder")
    folder.mkdir(parents=True, exist_ok=True)
    compiler = compilation.compiler
    for name, text in compiler.headers.items():
        (folder / name).write_text(text, encoding="utf-8")
    source_suffix, binary_suffix = compiler.suffixes
    for number, binary in enumerate(compilation.binaries, 1):
        (folder / f"kernel_{number}{source_suffix}").write_text(binary.source, encoding="utf-8")
        shutil.copyfile(binary.path, folder / f"kernel_{number}{binary_suffix}")
