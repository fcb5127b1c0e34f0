"""Rebuilds the written labels from the output's footer, to learn how far they look ahead."""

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
from kunbatch.reporting.output_index import RUN_FIRST, OutputFiles
from kunbatch.scoring.labels import Label, labels_of

# Matches a call to one of a built-in library's private helpers.
_HELPER_CALL = re.compile(r"(\b_|__)\w+\(")


def labels_in_footer(config: Config, written: OutputFiles) -> list[Label]:
    """Return the labels according to the formulas in the output's footer.

    The config may have changed or dropped those formulas since the run.
    """
    footer_config = replace(
        config,
        own=tuple(_footer_definitions(written.footers[-1])),
        included=(),
        overrides=Overrides(),
        output=OutputSettings(select=()),
        checks=Checks(),
        settings=Settings(),
    )
    try:
        return labels_of(Program(footer_config, resolve(footer_config, None, Diagnostics())))
    except UserError as error:
        message = f"cannot tell how far the labels in {written.output.folder} look ahead: {error.message}"
        raise UserError(message, hint=RUN_FIRST) from error


def _footer_definitions(footer: OutputMetadata) -> Iterator[Definition]:
    """Yield the parameters, helpers, factors and labels that a footer records, as definitions of a config."""

    def text(value: str) -> Text:
        return Text.from_option("the footer", value)

    for role in (Role.PARAM, Role.LET, Role.FACTOR, Role.LABEL):
        for head, entry in footer.get(role.value, {}).items():
            fields = entry if isinstance(entry, dict) else {"formula": entry}
            bindings = {name: text(value) for name, (value,) in fields.get("for", {}).items()}
            post = text(fields["post"]) if "post" in fields else None
            syntax = fields.get("syntax", SYNTAXES[0])
            # The footer does not record which formulas are built in. Only built-in formulas may call a library's
            # private helpers, so a formula with such a call is built in.
            is_built_in = bool(_HELPER_CALL.search(fields["formula"]))
            yield Definition(role, text(head), text(fields["formula"]), bindings, syntax, "", post, is_built_in)
