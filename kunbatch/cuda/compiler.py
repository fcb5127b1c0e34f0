"""Compiles kernels for the GPU with NVRTC, which works on a machine without a GPU.

CuPy's own compiler interface is not used: it turns flush-to-zero on, and leaves included files out of its cache key.
"""

from __future__ import annotations

import re
import signal
from pathlib import Path
from typing import Any

from kunbatch.cuda import INSTALL_HINT
from kunbatch.errors import EngineUnavailableError, MachineError, listing
from kunbatch.runtime.kernel_cache import read_headers

_OPTIONS = (
    "--std=c++17",
    # Without this option, some releases of NVRTC mistake a generic lambda for host code.
    "--device-as-default-execution-space",
    # Without this option, NVRTC fuses a * b + c only when the product and the sum are in the same kernel. A factor's
    # last digit would then depend on which other factors were selected.
    "--fmad=false",
    "--ftz=false",
    "--prec-div=true",
    "--prec-sqrt=true",
    "--ptxas-options=--verbose",
)


class NvrtcCompiler:
    """NVRTC, set up for one GPU architecture and with the options that keep arithmetic exact."""

    suffixes = (".cu", ".cubin")

    def __init__(self, arch: str) -> None:
        try:
            from cuda.bindings import nvrtc

            self._nvrtc = nvrtc
            version = self._call("Version")
        except (ImportError, RuntimeError) as error:
            raise EngineUnavailableError(f"NVRTC cannot be loaded: {_first_line(error)}", hint=INSTALL_HINT) from None
        known = [f"sm_{number}" for number in self._call("GetSupportedArchs")[0]]
        if arch not in known:
            message = f"NVRTC {version[0]}.{version[1]} cannot compile for {arch!r}"
            hint = f"it knows {listing(known)}; for a V100, install the extra `cuda12` in place of `cuda13`"
            raise EngineUnavailableError(message, hint=hint)
        self._options = [option.encode() for option in (f"--gpu-architecture={arch}", *_OPTIONS)]
        self.headers = read_headers(Path(__file__).parent / "include")
        self.identity = repr((version, self._options))

    def _call(self, function: str, *args: object) -> list[Any]:
        """Call an NVRTC function and return its results, or raise MachineError if its status is not success."""
        status, *results = getattr(self._nvrtc, f"nvrtc{function}")(*args)
        if status:
            raise MachineError(f"NVRTC failed in {function}: {status.name}")
        return list(results)

    def _read(self, what: str, program: object) -> bytes:
        """Return one of a program's outputs, such as its log."""
        buffer = bytearray(self._call(f"Get{what}Size", program)[0])
        self._call(f"Get{what}", program, buffer)
        return bytes(buffer)

    def compile(self, source: str) -> tuple[bytes, dict[str, int]]:
        """Return the kernel as a cubin, and the registers and spilled bytes that it uses."""
        names = [name.encode() for name in self.headers]
        texts = [text.encode() for text in self.headers.values()]
        (program,) = self._call("CreateProgram", source.encode(), b"kernel.cu", len(names), texts, names)
        try:
            (status,) = self._nvrtc.nvrtcCompileProgram(program, len(self._options), self._options)
            _let_signals_interrupt()
            log = self._read("ProgramLog", program).decode(errors="replace")
            if status:
                raise MachineError(f"NVRTC failed with {status.name}:\n{log[:3000]}")
            return self._read("CUBIN", program), _parse_resources(log)
        finally:
            self._call("DestroyProgram", program)


def _let_signals_interrupt() -> None:
    """Make SIGINT and SIGTERM interrupt system calls again.

    In their first compile, NVRTC 12.9 and 13.0 swap these signals' handlers, and restore them with SA_RESTART. Python
    would then notice a signal only when its current wait had ended, which may take a long time if an object store does
    not answer.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.siginterrupt(number, True)


def _parse_resources(log: str) -> dict[str, int]:
    registers = re.findall(r"Used (\d+) registers", log)
    spills = re.findall(r"(\d+) bytes spill stores", log)
    return {"registers": int(registers[0]), "spilled_bytes": sum(map(int, spills))} if registers else {}


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
