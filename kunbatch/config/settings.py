"""The config's keys. Each field names the function that gives its text a type."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import date
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeVar

from kunbatch import unbuilt
from kunbatch.config.definitions import KEYS, Definition, libraries, read_definitions, read_library, read_syntax
from kunbatch.config.yamlfile import Item, Text, duplicate, read_yaml
from kunbatch.errors import Problems, UserError, listing, nearest

Section = TypeVar("Section", "InputSettings", "OutputSettings", "Checks", "Settings")


def _setting(read: Callable[[Item], Any], default: object = None) -> Any:
    return field(default=default, metadata={"read": read})


def _choice(*choices: str) -> Callable[[Item], str]:
    return lambda item: item.choice(*choices)


def _day(item: Item) -> date:
    try:
        return date.fromisoformat(item.text().value)
    except ValueError:
        raise item.error("a date", "write it as 2024-12-31") from None


def _count(item: Item) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", item.text().value):
        raise item.error("a whole number, 0 or more", "it counts rows of the calendar")
    return int(item.text().value)


def _share(hint: str, *, may_be_zero: bool) -> Callable[[Item], Fraction]:
    def read(item: Item) -> Fraction:
        text = item.text().value
        is_number = re.fullmatch(r"([0-9]{1,9}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE]-?[0-9]{1,2})?", text)
        if not is_number or Fraction(text) > 1 or not (Fraction(text) or may_be_zero):
            raise item.error("a number from 0 to 1" if may_be_zero else "a number above 0 and at most 1", hint)
        return Fraction(text)

    return read


def _restate(item: Item) -> str:
    if not re.fullmatch(r"all|never|[0-9]{1,6}d", text := item.text().value.casefold()):
        raise item.error("all, never or a number of days", "5d reaches five days back from the last written one")
    return text


def _aliases(item: Item) -> tuple[tuple[Text, Text], ...]:
    problems = Problems()
    aliases: dict[str, tuple[Text, Text]] = {}
    for name, column in item.entries(problems):
        if (folded := name.value.casefold()) in aliases:
            problems.add(duplicate("name", name, aliases[folded][0]))
        aliases[folded] = name, column.text()
    problems.raise_any()
    return tuple(aliases.values())


def _read_section(section: type[Section], items: Mapping[str, Item], problems: Problems) -> Section:
    values = {}
    for each in fields(section):
        if each.name in items:
            with problems.gather():
                values[each.name] = each.metadata["read"](items[each.name])
    return section(**values)


def _keys(section: type[Section]) -> list[str]:
    return [each.name for each in fields(section)]


def _subsection(section: type[Section], item: Item | None, problems: Problems) -> Section:
    """`input` or `output`; anything but a mapping is short for its path."""
    items = {} if item is None else item.section(_keys(section), problems) if item.is_mapping else {"path": item}
    return _read_section(section, items, problems)


@dataclass(frozen=True)
class InputSettings:
    path: tuple[Text, ...] = _setting(Item.texts, ())
    time: Text | None = _setting(Item.text)
    time_unit: str | None = _setting(_choice("s", "ms", "us", "ns"))
    symbol: Text | None = _setting(Item.text)
    symbol_from: str | None = _setting(_choice("filename"))
    columns: tuple[tuple[Text, Text], ...] = _setting(_aliases, ())
    on_duplicate: str = _setting(_choice("error", "last"), "error")
    calendar: Text | None = _setting(Item.text)


@dataclass(frozen=True)
class OutputSettings:
    path: Text | None = _setting(Item.text)
    start: date | None = _setting(_day)
    end: date | None = _setting(_day)
    select: tuple[Text, ...] | None = _setting(Item.texts)
    where: Text | None = _setting(Item.text)
    keep: tuple[Text, ...] = _setting(Item.texts, ())
    mask: int = _setting(_count, 0)
    partition: str | None = _setting(_choice("month", "day", "year"))
    compression: str = _setting(_choice("none", "snappy", "lz4", "zstd"), "none")
    restate: str = _setting(_restate, "all")
    state: Text | None = _setting(Item.text)


@dataclass(frozen=True)
class Checks:
    min_symbols: Fraction = _setting(_share("0.9 asks for 90% of the time before", may_be_zero=True), Fraction(0))
    max_missing: Fraction = _setting(_share("0.2 lets a fifth of a factor be null", may_be_zero=True), Fraction(1))


@dataclass(frozen=True)
class Settings:
    precision: str = _setting(_choice("float32", "float64"), "float32")
    gaps: str = _setting(_choice("missing", "skip"), "missing")
    coverage: Fraction = _setting(_share("0.8 lets a fifth of each window be missing", may_be_zero=False), Fraction(1))
    universe: Text | None = _setting(Item.text)
    include: tuple[Text, ...] = _setting(Item.texts, ())
    post: Text | None = _setting(Item.text)

    @property
    def skips_gaps(self) -> bool:
        return self.gaps == "skip"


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
    output: OutputSettings
    checks: Checks
    settings: Settings
    syntax: str
    # One tuple per include, in order.
    included: tuple[tuple[Definition, ...], ...]
    own: tuple[Definition, ...]
    overrides: Overrides

    def input_paths(self) -> list[Path]:
        if self.overrides.input:
            return [_path(Text.from_option("--input", each), Path()) for each in self.overrides.input]
        if not self.input.path:
            raise UserError(f"{self.file} has no `input`", hint="add `input: bars/`, or give --input")
        return [_path(each, self.file.parent) for each in self.input.path]

    def calendar_path(self) -> Path | None:
        return _path(self.input.calendar, self.file.parent) if self.input.calendar else None

    def output_path(self) -> Path:
        if self.overrides.output:
            return _path(Text.from_option("--output", self.overrides.output), Path())
        if not self.output.path:
            raise UserError(f"{self.file} has no `output`", hint="add `output: factors/`, or give --output")
        return _path(self.output.path, self.file.parent)

    def state_path(self) -> Path:
        # The configured state belongs to the configured output.
        if self.output.state and not self.overrides.output:
            return _path(self.output.state, self.file.parent)
        return Path(f"{self.output_path().resolve()}.state")


def _path(text: Text, folder: Path) -> Path:
    def variable(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            at = text.within(*match.span())
            raise UserError(f"the environment variable {match[1]} is not set", at=at, hint="cron sets almost none")
        return os.environ[match[1]]

    value = re.sub(r"\$\{(\w+)\}", variable, text.value)
    if scheme := re.match(r"\w+://", value):
        # Without a place: its excerpt could show credentials in the address.
        raise unbuilt.refusal(f"{text.place}: a path on {scheme[0]}")
    if "\0" in value:
        raise UserError("a path cannot hold a NUL character", at=text.place)
    return folder / os.path.expanduser(value)  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def _include(name: Text, folder: Path) -> tuple[Definition, ...]:
    word = name.value.casefold()
    if word in libraries():
        return read_library(libraries()[word], name.place).definitions
    if word.isidentifier():
        hint = nearest(word, libraries(), f"there are {listing(libraries())}; name a file as ./ours.yaml")
        raise UserError(f"unknown library {name.value!r}", at=name.place, hint=hint)
    return read_library(_path(name, folder), name.place).definitions


def load_config(file: Path, overrides: Overrides, problems: Problems) -> Config:
    """What can be read of a config. Its faults go to `problems`, so that those of its formulas can join them."""
    items = read_yaml(file).section(["input", "output", "checks", *_keys(Settings), *KEYS], problems)
    source = _subsection(InputSettings, items.get("input"), problems)
    output = _subsection(OutputSettings, items.get("output"), problems)
    checks = Checks()
    if "checks" in items:
        with problems.gather():
            checks = _read_section(Checks, items["checks"].section(_keys(Checks), problems), problems)
    settings = _read_section(Settings, items, problems)
    if source.symbol and source.symbol_from:
        problems.add(UserError("both `symbol` and `symbol_from` are given", at=source.symbol.place, hint="keep one"))
        source = replace(source, symbol=None)
    if output.start and output.end and output.start > output.end:
        problems.add(UserError("output.start is after output.end", at=items["output"].place, hint="swap them"))

    included = []
    for name in settings.include:
        with problems.gather():
            included.append(_include(name, file.parent))
    own = read_definitions(items, problems)
    if len(included) < len(settings.include):
        # Every name that the missing include defines would be reported as unknown too.
        problems.raise_any()
    return Config(file, source, output, checks, settings, read_syntax(items), tuple(included), own, overrides)
