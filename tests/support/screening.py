"""What the tests of `kunbatch screen` share: a market with a planted signal, random formulas, and the command."""

import json

import numpy as np
import pyarrow as pa
import pytest
from helpers import cli, day

LABELS = {"one": "lead(gain, 1)", "five": "lead(ts_sum(gain, 5), 5)"}


def planted_market(rows=120, symbols=20, seed=0, strength=0.5):
    """Return a random market with gaps, in which `signal` predicts the next `gain` and no other column does."""
    rng = np.random.default_rng(seed)
    signal, gain, close, volume = rng.normal(size=(4, rows, symbols))
    gain[1:] += strength * signal[:-1]
    has_bar = rng.random((rows, symbols)) > 0.03
    has_bar[:, 0] = True
    row, column = np.nonzero(has_bar)
    grids = {"signal": signal, "gain": gain, "close": 100 + close, "volume": np.exp(volume)}
    keys = {"date": list(map(day, row)), "symbol": [f"S{number:03}" for number in column]}
    sectors = np.array(["a#1", "b", "c"])[column % 3]
    return pa.table(keys | {"sector": sectors} | {name: grid[row, column] for name, grid in grids.items()})


def noise_formulas(rng, count, windows, constants):
    """Return random formulas of `close` and `volume`, with windows and constants from these lists."""
    templates = [
        *(f"{name}({{x}}, {{n}})" for name in ("ts_mean", "ts_std", "ts_max", "ts_rank", "ts_median", "delta", "ema")),
        *("ts_corr({x}, {y}, {n})", "({x} + {c} * {y})", "({x} - {y})", "{x} / (abs({y}) + {c})", "rank({x})"),
    ]

    def formula(depth):
        if not depth:
            return rng.choice(["close", "volume"])
        parts = {"x": formula(depth - 1), "y": formula(depth - 1), "n": rng.choice(windows), "c": rng.choice(constants)}
        return rng.choice(templates).format(**parts)

    return [formula(rng.choice([2, 3])) for _ in range(count)]


def screen(project, *options, engine="cpu"):
    result = cli("screen", project.file, "--engine", engine, *options)
    assert result.exit_code == 0, result.stderr
    return result


def screen_json(project, *options, engine="cpu"):
    """Screen with `--json`, and parse the result as strictly as other languages do."""
    return json.loads(screen(project, "--json", *options, engine=engine).stdout, parse_constant=pytest.fail)


def refusal(project, *options):
    """Return the message of a screening that must be refused."""
    result = cli("screen", project.file, "--engine", "cpu", *options)
    assert result.exit_code == 2 and not result.stdout, result.output
    return result.stderr


def given(*formulas):
    return [part for formula in formulas for part in ("-f", formula)]
