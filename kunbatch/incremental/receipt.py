"""Keeps a receipt of the last finished run, from which a repeat of that run learns at once that it has nothing to do.

The receipt is a hash of all that the run depended on: the code, the config's text, the options, and the signatures of
the input and output files. It is checked before pyarrow is imported, and imports take most of the time of such a run.
Any mismatch only means that the run finds out in the usual way, from the manifest.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from kunbatch.config import Config
from kunbatch.data.storage.listing import ListedFile, list_files
from kunbatch.data.storage.local_file import STAGING_FOLDER, LocalSignature, signature_of
from kunbatch.errors import UserError
from kunbatch.incremental.release import source_hash
from kunbatch.pipeline.summary import ColumnSummary, Match, Summary

_NAME = "kunbatch-receipt.json"


@dataclass(frozen=True)
class Receipt:
    """Saves and checks the receipt for one config, with one choice of `--until` and `--expect`."""

    config: Config
    # What the run depends on, apart from the tables' files and the output's.
    facts: Sequence[object]

    @classmethod
    def of(cls, config: Config, until: date | None, expect: date | None) -> Receipt | None:
        """Return the receipt for a run that has not read its calendar yet, or None if the run can have no receipt."""
        with suppress(UserError):
            calendar = config.calendar_path()
            paths = [*config.source_paths(), *filter(None, [calendar])]
            # Listing an object store takes longer than the imports do.
            if all(isinstance(path, Path) for path in paths):
                calendar_files = list_files([calendar], ()) if calendar else []
                included = dict.fromkeys(entry.formula.span.text for file in config.included for entry in file)
                facts = [source_hash(), config.text, *included, config.overrides.params, paths, until, expect]
                if all(file.is_settled for file in calendar_files):
                    return cls(config, [*facts, _describe(calendar_files)])
        return None

    def save(
        self, summary: Summary, tables: Iterable[Sequence[ListedFile]], written: Mapping[str, LocalSignature | None]
    ) -> None:
        """Record that the output files `written` are up to date with each table's files, as a run has just found."""
        tables = list(tables)
        if not all(file.is_settled for files in tables for file in files):
            return
        repeated = asdict(_without_work(summary))
        key = self._key(repeated, tables, self._output_signatures() | dict(written))
        (self.config.state_path() / _NAME).write_text(json.dumps({"key": key, "summary": repeated}))

    def find(self) -> Summary | None:
        """Return the summary of a run with nothing to do, if nothing has changed since the receipt was saved."""
        config = self.config
        with suppress(OSError, UserError, ValueError, LookupError, TypeError):
            saved = json.loads((config.state_path() / _NAME).read_bytes())
            fields = saved["summary"]
            # Another run is at work, or one was killed and has left something to clear up.
            if (config.state_path() / STAGING_FOLDER).exists():
                return None
            own_folders = [config.output_path().resolve(), config.state_path().resolve()]
            paths = [config.input_paths(), *map(config.paths, config.joins)]
            tables = [list_files(table_paths, own_folders) for table_paths in paths]
            if saved["key"] == self._key(fields, tables, self._output_signatures()):
                joins = [Match(**match) for match in fields["joins"]]
                columns = [ColumnSummary(**column) for column in fields["columns"]]
                return Summary(**fields | {"joins": joins, "columns": columns})
        return None

    def _output_signatures(self) -> dict[str, LocalSignature | None]:
        """Return the signature of everything in the output folder, whoever wrote it."""
        folder = self.config.output_path()
        return {str(path.relative_to(folder)): signature_of(path) for path in folder.rglob("*")}

    def _key(
        self, summary: object, tables: Sequence[Sequence[ListedFile]], output: Mapping[str, LocalSignature | None]
    ) -> str:
        # The summary is hashed too, so that a damaged receipt does not match.
        parts = [self.facts, json.dumps(summary), list(map(_describe, tables)), sorted(output.items())]
        return xxh3_128_hexdigest(ascii(parts).encode())


def _describe(files: Iterable[ListedFile]) -> list[object]:
    return [(file.name, file.folders, file.signature) for file in files]


def _without_work(summary: Summary) -> Summary:
    """Return the summary that a run would have if it followed this one and had nothing to do."""
    return replace(
        summary,
        rows_written=0,
        rows_computed=0,
        restated=0,
        kernels_compiled=0,
        files=[],
        files_removed=[],
        computed_from=None,
        reasons=[],
        columns_computed=[],
        columns=[replace(column, restated=0) for column in summary.columns],
        cluster=None,
    )
