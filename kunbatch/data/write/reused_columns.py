"""Reads the columns that a run keeps from the stored output, so that the writer can put them beside new columns."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from kunbatch.data.storage.parquet_file import reading
from kunbatch.data.write.output_file import open_output
from kunbatch.data.write.restated_values import Restated, differ
from kunbatch.errors import BusyError

# With fewer rows in a batch, the calls into Arrow would take longer than the decoding.
_LEAST_BATCH_ROWS = 1 << 10


@dataclass(frozen=True)
class ReusedColumns:
    """The factors and labels whose values are taken from the stored output instead of being computed."""

    # The output folder.
    folder: Path
    # Each column's new name and its stored name. They differ if the column was renamed.
    renames: tuple[tuple[str, str], ...]
    # The columns that are factors, now or as stored, and whose values may change. The writer compares them.
    compared: tuple[str, ...]

    @property
    def names(self) -> set[str]:
        """The columns' new names."""
        return {name for name, _ in self.renames}

    def without(self, names: Collection[str]) -> ReusedColumns:
        """Return the columns that are still read from the stored output, if those with these names are not."""
        return replace(self, renames=tuple(pair for pair in self.renames if pair[0] not in names))


class ReusedFile:
    """One stored file, whose reused columns are read in consecutive parts. It must have the new file's rows."""

    def __init__(self, reused: ReusedColumns, name: str, usual_rows: int) -> None:
        """`usual_rows` is about the number of rows that each call of `complete` brings."""
        self._path = reused.folder / name
        self._renames = reused.renames
        with reading(self._path):
            self._file = open_output(self._path)
        self._compared = sorted(set(reused.compared).intersection(self._file.schema_arrow.names))
        stored_names = list(dict.fromkeys([*(stored_name for _, stored_name in reused.renames), *self._compared]))
        # The changes in the rows that have been completed so far.
        self.restated = Restated()
        self._rows_left = self._file.metadata.num_rows
        batch_rows = max(usual_rows, _LEAST_BATCH_ROWS)
        # Each row group has its own iterator, because pyarrow frees what it has read only when an iterator ends.
        self._batches = (
            batch
            for group in range(self._file.num_row_groups)
            for batch in self._file.iter_batches(batch_rows, [group], stored_names, use_threads=False)
        )
        # The rows that have been read, but not taken yet.
        self._buffered: list[pa.RecordBatch] = []

    def complete(self, table: pa.Table, schema: pa.Schema) -> pa.Table:
        """Return the new file's next rows, given a table of their columns that are not reused. It must have a row."""
        stored = self._take(len(table))
        columns = dict(zip(table.column_names, table.columns, strict=True))
        columns |= {name: stored[stored_name] for name, stored_name in self._renames}
        self.restated += Restated.of({name: differ(stored[name], columns[name]) for name in self._compared})
        return pa.table(columns, schema)

    def _take(self, rows: int) -> dict[str, pa.ChunkedArray]:
        """Return the next rows of each stored column that is read."""
        self._rows_left -= rows
        if self._rows_left < 0:
            raise self._changed_error()
        with reading(self._path):
            while sum(map(len, self._buffered)) < rows:
                self._buffered.append(next(self._batches))
        table = pa.Table.from_batches(self._buffered)
        self._buffered = table.slice(rows).to_batches() if rows < len(table) else []
        return dict(zip(table.column_names, table.slice(0, rows).columns, strict=True))

    def close(self) -> None:
        """Close the file, whose rows must all have been taken."""
        self._batches.close()
        self._file.close()
        if self._rows_left:
            raise self._changed_error()

    def _changed_error(self) -> BusyError:
        return BusyError(f"{self._path} changed during the run", hint="run again")
