"""Fuzz the config reader or the formula reader with libFuzzer: `python tests/support/fuzz.py config 600`.

It needs `atheris`. Any error but a user's, an input that takes ten seconds, or 2 GB of memory ends it with that input.
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["kunbatch", "yaml", "lark"], enable_loader_override=False):
    from kunbatch import ops
    from kunbatch.codegen.render import render
    from kunbatch.config import SYNTAXES, Overrides, libraries, read_library
    from kunbatch.config.schema import json_schema
    from kunbatch.errors import UserError
    from kunbatch.pipeline.program import load_program

ROOT = Path(__file__).resolve().parents[2]
SIGNS = ["&a ", "*a", "<<", ">>", "**", "${X}", "{d}", "s3://a:b@c/", "1e999", "1000000", "5d", "00:00-24:00", "by="]


def read(text):
    Path("config.yaml").write_bytes(text)
    try:
        program = load_program(Path("config.yaml"), Overrides())
        assert all(render(program.plan, kernel) for kernel in program.plan.kernels)
        # Working out a path opens nothing.
        program.config.input_paths(), program.config.state_path(), *map(program.config.paths, program.config.joins)
    except UserError as error:
        assert str(error).startswith("error: ")


def read_formula(data):
    formula = data[1:].replace(b"\n", b" ").replace(b"'", b"''")
    syntax, role = (
        SYNTAXES[sum(data[:1]) % len(SYNTAXES)].encode(),
        [b"factors", b"labels"][sum(data[:1]) // len(SYNTAXES) % 2],
    )
    read(b"syntax: %b\n%b:\n  f: '%b'\n" % (syntax, role, formula))


def examples(reader):
    if reader == "formula":
        definitions = [definition for path in libraries().values() for definition in read_library(path).definitions]
        calls = [f"\0{name}(x, {rest})" for name in ops.OPERATORS for rest in ("", "5", "y, 5")]
        return calls + [chr(SYNTAXES.index(definition.syntax)) + definition.formula.value for definition in definitions]
    pages = (path.read_text() for path in ROOT.glob("docs/*.md"))
    blocks = [block for page in pages for block in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)]
    # A whole library would take most of each try.
    return [
        re.sub(r"include:.*", "", text) for text in (*blocks, *(e.read_text() for e in ROOT.glob("configs/*.yaml")))
    ]


def main(reader, seconds):
    os.chdir(tempfile.mkdtemp(prefix="kunbatch-fuzz-"))
    Path("corpus").mkdir()
    for number, example in enumerate(examples(reader)):
        Path("corpus", str(number)).write_text(example)
    words = {*SIGNS, *ops.OPERATORS, *ops.STEPS, *re.findall(r"'(\w+)'", str(json_schema()))}
    Path("words").write_text("".join(f'"{word}"\n' for word in words))
    options = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=2048", "-dict=words", "-max_len=2000"]
    atheris.Setup([sys.argv[0], *options, "corpus"], {"config": read, "formula": read_formula}[reader])
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
