"""Scores formulas one at a time with PyTorch, by AlphaGen's method: `torch_script.py REQUEST`.

REQUEST is a JSON file with the `device`, the number of `threads`, the folder of `grids`, their `columns`, and `sets`,
which are lists of formulas. The script prints each set's elapsed seconds, and each formula's mean IC and rank IC.

Several choices favour PyTorch. The formulas arrive parsed, the market is dense and already on the device, and the label
is ranked once. Ranks come from one sort that leaves ties in any order, and a window does not skip missing values.
"""

from __future__ import annotations

import json
import math
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor


def _ordinals(count: int) -> Tensor:
    return torch.arange(1, count + 1, dtype=torch.float32)


def _ranks(panel: Tensor) -> Tensor:
    """Rank each row of a [time, symbol] panel from 1. Values that are not finite have no rank."""
    ranks = torch.empty_like(panel)
    ranks.scatter_(1, torch.argsort(panel, dim=1), _ordinals(panel.shape[1]).expand(panel.shape))
    return torch.where(torch.isfinite(panel), ranks, math.nan)


def _centred(windows: Tensor) -> Tensor:
    return windows - windows.mean(dim=2, keepdim=True)


def _ts_cov(left: Tensor, right: Tensor) -> Tensor:
    return torch.sum(_centred(left) * _centred(right), dim=2) / (left.shape[2] - 1)


def _ts_rank(windows: Tensor) -> Tensor:
    newest = windows[:, :, -1:]
    below = torch.sum(windows < newest, dim=2)
    not_above = torch.sum(windows <= newest, dim=2)
    return (below + not_above + 1) / (2 * windows.shape[2])


def _decay_linear(windows: Tensor) -> Tensor:
    length = windows.shape[2]
    return torch.sum(windows * (_ordinals(length) / math.comb(length + 1, 2)), dim=2)


# A window operator receives views of [time, symbol, row of the window]. The others receive [time, symbol] panels.
_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "+": torch.add,
    "-": torch.sub,
    "*": torch.mul,
    "/": torch.div,
    "min": torch.minimum,
    "max": torch.maximum,
    "abs": torch.abs,
    "log": torch.log,
    "rank": lambda panel: _ranks(panel) / torch.isfinite(panel).sum(dim=1, keepdim=True),
    "delay": lambda windows: windows[:, :, 0],
    "delta": lambda windows: windows[:, :, -1] - windows[:, :, 0],
    "ts_sum": lambda windows: windows.sum(dim=2),
    "ts_mean": lambda windows: windows.mean(dim=2),
    "decay_linear": _decay_linear,
    "ts_var": lambda windows: windows.var(dim=2),
    "ts_std": lambda windows: windows.std(dim=2),
    "ts_min": lambda windows: windows.amin(dim=2),
    "ts_median": lambda windows: windows.median(dim=2).values,
    "ts_max": lambda windows: windows.amax(dim=2),
    "ts_rank": _ts_rank,
    "ts_cov": _ts_cov,
    "ts_corr": lambda left, right: _ts_cov(left, right) / (left.std(dim=2) * right.std(dim=2)),
}


def _evaluate(formula: Any, columns: Mapping[str, Tensor]) -> Tensor:
    """Return a formula's values on the rows where all its windows are full, which are the market's last rows."""
    if isinstance(formula, str):
        return columns[formula]
    if not isinstance(formula, list):
        return torch.tensor(formula, dtype=torch.float32)
    operator, operands, window = formula
    arguments = [_evaluate(operand, columns) for operand in operands]
    rows = min(len(argument) for argument in arguments if argument.ndim)
    arguments = [argument[-rows:] if argument.ndim else argument for argument in arguments]
    if window:
        length = window + 1 if operator in ("delay", "delta") else window
        if length > rows:
            return torch.full_like(arguments[0][:1], math.nan)
        arguments = [argument.unfold(0, length, 1) for argument in arguments]
    return _OPERATORS[operator](*arguments)


def _mean_ic(factor: Tensor, label: Tensor) -> float:
    """Return the mean over time of the correlation between a factor and the label's last rows."""
    label = label[-len(factor) :]
    paired = torch.isfinite(factor) & torch.isfinite(label)
    pairs = paired.sum(dim=1, keepdim=True)

    def deviations(panel: Tensor) -> Tensor:
        means = torch.where(paired, panel, 0).sum(dim=1, keepdim=True) / pairs
        return torch.where(paired, panel - means, 0)

    x = deviations(factor)
    y = deviations(label)
    by_time = torch.sum(x * y, dim=1) / torch.sqrt(torch.sum(x * x, dim=1) * torch.sum(y * y, dim=1))
    # Reading the number waits for the GPU, so the timer needs no other synchronisation.
    return float(torch.nanmean(by_time))


def main(file: str) -> None:
    request = json.loads(Path(file).read_text())
    torch.set_num_threads(request["threads"])
    torch.set_default_device(request["device"])
    columns = {name: torch.tensor(np.load(Path(request["grids"], f"{name}.npy"))) for name in request["columns"]}
    label = columns["close"].roll(-1, 0) / columns["close"] - 1
    label[-1] = math.nan
    label_ranks = _ranks(label)

    answers = []
    for formulas in request["sets"]:
        scores = []
        start = time.perf_counter()
        for formula in formulas:
            factor = _evaluate(formula, columns)
            scores.append((_mean_ic(factor, label), _mean_ic(_ranks(factor), label_ranks)))
        answers.append({"seconds": time.perf_counter() - start, "scores": scores})
    print(json.dumps(answers))


if __name__ == "__main__":
    main(*sys.argv[1:])
