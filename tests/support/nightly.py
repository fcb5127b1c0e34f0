"""A project that receives new bars each night, for the tests of incremental runs and guards."""

import pyarrow.compute as pc
from helpers import Project, day, ragged_market

# From 29 January to 27 May 2024, with a bar of S00 on every day.
MARKET = ragged_market(rows=120, symbols=6, seed=3)
KEYS = {
    "coverage": 0.5,
    "factors": {"mean": "ts_mean(close, 3)", "smooth": "ema(close, 9)"},
    "labels": {"next": "lead(close, 2)"},
}


class Nightly(Project):
    """A project whose input is in monthly files. A delivery writes only the files that change."""

    def __init__(self, folder):
        super().__init__(folder)
        self.market, self._files = MARKET, {}

    def edit(self, **keys):
        return self.config(**KEYS | keys)

    def deliver(self, rows, where=True):
        bars = self.market.filter((pc.field("date") < day(rows)) & where)
        for month in range(1, 6):
            table, name = bars.filter(pc.month(bars["date"]).to_numpy() == month), f"2024-{month:02}.parquet"
            if name not in self._files or not table.equals(self._files[name]):
                self.bars(table, name)
                self._files[name] = table
        self.rows = rows
        return self

    def correct(self, row, column="close", value=123.0):
        """Change one value in S00's bar on this row, and deliver the input again."""
        is_it = pc.and_(pc.equal(self.market["date"], day(row)), pc.equal(self.market["symbol"], "S00"))
        values = pc.if_else(is_it, value, self.market[column])
        self.market = self.market.set_column(self.market.column_names.index(column), column, values)
        return self.deliver(self.rows)

    def bars_between(self, start, stop):
        return len(self.market.filter((pc.field("date") >= day(start)) & (pc.field("date") < day(stop))))
