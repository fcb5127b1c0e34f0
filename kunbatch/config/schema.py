"""The JSON Schema of a config, with which editors complete and check keys."""

from __future__ import annotations

from typing import Any

from kunbatch.config.definitions import PARTS, SYNTAX, Role, parts_of
from kunbatch.config.field_types import TEXT, TEXTS, Schema, mapping_of, schema_of
from kunbatch.config.load import INPUT_NEEDS, JOIN_NEEDS
from kunbatch.config.settings import Checks, InputSettings, JoinSettings, OutputSettings, Settings

_DEFINITIONS = {
    Role.PARAM: "Constants; --set NAME=VALUE replaces one",
    Role.LET: "Named series, groupings and functions, which are not written",
    Role.FACTOR: "One output column each",
    Role.LABEL: "Columns after the factors, which may look ahead",
}


def _definition(role: Role) -> Schema:
    if not (names := parts_of(role)):
        return TEXT.schema
    parts = {
        name: {"description": PARTS[name], **(mapping_of(TEXTS.schema) if name == "for" else TEXT.schema)}
        for name in names
    }
    long_form = {"type": "object", "properties": parts, "required": ["formula"], "additionalProperties": False}
    return {"anyOf": [TEXT.schema, long_form]}


def _table(section: Any, needs: dict[str, list[str]]) -> dict[str, Any]:
    either = {key: {"anyOf": [{"required": [each]} for each in others]} for key, others in needs.items()}
    return schema_of(section) | {"dependencies": either}


def json_schema() -> Schema:
    join = {"anyOf": [TEXT.schema, _table(JoinSettings, JOIN_NEEDS) | {"required": ["path"]}]}
    sections: dict[str | None, tuple[str, Schema]] = {
        "input": ("The bars", {"anyOf": [TEXTS.schema, _table(InputSettings, INPUT_NEEDS)]}),
        "joins": ("More columns for the same rows", {"anyOf": [join, {"type": ["array", "null"], "items": join}]}),
        "output": ("Where the results go", {"anyOf": [TEXT.schema, schema_of(OutputSettings)]}),
        "checks": ("What new times must keep to", schema_of(Checks) | {"type": ["object", "null"]}),
        "syntax": ("For pasted formulas", SYNTAX.schema),
        **{role.value: (meaning, mapping_of(_definition(role))) for role, meaning in _DEFINITIONS.items()},
    }
    schema = schema_of(Settings)
    schema["properties"] |= {key: {"description": meaning, **each} for key, (meaning, each) in sections.items()}
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "kunbatch config", **schema}
