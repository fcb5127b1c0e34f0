"""The folder of `--out`. Its two files arrive whole, and replace only those of an earlier report."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kunbatch.config import Config
from kunbatch.data.keys.time_axis import TimeAxis
from kunbatch.data.storage.file_names import is_hidden
from kunbatch.errors import UserError
from kunbatch.report.correlation import FactorCorrelation
from kunbatch.report.metrics import FIGURES
from kunbatch.report.output_reader import OutputFiles
from kunbatch.report.render.html import MARK, Page
from kunbatch.report.scores import FactorSeries, Report
from kunbatch.version import __version__

FORMAT = 1
_DAILY, _PAGE, _KEY = "daily.parquet", "report.html", b"kunbatch-report"
_HEAD_BYTES = 1024


class ReportFolder:
    """Is given each factor and label in turn, between `begin` and `finish`."""

    def __init__(self, staging: Path, config: Config, written: OutputFiles, stack: ExitStack) -> None:
        self._staging, self._config, self._written, self._stack = staging, config, written, stack

    def begin(self, timeline: TimeAxis, quantiles: int, *, has_groups: bool) -> None:
        self._times, self._page = timeline.times, Page(self._config.file.name, self._written, timeline)
        self._keys = ["factor", "label", "group"][: 2 + has_groups]
        figures = [*FIGURES, *(f"q{number + 1}" for number in range(quantiles))]
        time = self._written.schema.names[0]
        fields = [
            ("time" if time.casefold() in (*self._keys, *figures) else time, timeline.time_type),
            *((name, pa.string()) for name in self._keys),
            *((name, pa.int64() if name == "symbols" else pa.float64()) for name in figures),
        ]
        schema = pa.schema(fields, {_KEY: json.dumps({"format": FORMAT, "version": __version__})})
        self._daily = self._stack.enter_context(
            pq.ParquetWriter(self._staging / _DAILY, schema, use_dictionary=self._keys)
        )

    def add(self, factor: str, label: str, whole: FactorSeries, groups: Mapping[str, FactorSeries]) -> None:
        self._page.add(factor, label, whole)
        parts = [whole, *groups.values()]
        rows = np.arange(len(parts)).repeat([len(each.times) for each in parts])
        keys = [pa.repeat(factor, len(rows)), pa.repeat(label, len(rows)), pa.array([None, *groups]).take(rows)]
        figures = (pa.array(each, mask=np.isnan(each)) for each in np.hstack([each.figures for each in parts]))
        columns = [self._times.take(np.concatenate([e.times for e in parts])), *keys[: len(self._keys)], *figures]
        self._daily.write_table(pa.table(columns, schema=self._daily.schema))

    def finish(self, report: Report, likeness: FactorCorrelation) -> None:
        self._page.save(self._staging / _PAGE, report, likeness)


def _is_ours(path: Path) -> bool:
    with suppress(pa.ArrowException, OSError), path.open("rb") as file:
        if path.name == _PAGE:
            return MARK.encode() in file.read(_HEAD_BYTES)
        return _KEY in (pq.read_metadata(file).metadata or {})
    return False


def _would_be_read(file: Path, config: Config) -> bool:
    """As bars or as a joined table. A path that needs a variable which is not set cannot be checked."""
    roots = []
    with suppress(UserError):
        for path in config.source_paths():
            if isinstance(path, Path):
                roots.append(Path(str(path).partition("**")[0]).resolve())
    for each in (file, *file.parents):
        if any(each == root or each.match(str(root)) for root in roots):
            return True
        if is_hidden(each.name):
            break
    return False


def _check(folder: Path, config: Config, written: OutputFiles) -> None:
    elsewhere = "name another folder"
    if any(each.is_file() for each in (folder, *folder.parents)):
        raise UserError(f"--out {folder} is a file, or inside one", hint=f"name a folder; it gets {_DAILY} and {_PAGE}")
    if folder.resolve().is_relative_to(written.output.folder.resolve()):
        raise UserError(f"--out {folder} is inside the output, which may hold nothing else", hint=elsewhere)
    if _would_be_read(folder.resolve() / _DAILY, config):
        hint = f"{elsewhere}, or one whose name starts with _"
        raise UserError(f"--out {folder} is inside the input, where the next run would read {_DAILY}", hint=hint)
    for path in (folder / _DAILY, folder / _PAGE):
        if path.exists() and not _is_ours(path):
            raise UserError(f"{path} is not from a kunbatch report", hint=f"{elsewhere}, or move the file away")


@contextmanager
def saving(folder: Path, config: Config, written: OutputFiles) -> Iterator[ReportFolder]:
    _check(folder, config, written)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".kunbatch-", dir=folder) as staging:
        with ExitStack() as stack:
            yield ReportFolder(Path(staging), config, written, stack)
        for name in (_DAILY, _PAGE):
            Path(staging, name).replace(folder / name)
