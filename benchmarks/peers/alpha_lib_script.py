"""Times py-alpha-lib on a list of formulas: `python -m benchmarks.peers.alpha_lib_script GRIDS PROGRAMS RUNS ROWS`.

PROGRAMS is a JSON file that maps each name to its steps. The script prints the seconds of each run as JSON, and saves
the last ROWS rows of the results in GRIDS. The timer starts once the inputs are in memory, in the library's layout.

The package ships no formulas. Its translator turns each into calls of NumPy and of its own windows, and the steps make
those same calls, except that a term that a formula repeats is computed only once.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import alpha
import numpy as np

from benchmarks.figures import timed

# A step has the name of kunbatch's operator, the positions of the steps that give its arguments, and its attributes.
Step = tuple[str, Sequence[int], Mapping[str, Any]]

_POINTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "negate": np.negative,
    "less": np.less,
    "at_most": np.less_equal,
    "greater": np.greater,
    "at_least": np.greater_equal,
    "equal": np.equal,
    "unequal": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "abs": np.abs,
    "sign": np.sign,
    "log": np.log,
    "min": np.minimum,
    "max": np.maximum,
    "where": np.where,
    "is_missing": np.isnan,
}
# Each of these takes its series, and then the window's length.
_WINDOWS: dict[str, Callable[..., Any]] = {
    "delay": alpha.REF,
    "ts_sum": alpha.SUM,
    "ts_mean": alpha.MA,
    "ts_product": alpha.PRODUCT,
    "ts_std": alpha.STDDEV,
    "ts_min": alpha.LLV,
    "ts_max": alpha.HHV,
    "ts_argmin": lambda x, n: n - alpha.LLVBARS(x, n),
    "ts_argmax": lambda x, n: n - alpha.HHVBARS(x, n),
    "ts_rank": alpha.RANK,
    "ts_corr": alpha.CORR2,
    "ts_cov": alpha.COV,
    "ts_beta": alpha.REGBETA,
    "ts_slope": alpha.SLOPE,
    "decay_linear": alpha.LWMA,
    # The formulas only count a constant, to find the window's length.
    "ts_count": lambda _, n: n,
}


def _apply(operator: str, args: Sequence[Any], attributes: Mapping[str, Any], columns: Mapping[str, Any]) -> Any:
    match operator:
        case "column":
            return columns[attributes["column"]]
        case "constant":
            return attributes["value"]
        case "rank":
            return alpha.CC_RANK(args[0])
        case "ema":
            return alpha.DMA(args[0], 2 / (attributes["n"] + 1))
        case "cumsum":
            return alpha.SUM(args[0], 0)
        case "ts_mean" if "halflife" in attributes:
            # The library's WMA has linear weights.
            return alpha.LWMA(args[0], attributes["n"])
    if operator in _WINDOWS:
        return _WINDOWS[operator](*args, attributes["n"])
    return _POINTWISE[operator](*args)


def _evaluate(steps: Sequence[Step], columns: Mapping[str, Any]) -> Any:
    """Return the last step's value. Each value is freed after its last use, as in a nested expression."""
    last_use = {arg: position for position, (_, args, _) in enumerate(steps) for arg in args}
    values: dict[int, Any] = {}
    for position, (operator, args, attributes) in enumerate(steps):
        values[position] = _apply(operator, [values[arg] for arg in args], attributes, columns)
        for arg in set(args):
            if last_use[arg] == position:
                del values[arg]
    return values[len(steps) - 1]


def main(grids: str, programs_file: str, runs: str, rows: str) -> None:
    programs = json.loads(Path(programs_file).read_text())
    inputs = {file.stem: np.load(file) for file in Path(grids).glob("*.npy")}
    days, symbols = inputs["close"].shape
    # The library computes only in float64, and takes one symbol's rows after another's.
    columns = {name: grid.T.astype(np.float64).ravel() for name, grid in inputs.items()}
    alpha.set_ctx(groups=symbols)
    compared: dict[str, Any] = {}

    def one_pass() -> None:
        for name, steps in programs.items():
            values = _evaluate(steps, columns).reshape(symbols, days)
            compared[name] = values[:, -int(rows) :].T.astype(np.float64).ravel()

    with np.errstate(all="ignore"):
        sample = timed(one_pass, int(runs))
    np.savez(Path(grids) / "compared.npz", **compared)
    print(json.dumps(sample.values))


if __name__ == "__main__":
    main(*sys.argv[1:])
