"""Runs each page's examples in order, in a folder that holds a small demo."""

import re
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from helpers import ROOT, cli

from kunbatch.catalog import articles, members
from kunbatch.config import SYNTAXES, libraries
from kunbatch.config.settings import Checks, InputSettings, JoinSettings, OutputSettings, Settings
from kunbatch.summary import Match, Summary

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```([\w.]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def python(*args, **options):
    done = subprocess.run([sys.executable, *args], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def run_line(line, request):
    """In the tests' own environment. The suite is only collected, and the benchmarks are run small, on the CPU."""
    program, *args = shlex.split(re.sub(r"^uv run (--(extra|group) \w+ )*", "", line))
    if "sm_90" in args:
        request.getfixturevalue("nvrtc")
    if program == "pytest":
        python("-m", "pytest", *args, "--collect-only", "--numprocesses=0", cwd=ROOT)
    elif program == "python":
        request.getfixturevalue("nvrtc")
        python(*args, "--engine", "cpu", "--days", "70", "--symbols", "8", "--runs", "1", cwd=ROOT)
    else:
        assert program == "kunbatch"
        result = cli(*args)
        assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_examples(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    assert cli("demo", "--symbols", 5, "--days", 70).exit_code == 0
    written = set()
    for language, block in BLOCK.findall(text(page)):
        first, _, rest = block.partition("\n")
        written -= {name for name in written if name in block}
        if language == "yaml":
            Path(name := first.removeprefix("# ")).write_text(block, encoding="utf-8")
            written.add(name)
        elif language == "python":
            python("-c", block)
        elif (quoted := ROOT / "configs" / language).is_file():
            # The schedulers' tests run these files.
            assert block in quoted.read_text(encoding="utf-8")
        elif language == "console":
            assert cli(*shlex.split(first.removeprefix("$ kunbatch "))).output == rest
        else:
            assert language == "sh"
            for line in block.splitlines():
                run_line(line, request)
    assert not written, "no example uses these files"


def test_links_lead_somewhere():
    for page in PAGES:
        for file, heading in re.findall(r"\]\(([\w/]+\.md)#?([\w-]*)\)", text(page)):
            headings = re.findall(r"^#+ (.*)", text(page.parent / file), re.MULTILINE)
            assert heading in ["", *(each.lower().replace(" ", "-") for each in headings)], (page, file)


def test_the_manual_names_the_public_surface():
    def absent(names, page):
        return [name for name in names if not re.search(rf"`{re.escape(name)}[`(: ]", text(page))]

    sections = {"input.": InputSettings, "output.": OutputSettings, "checks.": Checks, "": Settings}
    assert not absent([prefix + each.name for prefix, kind in sections.items() for each in fields(kind)], "config.md")
    assert not absent(
        [each.name for each in articles() if each.name.isidentifier() and each.kind != "library"], "formulas.md"
    )
    assert not absent(
        [*libraries(), *(each.name for s in SYNTAXES[1:] for each in members(f"{s}-syntax"))], "libraries.md"
    )
    assert not absent([each.name for each in fields(Summary)], "commands.md")
    assert not absent([each.name for each in fields(JoinSettings)], "joins.md")
    assert not absent([each.name for each in fields(Match)], "commands.md")
