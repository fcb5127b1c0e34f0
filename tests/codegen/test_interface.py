"""Python and the kernels agree on the kernel argument and the shared constants, because one declaration makes both."""

import ctypes
import re
import subprocess

import pytest
from helpers import ROOT, cli

from kunbatch.codegen import interface
from kunbatch.codegen.interface import CHUNK_DTYPE, CHUNK_FIELDS, CONSTANTS, LOOK_BACK_DTYPE, pack_argument
from kunbatch.cpu.compiler import BuildError, CppCompiler
from kunbatch.cuda.compiler import NvrtcCompiler
from kunbatch.runtime.kernel_cache import build

PRELUDE = 'using scalar = float;\n#include "base.h"\n'


def test_a_kernel_reads_each_field_as_python_wrote_it():
    fields = {
        field.name: -number if field.cpp_type == "int" else (1 << 40) + number
        for number, field in enumerate(CHUNK_FIELDS, 1)
    }
    copies = "".join(f"*out++ = (long long)chunk->{name};" for name in fields)
    source = f'{PRELUDE}extern "C" void echo(const Chunk* chunk, long long* out) {{ {copies} }}'
    (binary,) = build(CppCompiler(), [source], 1)
    seen = (ctypes.c_longlong * len(fields))()
    ctypes.CDLL(str(binary.path)).echo(pack_argument(dict(reversed(fields.items()))).tobytes(), seen)
    assert list(seen) == list(fields.values())


def test_the_gpu_has_the_same_sizes_and_constants(nvrtc):
    checks = [f"{name} == {value!r}" for name, value in CONSTANTS.items()]
    for struct, dtype in {"Chunk": CHUNK_DTYPE, "LookBackBuffer": LOOK_BACK_DTYPE}.items():
        checks += [f"sizeof({struct}::{name}) == {dtype[name].itemsize}" for name in dtype.names]
    source = PRELUDE + "".join(f"static_assert({check});\n" for check in checks) + "JOBS_KERNEL(, )"
    assert NvrtcCompiler("sm_90").compile(source)[0].startswith(b"\x7fELF")


def test_a_field_that_is_left_out_is_zero_and_an_unknown_field_is_an_error():
    argument = pack_argument({"rows": 3})
    assert argument["rows"] == 3 and sum(argument.item()) == 3
    with pytest.raises(KeyError, match="no field frist_task"):
        pack_argument({"rows": 3, "frist_task": 1})


def test_a_struct_of_another_size_does_not_compile(monkeypatch):
    monkeypatch.setattr(interface, "CHUNK_FIELDS", CHUNK_FIELDS[1:])
    with pytest.raises(BuildError, match="Python lays out Chunk differently"):
        CppCompiler().compile(PRELUDE)


@pytest.mark.parametrize(
    ("name", "factor"),
    [
        ("CROSS_SECTION_ARRAYS", "zscore(x)"),
        ("WAVELET_ARRAYS", "ts_rank(x, 5000)"),
        ("SUMMARY_FIELDS", "ts_std(x, 999)"),
    ],
)
def test_a_kernel_does_not_compile_if_python_would_allocate_too_little(project, monkeypatch, name, factor):
    monkeypatch.setitem(CONSTANTS, name, 9)
    result = cli("compile", project.config(factors=[factor], precision="float64").file, "--arch", "cpu")
    assert result.exit_code == 4 and re.search("static.assert", result.stderr)


def test_the_headers_use_every_constant_and_define_none_of_them():
    text = "\n".join(path.read_text() for path in (ROOT / "kunbatch").glob("*/include/*.h"))
    code = re.sub("//.*", "", text)
    assert [name for name in CONSTANTS if not re.search(rf"\b{name}\b", code)] == []
    assert [name for name in CONSTANTS if re.search(rf"\b{name} =[^=]", code)] == []


def test_an_emitted_folder_builds_on_its_own(project, tmp_path):
    folder = tmp_path / "emitted"
    assert cli("compile", project.config(factors=["x * 2"]).file, "--arch", "cpu", "--emit", folder).exit_code == 0
    sources = sorted(folder.glob("*.cpp"))
    result = subprocess.run(["c++", "-std=c++17", "-fsyntax-only", *sources], capture_output=True, text=True)
    assert len(sources) == 3 and result.returncode == 0, result.stderr
