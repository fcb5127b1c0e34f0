"""Each limit, in a process that is killed if it takes long or much memory."""

import resource

import numpy as np
import pytest
from helpers import ROOT, one_symbol, process

from kunbatch.util import limits

_BYTES, _SECONDS = 1 << 30, 60
MANY = "[" + "1, " * 999 + "1]"
LAUGHS = "".join(f"  l{n + 1}: &l{n + 1} [{f'*l{n}, ' * 9}]\n" for n in range(30))
DOUBLING = "".join(f"  g{n + 1}(x): g{n}(x + {n}) * g{n}(x - {n})\n" for n in range(40))
FILINGS = "joins: {path: filings.parquet, asof: true, period: quarter}\n"
OVER_THE_LIMIT = {
    "REPORT_GROUPS": "factors: {place: number}\nlabels: {y: close}",
    "FILE_BYTES": "#" * limits.FILE_BYTES,
    "YAML_DEPTH": "factors: " + "[" * 100_000,
    "ALIAS_CHARACTERS": f"let:\n  l0: &l0 close\n{LAUGHS}",
    "INCLUDES": f"include: {[f'./{n}.yaml' for n in range(2000)]}",
    "JOINS": f"joins: {MANY}",
    "DEFINITIONS": "factors:\n  f{a}_{b}_{c}: {formula: close, for: {a: &v " + MANY + ", b: *v, c: *v}}",
    "NAME_CHARACTERS": "factors:\n  f"
    + "{a}" * 300
    + "{b}: {formula: close, for: {a: "
    + "a" * 99_000
    + f", b: {MANY}}}}}",
    "TERMS": f"factors: {{f: g40(close)}}\nlet:\n  g0(x): x\n{DOUBLING}",
    "FORMULA_DEPTH": "factors:\n  f: " + "(" * 500_000 + "close" + ")" * 500_000,
    "STEPS": "factors:\n  f: rank(close, by=" + " >> ".join(["close"] * 5000) + ")",
    "WINDOW": "factors:\n  f: ts_sum(close, 1e9)",
    "PERIODS": f"{FILINGS}factors:\n  f: period_sum(eps, 1e6)",
    "PERIOD_TERMS": f"{FILINGS}factors:\n  f: period_sum(period_sum(eps, 300), 300)",
    "SYMBOLS": "factors:\n  f: close",
}


def stated(name):
    return "1 MiB" if name == "FILE_BYTES" else f"{getattr(limits, name):,}"


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (_BYTES, _BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (_SECONDS, _SECONDS))


@pytest.mark.parametrize("name", [name for name in vars(limits) if name.isupper()])
def test_exceeding_a_limit_is_refused_and_the_manual_states_it(project, name):
    count = {"SYMBOLS": 3 * limits.SYMBOLS, "REPORT_GROUPS": limits.REPORT_GROUPS + 1}.get(name, 1)
    bars = one_symbol(close=[1]).take(np.zeros(count, int)).set_column(1, "symbol", [np.arange(count)])
    project.bars(bars.append_column("number", bars["symbol"]))
    project.table("filings", {"date": [20240101], "quarter": [1], "eps": [1]})
    project.file.write_text(f"input: bars\noutput: out\n{OVER_THE_LIMIT[name]}")
    done = process("run", project.file, "--engine", "cpu", "--threads", 2, preexec_fn=capped)
    if name == "REPORT_GROUPS":
        done = process("report", project.file, "--by", "place", preexec_fn=capped)
    else:
        assert not project.out.exists()
    assert done.returncode == 2 and f"limit of {stated(name)}" in done.stderr, done.stderr[-999:]
    assert stated(name) in (ROOT / "docs" / "config.md").read_text()
