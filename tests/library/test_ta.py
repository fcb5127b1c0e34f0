"""The `ta` library against TA-Lib itself. The calls come from the declarations, so no function escapes."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import ROOT, assert_says, day

from kunbatch.config import libraries, read_library
from kunbatch.errors import GatheredErrors

GROUPS = [
    "Overlap Studies",
    "Momentum Indicators",
    "Volume Indicators",
    "Volatility Indicators",
    "Price Transform",
    "Statistic Functions",
]
MAMA = 7
MATYPES = [matype for matype in range(16) if matype != MAMA]
COLUMNS = {"x": "close", "y": "open"}
HEAD = re.compile(r"(\w+)\((.*)\)")


@dataclass(frozen=True)
class Function:
    name: str
    series: list[str]
    defaults: dict[str, float]

    def call(self, **arguments):
        series = [COLUMNS.get(name, name) for name in self.series]
        return f"{self.name}({', '.join([*series, *(f'{name}={value}' for name, value in arguments.items())])})"


def declared():
    for definition in read_library(libraries()["ta"]).definitions:
        name, inside = HEAD.fullmatch(definition.head.value).groups()
        if not name.startswith("ta__"):
            parameters = [parameter.partition("=") for parameter in inside.split(", ")]
            defaults = {key: float(value) for key, _, value in parameters if value}
            yield Function(name, [key for key, _, value in parameters if not value], defaults)


FUNCTIONS = list(declared())


@cache
def talib():
    return pytest.importorskip("talib")


def abstract(name):
    return pytest.importorskip("talib.abstract").Function(name)


@cache
def indicators():
    """By TA-Lib's name, the functions of its outputs. The library declares them in TA-Lib's order."""
    found = {}
    for function in FUNCTIONS:
        owners = [name for name in talib().get_functions() if f"{function.name}_".startswith(f"ta_{name.lower()}_")]
        found.setdefault(max(owners, key=len), []).append(function)
    return found


def bars(rng, rows, price, flat=slice(0), idle=slice(0)):
    close = price * np.exp(rng.normal(0, 0.02, rows).cumsum())
    open_ = np.append(price, close[:-1]) * np.exp(rng.normal(0, 0.01, rows))
    high = np.maximum(open_, close) * (1 + rng.exponential(0.01, rows))
    low = np.minimum(open_, close) / (1 + rng.exponential(0.01, rows))
    columns = {"open": open_.round(2), "high": high.round(2), "low": low.round(2), "close": close.round(2)}
    for values in columns.values():
        values[flat] = columns["close"][flat][:1]
    volume = rng.integers(0, 30, rows) * 100.0
    volume[idle] = 0
    return columns | {"volume": volume, "periods": rng.uniform(-3, 40, rows)}


@cache
def symbols(rows=300):
    rng, part = np.random.default_rng(1), rows // 15
    return {
        "PLAIN": bars(rng, rows, 250),
        # So cheap that cents tie all the time.
        "PENNY": bars(rng, rows, 0.6),
        "HALTED": bars(rng, rows, 40, flat=slice(6 * part, 10 * part), idle=slice(7 * part, 10 * part)),
        "LATE": bars(rng, 11 * part, 17, flat=slice(3 * part), idle=slice(2 * part)),
        "NEW": bars(rng, 12, 90),
    }


def table(market):
    """Every symbol's bars end on the same day."""
    parts = []
    for symbol, columns in market.items():
        rows = len(columns["close"])
        keys = {"date": [day(row) for row in range(-rows, 0)], "symbol": [symbol] * rows}
        parts.append(pa.table(keys | {name: pa.array(values, from_pandas=True) for name, values in columns.items()}))
    return pa.concat_tables(parts)


def compute(project, market, formulas, engine="cpu", **keys):
    """Each formula's values, by symbol."""
    project.bars(table(market))
    keys = {"gaps": "skip", "precision": "float64", **keys}
    result = project.config(include=["ta"], factors=list(formulas), **keys).run("--full", engine=engine)
    parts = {symbol: result.filter(pc.field("symbol") == symbol) for symbol in market}
    return {
        formula: {symbol: part[f"= {formula}"].to_numpy() for symbol, part in parts.items()} for formula in formulas
    }


def expected(name, columns, arguments):
    indicator = abstract(name)
    # kunbatch floors a period, as it does any window.
    arguments = {key: type(indicator.parameters[key])(value) for key, value in arguments.items()}
    series = [columns[COLUMNS.get(series, series)] for series in indicators()[name][0].series]
    outputs = np.atleast_2d(getattr(talib(), name)(*series, **arguments)).astype(float)
    # An output of integers has no NaN, and fills the rows before its first value with 0.
    indicator.parameters = arguments
    outputs[:, : indicator.lookback] = np.nan
    return np.where(np.isinf(outputs), np.nan, outputs)


def both_sides(project, calls, market=None, **keys):
    """For each formula and symbol, our values and TA-Lib's."""
    market = market or symbols()
    formulas = [function.call(**arguments) for name, arguments in calls for function in indicators()[name]]
    results = compute(project, market, dict.fromkeys(formulas), **keys)
    for name, arguments in calls:
        for symbol, columns in market.items():
            for function, theirs in zip(indicators()[name], expected(name, columns, arguments), strict=True):
                formula = function.call(**arguments)
                yield formula, symbol, results[formula][symbol], theirs


def assert_matches(project, calls, rtol=1e-8, **keys):
    wrong = []
    for formula, symbol, ours, theirs in both_sides(project, calls, **keys):
        # An oscillator passes through 0, where only an error against its usual size means anything.
        size = np.abs(np.nan_to_num(theirs)).mean()
        rows = np.flatnonzero(~np.isclose(ours, theirs, rtol=rtol, atol=rtol * size / 10 + 1e-12, equal_nan=True))
        if len(rows):
            wrong.append(
                f"{formula}, {symbol}, {len(rows)} rows from {rows[0]}: {ours[rows[0]]}, not {theirs[rows[0]]}"
            )
    assert not wrong, "\n".join(wrong)


def is_period(parameter):
    return "period" in parameter or parameter.endswith("bars")


def parameters(name):
    return indicators()[name][0].defaults


def accepts(name, arguments):
    try:
        expected(name, symbols()["PLAIN"], arguments)
    except Exception as error:
        assert "TA_BAD_PARAM" in str(error)
        return False
    return True


def least(name, period):
    return next(n for n in range(1, 5) if accepts(name, {period: n}))


def refusals(project, calls):
    """By call, the message that refuses it."""
    project.config(include=["ta"], factors={f"f{number}": call for number, call in enumerate(calls)})
    with pytest.raises(GatheredErrors) as caught:
        project.program()
    numbers = (int(re.match(r"in factor 'f(\d+)'", error.message)[1]) for error in caught.value.errors)
    return {list(calls)[number]: error.message for number, error in zip(numbers, caught.value.errors, strict=True)}


def test_signatures_are_talibs():
    renamed = {"real": "x", "real0": "x", "real1": "y"}
    for name, functions in indicators().items():
        usage = re.search(
            rf"^\s*{name}\(([\w, ]+)[\[)]", getattr(talib(), name).__doc__.partition("\n")[2], re.MULTILINE
        )
        assert len(functions) == len(abstract(name).output_names), name
        assert len(functions) > 1 or functions[0].name == f"ta_{name.lower()}"
        for function in functions:
            assert function.series == [renamed.get(series, series) for series in usage[1].split(", ")], function.name
            assert list(function.defaults.items()) == list(abstract(name).parameters.items()), function.name


@pytest.mark.slow
def test_defaults(project):
    # A coverage that would let one value fill any window.
    assert_matches(project, [(name, {}) for name in indicators()], coverage=0.01)


@pytest.mark.slow
def test_other_arguments(project):
    """Periods that all differ and have a fraction, with the fast one longer than the slow one."""

    def changed(name):
        for position, (key, default) in enumerate(parameters(name).items()):
            if is_period(key):
                yield key, (22.5, 7.5, 12.5, 5.5, 9.5, 4.5, 15.5, 6.5, 3.5)[position]
            elif "matype" not in key:
                yield key, default * (0.8 - position / 16)

    calls = {name: dict(changed(name)) for name in indicators() if parameters(name)}
    calls["MAVP"] = {"minperiod": 4.5, "maxperiod": 17.5}
    assert_matches(project, list(calls.items()))


@pytest.mark.slow
def test_a_gap_is_missing_and_passes(project):
    """A bar of nulls is what `gaps: missing` makes of a gap, and needs no kernels but those of the defaults."""
    whole, gap = symbols()["PLAIN"], 120
    market = {"GAP": {name: np.where(np.arange(300) == gap, np.nan, values) for name, values in whole.items()}}
    results = compute(project, market, [function.call() for function in FUNCTIONS], coverage=0.01)
    assert [formula for formula, values in results.items() if not np.isnan(values["GAP"][gap])] == []
    assert [formula for formula, values in results.items() if np.isnan(values["GAP"][-50:]).any()] == []


@pytest.mark.slow
def test_values_that_no_market_gives(project):
    """Series need not be prices, and vendors' bars do not always hold their own close."""
    rng = np.random.default_rng(2)
    prices = ("open", "high", "low", "close")
    market = {name: bars(rng, 70, 30) for name in ("BROKEN", "SIGNED", "TINY", "ZERO")}
    for name in prices:
        market["BROKEN"][name] += rng.normal(0, 1, 70).round(2) * (rng.random(70) < 0.3)
        market["SIGNED"][name] -= 30
        market["TINY"][name] *= 1e-9
        market["ZERO"][name][[20, 50, 51]] = 0
    assert_matches(project, [(name, {}) for name in indicators()], market=market, coverage=0.01)


# The tests below choose among the formulas' branches. On few rows polars is done before a compiler would be.


def test_shortest_periods(project):
    calls = {name: {key: least(name, key) for key in parameters(name) if is_period(key)} for name in indicators()}
    # On flat bars so short an EMA soon comes within rounding of the price, and WaveTrend divides by what is left.
    del calls["WAVETREND"]["channelperiod"]
    assert_matches(project, [call for call in calls.items() if call[1]], market=symbols(60), engine="polars")


def test_special_cases(project):
    calls = [
        ("ALMA", {"timeperiod": 51, "offset": 0.58}),
        ("KC", {"timeperiod": 5, "atrperiod": 20}),
        ("KVO", {"signalperiod": 60}),
        ("MACD", {"fastperiod": 9, "slowperiod": 9}),
        ("PERCENTB", {"nbdevup": -2}),
        ("SAR", {"acceleration": 0.3, "maximum": 0.1}),
        ("SQZMOM", {"bbperiod": 40, "kcperiod": 5}),
        ("SUPERTREND", {"multiplier": 0}),
    ]
    calls += [("PERCENTILE", {"timeperiod": 25, "percentile": percentile}) for percentile in (0, 28, 29, 100)]
    calls += [(name, {"timeperiod": n}) for name in ("DPO", "HMA", "TRIMA", "ZLEMA") for n in (3, 4, 9)]
    assert_matches(project, calls, market=symbols(75), engine="polars")


@pytest.mark.slow
def test_matypes(project):
    calls = [("MA", {"timeperiod": n, "matype": matype}) for matype in MATYPES for n in (1, 2, 7)]
    calls += [("BBANDS", {"timeperiod": 7, "matype": matype}) for matype in MATYPES]
    calls += [("MAVP", {"minperiod": 1, "maxperiod": 9, "matype": matype}) for matype in (2, 5, 10, 11, 15)]
    # The slow average starts later, so each fast one is seeded late; the last pair is the other way round.
    for fast, slow, n in [*((matype, 0, 42) for matype in MATYPES), (8, 1, 9)]:
        periods = {"fastperiod": 7, "slowperiod": n, "signalperiod": 1}
        calls.append(("MACDEXT", periods | {"fastmatype": fast, "slowmatype": slow}))
    # Types 6 and 14 would not do for STOCHRSI: on a flat window they follow the rounding residue of TA-Lib's RSI.
    for name in sorted(indicators().keys() - {"MA", "MAVP", "BBANDS"}):
        if keys := [key for key in parameters(name) if "matype" in key]:
            calls += [(name, dict.fromkeys(keys, 11)), (name, dict(zip(keys, (13, 2, 1), strict=False)))]
    assert_matches(project, calls, market=symbols(75), engine="polars")


def test_float32_keeps_what_cancellation_would_lose(project):
    """A running total that dwarfs its changes, and an RSI that stands still."""
    columns = {name: values.astype(np.float32).astype(float) for name, values in symbols()["HALTED"].items()}
    columns["volume"][0] = 2.0**30
    calls = [("ADOSC", {}), ("STOCHRSI", {})]
    assert_matches(project, calls, market={"A": columns}, rtol=1e-3, precision="float32", engine="polars")


def test_float32_keeps_the_ties_of_prices_in_cents(project):
    assert_matches(project, [("MFI", {})], rtol=1e-5, precision="float32", engine="polars")


def test_a_period_below_talibs_least_is_refused(project):
    periods = [(name, key) for name in indicators() for key in parameters(name) if is_period(key)]
    limits = [(function, key, least(name, key)) for name, key in periods for function in indicators()[name]]
    # Each by a margin of its own, because one error is reported once however many factors share it.
    calls = [function.call(**{key: n - margin / 1024}) for margin, (function, key, n) in enumerate(limits, 1)]
    # A config's errors are gathered only up to a limit.
    for some in (calls[start : start + 100] for start in range(0, len(calls), 100)):
        refused = refusals(project, some)
        assert [call for call in some if call not in refused] == []


def test_refusals_say_why(project):
    reasons = {
        "ta_rsi(close, 1)": "below 2",
        "ta_sma(close, volume)": "must be a constant",
        "ta_ma(close, matype=7)": "MAMA",
        "ta_ma(close, matype=16)": "no such matype",
        "ta_apo(close, matype=0.5)": "no such matype",
        "ta_ma(close, matype=volume)": "only the series",
        "ta_mavp(close, volume, matype=1)": "variable period",
        "ta_mavp(close, volume, 9, 8)": "above maxperiod",
        "ta_frama(high, low, 15)": "odd",
        "ta_t3(close, 5, 1.1)": "vfactor",
        "ta_alma(close, sigma=0)": "sigma",
        "ta_alma(close, offset=2)": "offset",
        "ta_percentile(close, 10, 101)": "[0, 100]",
        "ta_supertrend(high, low, close, 10, -1)": "negative",
        "ta_sqzmom_squeeze(high, low, close, factorwide=1)": "out of order",
        "ta_asi(open, high, low, close, 0)": "limitmove",
        "ta_emv(high, low, volume, 14, 0)": "volumedivisor",
    }
    messages = refusals(project, reasons)
    for call, reason in reasons.items():
        assert_says(messages[call], reason)


def test_the_manual_accounts_for_every_function():
    present, _, absent = (ROOT / "docs" / "ta.md").read_text(encoding="utf-8").partition("## Left out")
    groups = talib().get_function_groups()
    left_out = {name for group in GROUPS for name in groups[group]} - indicators().keys()
    assert set(re.findall(r"`([A-Z_]+)`", absent)) == left_out
    assert [function.name for function in FUNCTIONS if f"`{function.name}`" not in present] == []
