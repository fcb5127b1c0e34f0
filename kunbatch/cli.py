"""The command line: each command's arguments and help, and the one place that turns errors into exit statuses.

Each command imports its own modules when it is called, so that `--help` and short runs start quickly.
"""

import gc
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import asdict
from datetime import date, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO, TypeVar

import typer

from kunbatch import display
from kunbatch.errors import Diagnostics, explain_error
from kunbatch.reporting.options import COST_BPS, QUANTILES, ReportOptions
from kunbatch.util import process
from kunbatch.util.timer import Timer
from kunbatch.util.units import parse_size
from kunbatch.version import __version__

if TYPE_CHECKING:
    from kunbatch.config import Overrides
    from kunbatch.pipeline.options import Options

Command = TypeVar("Command", bound=Callable[..., None])

# The exit statuses for a difference that `validate` found, and for a bug. Every other failure takes its exit status
# from its error class, in `errors.py`.
_EXIT_DIFFERENCE = 1
_EXIT_BUG = 70

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


class EngineName(StrEnum):
    """The choices of `--engine`."""

    AUTO = "auto"
    CUDA = "cuda"
    CPU = "cpu"
    POLARS = "polars"


def _command(name: str, *examples: str) -> Callable[[Command], Command]:
    """Return a decorator that registers a command. Each example is a line of arguments for its `--help` to show."""
    lines = [f"  kunbatch {name} {arguments}".rstrip() for arguments in examples]
    # The backspace character stops typer from joining the lines into one paragraph.
    return app.command(name, epilog="\n".join(["\b", "Examples:", *lines]))


def _complete_ops_name(incomplete: str) -> list[str]:
    """Return the shell's completions for the argument of `kunbatch ops`."""
    from kunbatch.commands import ops

    return [name for name in ops.names() if name.startswith(incomplete)]


def _date_option(help_text: str) -> Any:
    return typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help=help_text)


def _to_date(parsed: datetime | None) -> date | None:
    """Return the date of a date option, which typer parses as a datetime."""
    return parsed.date() if parsed else None


# The arguments and options that several commands share.
ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The path of the YAML config.", show_default=False)]
EngineOption = Annotated[
    EngineName,
    typer.Option(
        help="The engine that computes. auto picks the first engine that works on this machine. "
        "If you name an engine, kunbatch never falls back to another."
    ),
]
InputPaths = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="PATH", help="Read this path instead of the config's input.path. Can be repeated."),
]
OutputPath = Annotated[
    str | None, typer.Option("--output", metavar="PATH", help="Use this folder instead of the config's output.path.")
]
Params = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Override a constant in the config's params. Can be repeated."),
]
ChunkRows = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Process this many calendar rows per chunk, regardless of --memory."),
]
Memory = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE",
        help="The memory budget, such as 512MB. "
        "Default: the smallest of 2GB, half of a container's memory limit, and half of the GPU's free memory.",
    ),
]
Threads = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=4096,
        metavar="N",
        help="The number of threads. Default: one per core, within a container's CPU quota.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object on stdout.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")]
StartDay = Annotated[datetime | None, _date_option("The first day to include, such as 2024-01-31.")]
EndDay = Annotated[datetime | None, _date_option("The last day to include, such as 2024-12-31.")]


def _silence(stream: TextIO) -> None:
    """Redirect a broken stream to the null device.

    Otherwise Python would fail to flush the stream at exit, and would replace our exit status with its own.
    """
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def _reporting_errors(context: typer.Context, debug: bool) -> Iterator[None]:
    """Print any error that the block raises, and exit with the error's status."""
    # `--debug` may also come before the command's name.
    debug = debug or context.find_root().params.get("debug", False)
    try:
        yield
    except BrokenPipeError:
        # The reader has closed the pipe, as `head` does. Do not exit with the usual status 1, because that status means
        # that `validate` found a difference.
        _silence(sys.stdout)
        raise typer.Exit(128 + signal.SIGPIPE) from None
    except Exception as error:
        if explained := explain_error(error):
            message = str(explained)
            status = explained.status
        else:
            message = (
                f"error: a bug in kunbatch: {type(error).__name__}: {error}\n"
                "hint: run the command again with --debug, and include the traceback in a bug report"
            )
            status = _EXIT_BUG
        try:
            if debug:
                traceback.print_exc()
            display.note(message)
        except OSError:
            # stderr cannot be written, for example because the disk is full, so only the exit status can report the
            # error.
            _silence(sys.stderr)
        raise typer.Exit(status) from None


def _prepare_process(engine: EngineName | None) -> None:
    """Start the GPU's driver if this process may use that engine, and import pyarrow meanwhile."""
    if engine in (EngineName.AUTO, EngineName.CUDA):
        process.preload_cuda_driver()
    process.skip_pandas_import()


def _parse_memory(memory: str | None) -> int | None:
    return None if memory is None else parse_size(memory)


def _apply_options(engine: EngineName, chunk_rows: int | None, budget: int | None, threads: int | None) -> "Options":
    """Apply the thread count and the memory budget to this process, and return the options."""
    import pyarrow

    from kunbatch.pipeline.chunking import USUAL_BUDGET, default_budget
    from kunbatch.pipeline.options import Options
    from kunbatch.util.machine import available_threads

    if threads:
        # polars reads this variable when it is imported, and has no other way to set its thread count.
        os.environ["POLARS_MAX_THREADS"] = str(threads)
    threads = threads or available_threads()
    pyarrow.set_cpu_count(threads)

    limit = budget or default_budget()
    is_memory_limited = bool(budget) or limit < USUAL_BUDGET
    if is_memory_limited:
        process.release_freed_memory(limit)
    return Options(engine.value, chunk_rows, budget, threads)


def _overrides(input_paths: list[str] | None, output: str | None, params: list[str] | None) -> "Overrides":
    """Return the changes to the config from `--input`, `--output` and `--set`."""
    from kunbatch.config import Overrides

    return Overrides(input_paths or (), output, params or ())


def _show_version(context: typer.Context, is_requested: bool) -> None:
    if is_requested:
        with _reporting_errors(context, debug=False):
            print(f"kunbatch {__version__}")
        raise typer.Exit


@app.callback()
def _kunbatch(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
    debug: Debug = False,
) -> None:
    """Compute windowed factors from Parquet to Parquet, on generated CUDA or CPU kernels.

    To try it on a generated market, run `kunbatch demo`.
    """


@_command("run", "config.yaml", "config.yaml --set n=30 --output trial/", "config.yaml --expect 2015-03-30 --json")
def run_command(
    context: typer.Context,
    config: ConfigFile,
    engine: EngineOption = EngineName.AUTO,
    input_paths: InputPaths = None,
    output: OutputPath = None,
    params: Params = None,
    chunk_rows: ChunkRows = None,
    memory: Memory = None,
    threads: Threads = None,
    full: Annotated[
        bool, typer.Option("--full", help="Rebuild the whole output, and accept any loss or change.")
    ] = False,
    until: Annotated[
        datetime | None, _date_option("Treat the input as ending on this day. Stored rows after that day are kept.")
    ] = None,
    expect: Annotated[
        datetime | None, _date_option("Exit with status 3 if all or most of this day's bars are absent from the input.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what would be recomputed or refused, and why. Write no output.")
    ] = False,
    drop_vanished: Annotated[
        bool, typer.Option("--drop-vanished", help="Accept that bars or joined rows were removed from the input.")
    ] = False,
    accept: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Allow the run to drop or restate this stored column. "
            "NAME can be a pattern, such as 'mom_*'. Can be repeated.",
        ),
    ] = None,
    accept_rows: Annotated[
        bool,
        typer.Option("--accept-rows", help="Allow the run to delete stored rows that the config no longer selects."),
    ] = False,
    ray: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="Compute on the Ray cluster at this address. "
            "The address 'local' starts a cluster on this machine for this run.",
        ),
    ] = None,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Compute a config's factors, and write them to Parquet.

    This brings the output up to date with the input. Only new or changed rows and columns are computed.
    """
    timer = context.ensure_object(Timer)
    from kunbatch.cluster.options import RayOptions
    from kunbatch.commands.run_request import RunRequest
    from kunbatch.config import load_config
    from kunbatch.incremental.receipt import Receipt

    with _reporting_errors(context, debug):
        budget = _parse_memory(memory)
        request = RunRequest(
            full=full,
            until=_to_date(until),
            expect=_to_date(expect),
            dry_run=dry_run,
            drop_vanished=drop_vanished,
            accept=accept or (),
            accept_rows=accept_rows,
            ray=None if ray is None else RayOptions(ray, threads),
        )
        diagnostics = Diagnostics()
        loaded = load_config(config, _overrides(input_paths, output, params), diagnostics)
        receipt = Receipt.of(loaded, request.until, request.expect)
        summary = receipt.find() if receipt and not (full or request.ray) else None
        if summary and engine in (EngineName.AUTO, summary.engine):
            summary = summary.timed(timer.seconds())
        else:
            _prepare_process(None if request.ray else engine)
            from kunbatch.commands.run import run
            from kunbatch.incremental.previous_run import earlier_footers
            from kunbatch.pipeline.inputs import open_loaded_config

            options = _apply_options(engine, chunk_rows, budget, threads)
            program, inputs = open_loaded_config(loaded, diagnostics, {} if full else earlier_footers(loaded))
            # Ray prints some messages to stdout, which is reserved for the summary.
            with redirect_stdout(sys.stderr if request.ray else sys.stdout):
                summary = run(program, inputs, options, display.ConsoleReporter(), request, timer, receipt)
        if not dry_run:
            display.show_summary(summary, loaded.output_path())
        elif not as_json:
            display.show_dry_run(summary, loaded.output_path())
        if as_json:
            print(json.dumps(asdict(summary)))


@_command("validate", "config.yaml", "config.yaml --written --start 2015-03-01")
def validate_command(
    context: typer.Context,
    config: ConfigFile,
    engine: EngineOption = EngineName.AUTO,
    input_paths: InputPaths = None,
    output: OutputPath = None,
    params: Params = None,
    chunk_rows: ChunkRows = None,
    memory: Memory = None,
    threads: Threads = None,
    start: StartDay = None,
    end: EndDay = None,
    written: Annotated[
        bool, typer.Option("--written", help="Also check that the stored output equals what a run would write now.")
    ] = False,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Check the cuda or cpu engine against the polars reference.

    Each step of each formula is checked separately, on your own data. The exit status is 1 if any value is wrong.
    """
    with _reporting_errors(context, debug):
        options = _apply_options(engine, chunk_rows, _parse_memory(memory), threads)
        from kunbatch.pipeline.inputs import open_config
        from kunbatch.validate.stepwise import validate

        program, inputs = open_config(config, _overrides(input_paths, output, params))
        reporter = display.ConsoleReporter()
        result = validate(program, inputs, options, reporter, _to_date(start), _to_date(end), written=written)
        if as_json:
            print(json.dumps({"ok": result.ok, **vars(result)}, default=vars))
        else:
            display.show_validation(result)
        display.show_differences(result)
    raise typer.Exit(0 if result.ok else _EXIT_DIFFERENCE)


@_command(
    "report",
    "config.yaml --by year --out report/",
    "config.yaml --factor 'mom_*' --by sector --start 2015-03-01 --json",
)
def report_command(
    context: typer.Context,
    config: ConfigFile,
    factors: Annotated[
        list[str] | None,
        typer.Option(
            "--factor",
            metavar="NAME",
            help="Show only this factor. NAME can be a pattern, such as 'mom_*'. Can be repeated.",
        ),
    ] = None,
    trade: Annotated[
        str | None,
        typer.Option(
            metavar="LABEL",
            help="Also trade each factor, long and short by rank, on this label. It must be one row's return.",
        ),
    ] = None,
    cost_bps: Annotated[
        float, typer.Option(metavar="X", help="With --trade, the cost of each purchase or sale, in basis points.")
    ] = COST_BPS,
    hold: Annotated[
        int, typer.Option(metavar="N", help="With --trade, hold the mean of the last N times' weights.")
    ] = 1,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="year|COLUMN", help="Also score each calendar year, or each group of a column such as the sector."
        ),
    ] = None,
    start: StartDay = None,
    end: EndDay = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save report.html, and its data as Parquet, in this folder.")
    ] = None,
    quantiles: Annotated[
        int, typer.Option(metavar="N", help="The number of quantiles to divide each factor into, from 2 to 100.")
    ] = QUANTILES,
    lag: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Newey-West lag for the IC's t-statistic, in rows. "
            "Default: twice the number of rows that the label looks ahead, or an estimate if that is unknown.",
        ),
    ] = None,
    as_written: Annotated[
        bool,
        typer.Option(
            "--as-written", help="Score the stored output even if it is out of date with the config or input."
        ),
    ] = False,
    engine: EngineOption = EngineName.AUTO,
    input_paths: InputPaths = None,
    output: OutputPath = None,
    params: Params = None,
    memory: Memory = None,
    threads: Threads = None,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Score how well each stored factor predicts each label.

    The scores are the information coefficient (IC), its t-statistic, the long-short spread between quantiles, turnover
    and coverage. --trade adds what each factor earns after costs. The report reads the stored output, so run the config
    first.
    """
    if by and len(set(by)) > 1:
        message = "give it once; to score a column's groups within one year, add --start and --end"
        raise typer.BadParameter(message, param_hint="--by")
    _prepare_process(engine)
    with _reporting_errors(context, debug):
        options = _apply_options(engine, None, _parse_memory(memory), threads)
        process.keep_freed_memory()
        from kunbatch.config.paths import expand_home
        from kunbatch.pipeline.program import load_program
        from kunbatch.reporting.build import make_report

        asked = ReportOptions(
            by=by[0] if by else None,
            start=_to_date(start),
            end=_to_date(end),
            factors=factors or (),
            quantiles=quantiles,
            lag=lag,
            trade=trade,
            cost_bps=cost_bps,
            hold=hold,
            out=expand_home(out) if out else None,
            as_written=as_written,
        )
        program = load_program(config, _overrides(input_paths, output, params))
        report = make_report(program, asked, options, display.ConsoleReporter())
        if as_json:
            print(json.dumps(report, default=vars, allow_nan=False))
        else:
            display.show_report(report)
        display.show_report_notes(report, out)


@_command(
    "screen",
    "config.yaml -f 'rank(-delta(close, 5))' -f 'ts_corr(close, volume, 10)'",
    "config.yaml ideas.txt --top 10 --emit picks.yaml",
)
def screen_command(
    context: typer.Context,
    config: ConfigFile,
    file: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE]",
            help="A file with a formula on each line, or - for standard input. A # starts a comment.",
            show_default=False,
        ),
    ] = None,
    formulas: Annotated[
        list[str] | None,
        typer.Option("--formula", "-f", metavar="FORMULA", help="One more formula to score. Can be repeated."),
    ] = None,
    labels: Annotated[
        list[str] | None,
        typer.Option(
            "--label",
            metavar="NAME",
            help="The label to score against. Can be repeated. Default: every label, or the first one with --top.",
        ),
    ] = None,
    start: StartDay = None,
    end: EndDay = None,
    top: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Pick up to this many formulas, by the size of their t-statistic."),
    ] = None,
    max_corr: Annotated[
        float,
        typer.Option(
            min=0,
            max=1,
            metavar="X",
            help="With --top, pass over a formula that correlates above this, in either sign, with an earlier pick.",
        ),
    ] = 0.7,
    holdout: Annotated[
        str | None,
        typer.Option(
            metavar="DATE|none",
            help="Keep the times from this day on out of the scores and picks, and test the picks on them. "
            "Default: none, or the last quarter of the times with --top.",
        ),
    ] = None,
    emit: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the picks, with their signs, as a YAML file for `include`."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save all the scores as a Parquet file.")] = None,
    engine: EngineOption = EngineName.AUTO,
    input_paths: InputPaths = None,
    params: Params = None,
    memory: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="The memory budget, such as 8GB. Default: what the whole market needs."),
    ] = None,
    threads: Threads = None,
    as_json: Json = False,
    debug: Debug = False,
) -> None:
    """Score formulas against a config's labels, and pick the best.

    The formulas come from FILE and -f. With neither, the config's own factors are scored. The input is read once, a new
    formula needs no compiling, and the config's output is not touched.
    """
    _prepare_process(engine)
    from kunbatch.commands.screen.command import ScreenRequest, screen
    from kunbatch.commands.screen.formulas import read_formulas
    from kunbatch.commands.screen.holdout import parse_holdout
    from kunbatch.config.paths import expand_home

    with _reporting_errors(context, debug):
        options = _apply_options(engine, None, _parse_memory(memory), threads)
        request = ScreenRequest(
            labels=labels or (),
            start=_to_date(start),
            end=_to_date(end),
            top=top,
            max_corr=max_corr,
            holdout=parse_holdout(holdout, is_picking=top is not None),
            emit=expand_home(emit) if emit else None,
            out=expand_home(out) if out else None,
        )
        given = read_formulas(file, formulas or (), sys.stdin)
        overrides = _overrides(input_paths, None, params)
        screening = screen(config, overrides, given, request, options, display.ConsoleReporter())
        if as_json:
            print(json.dumps(screening.to_json(), allow_nan=False))
        else:
            display.show_screening(screening)
        display.show_screening_notes(screening, request)


@_command("explain", "config.yaml --memory 512MB")
def explain_command(
    context: typer.Context,
    config: ConfigFile,
    input_paths: InputPaths = None,
    params: Params = None,
    chunk_rows: ChunkRows = None,
    memory: Memory = None,
    debug: Debug = False,
) -> None:
    """Show how a config would be computed.

    This prints the stages, kernels and shared terms, each column's look-back and look-ahead, and a memory estimate. It
    works without a GPU or data.
    """
    from kunbatch.commands.explain import explain

    with _reporting_errors(context, debug):
        options = _apply_options(EngineName.AUTO, chunk_rows, _parse_memory(memory), None)
        display.show_explanation(explain(config, _overrides(input_paths, None, params), options))


@_command("compile", "config.yaml --arch sm_90 --emit kernels/")
def compile_command(
    context: typer.Context,
    config: ConfigFile,
    arch: Annotated[
        str | None,
        typer.Option(help="The target: a GPU architecture such as sm_90, or cpu. Default: this machine's GPU."),
    ] = None,
    emit: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the source, headers and binaries in this folder.")
    ] = None,
    params: Params = None,
    threads: Threads = None,
    debug: Debug = False,
) -> None:
    """Compile a config's kernels into the cache.

    This reads no data. With --arch, it also works without a GPU.
    """
    from kunbatch.commands.compile import compile_plan, emit_kernels
    from kunbatch.config.paths import expand_home
    from kunbatch.pipeline.program import load_program

    with _reporting_errors(context, debug):
        plan = load_program(config, _overrides(None, None, params)).plan
        compilation = compile_plan(plan, arch, threads, display.ConsoleReporter())
        display.show_binaries(plan, compilation.binaries, compilation.seconds)
        if emit:
            emit_kernels(compilation, expand_home(emit))


@_command("demo", "", "small/ --symbols 50 --days 100")
def demo_command(
    context: typer.Context,
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="The folder for the bars, the config and the factors.")
    ] = Path("kunbatch-demo"),
    symbols: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="The number of symbols in the market.")
    ] = 200,
    days: Annotated[int, typer.Option(min=1, max=50_000, metavar="N", help="The number of trading days.")] = 504,
    engine: EngineOption = EngineName.AUTO,
    debug: Debug = False,
) -> None:
    """Generate a market and a config in DIR, and run the config."""
    timer = context.ensure_object(Timer)
    _prepare_process(engine)
    from kunbatch.commands.demo import write_demo
    from kunbatch.commands.run import run
    from kunbatch.commands.run_request import RunRequest
    from kunbatch.config.paths import expand_home
    from kunbatch.pipeline.inputs import open_config

    with _reporting_errors(context, debug):
        # pyarrow and the overrides below both expand ~, so the folder must be created at the expanded path.
        folder = expand_home(folder)
        config = write_demo(folder, symbols, days)
        display.note(f"wrote {days:,} days of {symbols:,} symbols to {folder / 'bars'}")
        options = _apply_options(engine, None, None, None)
        # The user may have edited the config's paths. Override them, so that a demo rebuilds only its own output.
        overrides = _overrides([str(folder / "bars")], str(folder / "factors"), None)
        program, inputs = open_config(config, overrides)
        summary = run(program, inputs, options, display.ConsoleReporter(), RunRequest(full=True), timer)
        display.show_summary(summary, program.config.output_path())
        display.show_next_steps(config, folder / "ideas.txt")


@_command("ops", "", "ts_rank", "alpha158")
def ops_command(
    context: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(
            help="The operator, library, syntax or library factor to describe.", autocompletion=_complete_ops_name
        ),
    ] = None,
    debug: Debug = False,
) -> None:
    """List the operators and libraries, or describe one by name."""
    from kunbatch.commands import ops

    with _reporting_errors(context, debug):
        if name:
            display.show_help_entry(ops.look_up(name))
        else:
            display.show_help_entries(ops.help_entries())


@_command("schema", "> kunbatch.json")
def schema_command(context: typer.Context, debug: Debug = False) -> None:
    """Print the config's JSON Schema, for use in an editor."""
    from kunbatch.config.schema import json_schema

    with _reporting_errors(context, debug):
        print(json.dumps(json_schema(), indent=2))


def main() -> None:
    """Run the command line. This is the entry point of the `kunbatch` script."""
    received_signals: list[int] = []

    def exit_on_signal(number: int, _: object) -> None:
        """Unwind the stack as Ctrl-C does, so that a run that is terminated still clears its staging folder."""
        received_signals.append(number)
        sys.exit(128 + number)

    signal.signal(signal.SIGTERM, exit_on_signal)
    # Python sets this to None if the process was started with its stdout closed.
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115
    process.tune()
    try:
        # So far the process has had one busy thread, so its processor time is about its age.
        app(prog_name="kunbatch", obj=Timer(seconds_before=time.process_time()))
    except SystemExit as stop:
        # Ray stops its processes in exit handlers.
        if stop.code == 0 and "ray" not in sys.modules:
            _exit_at_once()
        raise
    finally:
        # Python's last garbage collection skips frozen objects, which makes the exit quicker.
        gc.freeze()
        # Ray changes the status to 1 if the exit passes through its code, so set the status again.
        if received_signals:
            sys.exit(128 + received_signals[0])


def _exit_at_once() -> None:
    """End a successful command without freeing its objects one by one, unless its output cannot be flushed."""
    with suppress(OSError):
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(0)
