"""A config joined to its input: the factors, their plan, and the rows and columns to write."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kunbatch.config import SYNTAXES, Config, Definition, Overrides, Role, load_config
from kunbatch.data.calendar import read_days
from kunbatch.data.footer import make_footer
from kunbatch.data.inventory import Inventory, take_inventory
from kunbatch.data.read import Reader
from kunbatch.data.source import Source, Wanted, open_source
from kunbatch.data.survey import Survey, survey_source
from kunbatch.data.write import Target
from kunbatch.errors import Problems, UserError
from kunbatch.formula.resolve import Program, resolve
from kunbatch.ir import ALL_ROWS, Node, lookaheads, lookbacks
from kunbatch.memory import Footprint, footprint
from kunbatch.plan import Plan, inputs_of, make_plan


@dataclass(frozen=True)
class Formulas:
    """All that a config says without its data."""

    config: Config
    program: Program

    @cached_property
    def roots(self) -> list[Node]:
        return [factor.node for factor in self.program.results]

    @cached_property
    def plan(self) -> Plan:
        return make_plan(self.roots, self.config.settings.precision)

    @cached_property
    def lookbacks(self) -> dict[Node, int]:
        return lookbacks(self.roots)

    @cached_property
    def lookaheads(self) -> dict[Node, int]:
        return lookaheads(self.roots)

    @property
    def back(self) -> int:
        """The earlier calendar rows that a result can depend on."""
        rows = max(self.lookbacks[root] for root in self.roots)
        # A symbol's last few bars may lie any number of calendar rows back.
        return ALL_ROWS if rows and self.config.settings.skips_gaps else rows

    @property
    def ahead(self) -> int:
        """The later rows that a chunk needs."""
        return max(self.lookaheads.values(), default=0)


@dataclass(frozen=True)
class Job(Formulas):
    source: Source
    kept: dict[str, pa.Field]
    threads: int
    # An earlier run's, which spares reading the files that have not changed.
    known: Inventory | None = None
    # The input is taken to end with this day, but not before `reached`, the last time that an earlier run saw.
    until: date | None = None
    reached: int | None = None

    @cached_property
    def inventory(self) -> Inventory:
        return take_inventory(self.source, self.threads, self.known)

    @cached_property
    def valid_days(self) -> NDArray[np.datetime64] | None:
        path = self.config.calendar_path()
        return read_days(path, self.source.time) if path else None

    @cached_property
    def survey(self) -> Survey:
        return survey_source(self.source, self.inventory, self.valid_days)

    @cached_property
    def horizon(self) -> int:
        """The calendar rows that this run can see."""
        seen = 0 if self.reached is None else int(self.survey.calendar.searchsorted(self.reached, "right"))
        return self.survey.last_busy_row(max(self.survey.rows_between(None, self.until).stop, seen)) + 1

    @cached_property
    def reader(self) -> Reader:
        settings, wanted = self.config.settings, _wanted(self.program)
        return Reader(
            self.source,
            self.survey,
            wanted,
            self.kept,
            settings.precision,
            settings.skips_gaps,
            self.ahead,
            self.horizon,
            self.threads,
        )

    def footprint(self, plan: Plan, rows: range, rows_before: int = 0) -> Footprint:
        """`rows_before` are those of the stream that this one goes on with."""
        ahead = min(self.ahead, self.horizon - rows.start - 1)
        return footprint(plan, len(self.survey.symbols), rows_before + len(rows), ahead, len(self.kept))

    def rows(self, start: date | None = None, end: date | None = None) -> range:
        """The calendar rows that the output holds, narrowed to these days."""
        output, survey = self.config.output, self.survey
        configured, asked = survey.rows_between(output.start, output.end), survey.rows_between(start, end)
        rows = range(max(configured.start, asked.start, output.mask), min(configured.stop, asked.stop, self.horizon))
        if not survey.has_bars(rows):
            hint = f"the input has {len(survey.calendar):,} times, from {survey.days[0]} to {survey.days[-1]}"
            raise UserError(f"{'--until, ' if self.until else ''}`start`, `end` and `mask` leave no rows", hint=hint)
        return rows

    def with_warm_up(self, rows: range) -> range:
        """Earlier rows than these cannot change any of them."""
        return range(max(0, rows.start - self.back), rows.stop)

    @cached_property
    def read(self) -> range:
        """The calendar rows that the output depends on."""
        return self.reader.reach(self.with_warm_up(self.target.rows))

    @cached_property
    def target(self) -> Target:
        output, settings, survey, program = self.config.output, self.config.settings, self.survey, self.program
        partition = output.partition or ("day" if survey.is_intraday else "month")
        keys = [(self.source.time, survey.time_type), (self.source.symbol, survey.symbols.type)]
        values = [(each.name, pa.type_for_alias(settings.precision)) for each in program.columns]
        formulas = {"universe": settings.universe, "post": settings.post, "where": output.where}
        footer = {
            "precision": settings.precision,
            "gaps": settings.gaps,
            "coverage": float(settings.coverage),
            "partition": partition,
            "columns": dict(self.source.aliases.values()),
            "syntax": self.config.syntax,
            **{key: formula.value for key, formula in formulas.items() if formula},
            "params": _written(each for each in program.helpers if each.role is Role.PARAM),
            "let": _written(each for each in program.helpers if each.role is not Role.PARAM),
            "factors": _written(each.definition for each in program.factors),
            "labels": _written(each.definition for each in program.labels),
        }
        schema = pa.schema([*keys, *self.kept.values(), *values], make_footer(footer))
        return Target(
            survey, self.rows(), schema, len(program.factors), len(program.labels), partition, output.compression
        )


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


def _wanted(program: Program) -> list[Wanted]:
    return [Wanted(**node.settings) for node in inputs_of([factor.node for factor in program.results])]


def load_formulas(file: Path, overrides: Overrides) -> Formulas:
    problems = Problems()
    config = load_config(file, overrides, problems)
    return Formulas(config, resolve(config, None, problems))


def load_job(file: Path, overrides: Overrides, threads: int) -> Job:
    """Reads the config and the input's footers, and raises all their faults together."""
    problems = Problems()
    config = load_config(file, overrides, problems)
    # An output folder inside the input folder is not input. Only `run` needs there to be one.
    own_folders: list[Path] = []
    with suppress(UserError):
        own_folders = [config.output_path().resolve(), config.state_path().resolve()]
    source = None
    with problems.gather():
        if own_folders and own_folders[0] in (path.resolve() for path in config.input_paths()):
            raise UserError(f"{own_folders[0]} is both the input and the output", hint="give the output its own folder")
        source = open_source(config.input_paths(), config.input, own_folders, config.calendar_path())
    program = resolve(config, source.columns() if source else None, problems)
    assert source is not None

    source.check(_wanted(program), problems)
    taken = {source.time.casefold(): "the time column", source.symbol.casefold(): "the symbol column"}
    kept = {}
    for name in config.output.keep:
        with problems.gather():
            field = source.kept_field(name)
            # The keys are written anyway, and a column listed twice once.
            if field.name.casefold() not in taken:
                kept[name.value], taken[field.name.casefold()] = field, "a column in `keep`"
    for factor in program.columns:
        if other := taken.get(factor.name.casefold()):
            at = factor.definition.included_at or factor.definition.head.place
            kind = "label" if factor in program.labels else "factor"
            problems.add(UserError(f"{kind} {factor.name!r} is named like {other}", at=at, hint=f"rename the {kind}"))
    problems.raise_any()
    return Job(config, program, source, kept, threads)
