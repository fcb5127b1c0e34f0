"""Chooses the rule by which `resample` merges each column's rows into longer bars."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa

from kunbatch.data.dataset.columns import Column
from kunbatch.data.dataset.table import Source
from kunbatch.data.storage.column_names import USUAL_COLUMNS, bare_name
from kunbatch.data.storage.parquet_file import is_text
from kunbatch.errors import UserError


def with_resampling_rule(bars: Source, column: Column, *, is_kept: bool) -> Column:
    """Return a column of the bars with its merge rule for `resample`.

    A column that formulas use as numbers must have a known rule, as no default is safe. Other columns default to the
    rule "last".
    """
    if not bars.hours.settings.resample:
        return column
    rule = _find_rule(bars, column.name)
    if not rule and column.is_used_as_numbers:
        hint = (
            f"set its rule in `input.combine`, as in {{{column.name}: sum}}: first, last, min, max, sum or mean. "
            f"Or map it to a usual name in `input.columns`, as in {{volume: {column.name}}}"
        )
        raise UserError(f"`resample` does not know how to merge the column {column.name!r}", hint=hint)
    if column.dates and rule not in (None, "first", "last"):
        message = f"column {column.name!r} is read as dates, so it has no {rule}"
        raise UserError(message, hint="set its rule in `input.combine` to first or last")
    if rule == "weighted":
        try:
            bars.check_type("volume", as_text=False)
        except UserError as error:
            raise UserError(f"`resample` weights vwap by volume, and {error.message}", hint=error.hint) from None
    if is_kept and is_text(column.type) and rule not in (None, "first", "last"):
        # The rule works on numbers, so the text has to be parsed.
        column = replace(column, type=pa.float64())
    return column.merged_by(rule or "last")


def _find_rule(bars: Source, name: str) -> str | None:
    """Return a column's rule from `input.combine`, or else the usual rule for its name, or else None.

    A column may have one name in formulas and another in the files. Both look-ups try the name in formulas first.
    """
    file = bars.files[0]
    stored_name = bars.stored_name(file, name)
    configured = bars.hours.settings.combine
    for entry, rule in configured:
        if entry.value.casefold() == name.casefold():
            return rule
    for entry, rule in configured:
        if stored_name.casefold() in bars.stored_names_for(entry.value):
            return rule
    for spelling in (name, stored_name):
        if usual_rule := USUAL_COLUMNS.get(bare_name(spelling)):
            return usual_rule
    return "last" if stored_name in bars.key_names(file) else None
