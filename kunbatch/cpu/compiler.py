"""Compiles kernels to shared libraries with the system's C++ compiler, which is $CXX or else `c++`."""

from __future__ import annotations

import os
import platform
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path

from kunbatch.cpu.precompiled import PrecompiledHeader, include_flags
from kunbatch.errors import EngineUnavailableError, MachineError
from kunbatch.runtime.kernel_cache import read_headers

INSTALL_HINT = "install g++ or clang++, or name one in CXX"
_OPTIONS = (
    "-std=c++17",
    "-O2",
    "-fPIC",
    # Without this flag, the compiler fuses a * b + c whenever the product and the sum are in the same kernel. A
    # factor's last digit would then depend on which other factors were selected.
    "-ffp-contract=off",
    "-fno-math-errno",
    "-Wno-psabi",
)
_TARGET_FLAGS = ("-march=", "-mcpu=")
_NATIVE = "-march=native" if platform.machine().lower() in ("x86_64", "amd64") else "-mcpu=native"
# The exit statuses of a compiler that was stopped along with the run, as by Ctrl-C.
_INTERRUPTED = (-signal.SIGINT, -signal.SIGTERM)


class BuildError(MachineError):
    """The compiler started, but could not build a kernel."""


class CppCompiler:
    """The system's C++ compiler, with the flags that keep arithmetic exact."""

    suffixes = (".cpp", ".so")

    def __init__(self) -> None:
        self.headers = read_headers(Path(__file__).parent / "include")
        try:
            # A launcher such as ccache may come first, so no flag can be inserted between these words.
            words = shlex.split(os.environ.get("CXX", "").strip() or "c++")
            self.program = " ".join([words[0], *takewhile(lambda word: not word.startswith("-"), words[1:])])
            # The user's flags may choose the target. kunbatch's flags come later, so the user's flags cannot undo the
            # exact arithmetic.
            target = [] if any(word.startswith(_TARGET_FLAGS) for word in words) else [_NATIVE]
            self._command = [*words, *target, "-fno-fast-math", *_OPTIONS]
            probe = self._run("-dM", "-E", "-x", "c++", os.devnull)
        except (OSError, ValueError) as error:
            raise EngineUnavailableError(f"no C++ compiler: {error}", hint=INSTALL_HINT) from None
        if probe.returncode:
            message = f"{self.program} cannot compile C++17: {probe.stderr.strip()[:300]}"
            raise EngineUnavailableError(message, hint=INSTALL_HINT)
        # The predefined macros include the version, and the features that "native" stands for on this machine.
        self.identity = "\n".join([*self._command, *sorted(probe.stdout.splitlines())])
        self._macros = set(re.findall(r"^#define (\w+)", probe.stdout, re.MULTILINE))
        self._precompiled = PrecompiledHeader(self._command, self.identity)

    def compile(self, source: str) -> tuple[bytes, dict[str, int]]:
        """Return the kernel as a shared library, and an empty report of its resources."""
        with tempfile.TemporaryDirectory(prefix="kunbatch-") as name:
            folder = Path(name)
            for file, text in {**self.headers, "kernel.cpp": source}.items():
                (folder / file).write_text(text, encoding="utf-8")
            arguments = ["-shared", str(folder / "kernel.cpp"), "-o", str(folder / "kernel.so")]
            result = self._run_precompiled(*arguments) if self._uses_intrinsics(source) else self._run(*arguments)
            if result.returncode:
                hint = "try another compiler in CXX, or --engine polars"
                raise BuildError(f"{self.program} failed:\n{result.stderr.strip()[:3000]}", hint=hint)
            return (folder / "kernel.so").read_bytes(), {}

    def _uses_intrinsics(self, source: str) -> bool:
        """Return whether the kernel includes <immintrin.h>. A wrong answer would only slow the compilation."""
        if "__AVX512F__" in self._macros:
            return True
        return {"__AVX2__", "__FMA__"} <= self._macros and "lanes.h" in _included_headers(source, self.headers)

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([*self._command, *arguments], capture_output=True, text=True)

    def _run_precompiled(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run the compiler with the precompiled header. If that fails, run it again without the header."""
        header = self._precompiled.get()
        if header is None:
            return self._run(*arguments)
        result = self._run(*include_flags(header), *arguments)
        if result.returncode == 0 or result.returncode in _INTERRUPTED:
            return result
        result = self._run(*arguments)
        if result.returncode == 0:
            # The precompiled header caused the failure. For example, a patched compiler may refuse the header even
            # though it reports the same version.
            self._precompiled.discard(header)
        return result


def _included_headers(source: str, headers: Mapping[str, str]) -> set[str]:
    """Return the names of kunbatch's headers that the source includes, directly or through other headers."""
    included: set[str] = set()
    texts = [source]
    while texts:
        names = set(re.findall(r'^#include "(.+)"', texts.pop(), re.MULTILINE)) - included
        included |= names
        texts += [headers[name] for name in names if name in headers]
    return included
