"""Splits the chunks of the written output into cross-sections.

A member is a row that is in the universe. The first view has a cross-section of the members at each time. With
`--by COLUMN`, a second view has a cross-section for each group at each time.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.data.keys.convert import group_keys
from kunbatch.data.read.external_sort import run_starts
from kunbatch.errors import UserError
from kunbatch.reporting.column_stream import ColumnStream
from kunbatch.reporting.output_index import OutputIndex
from kunbatch.reporting.universe import LookUp
from kunbatch.scoring.stream_scorer import FIRST_STEP, CrossSections, Indices
from kunbatch.util import limits


class ViewKeys(NamedTuple):
    """For each cross-section of a view: the index of its time, its group's number, its step, and its members."""

    times: Indices
    groups: Indices
    steps: Indices
    members: Indices


class SplitChunk(NamedTuple):
    """The keys of one chunk's rows, and its cross-sections."""

    # The number of each row's symbol.
    symbols: NDArray[np.int32]
    # Each time's first row, followed by the number of rows.
    starts: NDArray[np.int32]
    views: Sequence[CrossSections]
    keys: Sequence[ViewKeys]


class GroupCodes:
    """Assigns a number to each value of the `--by` column, in order of first appearance."""

    def __init__(self, column: str) -> None:
        self.column = column
        self._values: pa.Array | None = None

    def encode(self, keys: pa.Array, is_member: NDArray[np.bool_]) -> Indices:
        """Return each row's group number, or -1 for a missing key. Only rows in the universe create new groups."""
        if pa.types.is_dictionary(keys.type):
            keys = keys.dictionary_decode()
        if pa.types.is_nested(keys.type) or isinstance(keys.type, pa.BaseExtensionType):
            hint = "group by a column of text, numbers or dates"
            raise UserError(f"--by {self.column!r} holds {keys.type}", hint=hint)
        keys = group_keys(keys)
        known = self._values or keys[:0]
        self._values = pa.chunked_array([known, keys.filter(is_member).drop_null()]).unique()
        if len(self._values) > limits.REPORT_GROUPS:
            message = f"--by {self.column!r} has more values than the limit of {limits.REPORT_GROUPS:,}"
            hint = f"add a factor such as `size: bucket({self.column}, 5)`, run the config, and use --by size"
            raise UserError(message, hint=hint)
        return np.asarray(pc.index_in(keys, self._values).fill_null(-1).to_numpy(), np.int64)

    def names(self) -> dict[int, str]:
        """Return each group's name by its number, sorted by the groups' values."""
        if not self._values:
            return {}
        texts = self._values.cast(pa.string(), safe=False).cast(pa.binary()).to_pylist()
        order = pc.sort_indices(self._values).to_pylist()
        return {number: texts[number].decode(errors="backslashreplace") for number in order}


class _View:
    """Counts one view's steps from chunk to chunk."""

    def __init__(self) -> None:
        self._last_step = FIRST_STEP - 1

    def split(self, rows: Indices, bounds: Indices, times: Indices, groups: Indices) -> tuple[CrossSections, ViewKeys]:
        """Return a chunk's cross-sections, given their members' rows and bounds, and each one's time and group."""
        members = np.diff(bounds)
        starts_step = (np.diff(times, prepend=-1) > 0) & (members > 0)
        steps = self._last_step + starts_step.cumsum()
        self._last_step += int(starts_step.sum())
        cross_sections = CrossSections(rows.astype(np.int32), bounds.astype(np.int32), steps.astype(np.int32))
        return cross_sections, ViewKeys(times, groups, steps, members)


def split_chunks(
    index: OutputIndex,
    ranges: Sequence[range],
    key_names: Sequence[str],
    look_up: LookUp | None,
    group_codes: GroupCodes | None,
) -> Generator[SplitChunk]:
    """Read the keys of each range of times in turn, and yield its cross-sections.

    `key_names` holds the symbol column, and then the column to group by if the output has it. `look_up` supplies what
    the output lacks. With `group_codes`, there is a second view.
    """
    whole = _View()
    grouped = _View()
    with closing(ColumnStream(index.files, key_names, as_dictionaries=key_names[:1])) as stream:
        for span in ranges:
            times = np.arange(span.start, span.stop)
            starts = np.append(0, index.counts[times].cumsum())
            table = pa.Table.from_batches(stream.take(int(starts[-1])))
            symbols = np.concatenate([_symbol_numbers(part, index.symbols) for part in table.column(0).chunks])
            is_member, keys = look_up(span, starts, symbols) if look_up else (np.ones(len(symbols), bool), None)

            rows = np.flatnonzero(is_member)
            views = [whole.split(rows, rows.searchsorted(starts), times, np.zeros_like(times))]
            if group_codes:
                groups = group_codes.encode(table.column(1).combine_chunks() if keys is None else keys, is_member)
                views.append(grouped.split(*_by_group(rows, times.repeat(np.diff(starts)), groups)))
            yield SplitChunk(symbols, starts.astype(np.int32), *zip(*views, strict=True))


def _symbol_numbers(symbols: pa.Array, known: pa.Array) -> NDArray[np.int32]:
    encoded = pc.dictionary_encode(symbols)
    return np.asarray(pc.index_in(encoded.dictionary, known).to_numpy().take(encoded.indices.to_numpy()))


def _by_group(rows: Indices, times: Indices, groups: Indices) -> tuple[Indices, Indices, Indices, Indices]:
    """Order the members' rows by time and group, and return the arguments of `_View.split`.

    `times` and `groups` have a value for every row. A row in no group is left out.
    """
    rows = rows[groups[rows] >= 0]
    # One integer holds both the time and the group, and so identifies the cross-section.
    keys = times[rows] * limits.REPORT_GROUPS + groups[rows]
    order = keys.argsort(kind="stable")
    starts = run_starts(keys[order])
    return rows[order], np.append(starts, len(rows)), *np.divmod(keys[order[starts]], limits.REPORT_GROUPS)
