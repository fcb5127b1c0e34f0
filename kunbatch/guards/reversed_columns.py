"""Refuses `input.columns` written the wrong way round, as for pandas' `rename`."""

from __future__ import annotations

from kunbatch.data.storage.column_names import USUAL_COLUMNS
from kunbatch.errors import UserError
from kunbatch.pipeline.inputs import Inputs


def refuse_reversed_columns(inputs: Inputs) -> None:
    """Refuse an entry such as `{adj_close: close}`, which would leave the formulas on the wrong column."""
    bars = inputs.tables.bars
    used = set(inputs.column_names)
    stored = {name.casefold() for file in bars.samples for name in file.types}
    for key, (name, column) in bars.aliases.items():
        # An entry such as {close: vwap} is the right way round, even if no selected factor uses close.
        hides_unused_column = key in stored - used and key not in USUAL_COLUMNS
        if hides_unused_column and column.casefold() in used - bars.aliases.keys():
            message = f"`input.columns` names the column {column!r} {name!r}, which nothing uses"
            hint = f"the name in formulas comes first, as in {{{column}: {name}}}; or delete the entry"
            raise UserError(message, hint=hint)
