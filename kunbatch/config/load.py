"""A config file as a whole: its sections, what they must agree on, and its includes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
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
# A file, or its keys. The paths among those are relative to the working folder.
ConfigSource = Path | Mapping[str, object]

_IN_MEMORY = Path("<config>")
# A key, and those of which it needs one.
INPUT_NEEDS = {"session": ["stamp"], "resample": ["stamp"], "combine": ["resample"], "auction": ["resample"]}
JOIN_NEEDS = {"lag": ["asof", "events"], "max_age": ["asof", "events"], "period": ["asof"], "combine": ["events"]}
_NEEDS_HINTS = {
    "stamp": "say which end of a bar its time marks: `stamp: end` or `stamp: start`",
    "resample": "add the length of a bar, such as `resample: 5m`; it may be that of the files' own bars",
}


@dataclass(frozen=True)
class Overrides:
    """What the command line replaces. Its paths are relative to the working folder."""

    input: Sequence[str] = ()
    output: str | None = None
    params: Sequence[str] = ()


@dataclass(frozen=True)
class Config:
    """Paths are only worked out when asked for, so that `compile` needs none of their environment variables."""

    file: Path
    input: InputSettings
    joins: tuple[JoinSettings, ...]
    output: OutputSettings
    checks: Checks
    settings: Settings
    syntax: str
    # One tuple per include, in order.
    included: tuple[tuple[Definition, ...], ...]
    own: tuple[Definition, ...]
    overrides: Overrides

    def paths(self, table: TableSettings) -> list[Path | Url]:
        return [any_path(each, self.file.parent) for each in table.path]

    def input_paths(self) -> list[Path | Url]:
        if self.overrides.input:
            return [any_path(Text.from_option("--input", each), Path()) for each in self.overrides.input]
        if not self.input.path:
            raise UserError(f"{self.file} has no `input`", hint="add `input: bars/`, or give --input")
        return self.paths(self.input)

    def source_paths(self) -> Iterator[Path | Url]:
        """Those of the bars, and then those of the joined tables."""
        yield from self.input_paths()
        for join in self.joins:
            yield from self.paths(join)

    def calendar_path(self) -> Path | Url | None:
        return any_path(self.input.calendar, self.file.parent) if self.input.calendar else None

    def output_path(self) -> Path:
        if self.overrides.output:
            return local_path(Text.from_option("--output", self.overrides.output), Path())
        if not self.output.path:
            raise UserError(f"{self.file} has no `output`", hint="add `output: factors/`, or give --output")
        return local_path(self.output.path, self.file.parent)

    def state_path(self) -> Path:
        # The configured state belongs to the configured output.
        if self.output.state and not self.overrides.output:
            return local_path(self.output.state, self.file.parent)
        return Path(f"{self.output_path().resolve()}.state")


def _items(section: type[Section], item: YamlNode | None, diagnostics: Diagnostics) -> dict[str, YamlNode]:
    """Of `input`, `output` or a join; anything but a mapping is short for its path."""
    if item is None:
        return {}
    return item.section(keys_of(section), diagnostics) if item.is_mapping else {"path": item}


def _table(
    section: type[Table], item: YamlNode | None, needs: Mapping[str, Sequence[str]], diagnostics: Diagnostics
) -> Table:
    items = _items(section, item, diagnostics)
    table = read_section(section, items, diagnostics)
    for key, others in needs.items():
        if getattr(table, key) and not any(each in items and getattr(table, each) is not False for each in others):
            hint = _NEEDS_HINTS.get(others[0], f"add `{others[0]}: true`")
            message = f"`{key}` needs {' or '.join(f'`{each}`' for each in others)}"
            diagnostics.add(UserError(message, at=items[key].span, hint=hint))
    if isinstance(table, InputSettings) and table.auction and (table.stamp == "start" or "session" not in items):
        hint = "it moves a row that ends at the session's opening into the first bar"
        diagnostics.add(UserError("`auction` needs `session` and `stamp: end`", at=items["auction"].span, hint=hint))
    if table.wide and table.symbol_from:
        hint = "a wide table's symbols are the names of its columns, so leave `symbol_from` out"
        diagnostics.add(UserError("both `wide` and `symbol_from` are given", at=table.wide.span, hint=hint))
        return replace(table, symbol_from=None)
    if table.symbol and table.symbol_from:
        diagnostics.add(UserError("both `symbol` and `symbol_from` are given", at=table.symbol.span, hint="keep one"))
        return replace(table, symbol=None)
    return table


def _joins(item: YamlNode, diagnostics: Diagnostics) -> tuple[JoinSettings, ...]:
    if len(items := [each for each in item.each() if not each.is_blank]) > limits.JOINS:
        raise LimitError(f"more joins than the limit of {limits.JOINS}", at=item.span)
    joins = [_table(JoinSettings, each, JOIN_NEEDS, diagnostics) for each in items]
    for each, join in zip(items, joins, strict=True):
        if not join.path:
            diagnostics.add(UserError("a join has no `path`", at=each.span, hint="write `- {path: sectors.parquet}`"))
        if join.asof and join.events:
            hint = "`asof` keeps a row until the next one; `events` gives it to one bar"
            diagnostics.add(UserError("both `asof` and `events` are given", at=each.span, hint=hint))
    return tuple(join for join in joins if join.path)


def _include(name: Text, folder: Path) -> tuple[Definition, ...]:
    word = name.value.casefold()
    if word in libraries():
        return read_library(libraries()[word], name.span).definitions
    if word.isidentifier():
        hint = nearest(word, libraries(), f"there are {listing(libraries())}; name a file as ./ours.yaml")
        raise UserError(f"unknown library {name.value!r}", at=name.span, hint=hint)
    return read_library(local_path(name, folder), name.span).definitions


def load_config(given: ConfigSource, overrides: Overrides, diagnostics: Diagnostics) -> Config:
    """What can be read of a config. Its faults go to `problems`, so that those of its formulas can join them."""
    file = given if isinstance(given, Path) else _IN_MEMORY
    root = read_yaml(file) if isinstance(given, Path) else as_yaml(given, file)
    items = root.section(["input", "joins", "output", "checks", *keys_of(Settings), *KEYS], diagnostics)
    source = _table(InputSettings, items.get("input"), INPUT_NEEDS, diagnostics)
    joins = _joins(items["joins"], diagnostics) if "joins" in items else ()
    output = read_section(OutputSettings, _items(OutputSettings, items.get("output"), diagnostics), diagnostics)
    checks = Checks()
    if "checks" in items:
        with diagnostics.gather():
            checks = read_section(Checks, items["checks"].section(keys_of(Checks), diagnostics), diagnostics)
    settings = read_section(Settings, items, diagnostics)
    if output.start and output.end and output.start > output.end:
        diagnostics.add(UserError("output.start is after output.end", at=items["output"].span, hint="swap them"))

    included, names = [], {name.value: name for name in settings.include}
    if len(names) > limits.INCLUDES:
        raise LimitError(f"more includes than the limit of {limits.INCLUDES:,}", at=items["include"].span)
    for name in names.values():
        with diagnostics.gather():
            included.append(_include(name, file.parent))
    own = read_definitions(items, diagnostics)
    if len(included) < len(names):
        # Every name that the missing include defines would be reported as unknown too.
        diagnostics.raise_any()
    return Config(file, source, joins, output, checks, settings, read_syntax(items), tuple(included), own, overrides)
