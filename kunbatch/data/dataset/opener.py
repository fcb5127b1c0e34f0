"""Opens a table: lists its files, reads their footers, and finds its keys."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kunbatch.config import Url
from kunbatch.config.settings import TableSettings
from kunbatch.data.dataset.key_columns import find_keys
from kunbatch.data.dataset.table import Source
from kunbatch.data.storage.file_footers import open_files
from kunbatch.data.storage.file_names import has_parquet_suffix, symbol_in
from kunbatch.data.storage.layouts import Layouts
from kunbatch.data.storage.listing import ListedFile, Location, list_files
from kunbatch.data.storage.parquet_file import Footer, InputFile, reading
from kunbatch.errors import UserError


def _is_same(path: Location, other: Location) -> bool:
    return str(path) == str(other) if isinstance(path, Url) or isinstance(other, Url) else path.samefile(other)


def _without_calendar(files: list[InputFile], calendar: Location) -> list[InputFile]:
    """It may lie among the bars. It may also be bars itself, such as an index's, and then shares more than a time."""
    with reading(calendar):
        own = [file for file in files if _is_same(calendar, file.path)]
    others = [file for file in files if file not in own]
    columns = {name.casefold() for file in others for name in file.types if name not in file.from_path}
    return others if own and others and sum(name.casefold() in columns for name in own[0].types) < 2 else files


@dataclass(frozen=True)
class Opener:
    # Resolved folders that hold no input, and an earlier run's footers.
    skipped: Collection[Path]
    footers: Mapping[str, Footer]

    def bars(self, paths: Sequence[Location], settings: TableSettings, calendar: Location | None) -> Source:
        files, hidden = self._files(paths, settings, None)
        files = _without_calendar(files, calendar) if calendar else files
        return Source(paths, files, settings, *find_keys(files[0], settings), hidden=hidden)

    def joined(self, paths: Sequence[Location], settings: TableSettings, bars: Source) -> Source:
        files, hidden = self._files(paths, settings, bars.time)
        return Source(paths, files, settings, *find_keys(files[0], settings, (bars.time, bars.symbol)), hidden=hidden)

    def _files(
        self, paths: Sequence[Location], settings: TableSettings, bars_time: str | None
    ) -> tuple[list[InputFile], list[ListedFile]]:
        """Return the files that hold rows, and the hidden ones that look like a symbol's."""
        found = list_files(paths, self.skipped)
        visible = [file for file in found if not file.is_hidden]
        if not (files := open_files(visible, self.footers, Layouts(settings, bars_time))):
            raise UserError(f"no rows at all in {', '.join(map(str, paths))}", hint="check the job that writes them")
        return files, [file for file in found if file.is_hidden and _names_a_symbol(file, settings.symbol_from)]


def _names_a_symbol(file: ListedFile, symbol_from: str | None) -> bool:
    # macOS leaves a file ._NAME beside each that it copies to another file system.
    if not symbol_from or file.base_name.startswith("._"):
        return False
    return has_parquet_suffix(file.base_name) and symbol_in(file.base_name, symbol_from) is not None
