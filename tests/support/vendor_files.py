"""Small files in the shapes that docs/vendors.md describes. In each, a symbol's closes are CLOSES."""

import numpy as np
import pytest

CLOSES = [10.0, 11.0, 8.25, 16.5]
# These days span a month's end, and the end of daylight saving in New York.
DAYS = ["2024-10-31", "2024-11-01", "2024-11-04", "2024-11-05"]
MARKET = "America/New_York"


def _daily(symbols):
    pd = pytest.importorskip("pandas")
    rows = [(pd.Timestamp(day), symbol, close) for day, close in zip(DAYS, CLOSES, strict=True) for symbol in symbols]
    return pd.DataFrame(rows, columns=["day", "symbol", "close"])


def _minutes(symbols, times):
    """Each day's close is that of its rows up to 09:35; the others are far off."""
    pd = pytest.importorskip("pandas")
    bars = _daily(symbols).merge(pd.DataFrame({"time_of_day": times}), how="cross")
    is_inside = bars["time_of_day"].between("09:30", "09:35")
    return bars.assign(
        time=bars["day"] + pd.to_timedelta(bars["time_of_day"] + ":00"), close=bars["close"].where(is_inside, 99)
    )


def _epochs(times, unit):
    return times.dt.as_unit(unit).astype("int64")


def write_vendor_files(folder):
    pd = pytest.importorskip("pandas")
    for name in ("tushare", "polygon", "binance"):
        (folder / name).mkdir()

    bars = _daily(["AAPL", "LOW"]).rename(columns={"day": "Date", "close": "Close"}).assign(Volume=100)
    wide = bars.pivot(index="Date", columns="symbol").rename_axis(columns=["Price", "Ticker"])
    wide.reindex(columns=[*wide.columns, ("Close", "DELISTED")]).to_parquet(folder / "yahoo.parquet")

    bars = _minutes(["000001.SZ", "600000.SH"], ["09:30", "09:31", "09:35", "09:36"])
    columns = {"ts_code": bars["symbol"], "trade_time": bars["time"].astype(str), "close": bars["close"]}
    pd.DataFrame(columns).assign(vol=np.where(bars["time_of_day"] > "09:35", 0, 10.0))[::-1].to_parquet(
        folder / "tushare/0.parquet"
    )

    bars = _daily([10001.0, 93436.0])
    before_split = np.where(bars["day"] < DAYS[2], 2.0, 1.0)
    columns = {"permno": bars["symbol"], "date": bars["day"].dt.date, "cfacpr": before_split}
    prices = bars["close"] * before_split * np.where(bars["day"] == DAYS[1], -1, 1)
    returns = bars.groupby("symbol")["close"].pct_change().fillna(-66)
    pd.DataFrame(columns).assign(prc=prices, ret=returns).to_parquet(folder / "crsp.parquet")

    for day, own in _daily(["AAPL", "MSFT"]).groupby("day"):
        columns = {"ticker": own["symbol"], "close": own["close"]}
        starts = _epochs(own["day"].dt.tz_localize(MARKET), "ns")
        pd.DataFrame(columns).assign(window_start=starts).to_parquet(folder / f"polygon/{day.date()}.parquet")

    bars = _minutes(["AAPL", "MSFT"], ["09:29", "09:30", "09:31", "09:34", "16:00"])
    index = pd.Index(bars["time"].dt.tz_localize(MARKET).dt.tz_convert("UTC").dt.as_unit("ns"), name="ts_event")
    columns = bars[["close", "symbol"]].assign(rtype=np.uint8(33), instrument_id=np.uint32(38), volume=np.uint64(10))
    columns.set_index(index).to_parquet(folder / "databento.parquet")

    bars = _daily(["BTCUSDT", "ETHUSDT"])
    for (symbol, month), own in bars.groupby(["symbol", bars["day"].dt.strftime("%Y-%m")]):
        columns = {"open_time": _epochs(own["day"], "us"), "close": own["close"].map("{:.8f}".format)}
        pd.DataFrame(columns).to_parquet(folder / f"binance/{symbol}-1d-{month}.parquet")

    bars = _daily(["SH600000", "SZ000001"]).set_axis(["datetime", "instrument", "$close"], axis=1)
    bars.set_index(["instrument", "datetime"]).sort_index().astype("float32").to_parquet(folder / "qlib.parquet")
