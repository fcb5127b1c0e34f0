"""Seeded histories of a nightly job. After every event, the output is bit-identical to that of a first run."""

import random
import shutil
from collections import Counter
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import computing_again, day, ragged_market, read_folder, using_operators

pytestmark = pytest.mark.slow

WINDOWS = {
    "short": "ts_std(close, n) / ts_mean(delay(close, 2), 7)",
    "long": "ts_corr(close, volume, 70) + ts_median(signed, 90)",
    "beyond_a_short_look_back_buffer": "ts_mean(close, 270) - fill(delay(close, 260), 0)",
    "since_listing": "ts_sum(fill(close, 1) * 0 + 1, 30) + ts_argmax(close, 20)",
    "cross_section": "ts_sum(rank(delta(close, 1), by=sector), 3) + zscore(volume)",
}
RECURSIVE = {
    "smooth": "ema(rank(close), n) + cumsum(signed, reset=new_month())",
    "filled": "ffill(close, limit=3) + bars_since(signed > 2) + sar(close + 1, close - 1)",
}
LABELS = {"forward": "lead(close, 4) / lead(close, 1) - 1", "around": "ts_mean(rank(lead(close, 2)), 5)"}
JOINED = {"joined": "ts_mean(filed, 3) + cumsum(fill(event, 0)) + fill(flow, 0) * level + rank(close, by=tier)"}
JOINS = [
    {"path": "filings", "asof": True, "lag": "1d", "max_age": "40d", "period": "quarter"},
    {"path": "events", "events": True, "combine": "sum"},
    *("flows", "index", "tiers"),
]
# By name: its column, the share of its possible rows that it has, and its other columns.
JOINED_TABLES = {
    "filings": ("filed", 0.05, ["date", "symbol", "quarter"]),
    "events": ("event", 0.1, ["date", "symbol"]),
    "flows": ("flow", 0.8, ["date", "symbol"]),
    "index": ("level", 0.9, ["date"]),
    "tiers": ("tier", 0.9, ["symbol"]),
}
SESSION = {"stamp": "start", "session": "10:00-12:00"}
RESAMPLED = SESSION | {"resample": "90m", "combine": {"signed": "sum"}, "missing": {"signed": [3]}}
LOOK_AHEAD = 4
# What an edit may add. They share terms with the jobs' own factors, need longer look-backs, and read a new column.
EDITED_FACTORS = [
    *(WINDOWS["short"], WINDOWS["long"], RECURSIVE["smooth"]),
    *(
        "ts_mean(delay(close, 2), 40) + ts_max(fill(close, 0), 9)",
        "ema(ts_mean(close, 270), 3)",
        "close - 1",
        "ts_sum(1, 30)",
    ),
    *("ts_sum(rank(delta(close, 1), by=sector), 11)", "ts_rank(wild, 12)", "cumsum(fill(volume, 1))"),
]
EDITED_LABELS = [*LABELS.values(), "ts_sum(lead(volume, 1), 3)"]
# By name: how the input is split, whether it has three bars a day, and the config's own keys.
JOBS = {
    "windows": ("month", False, {"factors": WINDOWS, "labels": LABELS}),
    "recursive": ("one", False, {"factors": WINDOWS | RECURSIVE, "labels": LABELS | {"y": "ema(lead(close, 3), 4)"}}),
    "skipping": ("symbol", False, {"factors": WINDOWS | RECURSIVE, "labels": LABELS, "gaps": "skip"}),
    "intraday": ("day", True, {"factors": WINDOWS | RECURSIVE | {"constant": "ts_sum(1, 30)"}, "labels": LABELS}),
    "no-labels": ("month", False, {"factors": {"short": WINDOWS["short"], "cross_section": WINDOWS["cross_section"]}}),
    "joins": ("month", False, {"factors": JOINED, "labels": LABELS, "joins": JOINS}),
    "joins-in-windows": ("symbol", False, {"factors": {"f": "delay(fill(event, filed), 2) + level"}, "joins": JOINS}),
    "joins-intraday": ("day", True, {"factors": JOINED, "labels": LABELS, "joins": JOINS, "input": SESSION}),
    "daily": ("day", True, {"factors": RECURSIVE, "labels": LABELS, "input": RESAMPLED}),
}
ROWS = 520


class History:
    def __init__(self, project, name, engines, rng, in_process):
        self.project, self.engines, self.rng, self.in_process = project, engines, rng, in_process
        self.layout, self.intraday, keys = JOBS[name]
        self.keys = {"gaps": "missing"} | keys | {"params": {"n": 5}, "coverage": 0.5, "output": {"keep": ["sector"]}}
        self.keys |= {kind: dict(keys.get(kind, {})) for kind in ("factors", "labels")}
        self.columns_named = 0
        # The options that accept the loss of the columns which tonight's edit drops.
        self.accepted = []
        self.has_new_label = False
        market = ragged_market(ROWS, 34, rng.randrange(1000))
        self.row = (market["date"].to_numpy() - np.datetime64(day(0))).astype(int)
        self.symbol = market["symbol"].to_numpy()
        self.market = market.set_column(0, "date", pa.array(map(self.time, range(ROWS)), self.kind).take(self.row))
        # Some bars, times and symbols are withheld, so that they come late. The symbols cross a tile's width of 32.
        late_times = rng.sample(range(ROWS), 12)
        self.withheld = (np.random.default_rng(0).random(len(market)) < 0.01) | np.isin(self.row, late_times)
        self.withheld |= np.isin(self.symbol, ["S03", "S11", "S20", "S33"])
        self.now, self.files, self.comment = rng.choice([20, 200, 240]), {}, ""
        self.in_session = (self.row % 3 < 2) | ("input" not in keys)
        self.is_daily = "resample" in keys.get("input", {})
        self.keys["output"] |= {"every": "day"} if self.is_daily else {}
        for name in JOINED_TABLES if "joins" in keys else ():
            for part in range(0, ROWS, 130):
                self.write_joined(name, part)

    def write_joined(self, name, first):
        """A file with new random rows, for 130 of the market's times."""
        rng, (column, share, keys) = np.random.default_rng(self.rng.randrange(999)), JOINED_TABLES[name]
        rows, symbols = np.nonzero(rng.random((130 if "date" in keys else 1, 34 if "symbol" in keys else 1)) < share)
        times = pa.array(map(self.time, (rows + first).tolist()), self.kind)
        table = pa.table(
            {
                "date": times,
                "symbol": [f"S{e:02}" for e in symbols],
                "quarter": (rows + first) // 60 - symbols * rows % 3,
            }
        )
        table = table.select(keys).append_column(column, pa.array(rng.integers(9, size=len(rows))))
        self.project.table(f"{name}/{first * ('date' in keys)}", table)

    def change_a_join(self):
        if "joins" in self.keys:
            self.write_joined(self.rng.choice([*JOINED_TABLES]), self.rng.randrange(self.now) // 130 * 130)
            self.night("--drop-vanished")

    @property
    def kind(self):
        return pa.timestamp("us", "Asia/Tokyo") if self.intraday else pa.date32()

    def time(self, row):
        return datetime(2024, 1, 29, 1) + timedelta(row // 3, hours=row % 3) if self.intraday else day(row)

    def day(self, row):
        return day(row // 3 if self.intraday else row)

    @property
    def delivered(self):
        return (self.row < self.now) & ~self.withheld

    def deliver(self):
        """Only the files that change are written."""
        rows, bars = self.row[self.delivered], self.market.filter(self.delivered)
        names = {
            "one": np.full(len(rows), "all"),
            "month": np.array([f"{self.day(row):%Y-%m}" for row in range(ROWS)])[rows],
            "day": (rows // 7).astype(str),
            "symbol": self.symbol[self.delivered],
        }[self.layout]
        files = {name: bars.filter(names == name) for name in set(names)}
        for name in self.files.keys() - files.keys():
            (self.project.folder / "bars" / f"{name}.parquet").unlink()
        for name, table in files.items():
            if name not in self.files or not table.equals(self.files[name]):
                self.project.bars(table, f"{name}.parquet", row_group_size=1000)
        self.files = files
        file = self.project.config(**self.keys).file
        file.write_text(file.read_text() + self.comment)

    def night(self, *options, may_use_workers=True):
        self.deliver()
        if may_use_workers and self.rng.random() < 0.4:
            options += self.in_process(self.rng.randint(2, 6))
        sizes = self.rng.choice([[], [], ["--chunk-rows", self.rng.randint(5, 40)]])
        with using_operators(self.rng.random() < 0.5), computing_again(self.rng.random() < 0.5):
            return self.project.night(*options, *sizes, *self.accepted, engine=self.rng.choice(self.engines))

    def some_bar(self, among):
        """Pick a bar at random, most often a recent one."""
        bars = np.flatnonzero(among)
        return bars[-1 - int(len(bars) * self.rng.random() ** 4)]

    def append(self):
        """Append bars. The run may compute no more than the last two periods and the labels' look-ahead."""
        seen = np.unique(self.row[self.delivered & self.in_session])
        self.now = min(ROWS, self.now + self.rng.choice([1, 1, 1, 2, 9, 31]))
        summary = self.night(may_use_workers=False)
        has_new_label, self.has_new_label = self.has_new_label, False
        # With `every: day`, a new bar may go into a row that is written. A label that looks further ahead needs an
        # earlier checkpoint than the runs before it kept.
        if self.is_daily or has_new_label:
            return
        unit = self.keys["output"].get("partition", "day" if self.intraday else "month")
        periods = np.array([self.day(row) for row in seen], f"datetime64[{unit[0].upper()}]")
        first_period = np.unique(periods[: len(seen) - LOOK_AHEAD + 1])[-2:][0]
        if "end" not in self.keys["output"]:
            assert summary["rows_computed"] <= (self.delivered & (self.row >= seen[periods >= first_period][0])).sum()
        assert summary["restated"] == 0

    def correct(self):
        name, bar = self.rng.choice(["close", "close", "volume", "sector"]), self.some_bar(self.delivered)
        value = pa.scalar(self.rng.choice([None, "z" if name == "sector" else 7.25]), self.market[name].type)
        column = pc.if_else(np.arange(len(self.market)) == bar, value, self.market[name])
        self.market = self.market.set_column(self.market.column_names.index(name), name, column)
        self.night()

    def _like(self, bar):
        """That bar, its time's, or its symbol's from then on."""
        only_this_bar = np.arange(len(self.row)) == bar
        return self.rng.choice(
            [only_this_bar, self.row == self.row[bar], (self.symbol == self.symbol[bar]) & (self.row >= self.row[bar])]
        )

    def come_late(self):
        self.withheld &= ~self._like(self.some_bar(self.withheld & (self.row < self.now)))
        self.night()

    def list_a_symbol(self):
        absent = sorted(set(self.symbol) - set(self.symbol[self.delivered]))
        self.withheld &= ~(np.isin(self.symbol, absent[:1]) & (self.row >= self.now))
        self.append()

    def remove(self):
        gone = self._like(self.some_bar(self.delivered)) & self.delivered
        if self.is_daily:
            self.withheld |= gone
            self.night("--drop-vanished")
            return
        was_written = len(
            read_folder(self.project.out).join(
                self.market.filter(gone).select([0, 1]), ["date", "symbol"], join_type="left semi"
            )
        )
        self.withheld |= gone
        self.deliver()
        if was_written:
            assert "no longer in the input" in self.project.refusal(engine=self.engines[0])
        self.night(self.rng.choice(["--full", "--drop-vanished", "--drop-vanished"]))

    def edit(self):
        output, rng = self.keys["output"], self.rng
        key, value = rng.choice(
            [
                ("n", 14 - self.keys["params"]["n"]),
                ("partition", "month" if self.intraday else rng.choice(["day", "year"])),
                ("start", self.day(rng.randrange(self.now - 10))),
                ("end", self.day(self.now - rng.randrange(8))),
                ("mask", 5),
                ("keep", ["volume", "sector"]),
            ]
        )
        if key == "n":
            self.keys["params"] = {"n": value}
        elif output.pop(key, None) is None:
            output[key] = value
        if output.get("start", day(0)) >= output.get("end", day(ROWS)):
            del output["end"]
        accepted = {"keep": ["--accept", "volume", "--accept", "sector"], "n": [], "partition": []}
        self.night(*accepted.get(key, ["--accept-rows"]))

    def edit_columns(self):
        """Add, edit, rename and drop columns. Sometimes the same night also brings new bars or a correction."""
        before = self.keys["factors"] | self.keys["labels"]
        for _ in range(self.rng.choice([1, 1, 3])):
            self._edit_a_column()
        after = self.keys["factors"] | self.keys["labels"]
        self.accepted = [word for name in before.keys() - after.keys() for word in ("--accept", name)]
        match self.rng.choice(["alone", "alone", "new bars", "correction"]):
            case "alone":
                self._night_after_an_edit({name for name, formula in after.items() if formula not in before.values()})
            case "new bars":
                self.now = min(ROWS, self.now + self.rng.choice([1, 9, 31]))
                self.night()
            case "correction":
                self.correct()
        self.accepted = []

    def _edit_a_column(self):
        kind, formulas = self.rng.choice([("factors", EDITED_FACTORS)] * 3 + [("labels", EDITED_LABELS)])
        columns = self.keys[kind]
        self.has_new_label |= kind == "labels"
        self.columns_named += 1
        new_name = f"column{self.columns_named}"
        action = self.rng.choice(["add", "edit", "rename", "drop"]) if len(columns) > 1 else "add"
        name = new_name if action == "add" else self.rng.choice(list(columns))
        if action == "rename":
            columns[new_name] = columns.pop(name)
        elif action == "drop":
            del columns[name]
        else:
            columns[name] = self.rng.choice(formulas)

    def _night_after_an_edit(self, new_columns):
        summary = self.night()
        # With `start` or `end`, an edit may move the first or the last row that is read, as new input does.
        if not self.keys["output"].keys() & {"start", "end", "mask"}:
            assert set(summary["columns_computed"]) == new_columns

    def do_nothing(self):
        self.comment += "# A remark.\n"
        self.files = dict.fromkeys(self.files, pa.table({})) if self.rng.random() < 0.5 else self.files
        before = self.project.file_signatures()
        assert self.night()["rows_computed"] == 0 and self.project.file_signatures() == before

    def lose_state(self):
        victim = self.rng.choice([*sorted(self.project.state.glob("kunbatch-*")), None])
        if victim is None:
            shutil.rmtree(self.project.state)
        else:
            data = bytearray(victim.read_bytes())
            data[self.rng.randrange(len(data))] ^= 0x41
            victim.write_bytes(data)
        self.correct()
        # Damage to a checkpoint is noticed only when a run reads it, so it may still slow a later append.
        if victim and victim.exists():
            self.night("--full")

    def lose_a_file(self):
        self.rng.choice(sorted(self.project.out.iterdir())).unlink()
        self.night()

    def catch_up(self):
        """As a scheduler does after some days off."""
        self.now, until = min(ROWS, self.now + 12), self.day(self.now + 5)
        if self.day(self.now - 1) > until:
            self.night("--until", until)
            self.project.assert_as_if_rebuilt("--until", until, engine=self.engines[0])
        self.night()


EVENTS = Counter(append=7, correct=3, come_late=3, list_a_symbol=2, remove=2, edit=3, edit_columns=5)
EVENTS += Counter(do_nothing=1, lose_state=2, lose_a_file=1, catch_up=1, change_a_join=3)


@pytest.mark.parametrize("job", JOBS)
def test_any_history_is_bit_identical_to_a_first_run(project, engine, in_process, job, seed):
    """With a GPU, the engine changes between nights. Some nights use several workers, or precompiled operators."""
    rng = random.Random(f"{job} {seed}")
    history = History(project, job, list(dict.fromkeys([engine, "cpu"])), rng, in_process)
    history.night()
    for event in rng.sample(list(EVENTS.elements()), EVENTS.total()):
        print(event, history.now, history.keys["output"])
        getattr(history, event)()
        project.assert_as_if_rebuilt(engine=engine)
