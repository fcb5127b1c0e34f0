"""Saves daily.parquet and report.html in the folder that `--out` names.

Both files are written to a staging folder and then renamed, so neither is ever seen half written. An existing file is
replaced only if an earlier report wrote it.
"""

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
from kunbatch.errors import UserError
from kunbatch.guards.saved_files import would_be_read
from kunbatch.report.correlation import FactorCorrelation
from kunbatch.report.metrics import FIGURES
from kunbatch.report.output_reader import OutputFiles
from kunbatch.report.render.html import PAGE_MARKER, Page
from kunbatch.report.scores import FactorSeries, Report
from kunbatch.version import __version__

# The version of daily.parquet's format, which is stored in its footer.
FORMAT = 1
_DAILY = "daily.parquet"
_PAGE = "report.html"
_FOOTER_KEY = b"kunbatch-report"
# The page's marker lies within this many bytes of its start.
_HEAD_BYTES = 1024


class ReportFolder:
    """Writes the report's two files. Call `begin`, then `add` for each factor and label, and then `finish`."""

    def __init__(self, staging: Path, config: Config, written: OutputFiles, stack: ExitStack) -> None:
        self._staging = staging
        self._config = config
        self._written = written
        self._stack = stack

    def begin(self, timeline: TimeAxis, quantiles: int, *, has_groups: bool) -> None:
        """Open daily.parquet, and start an empty page."""
        self._times = timeline.times
        self._page = Page(self._config.file.name, self._written, timeline)
        self._key_names = ["factor", "label", "group"] if has_groups else ["factor", "label"]
        figure_names = [*FIGURES, *(f"q{number + 1}" for number in range(quantiles))]
        time_name = self._written.schema.names[0]
        if time_name.casefold() in (*self._key_names, *figure_names):
            time_name = "time"
        fields = [
            (time_name, timeline.time_type),
            *((name, pa.string()) for name in self._key_names),
            *((name, pa.int64() if name == "symbols" else pa.float64()) for name in figure_names),
        ]
        schema = pa.schema(fields, {_FOOTER_KEY: json.dumps({"format": FORMAT, "version": __version__})})
        writer = pq.ParquetWriter(self._staging / _DAILY, schema, use_dictionary=self._key_names)
        self._daily = self._stack.enter_context(writer)

    def add(self, factor: str, label: str, whole: FactorSeries, groups: Mapping[str, FactorSeries]) -> None:
        """Add the figures for one factor and one label: first for the whole universe, and then for each group."""
        self._page.add(factor, label, whole)
        all_series = [whole, *groups.values()]
        times = self._times.take(np.concatenate([series.times for series in all_series]))
        keys = [pa.repeat(factor, len(times)), pa.repeat(label, len(times))]
        if "group" in self._key_names:
            series_numbers = np.arange(len(all_series)).repeat([len(series.times) for series in all_series])
            keys.append(pa.array([None, *groups]).take(series_numbers))
        figures = np.hstack([series.figures for series in all_series])
        figure_columns = [pa.array(values, mask=np.isnan(values)) for values in figures]
        self._daily.write_table(pa.table([times, *keys, *figure_columns], schema=self._daily.schema))

    def finish(self, report: Report, correlation: FactorCorrelation) -> None:
        """Write report.html."""
        self._page.save(self._staging / _PAGE, report, correlation)


def _is_from_a_report(path: Path) -> bool:
    with suppress(pa.ArrowException, OSError), path.open("rb") as file:
        if path.name == _PAGE:
            return PAGE_MARKER.encode() in file.read(_HEAD_BYTES)
        return _FOOTER_KEY in (pq.read_metadata(file).metadata or {})
    return False


def _check_folder(folder: Path, config: Config, written: OutputFiles) -> None:
    """Raise UserError if saving in this folder would disturb the input, the output or a file of the user's."""
    elsewhere = "name another folder"
    if any(path.is_file() for path in (folder, *folder.parents)):
        hint = f"name a folder in which to save {_DAILY} and {_PAGE}"
        raise UserError(f"--out {folder} is a file, or is inside a file", hint=hint)
    if folder.resolve().is_relative_to(written.output.folder.resolve()):
        raise UserError(f"--out {folder} is inside the output folder, which may hold nothing else", hint=elsewhere)
    if would_be_read(folder.resolve() / _DAILY, config):
        hint = f"{elsewhere}, or start the folder's name with _ so that runs skip it"
        raise UserError(f"--out {folder} is inside the input, where the next run would read {_DAILY}", hint=hint)
    for path in (folder / _DAILY, folder / _PAGE):
        if path.exists() and not _is_from_a_report(path):
            raise UserError(f"{path} is not from a kunbatch report", hint=f"{elsewhere}, or move the file away")


@contextmanager
def saving(folder: Path, config: Config, written: OutputFiles) -> Iterator[ReportFolder]:
    """Check the folder and yield a writer for it. The files appear in the folder only if the block succeeds."""
    _check_folder(folder, config, written)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".kunbatch-", dir=folder) as staging:
        with ExitStack() as stack:
            yield ReportFolder(Path(staging), config, written, stack)
        for name in (_DAILY, _PAGE):
            Path(staging, name).replace(folder / name)
