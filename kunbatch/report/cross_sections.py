"""Splits a batch of output rows into cross-sections.

A member is a row that is in the universe. A cross-section holds the members at one time or, with `--by COLUMN`, the
members of one group at one time.
"""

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
from kunbatch.report.ranks import Indices
from kunbatch.util import limits


@dataclass(frozen=True)
class CrossSectionLayout:
    """The members of a batch, ordered so that its cross-sections lie end to end."""

    # Each member's row in the batch.
    rows: Indices
    # The position at which each cross-section's members start, followed by the number of members.
    bounds: Indices
    # For each cross-section, the index of its time and the number of its group.
    times: Indices
    groups: Indices
    # For each member, the position of the same symbol at the previous time, or -1 if it was not a member then. The
    # positions index a combined list: first the members at the previous batch's last time, and then the members of this
    # batch.
    previous_positions: Indices
    # The number of members at this batch's last time.
    members_at_last_time: int

    def gather(self, column: NDArray[np.floating]) -> NDArray[np.floating]:
        """Return the members' values from a column of the batch, in the order of this layout."""
        return column.take(self.rows)


class GroupCodes:
    """Assigns a number to each value of the `--by` column, in order of first appearance."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._values: pa.Array | None = None

    def encode(self, keys: pa.Array, is_member: NDArray[np.bool_]) -> Indices:
        """Return each row's group number, or -1 for a missing key. Only rows in the universe create new groups."""
        if pa.types.is_dictionary(keys.type):
            keys = keys.dictionary_decode()
        if pa.types.is_nested(keys.type) or isinstance(keys.type, pa.BaseExtensionType):
            hint = "group by a column of text, numbers or dates"
            raise UserError(f"--by {self._column!r} holds {keys.type}", hint=hint)
        keys = group_keys(keys)
        known = self._values or keys[:0]
        self._values = pa.chunked_array([known, keys.filter(is_member).drop_null()]).unique()
        if len(self._values) > limits.REPORT_GROUPS:
            message = f"--by {self._column!r} has more values than the limit of {limits.REPORT_GROUPS:,}"
            hint = f"add a factor such as `size: bucket({self._column}, 5)`, run the config, and use --by size"
            raise UserError(message, hint=hint)
        return np.asarray(pc.index_in(keys, self._values).fill_null(-1).to_numpy(), np.int64)

    def names(self) -> dict[int, str]:
        """Return each group's name by its number, sorted by the groups' values."""
        if not self._values:
            return {}
        texts = self._values.cast(pa.string(), safe=False).cast(pa.binary()).to_pylist()
        order = pc.sort_indices(self._values).to_pylist()
        return {number: texts[number].decode(errors="backslashreplace") for number in order}


class CrossSectionSplitter:
    """Lays out the cross-sections of each batch.

    Batches must arrive in time order, because turnover compares each time with the previous time.
    """

    def __init__(self) -> None:
        # The members' symbols at the last time of the previous batch.
        self._last_symbols: pa.Array | None = None

    def split(
        self, batch: OutputBatch, symbols: pa.Array, is_member: NDArray[np.bool_], groups: Indices | None
    ) -> CrossSectionLayout | None:
        """Return the layout of the batch's cross-sections, or None if the batch has no members.

        `groups` holds each row's group number. Rows in no group are left out.
        """
        rows = np.flatnonzero(is_member if groups is None else is_member & (groups >= 0))
        if not len(rows):
            return None
        times = np.arange(batch.times.start, batch.times.stop).repeat(np.diff(batch.starts)).take(rows)
        # One integer holds both the time and the group, and so identifies the cross-section.
        keys = times * limits.REPORT_GROUPS
        if groups is not None:
            keys += groups.take(rows)
            order = keys.argsort(kind="stable")
            rows = rows.take(order)
            keys = keys.take(order)
        starts = run_starts(keys)
        time_bounds = np.append(run_starts(times), len(rows))
        time_numbers, group_numbers = np.divmod(keys.take(starts), limits.REPORT_GROUPS)
        return CrossSectionLayout(
            rows=rows,
            bounds=np.append(starts, len(rows)),
            times=time_numbers,
            groups=group_numbers,
            previous_positions=self._previous_positions(symbols.take(rows), time_bounds),
            members_at_last_time=len(rows) - int(time_bounds[-2]),
        )

    def _previous_positions(self, symbols: pa.Array, time_bounds: Indices) -> Indices:
        """Return each symbol's position at the previous time, and keep the last time's symbols for the next batch."""
        preceding = self._last_symbols or symbols[:0]
        self._last_symbols = symbols[time_bounds[-2] :]
        encoded = pa.concat_arrays([preceding, symbols]).dictionary_encode()
        codes = encoded.indices.to_numpy()
        last_seen = np.full(len(encoded.dictionary), -1)
        previous_positions = np.empty(len(codes), np.int64)
        previous_start = 0
        for start, stop in pairwise([0, *(time_bounds + len(preceding)).tolist()]):
            current_codes = codes[start:stop]
            found = last_seen[current_codes]
            previous_positions[start:stop] = np.where(found >= previous_start, found, -1)
            last_seen[current_codes] = np.arange(start, stop)
            previous_start = start
        return previous_positions[len(preceding) :]
