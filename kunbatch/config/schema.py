"""Builds the JSON Schema that editors use to complete and check a config's keys."""

from __future__ import annotations

from typing import Any

from kunbatch.config.definitions import PARTS, SYNTAX, Role, parts_of
from kunbatch.config.field_types import TEXT, TEXTS, Schema, mapping_of, schema_of
from kunbatch.config.load import INPUT_REQUIRES, JOIN_REQUIRES
from kunbatch.config.settings import Checks, InputSettings, JoinSettings, OutputSettings, Settings

# The help for the top-level keys that `Settings` does not declare.
_HELP = {
    "input": "The bars to read: a path, a list of paths, or a mapping with `path` and other settings.",
    "joins": "Tables that add columns to the bars, such as sectors or fundamentals.",
    "output": "Where and how to write the results: a folder, or a mapping with `path` and other settings.",
    "checks": "Checks that newly computed times must pass.",
    "syntax": "The notation of this file's formulas: kunbatch (the default), or another for pasted formulas.",
    "params": "Named constants. `--set NAME=VALUE` overrides a constant.",
    "let": "Named series, groupings and functions for use in other formulas. They are not written to the output.",
    "factors": "The factors to compute. Each becomes an output column.",
    "labels": "Output columns that follow the factors and may use future rows.",
}


def _definition_schema(role: Role) -> Schema:
    """Return the schema of one definition: a plain formula or, if its role allows it, a mapping."""
    names = parts_of(role)
    if not names:
        return TEXT.schema
    parts = {}
    for name in names:
        value = mapping_of(TEXTS.schema) if name == "for" else TEXT.schema
        parts[name] = {"description": PARTS[name], **value}
    long_form = {"type": "object", "properties": parts, "required": ["formula"], "additionalProperties": False}
    return {"anyOf": [TEXT.schema, long_form]}


def _table_schema(section: Any, requires: dict[str, list[str]]) -> dict[str, Any]:
    """Return the schema of `input` or of a join, including the keys that require other keys."""
    dependencies = {}
    for key, others in requires.items():
        dependencies[key] = {"anyOf": [{"required": [other]} for other in others]}
    return schema_of(section) | {"dependencies": dependencies}


def json_schema() -> Schema:
    """Return the JSON Schema of a whole config, which `kunbatch schema` prints."""
    join = {"anyOf": [TEXT.schema, _table_schema(JoinSettings, JOIN_REQUIRES) | {"required": ["path"]}]}
    sections: dict[str, Schema] = {
        "input": {"anyOf": [TEXTS.schema, _table_schema(InputSettings, INPUT_REQUIRES)]},
        "joins": {"anyOf": [join, {"type": ["array", "null"], "items": join}]},
        "output": {"anyOf": [TEXT.schema, schema_of(OutputSettings)]},
        "checks": schema_of(Checks) | {"type": ["object", "null"]},
        "syntax": SYNTAX.schema,
    }
    for role in Role:
        if role.value:
            sections[role.value] = mapping_of(_definition_schema(role))

    schema = schema_of(Settings)
    for key, section in sections.items():
        schema["properties"][key] = {"description": _HELP[key], **section}
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "kunbatch config", **schema}
