"""Reading YAML: encodings, duplicate keys, and the positions that errors point to."""

import codecs

import pytest
from helpers import assert_says, one_symbol
from hypothesis import given, settings
from hypothesis import strategies as st

from kunbatch.config import Overrides
from kunbatch.errors import UserError
from kunbatch.pipeline.program import load_program

PATHS = "input: bars\noutput: out\n"
CLEAN = PATHS + "# 动量, à la carte\nfactors:\n  动量: delta(close, 1)\n  on: close * 1e-12\n"


@pytest.fixture(autouse=True)
def bars(project):
    project.bars(one_symbol(close=[1, 2, 4]))


def refusal(project, text):
    project.file.write_text(text, encoding="utf-8")
    return project.refusal()


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.rstrip().encode(),
        f"---\n{CLEAN}...\n".encode(),
        CLEAN.replace("\n", "  \n").encode(),
        CLEAN.replace("close, 1", "close,\u00a01").encode(),
    ],
    ids=["bom", "utf-16", "crlf", "no last newline", "markers", "trailing blanks", "no-break space"],
)
def test_a_config_means_the_same_however_it_was_saved(project, saved):
    project.file.write_text(CLEAN, encoding="utf-8")
    clean = project.run()
    assert clean.column_names == ["date", "symbol", "动量", "on"]
    project.file.write_bytes(saved)
    assert project.run().equals(clean)


def test_another_encoding_is_named_as_the_cause(project):
    project.file.write_bytes(CLEAN.encode("gbk"))
    assert "config.yaml:3: not UTF-8" in project.refusal()


def test_an_error_gives_file_line_caret_and_hint(project):
    assert refusal(project, PATHS + "factors:\n  mom: close / delay(clsoe, 20) - 1\n").splitlines() == [
        "error: config.yaml:4:22: in factor 'mom': unknown name 'clsoe': no definition or input column has it",
        "    mom: close / delay(clsoe, 20) - 1",
        "                       ^^^^^",
        "hint: did you mean 'close'?",
    ]


@pytest.mark.parametrize(
    ("formula", "position"),
    [('"1 + clsoe"', "4:11"), ("'1 + clsoe'", "4:11"), (">-\n    1 +\n    clsoe", "6:5"), ("1 +\n     clsoe", "5:6")],
)
def test_the_caret_follows_quotes_and_folded_lines(project, formula, position):
    assert f"config.yaml:{position}:" in refusal(project, PATHS + f"factors:\n  f: {formula}\n")


def test_errors_are_gathered_in_the_order_of_the_file(project):
    text = PATHS + "precison: float64\nfactors:\n  a: ts_mean(close, 0)\n  b: clsoe\n  c: (1\ncoverage: 2\n"
    errors = [line.split(":")[2] for line in refusal(project, text).splitlines() if line.startswith("error")]
    assert errors == ["3", "5", "6", "7", "8"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("factors:\n  f: close > 1 ? 1 : 0\n", ["config.yaml:4", "bad YAML", "quotes"]),
        ("factors:\n  f: close\n  g:\u00a0close\n", ["config.yaml:5", "no-break space"]),
        ("factors:\n  f: close\n```\n", ["Markdown"]),
        ("coverage:\u00a01\nfactors:\n  f: close\n", ["no-break space"]),
        ("factors:\n\tf: close\n", ["config.yaml:4", "tabs"]),
        ('factors:\n  f: "close\n  g: close\n', ["config.yaml:4", "bad YAML"]),
        ("factors: {f: ts_mean(close, 5)}\n", ["quotes"]),
        ("factors:\n  f: close\n  f: close\n", ["config.yaml:5", "duplicate key 'f'", "line 4"]),
        ("factors:\n  f: close\n  F: close\n", ["config.yaml:5", "duplicate name 'F'"]),
        ("factors:\n  f: !close\n", ["tag", "`not`"]),
        ("factors:\n  f: !!python/name:os.getcwd\n", ["tag"]),
        ("factors:\n  f:\n", ["factors.f has no value"]),
        ("factors:\n  <<: close\n", ["a mapping, or a list of them", "<<: *name"]),
        ("factors: &f\n  <<: *f\n", ["*f stands inside its own anchor"]),
        (
            "let: [&m0 {f: close}" + "".join(f", &m{n + 1} {{<<: *m{n}}}" for n in range(20)) + "]\nfactors: *m20",
            ["16"],
        ),
        ("factors:\n  - close\n", ["must be a mapping"]),
        ("factors:\n  f: [close]\n", ["a single value"]),
        ("factrs:\n  f: close\n", ["unknown key 'factrs'", "'factors'"]),
        ("factors: {f: close}\n---\nfactors: {g: close}\n", ["single document"]),
        ("", ["no factor"]),
    ],
)
def test_bad_yaml_names_its_cause(project, text, words):
    message = refusal(project, PATHS + text)
    assert_says(message, *words)


def test_merge_keys_yield_to_earlier_ones_and_to_the_mappings_own(project):
    text = "labels: {w: &w {formula: 7}}\nfactors:\n  <<: [{x: close, y: close}, {y: 0, z: {<<: *w}}]\n  x: 3\n"
    project.file.write_text("input: {<<: {path: absent, time: date}, path: bars}\noutput: out\n" + text)
    assert project.run().select(["x", "y", "z"]).to_pydict() == {"y": [1, 2, 4], "z": [7] * 3, "x": [3] * 3}


@pytest.mark.slow
def test_a_flood_of_errors_is_truncated(project):
    message = refusal(project, PATHS + "factors:\n" + "".join(f"  name{n}: nam{n}e\n" for n in range(3000)))
    assert message.count("error: ") == 20 and message.endswith("... and perhaps more errors\n")


WORDS = ["factors", "let", "params", "include", "output", "formula", "for", "f", "f(x)", "{d}", "d", "x"]
NUMBERS = ["0", "-1", "1e999"]
SIGNS = [": ", ":\n  ", "\n", "\n  ", "\n    ", "- ", *"[]{}", ", ", '"', "'", "&a ", "*a", "? ", "<<", "|", "#"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(WORDS + NUMBERS + SIGNS), max_size=14).map("".join) | st.text(max_size=20))
def test_any_text_is_a_config_or_a_user_error(tmp_path_factory, text):
    file = tmp_path_factory.getbasetemp() / "any.yaml"
    file.write_text(f"factors:\n  g: x\n  {text}", encoding="utf-8")
    try:
        assert load_program(file, Overrides()).plan.kernels
    except UserError as error:
        assert str(error).startswith("error: ")
