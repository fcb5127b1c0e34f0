"""Refuses a joined table that seems to have a time or a symbol column under a name that kunbatch does not recognise.

If that column were ignored, the join would mean something else: every symbol, or every time, would get the same rows.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kunbatch.data.dataset.key_index import KeysByFile
from kunbatch.data.dataset.table import Source
from kunbatch.data.storage.column_types import is_date_or_timestamp, is_float_or_decimal
from kunbatch.data.storage.file_batches import FileBatch, batch_files
from kunbatch.data.storage.parquet_file import is_text
from kunbatch.errors import UserError
from kunbatch.pipeline.dataset import Dataset, ScannedKeys
from kunbatch.pipeline.inputs import Inputs

# Matches 20240131, 2024-01-31 or 31/01/2024, optionally followed by a time of day.
_DATE = r"^((19|20|99)\d\d-?(0[1-9]|1[0-2])-?(0[1-9]|[12]\d|3[01])|\d\d?[/.]\d\d?[/.]\d{4}|\d{4}/\d\d?/\d\d?)($|[ T])"
# Matches leading zeros and an exchange suffix. Vendors write the same stock as 1, 000001 and 000001.SZ.
_SYMBOL_AFFIXES = r"^0+|\.[A-Z]+$"


def refuse_unclear_joins(dataset: Dataset, known: ScannedKeys | None) -> None:
    """Refuse a joined table that lacks a symbol or time column, if another column looks like the missing key.

    `known` lists the files that an earlier run has already checked.
    """
    for join_index, join in enumerate(dataset.tables.joins):
        source = join.source
        if not (source.symbol or source.settings.has_no_column("symbol")):
            _, numeric_names = _names_read(dataset, source)
            checked_files = known.joins[join_index] if known else {}
            _refuse_unknown_symbol(source, numeric_names, dataset.grid.symbols, checked_files)
        refuse_unknown_time(dataset, source, date_columns)


def _names_read(inputs: Inputs, source: Source) -> tuple[set[str], set[str]]:
    """Return the stored names of a table's columns that formulas read, and of those that they use as numbers.

    A flag counts as a column of numbers.
    """
    read_names = set()
    numeric_names = set()
    for column in inputs.wanted:
        if inputs.tables.supplier(column.name) is source:
            name = column.name if column.is_flag else source.stored_name(source.files[0], column.name)
            read_names.add(name)
            if column.is_used_as_numbers:
                numeric_names.add(name)
    return read_names, numeric_names


def _may_be_a_key(data_type: pa.DataType) -> bool:
    return is_text(data_type) or pa.types.is_integer(data_type) or is_float_or_decimal(data_type)


def _read_as_text(source: Source, file_batch: FileBatch, names: Sequence[str]) -> Iterator[dict[str, pa.Array]]:
    """Yield the non-empty values of these columns as text, batch by batch. A column that is not UTF-8 is skipped."""
    for _, _, *columns in file_batch.batches([*source.key_names(file_batch.file), *names]):
        texts = {}
        for name, values in zip(names, columns, strict=True):
            try:
                text = values.filter(pc.invert(values.is_null(nan_is_null=True))).cast(pa.string())
            except pa.ArrowException:
                continue
            texts[name] = text.filter(pc.not_equal(text, ""))
        yield texts


def _normalise_symbols(symbols: pa.Array) -> pa.Array:
    """Return the symbols as upper-case text, without leading zeros or exchange suffixes."""
    return pc.replace_substring_regex(pc.utf8_upper(symbols.cast(pa.string())), _SYMBOL_AFFIXES, "")


def _refuse_unknown_symbol(
    source: Source, numeric_names: Collection[str], bar_symbols: pa.Array, checked_files: KeysByFile
) -> None:
    """Refuse the table if one of its columns looks like a symbol column.

    A column looks like one if at least half of its values are symbols of the bars, or if it contains at least half of
    the bars' symbols.

    The columns in `numeric_names` are skipped, because formulas compute with them. The files in `checked_files` are
    skipped if they are unchanged, because an earlier run has checked them.
    """
    new_files = [
        file
        for file in source.files
        if file.name not in checked_files or checked_files[file.name].signature != file.listed.signature
    ]
    symbols = pc.unique(_normalise_symbols(bar_symbols))
    ruled_out = {source.time, *numeric_names}
    # For each column: the number of its values, how many of them are symbols, and the indices of those symbols.
    value_counts = Counter[str]()
    match_counts = Counter[str]()
    matched_symbols = defaultdict[str, set[int]](set)
    for file_batch in batch_files(group_run for file in new_files for group_run in file.group_runs):
        types = file_batch.file.types
        names = [name for name, data_type in types.items() if _may_be_a_key(data_type) and name not in ruled_out]
        if not names:
            continue
        for texts in _read_as_text(source, file_batch, names):
            for name, text in texts.items():
                if is_float_or_decimal(types[name]):
                    # Symbols may be stored as floats or decimals, but then they are all whole numbers.
                    text = pc.replace_substring_regex(text, r"\.0*$", "")
                    if pc.any(pc.match_substring(text, ".")).as_py():
                        ruled_out.add(name)
                matches = pc.index_in(_normalise_symbols(text), symbols).drop_null()
                value_counts[name] += len(text)
                match_counts[name] += len(matches)
                matched_symbols[name].update(np.unique(matches).tolist())
    for name, match_count in match_counts.items():
        if not match_count or name in ruled_out:
            continue
        is_mostly_symbols = 2 * match_count >= value_counts[name]
        has_most_symbols = 2 * len(matched_symbols[name]) >= len(symbols)
        if is_mostly_symbols or has_most_symbols:
            message = f"{source} has no column named like a symbol, but {name!r} holds the bars' symbols"
            hint = f"set the join's `symbol: {name}`; or `symbol: none`, to apply each row to all symbols"
            raise UserError(message, hint=hint)


def refuse_unknown_time(inputs: Inputs, source: Source, find_dates: Callable[[Source], Iterable[str]]) -> None:
    """Refuse a joined table without a time column, if formulas use its numbers and none reads its column of dates.

    `find_dates` is `date_columns`, or a function that remembers its results.
    """
    if source.time or source.settings.has_no_column("time"):
        return
    read_names, numeric_names = _names_read(inputs, source)
    if not numeric_names:
        return
    for name in find_dates(source):
        if name not in read_names:
            message = f"{source} has no column named like a time, but {name!r} holds dates"
            hint = (
                f"set the join's `time: {name}`, perhaps with `asof` or `events`; "
                f"or `time: none`, to apply its {min(numeric_names)!r} to earlier bars too"
            )
            raise UserError(message, hint=hint)


def date_columns(source: Source) -> Iterator[str]:
    """Yield the columns that have a date or timestamp type, or whose first values mostly look like dates."""
    for file in source.sample_files:
        types = {name: data_type for name, data_type in file.types.items() if name != source.symbol}
        for name, data_type in types.items():
            if is_date_or_timestamp(data_type):
                yield name
        names = [name for name, data_type in types.items() if _may_be_a_key(data_type)]
        if not names:
            continue
        first_batch = next(_read_as_text(source, FileBatch(file.group_runs[:1]), names), {})
        for name, text in first_batch.items():
            if 2 * pc.match_substring_regex(text, _DATE).true_count > len(text):
                yield name
