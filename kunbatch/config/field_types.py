"""The types of config values, such as dates and durations. Each type has a reader and a JSON Schema for editors."""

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

# Durations are in nanoseconds.
MINUTE = 60 * 10**9
DAY = 24 * 60 * MINUTE
_UNITS = {"ms": 10**6, "s": 10**9, "m": MINUTE, "min": MINUTE, "h": 60 * MINUTE, "d": DAY, "w": 7 * DAY}
# The unit M is not accepted, because it means months in some libraries and minutes in others.
_DURATION = r"^([0-9]{1,9}) ?(ms|min|[smhdwSHDW])$"
_LONGEST = 36_500 * DAY
_HOURS = r"^([01]?[0-9]|2[0-3]):([0-5][0-9]) ?[-\u2013] ?([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])$"
NUMBER = r"[+-]?([0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})([eE][+-]?[0-9]{1,3})?"
# Each star in a `symbol_from` pattern multiplies the time that it takes to reject a file name.
_MOST_STARS = 3
# kunbatch reads every scalar as text, but an editor applies YAML's own types, so the schema must allow those too.
_SCALAR = {"type": ["string", "number", "boolean"]}


@dataclass(frozen=True)
class FieldType:
    """The type of a config key: a function that reads and checks its value, and its JSON Schema."""

    read: Callable[[YamlNode], Any]
    schema: Schema


def setting(field_type: FieldType, description: str, default: object = None) -> Any:
    """Declare a config key as a field of a section's dataclass. Editors show `description` as the key's help."""
    return field(default=default, metadata={"type": field_type, "description": description})


def keys_of(section: Any) -> list[str]:
    """Return the config keys that a section's dataclass declares."""
    return [key.name for key in fields(section)]


def read_section(section: type[Section], items: Mapping[str, YamlNode], diagnostics: Diagnostics) -> Section:
    """Build a section's dataclass from its YAML values. A key with a bad value is reported and keeps its default."""
    values = {}
    for key in fields(section):  # type: ignore[arg-type]
        if key.name in items:
            with diagnostics.gather():
                values[key.name] = key.metadata["type"].read(items[key.name])
    return section(**values)


def schema_of(section: Any) -> dict[str, Any]:
    """Return the JSON Schema of a section's dataclass."""
    properties = {}
    for key in fields(section):
        properties[key.name] = {"description": key.metadata["description"], **key.metadata["type"].schema}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def one_or_more(schema: Schema) -> Schema:
    """Return a schema that accepts one such value, or a list of them."""
    return {"anyOf": [schema, {"type": "array", "items": schema}]}


def mapping_of(schema: Schema) -> Schema:
    """Return a schema that accepts a mapping from any names to such values. The mapping may be left blank."""
    return {"type": ["object", "null"], "additionalProperties": schema}


def choice(*choices: str) -> FieldType:
    """Return the type of a key whose value is one of these words, in any letter case."""
    return FieldType(lambda item: item.choice(*choices), {"enum": list(choices)})


def share(hint: str, *, may_be_zero: bool) -> FieldType:
    """Return the type of a key whose value is a number from 0 to 1, read as an exact fraction."""
    expected = "a number from 0 to 1" if may_be_zero else "a number above 0 and at most 1"
    lower_bound = "minimum" if may_be_zero else "exclusiveMinimum"

    def read(item: YamlNode) -> Fraction:
        text = item.text().value
        is_number = re.fullmatch(r"([0-9]{1,9}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE]-?[0-9]{1,2})?", text)
        if not is_number or Fraction(text) > 1 or not (Fraction(text) or may_be_zero):
            raise item.error(expected, hint)
        return Fraction(text)

    return FieldType(read, {"type": "number", lower_bound: 0, "maximum": 1})


def matching(pattern: str, expected: str, hint: str) -> FieldType:
    """Return the type of a key whose case-folded value must match a regular expression."""

    def read(item: YamlNode) -> str:
        text = item.text().value.casefold()
        if not re.fullmatch(pattern, text):
            raise item.error(expected, hint)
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
    word = item.text().value.casefold()
    if word not in ("true", "yes", "on", "false", "no", "off"):
        raise item.error("true or false")
    return word in ("true", "yes", "on")


def _duration(item: YamlNode) -> int:
    """Read a length of time such as 5m, and return it in nanoseconds."""
    text = item.text().value
    if text == "0":
        return 0
    match = re.fullmatch(_DURATION, text)
    if not match or (length := int(match[1]) * _UNITS[match[2].lower()]) > _LONGEST:
        raise item.error("a length of time, of at most 36500d", "write a whole number and one of ms, s, m, h, d, w")
    return length


def _bar_length(item: YamlNode) -> int:
    length = _duration(item)
    if not 0 < length <= DAY:
        raise item.error("above 0 and at most 1d", "for example 5m")
    return length


def _zone(item: YamlNode) -> str:
    """Read a time zone, given as a name such as Asia/Shanghai or as an offset such as +08:00."""
    name = item.text().value
    if re.fullmatch(r"[+-](0[0-9]|1[0-4]):[0-5][0-9]", name):
        return name
    try:
        return zoneinfo.ZoneInfo(name).key
    except (LookupError, ValueError, OSError, ImportError, RecursionError):
        hint = nearest(name, zoneinfo.available_timezones(), "use a name such as America/New_York or UTC")
        raise item.error("a time zone", hint) from None


def _session(item: YamlNode) -> tuple[tuple[int, int], ...]:
    """Read market hours, and return the start and end of each range.

    Times are in nanoseconds from the midnight that starts the day on which the session ends. An overnight session
    therefore starts at a negative time.
    """
    hint = "write it as 09:30-16:00, or with a break as [09:30-11:30, 13:00-15:00]"
    edges: list[int] = []
    for part in item.as_list():
        if not (match := re.fullmatch(_HOURS, part.text().value)):
            raise part.error("a range of times of day", hint)
        start = (60 * int(match[1]) + int(match[2])) * MINUTE
        end = (60 * int(match[3]) + int(match[4])) * MINUTE
        # Each start or end is the next occurrence of its time of day. If a range starts and ends at the same time of
        # day, it lasts a whole day.
        edges.append(edges[-1] + (start - edges[-1]) % DAY if edges else start)
        edges.append(edges[-1] + (end - start - 1) % DAY + 1)
    if not edges or edges[-1] - edges[0] > DAY:
        raise item.error("ranges that follow one another within 24 hours", hint)
    if edges[-1] > DAY:
        edges = [edge - DAY for edge in edges]
    return tuple(zip(edges[::2], edges[1::2], strict=True))


def _named(item: YamlNode, read: Callable[[YamlNode], Value]) -> tuple[tuple[Text, Value], ...]:
    """Read a mapping, and return its (name, value) pairs. Names that differ only in letter case are duplicates."""
    diagnostics = Diagnostics()
    pairs: dict[str, tuple[Text, Value]] = {}
    for name, value in item.entries(diagnostics):
        if (folded := name.value.casefold()) in pairs:
            diagnostics.add(duplicate("name", name, pairs[folded][0]))
        pairs[folded] = name, read(value)
    diagnostics.raise_any()
    return tuple(pairs.values())


def named(value_type: FieldType) -> FieldType:
    """Return the type of a key whose value maps the user's own names to values of `value_type`."""
    return FieldType(lambda item: _named(item, value_type.read), mapping_of(value_type.schema))


def _missing_codes(item: YamlNode) -> tuple[tuple[Text | None, tuple[Text, ...]], ...]:
    """Read `missing`, and return (column, codes) pairs. The column is None if the codes apply to all columns."""
    if item.is_mapping:
        return _named(item, YamlNode.texts)
    for code in item.as_list():
        if not re.fullmatch(NUMBER, code.text().value):
            raise code.error("a list of numbers", "to use text as a code, name its column, as in {ret: [B, C]}")
    return ((None, item.texts()),)


def _chosen_columns(item: YamlNode) -> tuple[tuple[Text, Text], ...]:
    """Read a join's `columns`, and return (name in formulas, column in the files) pairs."""
    if item.is_mapping:
        return _named(item, YamlNode.text)
    return tuple((name, name) for name in item.texts())


def _symbol_from(item: YamlNode) -> str:
    """Read `symbol_from`, and return "filename" or a pattern in which repeated stars are merged."""
    text = item.text().value
    if text.casefold() == "filename":
        return "filename"
    pattern = re.sub(r"\*+", "*", text)
    if pattern.count("{") != 1 or "{symbol}" not in pattern or "/" in pattern:
        hint = 'write it in quotes, as in "{symbol}-1d-*"; it must match the file name without its folder and suffix'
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
BAR_LENGTH = FieldType(_bar_length, {"type": "string", "pattern": _DURATION})
SYMBOL_FROM = FieldType(_symbol_from, {"type": "string", "pattern": r"^filename$|\{symbol\}"})
ZONE = FieldType(_zone, {"type": "string"})
SESSION = FieldType(_session, one_or_more({"type": "string", "pattern": _HOURS}))
NAMED_TEXTS = named(TEXT)
MISSING_CODES = FieldType(_missing_codes, {"anyOf": [TEXTS.schema, mapping_of(TEXTS.schema)]})
CHOSEN_COLUMNS = FieldType(_chosen_columns, {"anyOf": [NAMED_TEXTS.schema, TEXTS.schema]})
