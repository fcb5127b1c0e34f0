"""`kunbatch compile`: compiles a config's kernels before a run. It requires no data and no GPU."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path

from kunbatch.errors import EngineUnavailableError, UserError
from kunbatch.runtime.kernel_cache import Binary, Compiler


def compiler_for(arch: str | None) -> Compiler:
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


def emit(binaries: Sequence[Binary], compiler: Compiler, folder: Path) -> None:
    """Write each kernel's source and binary to the folder, with the headers, so that the sources compile there."""
    if folder.is_file():
        raise UserError(f"--emit {folder} is a file", hint="name a folder")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in compiler.headers.items():
        (folder / name).write_text(text, encoding="utf-8")
    source_suffix, binary_suffix = compiler.suffixes
    for number, binary in enumerate(binaries, 1):
        (folder / f"kernel_{number}{source_suffix}").write_text(binary.source, encoding="utf-8")
        shutil.copyfile(binary.path, folder / f"kernel_{number}{binary_suffix}")
