"""A slab's members as cross-sections: those of one time, or of one time and one group, side by side."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kunbatch.data.keys.convert import group_keys
from kunbatch.data.read.external_sort import run_starts
from kunbatch.errors import UserError
from kunbatch.report.output_reader import OutputBatch
from kunbatch.report.ranks import Places
from kunbatch.util import limits


@dataclass(frozen=True)
class CrossSectionLayout:
    # For each member, its row of the slab; and where each section's members start, and then their number.
    rows: Places
    bounds: Places
    # For each section, the numbers of its time and its group.
    times: Places
    groups: Places
    # For each member, its symbol's place at the time before, or -1. The last slab's last members come first in that.
    earlier: Places
    # How many members its own last time has.
    last: int

    def of(self, column: NDArray[np.floating]) -> NDArray[np.floating]:
        return column.take(self.rows)


class GroupCodes:
    """Numbers the values of the column to group by, as they turn up."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._values: pa.Array | None = None

    def numbers(self, keys: pa.Array, is_member: NDArray[np.bool_]) -> Places:
        """-1 for a missing key."""
        keys = keys.dictionary_decode() if pa.types.is_dictionary(keys.type) else keys
        if pa.types.is_nested(keys.type) or isinstance(keys.type, pa.BaseExtensionType):
            raise UserError(f"--by {self._column!r} holds {keys.type}", hint="a key is text, a number or a date")
        keys = group_keys(keys)
        self._values = pa.chunked_array([self._values or keys[:0], keys.filter(is_member).drop_null()]).unique()
        if len(self._values) > limits.REPORT_GROUPS:
            message = f"--by {self._column!r} has more values than the limit of {limits.REPORT_GROUPS:,}"
            raise UserError(message, hint=f"write a factor such as `size: bucket({self._column}, 5)`, and go by that")
        return np.asarray(pc.index_in(keys, self._values).fill_null(-1).to_numpy(), np.int64)

    def names(self) -> dict[int, str]:
        """By number, in the order of their values."""
        if not self._values:
            return {}
        texts = self._values.cast(pa.string(), safe=False).cast(pa.binary()).to_pylist()
        order = pc.sort_indices(self._values).to_pylist()
        return {each: texts[each].decode(errors="backslashreplace") for each in order}


class CrossSectionSplitter:
    """Takes a stream's slabs in order."""

    def __init__(self) -> None:
        self._last_symbols: pa.Array | None = None

    def cut(
        self, batch: OutputBatch, symbols: pa.Array, is_member: NDArray[np.bool_], groups: Places | None
    ) -> CrossSectionLayout | None:
        """None if it has no members."""
        if not len(rows := np.flatnonzero(is_member if groups is None else is_member & (groups >= 0))):
            return None
        times = np.arange(batch.times.start, batch.times.stop).repeat(np.diff(batch.starts)).take(rows)
        keys = times * limits.REPORT_GROUPS + (0 if groups is None else groups.take(rows))
        if groups is not None:
            order = keys.argsort(kind="stable")
            rows, keys = rows.take(order), keys.take(order)
        starts, time_starts = run_starts(keys), np.append(run_starts(times), len(rows))
        earlier = self._earlier(symbols.take(rows), time_starts)
        section_times, section_groups = np.divmod(keys.take(starts), limits.REPORT_GROUPS)
        last = len(rows) - int(time_starts[-2])
        return CrossSectionLayout(rows, np.append(starts, len(rows)), section_times, section_groups, earlier, last)

    def _earlier(self, symbols: pa.Array, starts: Places) -> Places:
        before, self._last_symbols = self._last_symbols or symbols[:0], symbols[starts[-2] :]
        encoded = pa.concat_arrays([before, symbols]).dictionary_encode()
        codes, latest = encoded.indices.to_numpy(), np.full(len(encoded.dictionary), -1)
        earlier, time_before = np.empty(len(codes), np.int64), 0
        for start, stop in pairwise([0, *(starts + len(before)).tolist()]):
            found = latest[own := codes[start:stop]]
            earlier[start:stop] = np.where(found >= time_before, found, -1)
            latest[own], time_before = np.arange(start, stop), start
        return earlier[len(before) :]
