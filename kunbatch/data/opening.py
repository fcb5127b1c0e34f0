"""What the footers of the input's files say, and which files have the same columns."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, groupby
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from kunbatch.config import Url
from kunbatch.data import stores
from kunbatch.data.bundles import as_dataset, store_of
from kunbatch.data.file_names import symbol_in, without_suffix
from kunbatch.data.files import Footer, InputFile, Layout, opened
from kunbatch.data.footer import labels_in, with_labels_alone
from kunbatch.data.listing import Found
from kunbatch.data.parallel import MOST_READERS
from kunbatch.errors import UserError

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# From a disk, so many are read in one call into Arrow; but not if they are few in all.
_AT_ONCE, _FEW = 64, 256


def _footer(file: Found, metadata: pq.FileMetaData, schema: pa.Schema) -> Footer:
    return Footer(file.stamp, [metadata.row_group(each).num_rows for each in range(metadata.num_row_groups)], schema)


def _read_one(file: Found) -> Footer:
    with opened(file.path) as parquet:
        return _footer(file, parquet.metadata, parquet.schema_arrow)


def _read_some(files: Sequence[Found]) -> list[Footer]:
    """If that fails they are read one by one, so that the error names the right one."""
    if files[1:]:
        with suppress(pa.ArrowException, OSError, UnicodeError):
            dataset = as_dataset([file.path for file in files], pa.schema([]))
            # It leaves each fragment its footer.
            dataset.count_rows(use_threads=False)
            fragments = zip(files, dataset.get_fragments(), strict=True)
            return [_footer(file, each.metadata, each.physical_schema) for file, each in fragments]
    return list(map(_read_one, files))


def _read_all(files: Sequence[Found]) -> list[Footer]:
    is_remote = any(isinstance(file.path, Url) for file in files)
    if len(files) <= _FEW and not is_remote:
        return list(map(_read_one, files))
    runs = [(1 if store else _AT_ONCE, list(run)) for store, run in groupby(files, lambda file: store_of(file.path))]
    parts = [run[start : start + size] for size, run in runs for start in range(0, len(run), size)]
    pool = ThreadPoolExecutor(stores.REQUESTS if is_remote else MOST_READERS)
    try:
        return list(chain.from_iterable(pool.map(_read_some, parts)))
    finally:
        pool.shutdown(cancel_futures=True)


def open_files(found: Sequence[Found], known: Mapping[str, Footer], symbol_from: str | None) -> list[InputFile]:
    """Those that hold rows. `known` are an earlier run's footers, by their files' names."""
    unknown = [file for file in found if file.name not in known or known[file.name].stamp != file.stamp]
    footers = {**known, **{file.name: each for file, each in zip(unknown, _read_all(unknown), strict=True)}}
    layouts = Layouts(symbol_from)
    return [layouts.file(file, footers[file.name]) for file in found if any(footers[file.name].group_rows)]


def _plain(kind: pa.DataType) -> pa.DataType:
    """One type for the same values, however the writer chose to hold them."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if kind in (pa.large_string(), pa.string_view()) else kind


def _symbol_of(file: Found, symbol_from: str) -> str:
    if (symbol := symbol_in(file.base_name, symbol_from)) is None:
        message = f"the name of {file.path} does not match `symbol_from: {symbol_from}`"
        hint = f"the pattern must match all of {without_suffix(file.base_name)!r}; or leave the file out of `path`"
        raise UserError(message, hint=hint)
    return symbol


class Layouts:
    def __init__(self, symbol_from: str | None) -> None:
        self._symbol_from = symbol_from
        self._known: dict[tuple[tuple[str, ...], tuple[str, ...]], list[Layout]] = {}

    def file(self, found: Found, footer: Footer) -> InputFile:
        names, from_path = footer.schema.names, dict[str, str | None]()
        for key, equals, value in (part.partition("=") for part in found.folders):
            if equals and unquote(key).casefold() not in map(str.casefold, names):
                from_path[unquote(key)] = None if value == _HIVE_NULL else unquote(value)
        if self._symbol_from:
            from_path = {key: value for key, value in from_path.items() if key.casefold() != "symbol"}
            from_path["symbol"] = _symbol_of(found, self._symbol_from)
        labels = labels_in(footer.schema)
        alike = self._known.setdefault(((*names, *from_path), labels), [])
        if not (layout := next((each for each in alike if each.stored.equals(footer.schema)), None)):
            alike.append(layout := self._layout(with_labels_alone(footer.schema), from_path))
        return InputFile(found, Footer(footer.stamp, footer.group_rows, layout.stored), layout, from_path)

    def _layout(self, schema: pa.Schema, in_path: Collection[str]) -> Layout:
        fields = [each for each in schema if not (self._symbol_from and each.name.casefold() == "symbol")]
        types = {each.name: _plain(each.type) for each in fields}
        repeated = [name for name in types if len(schema.get_all_field_indices(name)) > 1]
        return Layout(schema, types | dict.fromkeys(in_path, pa.string()), repeated, labels_in(schema))
