"""The JSON Schema accepts and refuses the same configs as the config reader."""

import json
import re

import pytest
import yaml
from helpers import CONFIGS, ROOT, cli

from kunbatch.config import Overrides
from kunbatch.errors import UserError
from kunbatch.pipeline.program import load_program

jsonschema = pytest.importorskip("jsonschema")
PAGES = "".join(path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])


class EditorsLoader(yaml.SafeLoader):
    """Editors leave a date as text."""


EditorsLoader.add_constructor("tag:yaml.org,2002:timestamp", yaml.SafeLoader.construct_scalar)


@pytest.fixture(scope="module")
def schema_errors():
    schema = json.loads(cli("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return lambda text: list(jsonschema.Draft7Validator(schema).iter_errors(yaml.load(text, EditorsLoader)))


def test_every_example_fits(schema_errors):
    examples = [*(path.read_text() for path in CONFIGS), *re.findall(r"```yaml\n(.*?)```", PAGES, re.DOTALL)]
    assert len(examples) > 20 and [error for example in examples for error in schema_errors(example)] == []


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("input: [a, b]\njoins:\nchecks:\nlet:", True),
        ("input: {stamp: end, session: ['9:30-11:30', 21:00-24:00], resample: 30s, timezone: UTC}", True),
        ("joins: [a, {path: [b, c], asof: true, lag: 0, max_age: 2w, columns: [x]}, {path: d, columns: {x: y}}]", True),
        ("output: {start: 2024-01-01, restate: 5d, mask: 3, keep: close}\ncoverage: 0.5\nparams: {n: 2}", True),
        ("inptu: bars", False),
        ("input: {sesion: 09:30-16:00}", False),
        ("input: {session: 09:30-16:00}", False),
        ("input: {stamp: end, session: 09:30-24:30}", False),
        ("input: {stamp: middle}", False),
        ("input: {timezone: {stored: UTC}}", False),
        ("joins: [{asof: true}]", False),
        ("joins: [{path: a, lag: 1d}]", False),
        ("joins: [{path: a, asof: true, lag: 1 month}]", False),
        ("output: {start: soon}", False),
        ("output: {mask: -1}", False),
        ("output: {restate: 5}", False),
        ("coverage: 0", False),
        ("checks: {max_missing: 2}", False),
        ("let: {x: {formula: close, post: none}}", False),
        ("labels: {x: {for: {d: 1}}}", False),
        ("params: {n: {formula: 1}}", False),
    ],
)
def test_the_schema_and_the_reader_agree(project, schema_errors, text, is_valid):
    project.file.write_text(text := f"factors: {{f: close}}\n{text}")
    assert bool(schema_errors(text)) != is_valid
    if is_valid:
        load_program(project.file, Overrides())
    else:
        with pytest.raises(UserError):
            load_program(project.file, Overrides())
