"""The commands, and the one place where errors become messages and exit statuses.

Each command imports what it needs, so that `--help` and a short run do not wait for the rest.
"""

import gc
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from datetime import date, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO, TypeVar

import typer

from kunbatch import display
from kunbatch.errors import explanation_of
from kunbatch.util import process
from kunbatch.version import __version__

if TYPE_CHECKING:
    from kunbatch.config import Overrides
    from kunbatch.pipeline.options import Options

Command = TypeVar("Command", bound=Callable[..., None])

_DIFFERENCE, _BUG = 1, 70

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


class EngineName(StrEnum):
    AUTO = "auto"
    CUDA = "cuda"
    CPU = "cpu"
    POLARS = "polars"


def _command(name: str, *examples: str) -> Callable[[Command], Command]:
    """The examples are its arguments. The backspace keeps their lines from being joined."""
    lines = (f"  kunbatch {name} {each}".rstrip() for each in examples)
    return app.command(name, epilog="\n".join(["\b", "Examples:", *lines]))


def _help_names(incomplete: str) -> list[str]:
    from kunbatch.commands import ops

    return [name for name in ops.names() if name.startswith(incomplete)]


def _day(meaning: str) -> Any:
    return typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help=meaning)


def _date(given: datetime | None) -> date | None:
    return given.date() if given else None


ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The YAML config.", show_default=False)]
Engine = Annotated[EngineName, typer.Option(help="auto takes the first that works here; a named one never falls back.")]
Inputs = Annotated[list[str] | None, typer.Option("--input", metavar="PATH", help="Replaces input.path; may repeat.")]
OutputPath = Annotated[str | None, typer.Option("--output", metavar="PATH", help="Replaces output.path.")]
Params = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Replaces a parameter; may repeat.")
]
ChunkRows = Annotated[int | None, typer.Option(min=1, metavar="N", help="Calendar rows per chunk; overrides --memory.")]
Memory = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="The memory budget, such as 512MB. Default: 2GB, or half a container's limit."),
]
Threads = Annotated[
    int | None, typer.Option(min=1, max=4096, metavar="N", help="Default: one per core, within a container's quota.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON summary on stdout.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")]
Day = Annotated[datetime | None, _day("Inclusive, as 2024-12-31.")]


def _silence(stream: TextIO) -> None:
    """Or Python would fail to flush it at the exit, and give a status of its own."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def _errors(context: typer.Context, debug: bool) -> Iterator[None]:
    debug = debug or context.find_root().params.get("debug", False)
    try:
        yield
    except BrokenPipeError:
        # The reader has left, as `head` does. Status 1 would say that validate found a difference.
        _silence(sys.stdout)
        raise typer.Exit(128 + signal.SIGPIPE) from None
    except Exception as error:
        explained = explanation_of(error)
        bug = f"error: a bug in kunbatch: {type(error).__name__}: {error}\nhint: report it, with what --debug prints"
        try:
            if debug:
                traceback.print_exc()
            display.note(str(explained) if explained else bug)
        except OSError:
            # The log's disk is full, and the status is all that can be said.
            _silence(sys.stderr)
        raise typer.Exit(explained.status if explained else _BUG) from None


def _options(engine: EngineName, chunk_rows: int | None, memory: str | None, threads: int | None) -> "Options":
    import pyarrow

    from kunbatch.pipeline.chunking import USUAL_BUDGET, default_budget
    from kunbatch.pipeline.options import Options
    from kunbatch.util.machine import available_threads
    from kunbatch.util.units import parse_size

    if threads:
        # polars reads this when it is imported, and has no other way to be told.
        os.environ["POLARS_MAX_THREADS"] = str(threads)
    pyarrow.set_cpu_count(threads := threads or available_threads())
    budget = None if memory is None else parse_size(memory)
    limit = budget or default_budget()
    if budget or limit < USUAL_BUDGET:
        process.give_back_freed_memory(limit)
    return Options(engine.value, chunk_rows, budget, threads)


def _overrides(inputs: list[str] | None, output: str | None, params: list[str] | None) -> "Overrides":
    from kunbatch.config import Overrides

    return Overrides(inputs or (), output, params or ())


def _show_version(context: typer.Context, asked: bool) -> None:
    if asked:
        with _errors(context, False):
            print(f"kunbatch {__version__}")
        raise typer.Exit


@app.callback()
def _kunbatch(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
    debug: Debug = False,
) -> None:
    """Windowed factors from Parquet to Parquet, on generated CUDA kernels. Start with `kunbatch demo`."""


@_command("run", "config.yaml", "config.yaml --set n=30 --output trial/", "config.yaml --expect 2015-03-30 --json")
def run_command(
    context: typer.Context,
    config: ConfigFile,
    engine: Engine = EngineName.AUTO,
    inputs: Inputs = None,
    output: OutputPath = None,
    params: Params = None,
    chunk_rows: ChunkRows = None,
    memory: Memory = None,
    threads: Threads = None,
    full: Annotated[bool, typer.Option("--full", help="Rebuild the output, and accept any loss or change.")] = False,
    until: Annotated[datetime | None, _day("Compute no further than this day, and remove nothing.")] = None,
    expect: Annotated[datetime | None, _day("Exit 3 if this day's bars are absent, or mostly so.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be redone or refused, and why.")] = False,
    drop_vanished: Annotated[
        bool, typer.Option("--drop-vanished", help="Accept that bars or joined rows have left the input.")
    ] = False,
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Let this stored column be dropped or restated; takes patterns, may repeat."),
    ] = None,
    accept_rows: Annotated[
        bool, typer.Option("--accept-rows", help="Drop the stored rows that the config no longer asks for.")
    ] = False,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the work over this Ray cluster; local starts one.")
    ] = None,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Bring the output up to date. Computes only what is new or changed."""
    if engine in (EngineName.AUTO, EngineName.CUDA) and ray is None:
        process.wake_gpu()
    process.spare_pandas()
    from kunbatch.cluster.options import RayOptions
    from kunbatch.commands.run import RunRequest, update
    from kunbatch.incremental.previous_run import earlier_footers
    from kunbatch.pipeline.inputs import open_config

    with _errors(context, debug):
        options = _options(engine, chunk_rows, memory, threads)
        program, opened = open_config(config, _overrides(inputs, output, params), None if full else earlier_footers)
        cluster = None if ray is None else RayOptions(ray, threads)
        request = RunRequest(
            full, _date(until), _date(expect), dry_run, drop_vanished, accept or (), accept_rows, cluster
        )
        # Ray prints some of its news, and stdout is for the summary.
        with redirect_stdout(sys.stderr if cluster else sys.stdout):
            summary = update(program, opened, options, display.ConsoleReporter(), request)
        if not dry_run:
            display.show_summary(summary, program.config.output_path())
        elif not as_json:
            display.show_dry_run(summary, program.config.output_path())
        if as_json:
            print(json.dumps(asdict(summary)))


@_command("validate", "config.yaml", "config.yaml --written --start 2015-03-01")
def validate_command(
    context: typer.Context,
    config: ConfigFile,
    engine: Engine = EngineName.AUTO,
    inputs: Inputs = None,
    output: OutputPath = None,
    params: Params = None,
    chunk_rows: ChunkRows = None,
    memory: Memory = None,
    threads: Threads = None,
    start: Day = None,
    end: Day = None,
    written: Annotated[
        bool, typer.Option("--written", help="Also check the stored output against the engine.")
    ] = False,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Check cuda or cpu against the polars reference, step by step. Exits 1 on a difference."""
    with _errors(context, debug):
        options = _options(engine, chunk_rows, memory, threads)
        from kunbatch.pipeline.inputs import open_config
        from kunbatch.validate.stepwise import validate

        program, opened = open_config(config, _overrides(inputs, output, params))
        verdict = validate(
            program, opened, options, display.ConsoleReporter(), _date(start), _date(end), written=written
        )
        if as_json:
            print(json.dumps({"ok": verdict.ok, **vars(verdict)}, default=vars))
        else:
            display.show_validation(verdict)
        display.show_differences(verdict)
    raise typer.Exit(0 if verdict.ok else _DIFFERENCE)


@_command("report", "config.yaml --by year --out report/", "config.yaml --by sector --start 2015-03-01 --json")
def report_command(
    context: typer.Context,
    config: ConfigFile,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="year|COLUMN", help="Also score each year, or each of a column's values."),
    ] = None,
    start: Day = None,
    end: Day = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Save daily.parquet and report.html here.")] = None,
    quantiles: Annotated[int, typer.Option(min=2, max=100, metavar="N", help="How many to cut a factor into.")] = 5,
    lag: Annotated[
        int | None, typer.Option(min=0, max=10**7, metavar="N", help="Of the t. Default: twice the label's reach.")
    ] = None,
    as_written: Annotated[
        bool, typer.Option("--as-written", help="Score the output even if the config or the input has changed.")
    ] = False,
    engine: Annotated[
        EngineName, typer.Option(help="Computes the universe, and whatever must be checked for being out of date.")
    ] = EngineName.AUTO,
    inputs: Inputs = None,
    output: OutputPath = None,
    params: Params = None,
    memory: Memory = None,
    threads: Threads = None,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Score each written factor against each label. Gives IC, t, quantile spread, turnover and coverage."""
    if by and len(set(by)) > 1:
        raise typer.BadParameter("give it once; --start and --end narrow a column's groups", param_hint="--by")
    process.spare_pandas()
    with _errors(context, debug):
        options = _options(engine, None, memory, threads)
        process.keep_freed_memory()
        from kunbatch.config.paths import at_home
        from kunbatch.pipeline.program import load_program
        from kunbatch.report.build import ReportOptions, make_report

        program = load_program(config, _overrides(inputs, output, params))
        folder = out and at_home(out)
        question = ReportOptions(by[0] if by else None, _date(start), _date(end), quantiles, lag, folder, as_written)
        report = make_report(program, question, options, display.ConsoleReporter())
        if as_json:
            print(json.dumps(report.plain()))
        else:
            display.show_report(report)
        display.close_report(report, out)


@_command("explain", "config.yaml --memory 512MB")
def explain_command(
    context: typer.Context,
    config: ConfigFile,
    inputs: Inputs = None,
    params: Params = None,
    chunk_rows: ChunkRows = None,
    memory: Memory = None,
    debug: Debug = False,
) -> None:
    """Print the plan. Gives stages, kernels, shared terms, look-back and memory, and needs no GPU."""
    from kunbatch.commands.explain import explain

    with _errors(context, debug):
        options = _options(EngineName.AUTO, chunk_rows, memory, None)
        display.show_explanation(explain(config, _overrides(inputs, None, params), options))


@_command("compile", "config.yaml --arch sm_90 --emit kernels/")
def compile_command(
    context: typer.Context,
    config: ConfigFile,
    arch: Annotated[str | None, typer.Option(help="Such as sm_90, or cpu. Default: this machine's GPU.")] = None,
    emit: Annotated[Path | None, typer.Option(metavar="DIR", help="Save the source and binaries here.")] = None,
    params: Params = None,
    threads: Threads = None,
    debug: Debug = False,
) -> None:
    """Build the config's kernels into the cache. Needs no GPU and no data."""
    from kunbatch.commands import compile
    from kunbatch.config.paths import at_home
    from kunbatch.pipeline.chunking import compilers_at_once
    from kunbatch.pipeline.program import load_program
    from kunbatch.runtime.executor import build_plan
    from kunbatch.util.machine import available_threads

    with _errors(context, debug):
        plan, compiler = load_program(config, _overrides(None, None, params)).plan, compile.compiler_for(arch)
        started = time.perf_counter()
        binaries = build_plan(plan, compiler, compilers_at_once(threads or available_threads(), None))
        display.show_binaries(plan, binaries, time.perf_counter() - started)
        if emit:
            compile.emit(binaries, compiler, at_home(emit))


@_command("demo", "", "small/ --symbols 50 --days 100")
def demo_command(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where it goes.")] = Path("kunbatch-demo"),
    symbols: Annotated[int, typer.Option(min=1, max=100_000, metavar="N", help="The market's width.")] = 200,
    days: Annotated[int, typer.Option(min=1, max=50_000, metavar="N", help="Its length in trading days.")] = 504,
    engine: Engine = EngineName.AUTO,
    debug: Debug = False,
) -> None:
    """Write a generated market and a config into DIR, and run it."""
    from kunbatch.commands.demo import write_demo
    from kunbatch.commands.run import RunRequest, update
    from kunbatch.config.paths import at_home
    from kunbatch.pipeline.inputs import open_config

    with _errors(context, debug):
        # pyarrow and the overrides below both expand ~, so the folder must be made where they will look.
        config = write_demo(folder := at_home(folder), symbols, days)
        display.note(f"wrote {days:,} days of {symbols:,} symbols to {folder / 'bars'}")
        options = _options(engine, None, None, None)
        # Whatever an edited config now names, a demo rebuilds only its own output.
        program, opened = open_config(config, _overrides([str(folder / "bars")], str(folder / "factors"), None))
        display.show_summary(
            update(program, opened, options, display.ConsoleReporter(), RunRequest(full=True)),
            program.config.output_path(),
        )
        display.note(f"next: `kunbatch report {config}`; or edit that file, and `kunbatch run` it")


@_command("ops", "", "ts_rank", "alpha158")
def ops_command(
    context: typer.Context,
    name: Annotated[
        str | None, typer.Argument(help="An operator, a library or one of its factors.", autocompletion=_help_names)
    ] = None,
    debug: Debug = False,
) -> None:
    """List the operators and libraries, or describe one."""
    from kunbatch.commands import ops

    with _errors(context, debug):
        if name:
            display.show_help_entry(ops.look_up(name))
        else:
            display.show_help_entries(ops.help_entries())


@_command("schema", "> kunbatch.json")
def schema_command(context: typer.Context, debug: Debug = False) -> None:
    """Print the config's JSON Schema, for an editor."""
    from kunbatch.config.schema import json_schema

    with _errors(context, debug):
        print(json.dumps(json_schema(), indent=2))


def main() -> None:
    stopped_by: list[int] = []

    def stop(number: int, _: object) -> None:
        """A scheduler's stop unwinds like Ctrl-C, which clears the staging folder."""
        stopped_by.append(number)
        sys.exit(128 + number)

    signal.signal(signal.SIGTERM, stop)
    process.tune()
    try:
        app(prog_name="kunbatch")
    finally:
        gc.freeze()
        # Ray turns an exit that passes through it into status 1.
        if stopped_by:
            sys.exit(128 + stopped_by[0])
