"""Refuses a joined table that seems to have a time or a symbol under a name that is not known.

Without that key it would be another kind of join: every symbol, or every time, would get the same rows.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kunbatch.data.dataset.key_index import KeysByFile
from kunbatch.data.dataset.table import Source
from kunbatch.data.keys.convert import holds_fractions
from kunbatch.data.storage.file_batches import FileBatch, batch_files
from kunbatch.data.storage.parquet_file import InputFile, is_text
from kunbatch.errors import UserError
from kunbatch.pipeline.dataset import Dataset, ScannedKeys

# 20240131, 2024-01-31 or 31/01/2024, perhaps with a time of day.
_DATE = r"^((19|20|99)\d\d-?(0[1-9]|1[0-2])-?(0[1-9]|[12]\d|3[01])|\d\d?[/.]\d\d?[/.]\d{4}|\d{4}/\d\d?/\d\d?)($|[ T])"
# Vendors write one stock as 1, 000001 and 000001.SZ.
_DECORATION = r"^0+|\.[A-Z]+$"


def refuse_unclear_joins(dataset: Dataset, known: ScannedKeys | None) -> None:
    """Check each joined table. `known` has the files that an earlier run has already checked."""
    for number, join in enumerate(dataset.tables.joins):
        source = join.source
        columns = [column for column in dataset.wanted if dataset.tables.supplier(column.name) is source]
        read = {source.column(source.files[0], column.name) for column in columns}
        numbers = {source.column(source.files[0], column.name) for column in columns if column.is_computed_with}
        if not (source.symbol or source.settings.lacks("symbol")):
            checked = known.joins[number] if known else {}
            _refuse_unknown_symbol(source, numbers, dataset.grid.symbols, checked)
        if numbers and not (source.time or source.settings.lacks("time")):
            _refuse_unknown_time(source, read, min(numbers))


def _may_be_a_key(kind: pa.DataType) -> bool:
    return is_text(kind) or pa.types.is_integer(kind) or holds_fractions(kind)


def _as_text(source: Source, file_batch: FileBatch, names: Sequence[str]) -> Iterator[dict[str, pa.Array]]:
    """Yield a batch at a time of these columns' filled cells. A column that is not UTF-8 is left out."""
    for _, _, *columns in file_batch.batches([*source.keys(file_batch.file), *names]):
        texts = {}
        for name, values in zip(names, columns, strict=True):
            try:
                text = values.filter(pc.invert(values.is_null(nan_is_null=True))).cast(pa.string())
            except pa.ArrowException:
                continue
            texts[name] = text.filter(pc.not_equal(text, ""))
        yield texts


def _undecorated(symbols: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_upper(symbols.cast(pa.string())), _DECORATION, "")


def _refuse_unknown_symbol(source: Source, numbers: Collection[str], symbols: pa.Array, checked: KeysByFile) -> None:
    """Refuse a column in which half the rows are the bars' symbols, or that holds half of those symbols.

    `checked` are the files that an earlier run has looked at.
    """
    files = [
        file
        for file in source.files
        if file.name not in checked or checked[file.name].signature != file.found.signature
    ]
    symbols = pc.unique(_undecorated(symbols))
    ruled_out = {source.time, *numbers}
    rows, matching_rows, matched = Counter[str](), Counter[str](), defaultdict[str, set[int]](set)
    for file_batch in batch_files(group_run for file in files for group_run in file.group_runs):
        types = file_batch.file.types
        names = [name for name, kind in types.items() if _may_be_a_key(kind) and name not in ruled_out]
        for texts in _as_text(source, file_batch, names) if names else ():
            for name, text in texts.items():
                if holds_fractions(types[name]):
                    text = pc.replace_substring_regex(text, r"\.0*$", "")
                    if pc.any(pc.match_substring(text, ".")).as_py():
                        ruled_out.add(name)
                found = pc.index_in(_undecorated(text), symbols).drop_null()
                rows[name] += len(text)
                matching_rows[name] += len(found)
                matched[name].update(np.unique(found).tolist())
    for name, count in matching_rows.items():
        if count and name not in ruled_out and (2 * count >= rows[name] or 2 * len(matched[name]) >= len(symbols)):
            message = f"{source} has no column named like a symbol, but {name!r} holds the bars' symbols"
            hint = f"set the join's `symbol: {name}`; or `symbol: none`, to give each row to all symbols"
            raise UserError(message, hint=hint)


def _refuse_unknown_time(source: Source, read: Collection[str], number: str) -> None:
    for file in source.samples:
        if name := _date_column(source, file, {source.symbol, *read}):
            message = f"{source} has no column named like a time, but {name!r} holds dates"
            hint = (
                f"set the join's `time: {name}`, perhaps with `asof` or `events`; "
                f"or `time: none`, to give its {number!r} to earlier bars too"
            )
            raise UserError(message, hint=hint)


def _date_column(source: Source, file: InputFile, ruled_out: Collection[str]) -> str | None:
    """Return a column that is typed as dates, or most of whose first values are written as dates."""
    types = {name: kind for name, kind in file.types.items() if name not in ruled_out}
    for name, kind in types.items():
        if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
            return name
    if names := [name for name, kind in types.items() if _may_be_a_key(kind)]:
        for name, text in next(_as_text(source, FileBatch(file.group_runs[:1]), names), {}).items():
            if 2 * pc.match_substring_regex(text, _DATE).true_count > len(text):
                return name
    return None
