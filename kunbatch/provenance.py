"""What an output file's footer says of how it was made. It names no path, as one may hold a secret."""

from __future__ import annotations

from collections.abc import Iterable

from kunbatch.config import SYNTAXES, Config, Definition, Role
from kunbatch.formula.resolve import Program


def provenance(config: Config, program: Program, partition: str) -> dict[str, object]:
    settings = config.settings
    formulas = {"universe": settings.universe, "post": settings.post, "where": config.output.where}
    return {
        "precision": settings.precision,
        "gaps": settings.gaps,
        "coverage": float(settings.coverage),
        "partition": partition,
        "columns": {name.value: column.value for name, column in config.input.columns},
        "syntax": config.syntax,
        **{key: formula.value for key, formula in formulas.items() if formula},
        **({"every": config.output.every} if config.output.every else {}),
        "params": _written(each for each in program.helpers if each.role is Role.PARAM),
        "let": _written(each for each in program.helpers if each.role is not Role.PARAM),
        "factors": _written(each.definition for each in program.factors),
        "labels": _written(each.definition for each in program.labels),
    }


def _written(definitions: Iterable[Definition]) -> dict[str, object]:
    """As a config would say them, and with their file's syntax."""
    written: dict[str, object] = {}
    for each in definitions:
        extras = {
            "for": {name: [text.value] for name, text in each.bindings.items()},
            "post": each.post and each.post.value,
            "syntax": each.syntax != SYNTAXES[0] and each.syntax,
        }
        given = {key: value for key, value in extras.items() if value}
        written[each.head.value] = {"formula": each.formula.value, **given} if given else each.formula.value
    return written
