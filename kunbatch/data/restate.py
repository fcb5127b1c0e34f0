"""What publishing the staged files would do to rows that an earlier run wrote."""

from __future__ import annotations

import filecmp
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kunbatch.data.files import reading
from kunbatch.data.keys import Keys, read_keys
from kunbatch.data.survey import local_days, name_time
from kunbatch.data.write import Target, left_out


@dataclass(frozen=True)
class Changes:
    # Rows that go, or in which a factor that both runs hold gets another value.
    restated: int = 0
    # Of those, the ones that go because the input no longer has their bars, and the first of them.
    vanished: int = 0
    example: str = ""


def _column(file: pq.ParquetFile, name: str) -> pa.Array:
    return file.read([name], use_threads=False).column(name).combine_chunks()


def _keys(file: pq.ParquetFile, path: Path) -> tuple[pa.Array, Keys]:
    times, symbols = (_column(file, name) for name in file.schema_arrow.names[:2])
    return times, read_keys(times, symbols, None, path)


def _numbers(file: pq.ParquetFile, name: str) -> NDArray[np.float64]:
    return np.asarray(_column(file, name).cast(pa.float64()).to_numpy(zero_copy_only=False))


def compare(earlier: Path, staging: Path, target: Target, start: date | None, end: date | None) -> Changes:
    """One column at a time, so that memory does not grow with the number of factors."""
    if (twin := staging / earlier.name).exists() and filecmp.cmp(earlier, twin, shallow=False):
        return Changes()
    survey = target.survey
    with reading(earlier), pq.ParquetFile(earlier) as old:
        times, keys = _keys(old, earlier)
        cells, rows = survey.cells_of(keys), survey.rows_of(keys.times)[keys.time_codes]
        floats = {field.name for field in old.schema_arrow if pa.types.is_floating(field.type)}
        shared = [name for name in target.computed[: target.factors] if name in floats]
        gone, changed, filtered = np.ones(len(cells), bool), np.zeros(len(cells), bool), np.zeros(len(cells), bool)

        known = rows[rows >= 0]
        for name, _ in target.periods(range(known.min(), known.max() + 1)) if len(known) else ():
            if left_out(staging, name).exists():
                filtered |= np.isin(cells, np.fromfile(left_out(staging, name), np.int64))
            with pq.ParquetFile(staging / name) as new:
                _, here, there = np.intersect1d(
                    cells, survey.cells_of(_keys(new, staging / name)[1]), return_indices=True
                )
                gone[here] = False
                for factor in shared:
                    before, after = _numbers(old, factor)[here], _numbers(new, factor)[there]
                    changed[here] |= (before != after) & ~(np.isnan(before) & np.isnan(after))

    days = local_days(times)
    masked = (rows >= 0) & (rows < target.rows.start)
    wanted = (days >= np.datetime64(start or date.min)) & (days <= np.datetime64(end or date.max)) & ~masked
    vanished = np.flatnonzero(gone & wanted & ~filtered)
    example = "".join(
        f"{keys.symbols[keys.symbol_codes[row]].as_py()!r} at {name_time(times, row)}" for row in vanished[:1]
    )
    return Changes(int((gone | changed).sum()), len(vanished), example)
