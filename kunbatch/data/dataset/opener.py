"""Opens a table: lists its files, reads their footers, and finds its key columns."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from kunbatch.config import Url
from kunbatch.config.settings import TableSettings
from kunbatch.data.dataset.key_columns import find_keys
from kunbatch.data.dataset.memory_table import memory_file
from kunbatch.data.dataset.table import Source
from kunbatch.data.storage.file_footers import open_files
from kunbatch.data.storage.file_names import has_parquet_suffix, symbol_in
from kunbatch.data.storage.layouts import Layouts
from kunbatch.data.storage.listing import ListedFile, Location, list_files
from kunbatch.data.storage.parquet_file import Footer, InputFile, reading
from kunbatch.errors import UserError


def _is_same_file(path: Location, other: Location) -> bool:
    if isinstance(path, Url) or isinstance(other, Url):
        return str(path) == str(other)
    return path.samefile(other)


def _without_calendar(files: list[InputFile], calendar: Location) -> list[InputFile]:
    """Return the files of the bars without the calendar file, which may be stored in the same folder.

    The calendar file may itself hold bars, such as those of an index. So it stays in the list if it is the only file,
    or if it shares at least two columns with the other files.
    """
    with reading(calendar):
        calendar_files = [file for file in files if _is_same_file(calendar, file.path)]
    others = [file for file in files if file not in calendar_files]
    if not (calendar_files and others):
        return files
    bar_columns = {name.casefold() for file in others for name in file.types if name not in file.from_path}
    shared_columns = sum(name.casefold() in bar_columns for name in calendar_files[0].types)
    return others if shared_columns < 2 else files


@dataclass(frozen=True)
class Opener:
    """Opens the bars and the joined tables of one config."""

    # The resolved paths of folders that are not searched for input.
    skipped: Collection[Path]
    # The footers that a previous run has read, by file name.
    footers: Mapping[str, Footer]
    # The tables in memory, each under the path that stands for it in the config.
    frames: Mapping[Path, pa.Table] = field(default_factory=dict)

    def open_bars(self, paths: Sequence[Location], settings: TableSettings, calendar: Location | None) -> Source:
        """Open the table of bars. `calendar` is the path in `input.calendar`, if that is set."""
        files, hidden = self._open_files(paths, settings, None)
        if calendar:
            files = _without_calendar(files, calendar)
        time, symbol = find_keys(files[0], settings)
        return Source(paths, files, settings, time, symbol, hidden=hidden)

    def open_joined(self, paths: Sequence[Location], settings: TableSettings, bars: Source) -> Source:
        """Open a joined table, whose key columns may have the same names as those of the bars."""
        files, hidden = self._open_files(paths, settings, bars.time)
        time, symbol = find_keys(files[0], settings, (bars.time, bars.symbol))
        return Source(paths, files, settings, time, symbol, hidden=hidden, bars_zone=bars.own_zone)

    def _open_files(
        self, paths: Sequence[Location], settings: TableSettings, bars_time: str | None
    ) -> tuple[list[InputFile], list[ListedFile]]:
        """Return the files that have rows, and also the hidden files whose names match `symbol_from`."""
        listed = list_files([path for path in paths if path not in self.frames], self.skipped)
        visible = [file for file in listed if not file.is_hidden]
        files = open_files(visible, self.footers, Layouts(settings, bars_time))
        for path in paths:
            if isinstance(path, Path) and path in self.frames:
                # A frame gets its own layout, because files that share a layout may be read together as Parquet.
                files.append(memory_file(self.frames[path], path, Layouts(settings, bars_time)))
        if not files:
            hint = "check the job that writes these files"
            raise UserError(f"no rows at all in {', '.join(map(str, paths))}", hint=hint)
        hidden = [file for file in listed if file.is_hidden and _names_a_symbol(file, settings.symbol_from)]
        return files, hidden


def _names_a_symbol(file: ListedFile, symbol_from: str | None) -> bool:
    """Return whether `symbol_from` would read a symbol from the file's name."""
    # macOS writes a file ._NAME beside each file that it copies to another file system.
    if not symbol_from or file.base_name.startswith("._"):
        return False
    return has_parquet_suffix(file.base_name) and symbol_in(file.base_name, symbol_from) is not None
