"""The checks on a config's input files that need only their names and footers."""

from __future__ import annotations

from kunbatch.guards.reversed_columns import refuse_reversed_columns
from kunbatch.pipeline.inputs import Inputs
from kunbatch.pipeline.options import Reporter


def check_opened_files(inputs: Inputs, reporter: Reporter) -> None:
    """Refuse a reversed entry of `input.columns`, and warn about hidden files that are skipped."""
    refuse_reversed_columns(inputs)
    for warning in inputs.tables.hidden_file_warnings():
        reporter.warn(warning)
