"""Scans a market's keys, applies the guards on ambiguous input, and reads whole columns of the market."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from kunbatch import ops
from kunbatch.chunk import Chunk
from kunbatch.data.dataset.columns import Column
from kunbatch.data.read.day_hashes import Values
from kunbatch.data.read.reader import Reader
from kunbatch.data.storage.column_names import is_pandas_index
from kunbatch.errors import UserError
from kunbatch.formula.lower import Factor
from kunbatch.guards.further_formulas import FormulaGuard
from kunbatch.guards.join_coverage import unmatched_join_error
from kunbatch.guards.opened_files import check_opened_files
from kunbatch.guards.thin_times import refuse_thin_times, thin_time_warning
from kunbatch.guards.unclear_days import refuse_unclear_days
from kunbatch.guards.unclear_joins import refuse_unclear_joins
from kunbatch.ir.nodes import Node
from kunbatch.market.opening import OpenedInput
from kunbatch.pipeline.chunking import reading_schedule
from kunbatch.pipeline.dataset import Dataset, make_dataset, scan_dataset
from kunbatch.pipeline.options import Options, Reporter
from kunbatch.pipeline.output_spec import make_output_spec
from kunbatch.pipeline.overlap import prefetch
from kunbatch.plan import inputs_of
from kunbatch.util.parallel_map import ThreadMap


class MarketData:
    """The scanned input of a market, from which any of its columns can be read."""

    def __init__(self, opened: OpenedInput, options: Options, reporter: Reporter) -> None:
        """Scan the keys, and refuse input that `run` would refuse as ambiguous for the config's own formulas."""
        self.program = opened.program
        self._options = options
        self._reporter = reporter
        self._is_frame = opened.keys is not None
        inputs = opened.inputs
        check_opened_files(inputs, reporter)
        if opened.keys:
            dataset = make_dataset(self.program, inputs, opened.keys, None, options.threads)
        else:
            dataset = scan_dataset(self.program, inputs, ThreadMap(options.threads))
        refuse_unclear_joins(dataset, None)
        refuse_unclear_days(self.program, dataset, options)
        self._use(dataset)

        files = [file for source in dataset.tables.sources for file in source.files]
        # The memory that `keep_files` takes.
        self.file_bytes = sum(file.listed.size for file in files)
        # The columns of the config's own formulas. They know which formula to name if their text is no number.
        self._own_columns = dict(zip(inputs_of(self.program.roots), inputs.wanted, strict=True))
        # Whether every join is known to match some bar.
        self._are_joins_matched = False

    def _use(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.output = make_output_spec(self.program, dataset)
        self._guard = FormulaGuard(self.program, dataset, self._options)

    def keep_files(self) -> None:
        """Load the bytes of all input files into memory, so that the files are never touched again.

        This replaces `dataset` and `output` with equal ones. Raise a BusyError if a file has changed since opening.
        """
        threads = self._options.threads
        inputs = replace(self.dataset, tables=self.dataset.tables.in_memory(threads))
        self._use(make_dataset(self.program, inputs, self.dataset.keys, None, threads))

    def check(self, factor: Factor, nodes: Sequence[Node]) -> None:
        """Raise the UserError that `run` would raise about the input if this formula were in the config too.

        `nodes` are all the nodes of the formula's graph. Text that is no number is found only by `read`.
        """
        self._guard.check(factor, nodes)

    def check_bars(self, chunk: Chunk) -> None:
        """Refuse or warn about times with very few bars: for files as `run` does, and for a frame as `compute` does."""
        dataset = self.dataset
        rows = dataset.reader.rows_to_read(self.output.rows)
        bar_counts = np.diff(chunk.all_bars.bounds)[: rows.stop]
        if not self._is_frame:
            refuse_thin_times(self.program, dataset, bar_counts, 0, rows.start, self._options)
        if warning := thin_time_warning(self.program, dataset.grid, bar_counts, 0, 0):
            self._reporter.warn(warning)

    def numeric_inputs(self) -> list[Node]:
        """Return an input node for each column, other than the keys, that is stored as numbers and can be read."""
        tables = self.dataset.tables
        keys = {tables.bars.time.casefold(), tables.bars.symbol.casefold()}
        nodes = []
        for spelling, facts in tables.columns().items():
            name = spelling.casefold()
            # A name such as Adj Close or $close reaches formulas only through another name, which is listed too.
            is_usable = re.fullmatch(r"\w+", spelling) and not (name in keys or is_pandas_index(name))
            # Text may turn out not to be numbers, and that must fail only the formulas that use it.
            if not (is_usable and facts.is_number) or facts.is_text:
                continue
            node = ops.column(column=name)
            with suppress(UserError):
                self._column(node)
                nodes.append(node)
        return nodes

    def read(self, inputs: Sequence[Node]) -> Chunk:
        """Return the whole market as one chunk, with the values of these input nodes.

        The first read also refuses a join that matches no bar. A group code identifies a group only within one time.
        """
        dataset = self.dataset
        columns = [self._column(node) for node in inputs]
        suppliers = {dataset.tables.supplier(column.name) for column in columns}
        visibilities = [
            visibility
            for visibility in dataset.visibilities
            if visibility.join.source in suppliers or not self._are_joins_matched
        ]
        chunk, are_matched = self._read_whole(dataset.reader.narrowed(columns, visibilities))
        for visibility, is_matched in zip(visibilities, are_matched, strict=True):
            if not is_matched:
                raise unmatched_join_error(visibility)
        self._are_joins_matched = True
        return chunk

    def _column(self, node: Node) -> Column:
        """Return how to read an input node."""
        precision = self.program.config.settings.precision
        return self._own_columns.get(node) or self.dataset.tables.input_column(precision, **node.attributes)

    def _read_whole(self, reader: Reader) -> tuple[Chunk, list[bool]]:
        """Read all calendar rows. Return them as one chunk, and whether each of the reader's joins matched a bar."""
        rows = reader.horizon
        symbols = len(reader.grid.symbols)
        schedule = reading_schedule(reader.grid.bar_counts[:rows], self._options.chunk_rows, self._options.memory)
        are_matched = [False] * len(reader.visibilities)

        def note_matches(_: Chunk, columns: Sequence[Values]) -> None:
            for index, mask in enumerate(columns[len(reader.wanted) :]):
                are_matched[index] = are_matched[index] or bool(mask.any())

        # The session, duplicates and resampling may leave fewer bars. Pages that are never written take no memory.
        stored_rows = sum(span.rows for file in self.dataset.keys.bars.files.values() for span in file.spans)
        most_bars = min(stored_rows, rows * symbols)
        cells = np.empty(most_bars, np.int64)
        values = [np.empty(most_bars, reader.precision) for _ in reader.wanted]

        bars = 0
        source = replace(reader, look_ahead=0).chunks(schedule.ranges, schedule.scan_budget, note_matches)
        # First touching the result's memory takes as long as assembling the chunks, so the two overlap.
        with closing(source), prefetch(source) as chunks:
            for chunk in chunks:
                if chunk.start == 0:
                    whole = replace(chunk, rows=rows, cells=cells, values=tuple(values))
                part = slice(bars, bars + len(chunk.cells))
                if part.stop > most_bars:
                    # Only a file that has changed can have more bars than the scan counted.
                    reader.tables.check_unchanged()
                np.add(chunk.cells, chunk.start * symbols, out=cells[part])
                for column, chunk_values in zip(values, chunk.values, strict=True):
                    column[part] = chunk_values
                bars = part.stop
        reader.tables.check_unchanged()
        return replace(whole, cells=cells[:bars], values=tuple(column[:bars] for column in values)), are_matched
