"""Opens a config's input files, and binds the names in its formulas to their columns.

Only the Parquet footers are read.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config import Config, ConfigSource, Overrides, load_config
from kunbatch.data.dataset.catalog import Tables, open_tables
from kunbatch.data.dataset.columns import Column
from kunbatch.data.dataset.opener import Opener
from kunbatch.data.storage.object_store import forget_connections
from kunbatch.data.storage.parquet_file import Footer
from kunbatch.errors import Diagnostics, UserError
from kunbatch.formula.lower import Factor, resolve
from kunbatch.ir.analysis import topological
from kunbatch.ir.nodes import Node
from kunbatch.pipeline.program import Program
from kunbatch.plan import inputs_of


@dataclass(frozen=True)
class Inputs:
    """The opened tables of a config, and the columns that its program reads from them."""

    tables: Tables
    # One column for each input of the plan, in the plan's order.
    wanted: Sequence[Column]
    # The columns of `output.keep`, by their names in the output.
    kept: Mapping[str, Column]

    @property
    def valid_days(self) -> NDArray[np.datetime64] | None:
        """The trading days of `input.calendar`, or None if the config has none."""
        return self.tables.calendar.days if self.tables.calendar else None

    @property
    def column_names(self) -> list[str]:
        """The case-folded names of all the columns that are read, sorted."""
        return sorted(column.name.casefold() for column in (*self.wanted, *self.kept.values()))

    @property
    def joined_columns(self) -> dict[str, int]:
        """The columns that are read from joined tables, each with the number of its join. The first join is 1."""
        numbers = {name: self.tables.sources.index(self.tables.supplier(name)) for name in self.column_names}
        return {name: number for name, number in numbers.items() if number}


def open_config(
    given: ConfigSource,
    overrides: Overrides,
    known_footers: Callable[[Config], Mapping[str, Footer]] | None = None,
) -> tuple[Program, Inputs]:
    """Read a config and the footers of its input files, and raise all their errors together.

    `known_footers` returns the footers that an earlier run read, so that unchanged files are not opened again.
    """
    diagnostics = Diagnostics()
    config = load_config(given, overrides, diagnostics)
    return open_loaded_config(config, diagnostics, known_footers(config) if known_footers else {})


def open_loaded_config(
    config: Config, diagnostics: Diagnostics, footers: Mapping[str, Footer]
) -> tuple[Program, Inputs]:
    """Do as `open_config` does, for a config whose own errors are in `diagnostics`."""
    return bind_config(config, open_config_tables(config, diagnostics, footers), diagnostics)


def open_config_tables(
    config: Config,
    diagnostics: Diagnostics,
    footers: Mapping[str, Footer],
    frames: Mapping[Path, pa.Table] | None = None,
) -> Tables | None:
    """List and open a config's tables. If that fails, add the error to `diagnostics` and return None.

    `frames` holds tables in memory, each under the path that stands for it in the config.
    """
    # If the output folder lies inside the input folder, its files must not be read as input. The config may name no
    # output at all, because only `run` requires one.
    own_folders: list[Path] = []
    with suppress(UserError):
        own_folders = [config.output_path().resolve(), config.state_path().resolve()]
    with diagnostics.gather():
        paths = list(config.source_paths())
        if own_folders and own_folders[0] in (path.resolve() for path in paths if isinstance(path, Path)):
            raise UserError(f"{own_folders[0]} is both the input and the output", hint="give the output its own folder")
        forget_connections()
        return open_tables(config, Opener(own_folders, footers, frames or {}), diagnostics)
    return None


def bind_config(config: Config, tables: Tables | None, diagnostics: Diagnostics) -> tuple[Program, Inputs]:
    """Resolve a config's formulas against the columns of its tables, and raise all the errors gathered so far.

    `tables` is None if the tables could not be opened. The formulas are resolved even then, so that errors in the
    formulas are reported too.
    """
    program = Program(config, resolve(config, tables.columns() if tables else None, diagnostics))
    assert tables is not None, "resolve raises the error that kept the tables from being opened"
    return program, bind_inputs(program, tables, diagnostics)


def bind_inputs(program: Program, tables: Tables, diagnostics: Diagnostics) -> Inputs:
    """Find the columns that a program reads and keeps, and raise all the errors gathered so far."""
    wanted = _wanted_columns(program, tables, diagnostics)
    kept = _kept_columns(program.config, tables, diagnostics)
    _check_output_names(program, tables, kept, diagnostics)
    diagnostics.raise_any()
    return Inputs(tables, wanted, kept)


def _wanted_columns(program: Program, tables: Tables, diagnostics: Diagnostics) -> list[Column]:
    text_columns = {name.casefold() for name, facts in tables.columns().items() if facts.is_text}
    wanted = []
    for node in inputs_of(program.roots):
        try:
            column = tables.input_column(program.config.settings.precision, **node.attributes)
        except UserError as error:
            diagnostics.add(unreadable_column_error(error, _first_reader(node, program)))
            continue
        # Text that is not a number is found only when the column is read. Record a formula now, so that the error
        # message can name it.
        if column.is_used_as_numbers and column.name in text_columns:
            reader = _first_reader(node, program)
            column = replace(column, first_formula=(reader.name, reader.definition.error_span))
        wanted.append(column)
    return wanted


def unreadable_column_error(cause: UserError, reader: Factor) -> UserError:
    """Return the error for a column that cannot be read, pointing to a formula that reads the column."""
    return UserError(f"{cause.message}; {reader.name!r} reads it", at=reader.definition.error_span, hint=cause.hint)


def _first_reader(column: Node, program: Program) -> Factor:
    """Return the first formula that reads an input column."""
    return next(result for result in program.formulas.results if column in topological([result.node]))


def _kept_columns(config: Config, tables: Tables, diagnostics: Diagnostics) -> dict[str, Column]:
    """Return the columns of `output.keep`, without repeats.

    The time and symbol columns are left out, because they are always written.
    """
    seen = {tables.bars.time.casefold(), tables.bars.symbol.casefold()}
    kept = {}
    for entry in config.output.keep:
        with diagnostics.gather():
            name, column = tables.kept_column(entry)
            if name.casefold() not in seen:
                seen.add(name.casefold())
                kept[name] = column
    return kept


def _check_output_names(program: Program, tables: Tables, kept: Mapping[str, Column], diagnostics: Diagnostics) -> None:
    """Add an error for each factor or label that has the name of a key or of a kept column."""
    taken = {name.casefold(): "a column in `keep`" for name in kept}
    taken[tables.bars.time.casefold()] = "the time column"
    taken[tables.bars.symbol.casefold()] = "the symbol column"
    for column in program.formulas.columns:
        if other := taken.get(column.name.casefold()):
            span = column.definition.included_at or column.definition.head.span
            kind = "label" if column in program.formulas.labels else "factor"
            message = f"{kind} {column.name!r} is named like {other}"
            diagnostics.add(UserError(message, at=span, hint=f"rename the {kind}"))
