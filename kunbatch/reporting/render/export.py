"""Saves report.html, daily.parquet and correlations.parquet in the folder that `--out` names.

The files are written to a staging folder and then renamed, so none is ever seen half written. An existing file is
replaced only if an earlier report wrote it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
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
from kunbatch.reporting.correlation import FactorCorrelation
from kunbatch.reporting.options import ReportOptions
from kunbatch.reporting.output_index import OutputFiles
from kunbatch.reporting.portfolios import Returns
from kunbatch.reporting.render.html import PAGE_MARKER, Page, load_template
from kunbatch.reporting.results import Report
from kunbatch.reporting.series import FIGURES
from kunbatch.reporting.summaries import FactorDaily, LabelSeries
from kunbatch.version import __version__

# The version of the Parquet files' format, which is stored in their footers.
FORMAT = 1
_PAGE = "report.html"
_DAILY = "daily.parquet"
_CORRELATIONS = "correlations.parquet"
_FILES = (_PAGE, _DAILY, _CORRELATIONS)
_FOOTER_KEY = b"kunbatch-report"
# The page's marker lies within this many bytes of its start.
_HEAD_BYTES = 1024


def _footer(**facts: object) -> dict[bytes, str]:
    return {_FOOTER_KEY: json.dumps({"format": FORMAT, "version": __version__, **facts})}


class ReportFolder:
    """Writes the report's files. Call `begin`, then `add` for each factor that is shown, and then `finish`."""

    def __init__(self, staging: Path, config: Config, written: OutputFiles, stack: ExitStack) -> None:
        self._staging = staging
        self._config = config
        self._written = written
        self._stack = stack

    def begin(self, timeline: TimeAxis, shown: Sequence[str], asked: ReportOptions, traded_label: str | None) -> None:
        """Open daily.parquet, and start an empty page."""
        self._times = timeline.times
        self._traded_label = traded_label
        self._page = Page(self._config.file.name, self._written, timeline, len(shown))
        self._key_names = ["factor", "label"] if asked.column is None else ["factor", "label", "group"]
        figure_names = [*FIGURES, *(f"q{number + 1}" for number in range(asked.quantiles))]
        footer = _footer()
        if traded_label is not None:
            figure_names += Returns._fields
            footer = _footer(trade={"label": traded_label, "cost_bps": float(asked.cost_bps), "hold": int(asked.hold)})
        time_name = self._written.schema.names[0]
        if time_name.casefold() in (*self._key_names, *figure_names):
            time_name = "time"
        fields = [
            (time_name, timeline.time_type),
            *((name, pa.string()) for name in self._key_names),
            *((name, pa.int64() if name == "symbols" else pa.float64()) for name in figure_names),
        ]
        # Readers filter by the keys. Statistics of the figures would only slow the writing down.
        options = {"use_dictionary": self._key_names, "write_statistics": [time_name, *self._key_names]}
        writer = pq.ParquetWriter(self._staging / _DAILY, pa.schema(fields, footer), **options)
        self._daily = self._stack.enter_context(writer)
        self._pool = self._stack.enter_context(ThreadPoolExecutor(1))
        self._writing: Future[None] | None = None
        # Compiling the template overlaps with the scan.
        self._template = self._pool.submit(load_template)

    def add(self, daily: FactorDaily) -> None:
        """Add one factor's figures."""
        self._page.add(daily)
        for series in daily.labels:
            rows = self._daily_rows(daily, series)
            # Each table is encoded on another thread while the next is built.
            self._wait_for_daily()
            self._writing = self._pool.submit(self._daily.write_table, rows)

    def _wait_for_daily(self) -> None:
        if self._writing:
            self._writing.result()

    def _daily_rows(self, daily: FactorDaily, series: LabelSeries) -> pa.Table:
        """Return the rows for one factor and one label: first for the whole universe, and then for each group."""
        # A year's figures are those of the whole universe, so they get no rows of their own.
        groups = series.groups if "group" in self._key_names else {}
        all_series = [series.whole, *groups.values()]
        times = self._times.take(np.concatenate([own.times for own in all_series]))
        keys = [pa.repeat(daily.factor, len(times)), pa.repeat(series.label, len(times))]
        if "group" in self._key_names:
            series_numbers = np.arange(len(all_series)).repeat([len(own.times) for own in all_series])
            keys.append(pa.array([None, *groups]).take(series_numbers))
        figures = list(np.hstack([own.figures for own in all_series]))
        for by_time in daily.returns or ():
            figures.append(np.full(len(times), np.nan))
            if series.label == self._traded_label:
                figures[-1][: len(series.whole.times)] = by_time[series.whole.times]
        columns = [pa.array(values, from_pandas=True) for values in figures]
        return pa.table([times, *keys, *columns], schema=self._daily.schema)

    def finish(self, report: Report, correlation: FactorCorrelation) -> None:
        """Write the correlations and the page."""
        self._wait_for_daily()
        first, second = np.triu_indices(len(correlation.factors), 1)
        names = pa.array(correlation.factors)
        values = pa.array(correlation.matrix()[first, second], from_pandas=True)
        pairs = pa.table({"a": names.take(first), "b": names.take(second), "correlation": values})
        pq.write_table(pairs.replace_schema_metadata(_footer(times=correlation.times)), self._staging / _CORRELATIONS)
        self._page.save(self._staging / _PAGE, self._template.result(), report, correlation)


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
        hint = f"name a folder in which to save {_PAGE} and its data"
        raise UserError(f"--out {folder} is a file, or is inside a file", hint=hint)
    if folder.resolve().is_relative_to(written.output.folder.resolve()):
        raise UserError(f"--out {folder} is inside the output folder, which may hold nothing else", hint=elsewhere)
    if would_be_read(folder.resolve() / _DAILY, config):
        hint = f"{elsewhere}, or start the folder's name with _ so that runs skip it"
        raise UserError(f"--out {folder} is inside the input, where the next run would read {_DAILY}", hint=hint)
    for path in (folder / name for name in _FILES):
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
        for name in _FILES:
            Path(staging, name).replace(folder / name)
