"""Loads a whole config: reads its sections, checks the rules that involve several keys, and reads its includes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from kunbatch.config.definitions import KEYS, Definition, libraries, read_definitions, read_library, read_syntax
from kunbatch.config.field_types import Section, keys_of, read_section
from kunbatch.config.paths import Url, any_path, local_path
from kunbatch.config.settings import Checks, InputSettings, JoinSettings, OutputSettings, Settings, TableSettings
from kunbatch.config.yaml_nodes import Text, YamlNode, as_yaml, read_yaml
from kunbatch.errors import Diagnostics, LimitError, UserError, listing, nearest
from kunbatch.util import limits

Table = TypeVar("Table", bound=TableSettings)
# The path of a config file, or a mapping with the same keys. Paths in a mapping are relative to the working folder.
ConfigSource = Path | Mapping[str, object]

_IN_MEMORY = Path("<config>")
# If a config sets a key of these dicts, it must also set at least one key from that key's list.
INPUT_REQUIRES = {"session": ["stamp"], "resample": ["stamp"], "combine": ["resample"], "auction": ["resample"]}
JOIN_REQUIRES = {
    "lag": ["asof", "events"],
    "max_age": ["asof", "events"],
    "period": ["asof"],
    "frequency": ["period"],
    "year_to_date": ["period"],
    "until": ["asof"],
    "combine": ["events"],
}
_REQUIRED_KEY_HINTS = {
    "period": "name the column that holds the reporting period, as in `period: quarter_end`",
    "stamp": "say which end of a bar its time marks: `stamp: end` or `stamp: start`",
    "resample": "add the length of a bar, such as `resample: 5m`; it may equal the length of the bars in the files",
}


@dataclass(frozen=True)
class Overrides:
    """The config values that `--input`, `--output` and `--set` replace. Paths are relative to the working folder."""

    input: Sequence[str] = ()
    output: str | None = None
    params: Sequence[str] = ()


@dataclass(frozen=True)
class Config:
    """A loaded config: its settings, its definitions and the command line's overrides.

    Paths are resolved only on request, so that `compile` works without the environment variables that they use.
    """

    file: Path
    # The file's whole text.
    text: str = field(repr=False)
    input: InputSettings
    joins: tuple[JoinSettings, ...]
    output: OutputSettings
    checks: Checks
    settings: Settings
    syntax: str
    # The definitions of each included file, in the order of `include`.
    included: tuple[tuple[Definition, ...], ...]
    # The definitions in the config file itself.
    own: tuple[Definition, ...]
    overrides: Overrides

    def paths(self, table: TableSettings) -> list[Path | Url]:
        """Return the paths that the config lists for a table."""
        return [any_path(path, self.file.parent) for path in table.path]

    def input_paths(self) -> list[Path | Url]:
        """Return the paths of the bars, from `--input` or else from the config."""
        if self.overrides.input:
            return [any_path(Text.from_option("--input", path), Path()) for path in self.overrides.input]
        if not self.input.path:
            raise UserError(f"{self.file} has no `input`", hint="add `input: bars/`, or give --input")
        return self.paths(self.input)

    def source_paths(self) -> Iterator[Path | Url]:
        """Yield the paths of the bars, and then the paths of the joined tables."""
        yield from self.input_paths()
        for join in self.joins:
            yield from self.paths(join)

    def calendar_path(self) -> Path | Url | None:
        """Return the path of `input.calendar`, or None if the config has no calendar."""
        return any_path(self.input.calendar, self.file.parent) if self.input.calendar else None

    def output_path(self) -> Path:
        """Return the output folder, from `--output` or else from the config."""
        if self.overrides.output:
            return local_path(Text.from_option("--output", self.overrides.output), Path())
        if not self.output.path:
            raise UserError(f"{self.file} has no `output`", hint="add `output: factors/`, or give --output")
        return local_path(self.output.path, self.file.parent)

    def state_path(self) -> Path:
        """Return the state folder: `output.state`, or else the output folder's path followed by `.state`."""
        # `output.state` describes the config's own output folder, so it does not apply with `--output`.
        if self.output.state and not self.overrides.output:
            return local_path(self.output.state, self.file.parent)
        return Path(f"{self.output_path().resolve()}.state")


def _section_items(section: type[Section], item: YamlNode | None, diagnostics: Diagnostics) -> dict[str, YamlNode]:
    """Return the values of `input`, `output` or a join by key.

    A plain value or a list is read as the value of `path`.
    """
    if item is None:
        return {}
    return item.section(keys_of(section), diagnostics) if item.is_mapping else {"path": item}


def _read_table(
    section: type[Table], item: YamlNode | None, requires: Mapping[str, Sequence[str]], diagnostics: Diagnostics
) -> Table:
    """Read the settings of `input` or of a join, and report keys that are incomplete or contradict each other."""
    items = _section_items(section, item, diagnostics)
    table = read_section(section, items, diagnostics)
    for key, others in requires.items():
        if getattr(table, key) and not any(other in items and getattr(table, other) is not False for other in others):
            hint = _REQUIRED_KEY_HINTS.get(others[0], f"add `{others[0]}: true`")
            alternatives = " or ".join(f"`{other}`" for other in others)
            diagnostics.add(UserError(f"`{key}` needs {alternatives}", at=items[key].span, hint=hint))
    if isinstance(table, InputSettings) and table.auction and (table.stamp == "start" or "session" not in items):
        hint = "`auction` moves a row that ends at the session's opening into the first bar"
        diagnostics.add(UserError("`auction` needs `session` and `stamp: end`", at=items["auction"].span, hint=hint))
    if table.wide and table.symbol_from:
        hint = "a wide table's symbols are the names of its columns, so leave `symbol_from` out"
        diagnostics.add(UserError("both `wide` and `symbol_from` are given", at=table.wide.span, hint=hint))
        return replace(table, symbol_from=None)
    if table.symbol and table.symbol_from:
        diagnostics.add(UserError("both `symbol` and `symbol_from` are given", at=table.symbol.span, hint="keep one"))
        return replace(table, symbol=None)
    return table


def _read_joins(item: YamlNode, diagnostics: Diagnostics) -> tuple[JoinSettings, ...]:
    nodes = [node for node in item.as_list() if not node.is_blank]
    if len(nodes) > limits.JOINS:
        raise LimitError(f"more joins than the limit of {limits.JOINS}", at=item.span)
    joins = [_read_table(JoinSettings, node, JOIN_REQUIRES, diagnostics) for node in nodes]
    for node, join in zip(nodes, joins, strict=True):
        if not join.path:
            diagnostics.add(UserError("a join has no `path`", at=node.span, hint="write `- {path: sectors.parquet}`"))
        if join.asof and join.events:
            hint = "keep one: `asof` applies a row until the next row replaces it, and `events` applies it to one bar"
            diagnostics.add(UserError("both `asof` and `events` are given", at=node.span, hint=hint))
        if join.period and join.until:
            hint = "keep one: with `period`, a row applies until a later period or version replaces it"
            diagnostics.add(UserError("both `period` and `until` are given", at=join.until.span, hint=hint))
    return tuple(join for join in joins if join.path)


def _read_include(name: Text, folder: Path) -> tuple[Definition, ...]:
    """Return the definitions of one `include` entry, which names a built-in library or a file."""
    word = name.value.casefold()
    if word in libraries():
        return read_library(libraries()[word], name.span).definitions
    if word.isidentifier():
        otherwise = f"the libraries are {listing(libraries())}; for a file, write a path such as ./ours.yaml"
        hint = nearest(word, libraries(), otherwise)
        raise UserError(f"unknown library {name.value!r}", at=name.span, hint=hint)
    return read_library(local_path(name, folder), name.span).definitions


def load_config(given: ConfigSource, overrides: Overrides, diagnostics: Diagnostics) -> Config:
    """Read as much of a config as is valid.

    Errors are recorded in `diagnostics`, so that the caller can report them together with errors in the formulas.
    """
    file = given if isinstance(given, Path) else _IN_MEMORY
    root = read_yaml(file) if isinstance(given, Path) else as_yaml(given, file)
    items = root.section(["input", "joins", "output", "checks", *keys_of(Settings), *KEYS], diagnostics)
    source = _read_table(InputSettings, items.get("input"), INPUT_REQUIRES, diagnostics)
    joins = _read_joins(items["joins"], diagnostics) if "joins" in items else ()
    output_items = _section_items(OutputSettings, items.get("output"), diagnostics)
    output = read_section(OutputSettings, output_items, diagnostics)
    checks = Checks()
    if "checks" in items:
        with diagnostics.gather():
            checks = read_section(Checks, items["checks"].section(keys_of(Checks), diagnostics), diagnostics)
    settings = read_section(Settings, items, diagnostics)
    if output.start and output.end and output.start > output.end:
        diagnostics.add(UserError("output.start is after output.end", at=items["output"].span, hint="swap them"))

    # An include that is listed twice is read once.
    names = {name.value: name for name in settings.include}
    if len(names) > limits.INCLUDES:
        raise LimitError(f"more includes than the limit of {limits.INCLUDES:,}", at=items["include"].span)
    included = []
    for name in names.values():
        with diagnostics.gather():
            included.append(_read_include(name, file.parent))
    own = read_definitions(items, diagnostics)
    if len(included) < len(names):
        # Stop now. Otherwise every name that the failed include defines would also be reported as unknown.
        diagnostics.raise_any()
    syntax = read_syntax(items)
    return Config(
        file, root.span.text, source, joins, output, checks, settings, syntax, tuple(included), own, overrides
    )
