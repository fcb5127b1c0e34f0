"""Opens a market's input, from files or from a table in memory, and resolves the config's formulas against it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from kunbatch.config import Config, ConfigSource, Overrides, load_config
from kunbatch.data.dataset.catalog import Tables
from kunbatch.errors import Diagnostics
from kunbatch.formula.lower import FormulaResolver
from kunbatch.pipeline.dataset import ScannedKeys
from kunbatch.pipeline.frame_input import open_frame_tables, scan_frame
from kunbatch.pipeline.inputs import Inputs, bind_inputs, open_config_tables
from kunbatch.pipeline.program import Program


@dataclass(frozen=True)
class OpenedInput:
    """A config's program and its opened tables, with a resolver for further formulas."""

    program: Program
    inputs: Inputs
    resolver: FormulaResolver
    # The keys of the tables, if opening had to scan them.
    keys: ScannedKeys | None = None


def open_files(given: ConfigSource, overrides: Overrides) -> OpenedInput:
    """Read a config and the footers of its input files. The config needs no `output` and no factors."""
    diagnostics = Diagnostics()
    config, frames = _load_config(given, overrides, diagnostics)
    return _bind(config, open_config_tables(config, diagnostics, {}, frames), diagnostics)


def open_frame(table: pa.Table, config_keys: Mapping[str, object], threads: int) -> OpenedInput:
    """Open a table, whose rows may be in any order, as the bars of the config that `config_keys` describes."""
    diagnostics = Diagnostics()
    config, frames = _load_config(config_keys, Overrides(), diagnostics)
    tables, _ = open_frame_tables(table, config, diagnostics, frames)
    opened = _bind(config, tables, diagnostics)
    dataset, _ = scan_frame(opened.program, opened.inputs, threads)
    return replace(opened, inputs=replace(opened.inputs, tables=dataset.tables), keys=dataset.keys)


def _load_config(
    given: ConfigSource, overrides: Overrides, diagnostics: Diagnostics
) -> tuple[Config, dict[Path, pa.Table]]:
    """Load a config whose `joins` may hold Arrow tables.

    A made-up path takes the place of each table, and messages show that path. The tables are returned by those paths.
    """
    frames: dict[Path, pa.Table] = {}

    def without_frames(value: object) -> object:
        if isinstance(value, pa.Table):
            path = Path(f"frame {len(frames) + 1} in `joins`")
            frames[path] = value
            return path
        if isinstance(value, list | tuple):
            return [without_frames(item) for item in value]
        if isinstance(value, Mapping):
            return {**value, "path": without_frames(value.get("path"))}
        return value

    if isinstance(given, Mapping):
        given = {**given, "joins": without_frames(given.get("joins"))}
    return load_config(given, overrides, diagnostics), frames


def _bind(config: Config, tables: Tables | None, diagnostics: Diagnostics) -> OpenedInput:
    """Resolve a config's formulas against the columns of its tables, and raise all the errors gathered so far."""
    resolver = FormulaResolver(config, tables.columns() if tables else None, diagnostics)
    assert tables is not None, "the resolver raises the error that kept the tables from being opened"
    program = Program(config, resolver.formulas)
    return OpenedInput(program, bind_inputs(program, tables, diagnostics), resolver)
