"""Times the usual clean-up of a factor in PyTorch: `torch_sections.py REQUEST`.

REQUEST is JSON with the `device`, the number of `runs`, and the `folder` that holds x.npy, size.npy and sector.npy as
[time, symbol] arrays. The script prints each step's elapsed seconds, and saves its last row of results in the folder.

Several choices favour PyTorch. It has no missing values and sums in float32. The regressor is centred outside the
timing, because all factors could share that work. Of an even number of values, the median is the lower middle one.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

_MADS = 3 * 1.4826
# Each measurement is the mean of this many calls, as a single call is too short to time.
_CALLS = 20


def _zscore(x: Tensor) -> Tensor:
    std, mean = torch.std_mean(x, dim=1, keepdim=True)
    return (x - mean) / std


def _winsorize_mad(x: Tensor) -> Tensor:
    median = x.median(dim=1, keepdim=True).values
    radius = _MADS * torch.abs(x - median).median(dim=1, keepdim=True).values
    return torch.clamp(x, median - radius, median + radius)


class _Neutralizer:
    """Regresses a factor on one series, with an intercept for each sector."""

    def __init__(self, regressor: Tensor, sectors: Tensor) -> None:
        self._sectors = sectors.long()
        self._shape = len(sectors), int(sectors.max()) + 1
        self._counts = self._sector_sums(torch.ones_like(regressor))
        self._regressor = self._demean(regressor)
        self._squares = torch.sum(self._regressor**2, dim=1, keepdim=True)

    def _sector_sums(self, x: Tensor) -> Tensor:
        return torch.zeros(self._shape).scatter_add_(1, self._sectors, x)

    def _demean(self, x: Tensor) -> Tensor:
        return x - torch.gather(self._sector_sums(x) / self._counts, 1, self._sectors)

    def __call__(self, x: Tensor) -> Tensor:
        centred = self._demean(x)
        slopes = torch.sum(centred * self._regressor, dim=1, keepdim=True) / self._squares
        return centred - slopes * self._regressor


def _seconds(step: Callable[[Tensor], Tensor], x: Tensor) -> float:
    start = time.perf_counter()
    for _ in range(_CALLS):
        result = step(x)
    # Reading a number waits for the GPU.
    float(result[0, 0])
    return (time.perf_counter() - start) / _CALLS


def main(text: str) -> None:
    request = json.loads(text)
    folder = Path(request["folder"])
    torch.set_default_device(request["device"])
    x, size, sectors = (torch.tensor(np.load(folder / f"{name}.npy")) for name in ("x", "size", "sector"))
    neutralize = _Neutralizer(size, sectors)
    steps: dict[str, Callable[[Tensor], Tensor]] = {
        "zscore": _zscore,
        "winsorize_mad": _winsorize_mad,
        "neutralize": neutralize,
        "post": lambda values: _zscore(neutralize(_winsorize_mad(values))),
    }
    np.savez(folder / "torch.npz", **{name: step(x)[-1].cpu().numpy() for name, step in steps.items()})
    print(json.dumps({name: [_seconds(step, x) for _ in range(request["runs"])] for name, step in steps.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
