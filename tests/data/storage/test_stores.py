"""Against MinIO and a Cloud Storage emulator, which these tests start on loopback."""

import io
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import Project, assert_same_files, assert_says, cli, day, needs_ray, one_symbol, process, ragged_market
from pyarrow import fs

from kunbatch.config import Overrides
from kunbatch.data.storage import parquet_file
from kunbatch.data.storage.file_batches import FileBatch
from kunbatch.errors import BusyError
from kunbatch.market.market_data import MarketData
from kunbatch.market.opening import open_files
from kunbatch.pipeline.options import Options

pytestmark = pytest.mark.slow

USER, SECRET = "the-user", "Top/Secret+Key@1"
MARKET = ragged_market(rows=1100, symbols=3).select(["date", "symbol", "close"])
FACTORS = {"f": "ema(close, 5)"}


class Server:
    def __init__(self, command, env, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address, self._options = f"127.0.0.1:{self.port}", {"env": os.environ | env, "cwd": folder}
        self._command = [word.format(port=self.port) for word in command]

    def start(self, probe):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, **self._options)
        for _ in range(600):
            try:
                return self.request(probe)
            except OSError:
                time.sleep(0.1)
        self.stop()
        raise TimeoutError(self._command)

    def request(self, path, data=None):
        request = urllib.request.Request(f"http://{self.address}/{path}", data, {"Content-Type": "binary/octet-stream"})
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

    def stop(self):
        self._process.kill()
        self._process.wait()


class Minio(Server):
    def start(self):
        super().start("minio/health/cluster")

    def put(self, tables):
        options = {"endpoint_override": self.address, "scheme": "http", "region": "us-east-1"}
        store = fs.S3FileSystem(access_key=USER, secret_key=SECRET, allow_bucket_creation=True, **options)
        store.create_dir("market")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda key: pq.write_table(tables[key], f"market/{key}", filesystem=store), tables))
        return store


@pytest.fixture
def s3(tmp_path, monkeypatch):
    if not (program := shutil.which(os.environ.get("KUNBATCH_TEST_MINIO", "minio"))):
        pytest.skip("needs MinIO, on the PATH or named in KUNBATCH_TEST_MINIO")
    env = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    server = Minio(
        [program, "server", "--address", "127.0.0.1:{port}", "--certs-dir", "certs", "objects"], env, tmp_path
    )
    # Nothing of this machine's own account, and no other host, is asked.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {"ENDPOINT_URL": f"http://{server.address}", "ACCESS_KEY_ID": USER, "SECRET_ACCESS_KEY": SECRET}
    settings |= {"EC2_METADATA_DISABLED": "true", "REGION": "us-east-1"}
    for name, value in (settings | dict.fromkeys(["CONFIG_FILE", "SHARED_CREDENTIALS_FILE"], os.devnull)).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    server.start()
    yield server
    server.stop()


def by_day(rows):
    tables = {row: MARKET.filter(pc.field("date") == day(row)).drop_columns("date") for row in rows}
    return {f"bars/date={day(row)}/0.parquet": table for row, table in tables.items()}


def assert_as_from_a_disk(project, bars):
    local = Project(project.folder / "local")
    local.bars(bars)
    local.config(factors=FACTORS).night("--full")
    assert_same_files(project.out, local.out)


def test_over_a_thousand_objects_night_after_night(project, s3, monkeypatch):
    store = s3.put(by_day(range(1099)) | {"bars/_temporary/0.parquet": MARKET, "bars/notes.txt": MARKET})
    # One object in a thousand has a time in whole seconds, which is not trusted at once.
    time.sleep(2)
    project.config(input="s3://market/bars/", factors=FACTORS).night()
    assert_as_from_a_disk(project, MARKET.filter(pc.field("date") < day(1099)))

    read, batches, opened = set(), FileBatch.batches, parquet_file.opened
    with monkeypatch.context() as patch:
        patch.setattr(parquet_file, "opened", lambda path, **options: read.add(str(path)) or opened(path, **options))
        patch.setattr(
            FileBatch, "batches", lambda b, names: read.update(e.file.name for e in b.group_runs) or batches(b, names)
        )
        s3.put(by_day([1099]))
        assert project.night()["reasons"] == [f"new bars from {day(1099)}"]
    # The last written month, January, and the new day.
    assert read == {f"s3://market/{key}" for key in by_day(range(1099 - 31, 1100))}
    assert_as_from_a_disk(project, MARKET)
    assert project.night()["rows_computed"] == 0

    key, table = by_day([1090]).popitem()
    s3.put({key: table.set_column(1, "close", pc.multiply(table["close"], 2))})
    assert project.night()["restated"] > 0
    project.assert_as_if_rebuilt()
    store.delete_file(f"market/{key}")
    assert "no longer in the input" in project.refusal(engine="cpu")


def test_objects_globs_joins_and_a_calendar(project, s3):
    bars = one_symbol(close=[1, 2]).drop_columns("symbol")
    s3.put({f"{folder}/symbol={name}/a b.parquet": bars for folder in ("x", "y/z") for name in ("A", "BRK%2FB")})
    s3.put({"tiers": one_symbol(tier=[7]), "days.pq": bars.select([0])})
    for path, symbols in [("x", 2), ("x/symbol=A", 1), ("?/*=B*/*.parquet", 1), ("y/**/*", 2), ("**/z", 2)]:
        keys = {"input": {"path": f"s3://market/{path}", "calendar": "s3://market/days.pq"}, "factors": ["close"]}
        assert len(project.config(**keys).run("--full")) == 2 * symbols, path
    result = project.config(input="s3://market/x", joins=["s3://market/tiers"], factors={"f": "tier"}).run("--full")
    assert result.drop_columns("date")[:2].to_pydict() == {"symbol": ["A", "BRK/B"], "f": [7, None]}
    assert "2 symbols" in cli("explain", project.file).stdout


def test_a_market_keeps_its_objects_in_memory(s3):
    objects = by_day(range(5)) | {"tiers": pa.table({"symbol": ["S00"], "tier": [7]})}
    store = s3.put(objects)
    config = {"input": "s3://market/bars/", "joins": "s3://market/tiers"}
    kept, late = (MarketData(open_files(config, Overrides()), Options(), None) for _ in range(2))
    expected = late.read(late.numeric_inputs())
    kept.keep_files()
    for key in objects:
        store.delete_file(f"market/{key}")
    np.testing.assert_array_equal(kept.read(kept.numeric_inputs()).values, expected.values)
    with pytest.raises(BusyError, match="changed during the run"):
        late.keep_files()


@needs_ray
def test_ray_workers_read_from_a_store(project, s3):
    s3.put(by_day(range(70)))
    project.config(input="s3://market/bars/", factors=FACTORS)
    done = process("run", project.file, "--engine", "cpu", "--ray", "local", "--threads", 1)
    assert done.returncode == 0, done.stderr
    assert_as_from_a_disk(project, MARKET.filter(pc.field("date") < day(70)))


def test_a_server_that_stops_during_the_run_is_a_machine_error(project, s3, monkeypatch):
    s3.put(by_day(range(100)))
    project.config(input="s3://market/bars", factors=FACTORS).night()
    s3.put(by_day(range(100, 300)))
    reads, batches = count(), FileBatch.batches

    def stopping(file_batch, names):
        # The keys are read, and so are the first values.
        if len(names) > 2 and next(reads) == 2:
            s3.stop()
        return batches(file_batch, names)

    with monkeypatch.context() as patch:
        patch.setattr(FileBatch, "batches", stopping)
        assert_says(project.refusal(engine="cpu", status=4), "cannot read s3://market/bars", "network")
    s3.start()
    assert project.night()["restated"] == 0
    assert_as_from_a_disk(project, MARKET.filter(pc.field("date") < day(300)))


def test_an_object_that_is_replaced_during_the_run_is_for_later(project, s3, monkeypatch):
    s3.put(by_day(range(3)))
    batches, key = FileBatch.batches, next(iter(by_day([1])))
    monkeypatch.setattr(FileBatch, "batches", lambda *args: s3.put({key: by_day([1])[key][:1]}) and batches(*args))
    assert "changed during the run" in project.config(input="s3://market/bars", factors=FACTORS).refusal(status=3)


def test_bad_addresses_and_credentials_are_user_errors(project, s3, monkeypatch):
    store = s3.put(by_day(range(3)))
    with store.open_output_stream("market/bad/0.parquet") as file:
        file.write(b"date,close")
    bad_paths = {
        "s3://absent/bars": ["s3://absent/bars", "NO_SUCH_BUCKET"],
        "s3://market/absent": ["s3://market/absent does not exist"],
        "s3://market/bad": ["s3://market/bad/0.parquet is damaged"],
        "s3://market/bars?endpoint=here": ["options"],
        "s3:///bars": ["no bucket"],
    }
    for path, words in bad_paths.items():
        assert_says(project.config(input=path, factors=FACTORS).refusal(), *words)
    project.config(input="s3://market/bars/", factors=FACTORS).run()
    for name in ("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"):
        monkeypatch.setenv(name, "mistaken")
        assert_says(message := project.refusal(), "s3://market/bars", "credentials")
        assert "mistaken" not in message


@pytest.mark.parametrize("secret", [SECRET, quote(SECRET, safe=""), "${SECRET}"])
def test_no_secret_reaches_a_message_a_footer_or_the_state(project, s3, monkeypatch, secret):
    s3.put(by_day(range(3)) | {"tiers": one_symbol(tier=[7]).set_column(1, "symbol", [["S00"]])})
    monkeypatch.setenv("SECRET", SECRET)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "unused")
    bucket, options = f"s3://{USER}:{secret}@market", f"?endpoint_override={s3.address}&scheme=http"
    good = {"input": f"{bucket}/bars{options}", "joins": [f"{bucket}/tiers"], "factors": FACTORS}
    slips = [{"input": f"{bucket}/absent"}, {"input": f"{bucket}/bars?a= b"}, {"output": f"{bucket}/out"}]
    slips += [{"precision": bucket}, {"joins": [{"path": bucket, "lag": bucket}]}, {"input": f"{bucket}/${{UNSET}}"}]

    said = []
    for slip in [{}, *slips]:
        done = process("run", project.config(**good | slip).file, "--engine", "cpu", "--json", "--debug")
        assert done.returncode == (2 if slip else 0), done.stderr
        said.append((done.stdout + done.stderr).encode())
    project.file.write_text(f"input: [{bucket}: {{\n")
    said.append(project.refusal().encode())
    said += [path.read_bytes() for path in (*project.out.iterdir(), *project.state.iterdir())]
    assert b"s3://market/tiers" in said[0] and not [content for content in said if b"Secret" in content]


def test_cloud_storage(project, tmp_path):
    pytest.importorskip("gcp_storage_emulator")
    command = ["start", "--host", "127.0.0.1", "--port", "{port}", "--in-memory", "--default-bucket", "market", "-q"]
    server = Server([sys.executable, "-m", "gcp_storage_emulator", *command], {}, tmp_path)
    options = f"?endpoint_override={server.address}&scheme=http&retry_limit_seconds=1"

    def deliver(rows):
        for key, table in by_day(rows).items():
            pq.write_table(table, data := io.BytesIO())
            server.request(f"upload/storage/v1/b/market/o?uploadType=media&name={quote(key)}", data.getvalue())

    server.start("storage/v1/b/market")
    try:
        project.config(input=f"gs://anonymous@market/bars/{options}", factors=FACTORS)
        deliver(range(9))
        project.night()
        deliver([9])
        assert project.night()["reasons"] == [f"new bars from {day(9)}"]
        assert_as_from_a_disk(project, MARKET.filter(pc.field("date") < day(10)))
        assert "gs://absent/bars" in project.refusal("--input", f"gs://anonymous@absent/bars/{options}")
    finally:
        server.stop()
    assert "network" in project.refusal(status=4)


def test_objects_are_picked_by_the_same_rules_as_files(project, s3):
    names = ["000001_0", "a.parquet.gzip", "20240101_0001_abc", "a.parquet.bak", ".a.parquet"]
    s3.put({f"bars/{name}": MARKET.filter(pc.field("date") == day(row)) for row, name in enumerate(names)})
    assert project.config(input="s3://market/bars", factors=FACTORS).night()["last_time"] == str(day(2))


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json", ".hoodie/hoodie.properties"])
def test_a_table_with_a_log_is_refused_in_a_store_too(project, s3, log):
    s3.put({"lake/t/data/year=2024/0.parquet": MARKET, f"lake/t/{log}": MARKET, "lake/plain/0.parquet": MARKET})
    for key in ("", "lake", "lake/t/", "lake/t/data/year=2024", "lake/t/data/*/*.parquet"):
        assert (
            "s3://market/lake/t is a table of" in project.config(input=f"s3://market/{key}", factors=FACTORS).refusal()
        )
    assert project.config(input="s3://market/lake/p*/", factors=FACTORS).night()["rows_total"] == len(MARKET)
