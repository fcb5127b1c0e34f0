"""How many calendar rows a chunk gets, from the memory that a run may use."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import numpy as np

from kunbatch.errors import UserError
from kunbatch.kernels import layout
from kunbatch.plan import Plan

DEFAULT_BUDGET = 2 << 30
# Chunks that wait for the writer while the next is computed.
WRITES_IN_FLIGHT = 2
# The chunk that is read, as batches and as arrays; the one computed, and its copy on the device; those being written.
_INPUT_COPIES = 4 + WRITES_IN_FLIGHT
# Computed on the device, downloaded, and being written.
_OUTPUT_COPIES = 2 + WRITES_IN_FLIGHT
# A bar's cell, file and place, with their temporaries; and a guess for a kept column, which may be text.
_KEY_BYTES = 16
_KEPT_BYTES = 16
# A bar's place is an int32, and a row's number must stay exact in float32.
_MOST_CELLS = 1 << 30
_MOST_ROWS = 1 << 22


def parse_size(text: str) -> int:
    match = re.fullmatch(r"\s*([0-9]{1,18}\.?[0-9]{0,9})\s*(?:([kmgt])i?)?b?\s*", text, re.IGNORECASE)
    if not match or float(match[1]) * (1024 if match[2] else 1) < 1:
        raise UserError(f"--memory {text!r} is not a size", hint="write it as 512MB or 8GB")
    return int(float(match[1]) * 1024.0 ** " kmgt".index((match[2] or " ").lower()))


def show_size(size: float) -> str:
    scale = min(4, int(math.log(max(size, 1), 1024)))
    return f"{size / 1024**scale:.4g}{('B', 'KB', 'MB', 'GB', 'TB')[scale]}"


@dataclass(frozen=True)
class Footprint:
    """The bytes that a stream holds, on the host and the device together."""

    symbols: int
    # The rows that each chunk reads ahead; `fixed` holds them.
    ahead: int
    fixed: int
    per_row: int

    def of(self, chunk_rows: int) -> int:
        return self.fixed + self.per_row * chunk_rows

    def __add__(self, other: Footprint) -> Footprint:
        return Footprint(self.symbols, self.ahead, self.fixed + other.fixed, self.per_row + other.per_row)


def footprint(plan: Plan, symbols: int, stream_rows: int, ahead: int, kept: int = 0) -> Footprint:
    item, tails = np.dtype(plan.precision).itemsize, layout.tail_rows(plan, stream_rows + ahead).values()
    carried = (sum(tails) + plan.panels * max(tails, default=0)) * item + plan.carried * 8
    unchanged = kept + sum("codes" in each.settings for each in plan.inputs)
    per_bar = _INPUT_COPIES * (len(plan.inputs) * item + unchanged * _KEPT_BYTES + _KEY_BYTES)
    pooled = plan.panels + plan.columns - len(plan.inputs)
    per_cell = per_bar + (pooled + _OUTPUT_COPIES * len(plan.outputs)) * item
    per_row = per_cell * layout.padded(symbols) + layout.teams_per_row(plan) * layout.team_bytes(plan, symbols)
    return Footprint(symbols, ahead, carried * layout.padded(symbols) + ahead * per_row, per_row)


def chunk_rows(needs: Footprint, stream_rows: int, *, asked: int | None, budget: int | None, default: int) -> int:
    """`--chunk-rows` decides if it is given, then `--memory`.

    The default budget stretches to hold one row, and as many as are read ahead: those are computed twice.
    """
    rows = asked or ((budget or default) - needs.fixed) // needs.per_row
    if not (asked or budget):
        rows = max(rows, needs.ahead)
    if rows < 1 and budget:
        message = f"--memory {show_size(budget)} does not hold one row of {needs.symbols:,} symbols and its windows"
        raise UserError(message, hint=f"give at least {show_size(needs.of(1) * 1.01)}, or select fewer factors")
    return max(1, min(rows, stream_rows, _MOST_ROWS, _MOST_CELLS // needs.symbols - needs.ahead))
