"""Saving and loading the manifest."""

from dataclasses import fields

import numpy as np
import pyarrow as pa
import pytest

from kunbatch.data.dataset.key_index import FileKeys, KeyIndex
from kunbatch.data.keys.time_spans import Midnights, TimeSpan
from kunbatch.data.read.day_hashes import InputRecord
from kunbatch.data.storage.parquet_file import Footer
from kunbatch.data.storage.schema_notes import SchemaNotes
from kunbatch.incremental.fingerprint import Fingerprint, Setting
from kunbatch.incremental.manifest import JoinSize, Manifest, Period, load_manifest, save_manifest
from kunbatch.incremental.store import StateStore

TIME_TYPES = (pa.date32(), pa.timestamp("us"), pa.timestamp("ns", "Asia/Shanghai"))
SCHEMAS = (
    pa.schema([("date", pa.date32()), ("symbol", pa.string()), ("收盘", pa.float64())]),
    pa.schema([pa.field("date", pa.int64(), metadata={"ARROW:extension:name": "unknown"}), ("close", pa.float32())]),
)
SYMBOLS = pa.array(["A", "BRK.B", "平安"])


@pytest.fixture
def store(tmp_path):
    (tmp_path / "staging").mkdir()
    return StateStore(tmp_path, tmp_path / "staging")


def random_manifest(files=12, symbols=SYMBOLS, joins=1, folder="行情"):
    random = np.random.default_rng(0)

    def times(count):
        return np.sort(random.integers(-(2**62), 2**62, count))

    def span():
        first, last = times(2).tolist()
        types = TIME_TYPES[random.integers(len(TIME_TYPES)) :]
        return TimeSpan(first, last, bool(first % 2), types, 9, Midnights(9), Midnights(2, last), (-3600, 7200))

    keys, footers = {}, {}
    for number in range(files):
        name = f"{folder}/{number}.parquet"
        signature = (number, *random.integers(2**64, size=2, dtype=np.uint64).tolist())
        keys[name] = FileKeys(signature, [span() for _ in range(number % 3)])
        footers[name] = Footer(signature, [4, 5], SCHEMAS[number % 2], SchemaNotes(int96=("date",)))
    keys["unsettled.parquet"] = FileKeys(None, [TimeSpan()])
    counts = random.integers(100, size=(1 + joins, 30), dtype=np.int32)
    return Manifest(
        engine="cpu",
        fingerprint=Fingerprint(
            {setting: setting.name for setting in Setting}, {"b": "1", "a": "2"}, {"next": "3"}, ["keys"]
        ),
        keys_fingerprint="keys",
        key_index=KeyIndex(keys, times(30), times(30), symbols, times(len(symbols)), times(30)),
        joins=[{"sectors.parquet": FileKeys((1, 2, 3), [span()])} for _ in range(joins)],
        join_sizes=[JoinSize("rules", ["sector"], 9) for _ in range(joins)],
        footers=footers,
        read_rows=range(3, 30),
        calendar=times(30),
        input_record=InputRecord(counts[0], counts[1:], times(9), random.integers(2**64, size=(9, 3), dtype=np.uint64)),
        periods={"2024-01.parquet": Period(3, 20, 51, "1 2"), "2024-02.parquet": Period(20, 30, 30, None)},
        checkpoints={20: "kunbatch-0.arrays"},
        last_missing={"b": 0.25, "a": 0.0},
        compiled_graph="{}",
    )


def assert_same(loaded, saved):
    assert type(loaded) is type(saved)
    if isinstance(saved, Manifest | KeyIndex | InputRecord):
        for field in fields(saved):
            assert_same(getattr(loaded, field.name), getattr(saved, field.name))
    elif isinstance(saved, np.ndarray):
        np.testing.assert_array_equal(loaded, saved, strict=True)
    else:
        assert loaded == saved


@pytest.mark.parametrize(("symbols", "joins"), [(SYMBOLS, 2), (pa.array([0, 7, 600000], pa.uint32())[1:], 0)])
def test_a_loaded_manifest_equals_the_saved_one(store, symbols, joins):
    saved = random_manifest(symbols=symbols, joins=joins)
    save_manifest(saved, store)
    assert_same(load_manifest(store), saved)


def test_a_path_need_not_be_valid_utf8(store):
    saved = random_manifest(folder=b"caf\xe9".decode(errors="surrogateescape"))
    save_manifest(saved, store)
    assert_same(load_manifest(store), saved)


def test_files_that_share_a_schema_store_and_load_it_once(store):
    save_manifest(random_manifest(), store)
    (record,) = store.folder.glob("*.arrays")
    loaded = {id(footer.schema): footer.schema for footer in load_manifest(store).footers.values()}
    for schema, original in zip(loaded.values(), SCHEMAS, strict=True):
        assert schema.equals(original, check_metadata=True)
        assert record.read_bytes().count(original.serialize().to_pybytes()) == 1


@pytest.mark.parametrize("pattern", ["*.json", "*.arrays"])
@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: b"[]", id="other JSON"),
        pytest.param(lambda data: data[:-1], id="cut short"),
        pytest.param(lambda data: data[:-9] + bytes([data[-9] ^ 0x80]) + data[-8:], id="one bit"),
    ],
)
def test_a_damaged_file_counts_as_no_manifest(store, pattern, damage):
    save_manifest(random_manifest(), store)
    (path,) = store.folder.glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    assert load_manifest(store) is None


@pytest.mark.parametrize("pattern", ["*.json", "*.arrays"])
def test_an_absent_file_counts_as_no_manifest(store, pattern):
    save_manifest(random_manifest(), store)
    (path,) = store.folder.glob(pattern)
    path.unlink()
    assert load_manifest(store) is None


def test_another_releases_manifest_is_ignored_whatever_it_holds(store):
    store.commit(store.stage({"release": "another", "engine": "cpu"}, [np.arange(3)]), [])
    assert load_manifest(store) is None
