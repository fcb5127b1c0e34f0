"""Refuses an entry of `input.columns` that is written the wrong way round, in the order of pandas' `rename`."""

from __future__ import annotations

from kunbatch.data.storage.column_names import USUAL_COLUMNS
from kunbatch.errors import UserError
from kunbatch.pipeline.inputs import Inputs


def refuse_reversed_columns(inputs: Inputs) -> None:
    """Refuse an entry such as `{adj_close: close}`, which would make the formulas silently read the wrong column."""
    bars = inputs.tables.bars
    used_names = set(inputs.column_names)
    stored_names = {name.casefold() for file in bars.sample_files for name in file.types}
    for folded_alias, (alias, column) in bars.aliases.items():
        # An entry such as {close: vwap} is the right way round, even if no selected factor uses close.
        hides_unused_column = folded_alias in stored_names - used_names and folded_alias not in USUAL_COLUMNS
        if hides_unused_column and column.casefold() in used_names - bars.aliases.keys():
            message = f"`input.columns` names the column {column!r} {alias!r}, which nothing uses"
            hint = f"the name in formulas comes first, as in {{{column}: {alias}}}; or delete the entry"
            raise UserError(message, hint=hint)
