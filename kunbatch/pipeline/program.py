"""A program: a config's formulas, their plan, and their look-back and look-ahead. None of it depends on the data."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kunbatch.config import Config, ConfigSource, Overrides, load_config
from kunbatch.errors import Diagnostics
from kunbatch.formula.lower import Formulas, resolve
from kunbatch.ir.analysis import ALL_ROWS, lookaheads, lookbacks
from kunbatch.ir.nodes import Node
from kunbatch.plan import Plan, inputs_of, make_plan


@dataclass(frozen=True)
class Program:
    """A config and its formulas as a graph. No property reads a file."""

    config: Config
    formulas: Formulas
    # The inputs that the chunks have, in addition to those that the formulas read.
    further_inputs: Sequence[Node] = ()

    def without(self, names: Collection[str]) -> Program:
        """Return the program without these factors and labels. Its plan takes the same chunks as this program's."""
        if not names:
            return self
        factors = tuple(factor for factor in self.formulas.factors if factor.name not in names)
        labels = tuple(label for label in self.formulas.labels if label.name not in names)
        return Program(self.config, replace(self.formulas, factors=factors, labels=labels), inputs_of(self.roots))

    @cached_property
    def roots(self) -> list[Node]:
        """The node of each result, in the order in which an engine returns them."""
        return [result.node for result in self.formulas.results]

    @cached_property
    def plan(self) -> Plan:
        return make_plan(self.roots, self.config.settings.precision, inputs=self.further_inputs)

    @cached_property
    def lookbacks(self) -> dict[Node, int]:
        """For each series, how many of a symbol's earlier rows it can depend on."""
        return lookbacks(self.roots)

    @cached_property
    def lookaheads(self) -> dict[Node, int]:
        """For each series that uses `lead`, how many later calendar rows it can depend on."""
        return lookaheads(self.roots)

    @cached_property
    def label_look_aheads(self) -> dict[str, int]:
        """For each label's name, how many later calendar rows the label can depend on."""
        return {label.name: self.lookaheads.get(label.node, 0) for label in self.formulas.labels}

    @cached_property
    def window_rows(self) -> dict[Node, int]:
        """For each result's node, how many earlier calendar rows its windows read.

        This is 0 with `gaps: skip`, where windows count a symbol's own bars instead of calendar rows.
        """
        if self.config.settings.skips_gaps:
            return dict.fromkeys(self.roots, 0)
        rows = lookbacks(self.roots, recursive_look_back=0)
        return {root: rows[root] for root in self.roots}

    @property
    def look_back(self) -> int:
        """How many earlier calendar rows any result can depend on."""
        rows = max(self.lookbacks[root] for root in self.roots)
        # With `gaps: skip`, a symbol's last few bars may be any number of calendar rows old.
        return ALL_ROWS if rows and self.config.settings.skips_gaps else rows

    @property
    def look_ahead(self) -> int:
        """How many later calendar rows any result can depend on."""
        return max(self.lookaheads.values(), default=0)

    def with_warm_up(self, rows: range) -> range:
        """Return these calendar rows with their warm-up: all the earlier rows that can affect their results."""
        return range(max(0, rows.start - self.look_back), rows.stop)


def load_program(given: ConfigSource, overrides: Overrides) -> Program:
    """Read a config without opening its input. Any unknown name in a formula is assumed to be a column."""
    diagnostics = Diagnostics()
    config = load_config(given, overrides, diagnostics)
    return Program(config, resolve(config, None, diagnostics))
