"""The kinds of value that a key can have: how each is read from its text, and what an editor is told of it."""

from __future__ import annotations

import re
import zoneinfo
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from datetime import date
from fractions import Fraction
from typing import Any, TypeVar

from kunbatch.config.yaml_nodes import Text, YamlNode, duplicate
from kunbatch.errors import Diagnostics, nearest

Section = TypeVar("Section")
Value = TypeVar("Value")
Schema = Mapping[str, Any]

MINUTE = 60 * 10**9
DAY = 24 * 60 * MINUTE
_UNITS = {"ms": 10**6, "s": 10**9, "m": MINUTE, "min": MINUTE, "h": 60 * MINUTE, "d": DAY, "w": 7 * DAY}
# No M, which means a month in one library and a minute in the next.
_DURATION = r"^([0-9]{1,9}) ?(ms|min|[smhdwSHDW])$"
_LONGEST = 36_500 * DAY
_HOURS = r"^([01]?[0-9]|2[0-3]):([0-5][0-9]) ?[-\u2013] ?([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])$"
NUMBER = r"[+-]?([0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})([eE][+-]?[0-9]{1,3})?"
# Each star multiplies the time that a name takes to fail a pattern.
_MOST_STARS = 3
# An editor gives YAML's own types to what is read here as text.
_SCALAR = {"type": ["string", "number", "boolean"]}


@dataclass(frozen=True)
class FieldType:
    read: Callable[[YamlNode], Any]
    schema: Schema


def setting(kind: FieldType, meaning: str, default: object = None) -> Any:
    """A field of a section."""
    return field(default=default, metadata={"kind": kind, "meaning": meaning})


def keys_of(section: Any) -> list[str]:
    return [each.name for each in fields(section)]


def read_section(section: type[Section], items: Mapping[str, YamlNode], diagnostics: Diagnostics) -> Section:
    values = {}
    for each in fields(section):  # type: ignore[arg-type]
        if each.name in items:
            with diagnostics.gather():
                values[each.name] = each.metadata["kind"].read(items[each.name])
    return section(**values)


def schema_of(section: Any) -> dict[str, Any]:
    keys = {e.name: {"description": e.metadata["meaning"], **e.metadata["kind"].schema} for e in fields(section)}
    return {"type": "object", "properties": keys, "additionalProperties": False}


def one_or_more(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "array", "items": schema}]}


def mapping_of(schema: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": schema}


def choice(*choices: str) -> FieldType:
    return FieldType(lambda item: item.choice(*choices), {"enum": list(choices)})


def share(hint: str, *, may_be_zero: bool) -> FieldType:
    def read(item: YamlNode) -> Fraction:
        text = item.text().value
        is_number = re.fullmatch(r"([0-9]{1,9}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE]-?[0-9]{1,2})?", text)
        if not is_number or Fraction(text) > 1 or not (Fraction(text) or may_be_zero):
            raise item.error("a number from 0 to 1" if may_be_zero else "a number above 0 and at most 1", hint)
        return Fraction(text)

    return FieldType(read, {"type": "number", "minimum" if may_be_zero else "exclusiveMinimum": 0, "maximum": 1})


def matching(pattern: str, wanted: str, hint: str) -> FieldType:
    def read(item: YamlNode) -> str:
        if not re.fullmatch(pattern, text := item.text().value.casefold()):
            raise item.error(wanted, hint)
        return text

    return FieldType(read, {"type": "string", "pattern": f"^({pattern})$"})


def _day(item: YamlNode) -> date:
    try:
        return date.fromisoformat(item.text().value)
    except ValueError:
        raise item.error("a date", "write it as 2024-12-31") from None


def _count(item: YamlNode) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", item.text().value):
        raise item.error("a whole number, 0 or more", "it counts rows of the calendar")
    return int(item.text().value)


def _switch(item: YamlNode) -> bool:
    if (word := item.text().value.casefold()) not in ("true", "yes", "on", "false", "no", "off"):
        raise item.error("true or false")
    return word in ("true", "yes", "on")


def _duration(item: YamlNode) -> int:
    """In nanoseconds."""
    match = re.fullmatch(_DURATION, "0s" if (text := item.text().value) == "0" else text)
    if not match or (length := int(match[1]) * _UNITS[match[2].lower()]) > _LONGEST:
        raise item.error("a length of time, of at most 36500d", "write a whole number and one of ms, s, m, h, d, w")
    return length


def _width(item: YamlNode) -> int:
    if not 0 < (length := _duration(item)) <= DAY:
        raise item.error("above 0 and at most 1d", "for example 5m")
    return length


def _zone(item: YamlNode) -> str:
    if re.fullmatch(r"[+-](0[0-9]|1[0-4]):[0-5][0-9]", name := item.text().value):
        return name
    try:
        return zoneinfo.ZoneInfo(name).key
    except (LookupError, ValueError, OSError, ImportError, RecursionError):
        hint = nearest(name, zoneinfo.available_timezones(), "name it as America/New_York or UTC")
        raise item.error("a time zone", hint) from None


def _session(item: YamlNode) -> tuple[tuple[int, int], ...]:
    """Each part's start and end, in nanoseconds from the midnight that starts the day on which the session ends."""
    hint = "write it as 09:30-16:00, or with a break as [09:30-11:30, 13:00-15:00]"
    edges: list[int] = []
    for part in item.each():
        if not (match := re.fullmatch(_HOURS, part.text().value)):
            raise part.error("a range of times of day", hint)
        start, end = ((60 * int(match[at]) + int(match[at + 1])) * MINUTE for at in (1, 3))
        edges.append(edges[-1] + (start - edges[-1]) % DAY if edges else start)
        edges.append(edges[-1] + (end - start - 1) % DAY + 1)
    if not edges or edges[-1] - edges[0] > DAY:
        raise item.error("ranges that follow one another within 24 hours", hint)
    edges = [edge - DAY * (edges[-1] > DAY) for edge in edges]
    return tuple(zip(edges[::2], edges[1::2], strict=True))


def _named(item: YamlNode, read: Callable[[YamlNode], Value]) -> tuple[tuple[Text, Value], ...]:
    """Return a mapping's pairs. Its names must differ in more than their letter case."""
    diagnostics = Diagnostics()
    pairs: dict[str, tuple[Text, Value]] = {}
    for name, value in item.entries(diagnostics):
        if (folded := name.value.casefold()) in pairs:
            diagnostics.add(duplicate("name", name, pairs[folded][0]))
        pairs[folded] = name, read(value)
    diagnostics.raise_any()
    return tuple(pairs.values())


def named(kind: FieldType) -> FieldType:
    return FieldType(lambda item: _named(item, kind.read), mapping_of(kind.schema))


def _missing_codes(item: YamlNode) -> tuple[tuple[Text | None, tuple[Text, ...]], ...]:
    """Return each column with its codes. The column is None for codes that hold in all."""
    if item.is_mapping:
        return _named(item, YamlNode.texts)
    for code in item.each():
        if not re.fullmatch(NUMBER, code.text().value):
            raise code.error("a list of numbers", "text is a code only in a column that is named, as in {ret: [B, C]}")
    return ((None, item.texts()),)


def _chosen_columns(item: YamlNode) -> tuple[tuple[Text, Text], ...]:
    return _named(item, YamlNode.text) if item.is_mapping else tuple((name, name) for name in item.texts())


def _symbol_from(item: YamlNode) -> str:
    if (text := item.text().value).casefold() == "filename":
        return "filename"
    pattern = re.sub(r"\*+", "*", text)
    if pattern.count("{") != 1 or "{symbol}" not in pattern or "/" in pattern:
        hint = 'write it in quotes, for the name without its folder and suffix, as in "{symbol}-1d-*"'
        raise item.error("filename, or a pattern that holds {symbol} once", hint)
    if pattern.count("*") > _MOST_STARS:
        raise item.error(f"a pattern with at most {_MOST_STARS} stars")
    return pattern


TEXT = FieldType(YamlNode.text, _SCALAR)
TEXTS = FieldType(YamlNode.texts, one_or_more(_SCALAR))
DATE = FieldType(_day, {"type": ["string", "integer"], "pattern": "^[0-9]{4}-?[0-9]{2}-?[0-9]{2}$"})
COUNT = FieldType(_count, {"type": "integer", "minimum": 0})
SWITCH = FieldType(_switch, {"type": "boolean"})
DURATION = FieldType(_duration, {"anyOf": [{"type": "string", "pattern": _DURATION}, {"const": 0}]})
WIDTH = FieldType(_width, {"type": "string", "pattern": _DURATION})
SYMBOL_FROM = FieldType(_symbol_from, {"type": "string", "pattern": r"^filename$|\{symbol\}"})
ZONE = FieldType(_zone, {"type": "string"})
SESSION = FieldType(_session, one_or_more({"type": "string", "pattern": _HOURS}))
NAMED_TEXTS = named(TEXT)
MISSING_CODES = FieldType(_missing_codes, {"anyOf": [TEXTS.schema, mapping_of(TEXTS.schema)]})
CHOSEN_COLUMNS = FieldType(_chosen_columns, {"anyOf": [NAMED_TEXTS.schema, TEXTS.schema]})
