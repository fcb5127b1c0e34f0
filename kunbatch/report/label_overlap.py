"""How many rows each written label looks ahead, which sets the lag of its t-statistic."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from kunbatch.config import SYNTAXES, Config, Definition, Overrides, Role, Text
from kunbatch.config.settings import Checks, OutputSettings, Settings
from kunbatch.errors import Diagnostics, UserError
from kunbatch.formula.lower import resolve
from kunbatch.pipeline.program import Program
from kunbatch.pipeline.provenance import OutputMetadata
from kunbatch.report.output_reader import RUN_FIRST, OutputFiles

_HELPER_CALL = re.compile(r"(\b_|__)\w+\(")


def reaches_of(program: Program) -> dict[str, int]:
    """Return each label's look-ahead in calendar rows."""
    return {label.name: program.lookaheads.get(label.node, 0) for label in program.formulas.labels}


def reaches_as_written(config: Config, written: OutputFiles) -> dict[str, int]:
    """Return each label's look-ahead by the formulas in the output's footer, which the config may no longer have."""
    config = replace(config, own=tuple(_definitions(written.footers[-1])), included=(), overrides=Overrides())
    config = replace(config, output=OutputSettings(select=()), checks=Checks(), settings=Settings())
    try:
        return reaches_of(Program(config, resolve(config, None, Diagnostics())))
    except UserError as error:
        message = f"cannot tell how far the labels in {written.output.folder} look ahead: {error.message}"
        raise UserError(message, hint=RUN_FIRST) from error


def _definitions(footer: OutputMetadata) -> Iterator[Definition]:
    def text(value: str) -> Text:
        return Text.from_option("the footer", value)

    for role in (Role.PARAM, Role.LET, Role.FACTOR, Role.LABEL):
        for head, wording in footer.get(role.value, {}).items():
            parts = wording if isinstance(wording, dict) else {"formula": wording}
            bindings = {name: text(value) for name, (value,) in parts.get("for", {}).items()}
            post = text(parts["post"]) if "post" in parts else None
            syntax = parts.get("syntax", SYNTAXES[0])
            # The footer does not say which are a library's. Only those may call its private helpers.
            is_built_in = bool(_HELPER_CALL.search(parts["formula"]))
            yield Definition(role, text(head), text(parts["formula"]), bindings, syntax, "", post, is_built_in)
