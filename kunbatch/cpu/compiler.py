"""The system's C++ compiler: $CXX, or else `c++`."""

from __future__ import annotations

import os
import platform
import shlex
import subprocess
import tempfile
from itertools import takewhile
from pathlib import Path

from kunbatch.errors import EngineUnavailableError, MachineError
from kunbatch.runtime.kernel_cache import read_headers

_OPTIONS = (
    "-std=c++17",
    "-O2",
    "-fPIC",
    # Left on, a * b + c is fused wherever both land in one kernel, and a factor's last digit would depend on which
    # other factors were selected.
    "-ffp-contract=off",
    "-fno-math-errno",
    "-Wno-psabi",
)
_TARGET_FLAGS = ("-march=", "-mcpu=")
_NATIVE = "-march=native" if platform.machine().lower() in ("x86_64", "amd64") else "-mcpu=native"


class BuildError(MachineError):
    """The compiler ran, and failed."""


class CppCompiler:
    suffixes = (".cpp", ".so")

    def __init__(self) -> None:
        self.headers = read_headers(Path(__file__).parent / "include")
        hint = "install g++ or clang++, or name one in CXX"
        try:
            # A launcher such as ccache may come first, so nothing can go between these words.
            words = shlex.split(os.environ.get("CXX", "").strip() or "c++")
            self.program = " ".join([words[0], *takewhile(lambda word: not word.startswith("-"), words[1:])])
            # The user's own flags may choose the target, but not undo the exact arithmetic.
            target = [] if any(word.startswith(_TARGET_FLAGS) for word in words) else [_NATIVE]
            self._command = [*words, *target, "-fno-fast-math", *_OPTIONS]
            probe = subprocess.run(
                [*self._command, "-dM", "-E", "-x", "c++", os.devnull], capture_output=True, text=True
            )
        except (OSError, ValueError) as error:
            raise EngineUnavailableError(f"no C++ compiler: {error}", hint=hint) from None
        if probe.returncode:
            raise EngineUnavailableError(
                f"{self.program} cannot compile C++17: {probe.stderr.strip()[:300]}", hint=hint
            )
        # The predefined macros hold the version, and the features that "native" stands for on this machine.
        self.identity = "\n".join([*self._command, *sorted(probe.stdout.splitlines())])

    def compile(self, source: str) -> tuple[bytes, dict[str, int]]:
        with tempfile.TemporaryDirectory(prefix="kunbatch-") as name:
            folder = Path(name)
            for file, text in {**self.headers, "kernel.cpp": source}.items():
                (folder / file).write_text(text, encoding="utf-8")
            command = [*self._command, "-shared", str(folder / "kernel.cpp"), "-o", str(folder / "kernel.so")]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                hint = "try another compiler in CXX, or --engine polars"
                raise BuildError(f"{self.program} failed:\n{done.stderr.strip()[:3000]}", hint=hint)
            return (folder / "kernel.so").read_bytes(), {}
