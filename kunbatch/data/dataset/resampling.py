"""Chooses the rule by which `resample` merges each column's rows."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa

from kunbatch.data.dataset.columns import Column
from kunbatch.data.dataset.table import Source
from kunbatch.data.storage.column_names import USUAL_COLUMNS, bare_name
from kunbatch.data.storage.parquet_file import is_text
from kunbatch.errors import UserError


def resampled(bars: Source, column: Column, *, is_kept: bool) -> Column:
    """Return the column with its rule. Numbers that formulas compute with must have one, as no default is safe."""
    if not bars.hours.settings.resample:
        return column
    rule = _rule(bars, column.name)
    if not rule and column.is_computed_with:
        hint = (
            f"say so in `input.combine`, as in {{{column.name}: sum}}: first, last, min, max, sum or mean. "
            f"Or give it a usual name in `input.columns`, as in {{volume: {column.name}}}"
        )
        raise UserError(f"`resample` does not know how to merge the column {column.name!r}", hint=hint)
    if rule == "weighted":
        try:
            bars.check("volume", as_text=False)
        except UserError as error:
            raise UserError(f"`resample` weights vwap by volume, and {error.message}", hint=error.hint) from None
    if is_kept and is_text(column.type) and rule not in (None, "first", "last"):
        column = replace(column, type=pa.float64())
    return column.merged_by(rule or "last")


def _rule(bars: Source, name: str) -> str | None:
    """Return the rule that the config gives a column, or else the one for its name in formulas or in the files."""
    file, stated = bars.files[0], bars.hours.settings.combine
    stored = bars.column(file, name)
    by_name = (rule for entry, rule in stated if entry.value.casefold() == name.casefold())
    by_column = (rule for entry, rule in stated if stored.casefold() in bars.names_for(entry.value))
    usual = (USUAL_COLUMNS.get(bare_name(spelling)) for spelling in (name, stored))
    of_a_key = "last" if stored in bars.keys(file) else None
    return next(filter(None, (*by_name, *by_column, *usual)), of_a_key)
