"""Parquet from object stores and web servers. Servers are on loopback, and credentials are dummies."""

import io
import json
import os
import ssl
import threading
import time
import traceback

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import qdp
from testing.samples import assert_states, joined, rows_for
from testing.servers import WebServer
from testing.writers import list_table

SECRET = "dummy-secret-1234"
ROWS = rows_for("amplitude", 12, 600)


def parquet(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.fixture(autouse=True)
def _nothing_but_loopback(monkeypatch, tmp_path):
    for name in [
        name for name in os.environ if name.upper().endswith("_PROXY") or name.startswith(("AWS_", "GOOGLE_"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, SECRET)


@pytest.fixture
def web():
    with WebServer() as server:
        server.objects["/a.parquet"] = parquet(list_table(ROWS))
        yield server
        server.shutdown()


@pytest.fixture
def s3(monkeypatch):
    moto, boto3 = pytest.importorskip("moto.server"), pytest.importorskip("boto3")
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1")
    client.create_bucket(Bucket="data")
    yield lambda key, body: client.put_object(Bucket="data", Key=key, Body=body)
    server.stop()


def test_s3(s3, engine):
    for key, rows in {
        "set/b 1%.parquet": ROWS[50:],
        "set/a.parquet": ROWS[:50],
        "set/_tmp/c.parquet": ROWS[:1],
    }.items():
        s3(key, parquet(list_table(rows), row_group_size=200))
    s3("set/_SUCCESS", b"")
    assert_states(engine.encode("s3://data/set/b 1%.parquet"), "amplitude", ROWS[50:])
    for url in ("s3://data/set", "s3://data/set/", "s3://data/s*/*.parquet", "s3://data"):
        assert_states(engine.encode(url), "amplitude", ROWS)
    s3("spark.parquet/part-0.parquet", parquet(list_table(ROWS[:3])))
    assert (
        len(engine.encode("s3://data/spark.parquet")) == len(engine.encode("s3://data/spark.parquet/")) == 3
    )
    for url in ("s3://data/set/none.parquet", "s3://data/none/"):
        with pytest.raises(FileNotFoundError, match=url):
            engine.encode(url)


def test_google_cloud_storage(web, cpu, monkeypatch):
    account = {
        "gcs_base_url": web.url,
        "disable_oauth": True,
        "client_email": "",
        "private_key": "",
        "private_key_id": "",
    }
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))
    web.objects["/data/a%2Eparquet"] = web.objects["/a.parquet"]
    assert_states(cpu.encode("gs://data/a.parquet"), "amplitude", ROWS)


@pytest.mark.parametrize("scheme", ["https", "s3"])
def test_tls_with_a_trusted_certificate_and_with_another(cpu, monkeypatch, tmp_path, scheme):
    trustme = pytest.importorskip("trustme")
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    monkeypatch.setenv("SSL_CERT_FILE", str(trusted := tmp_path / "trusted.pem"))
    with WebServer(tls) as server:
        server.objects["/data/a.parquet"] = parquet(list_table(ROWS))
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        url = "s3://data/a.parquet" if scheme == "s3" else f"{server.url}/data/a.parquet"
        authority.cert_pem.write_to_path(trusted)
        assert_states(cpu.encode(url), "amplitude", ROWS)
        trustme.CA().cert_pem.write_to_path(trusted)
        with pytest.raises(OSError, match="certificate"):
            cpu.encode(url)
        server.shutdown()


def test_a_redirect_is_followed(web, cpu):
    web.moved["/latest"] = f"{web.url}/a.parquet"
    assert_states(cpu.encode(f"{web.url}/latest"), "amplitude", ROWS)


def test_streams_and_the_loader_fetch_each_byte_once(web, engine):
    url, expected = f"{web.url}/a.parquet", engine.encode(ROWS).to_numpy()
    assert np.array_equal(joined(engine.stream(url, batch_size=64)), expected)
    assert sum(stop - start for start, stop in web.served) < 1.01 * len(web.objects["/a.parquet"])
    assert np.array_equal(joined(qdp.QuantumDataLoader().backend(engine.backend).source(url)), expected)


def test_only_the_needed_columns_are_fetched(web, cpu):
    values = np.random.default_rng(0).random((40_000, 10))
    web.objects["/wide"] = parquet(
        pa.table({f"c{k}": values[:, k] for k in range(10)}), row_group_size=15_000
    )
    assert_states(cpu.encode(f"{web.url}/wide", columns=["c7", "c2"]), "amplitude", values[:, [7, 2]])
    assert sum(stop - start for start, stop in web.served) < 0.21 * len(web.objects["/wide"])


def test_ranges_are_fetched_side_by_side(web, cpu):
    """No block is served until three have been asked for."""
    asked, enough = [], threading.Event()

    def hold(start, stop):
        if stop - start > 1 << 20:
            asked.append(start)
            if len(asked) >= 3:
                enough.set()
            return None if enough.wait(20) else 403

    web.fault = hold
    assert len(cpu.encode(f"{web.url}/a.parquet")) == len(ROWS)


def test_a_dropped_connection_is_taken_up_again(web, cpu):
    drops = ["drop", 503, "drop"]
    web.fault = lambda start, stop: drops.pop() if drops and stop - start > 1 << 20 else None
    assert_states(cpu.encode(f"{web.url}/a.parquet"), "amplitude", ROWS)
    assert not drops


@pytest.fixture
def bucket(web, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    web.objects["/data/a.parquet"] = web.objects["/a.parquet"]
    return "s3://data/a.parquet"


def test_only_silence_is_a_time_out(web, bucket, cpu, monkeypatch):
    monkeypatch.setenv("AWS_READ_TIMEOUT", "1500ms")
    web.fault = lambda start, stop: "slow" if stop - start > 1 << 20 else None
    assert_states(cpu.encode(bucket), "amplitude", ROWS)


@pytest.mark.parametrize("status", [429, 503])
def test_a_throttled_request_waits_as_it_is_told(web, bucket, cpu, status):
    asked = []

    def throttle(start, stop):
        asked.append(time.monotonic())
        return (status, {"Retry-After": 1}) if len(asked) == 1 else None

    web.fault = throttle
    assert_states(cpu.encode(bucket), "amplitude", ROWS)
    assert asked[1] - asked[0] >= 0.99


def test_a_server_that_takes_one_request_at_a_time(web, cpu):
    busy = threading.Lock()

    def throttle(start, stop):
        if not busy.acquire(blocking=False):
            return 503
        time.sleep(0.05)
        return busy.release()

    web.fault = throttle
    assert_states(cpu.encode(f"{web.url}/a.parquet"), "amplitude", ROWS)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((429, {"Retry-After": 3600}), "429.*try again later"),
        ((503, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), "503.*try again later"),
        ((301, {"x-amz-bucket-region": "eu-west-1"}), "set AWS_REGION=eu-west-1"),
        ((400, {"x-amz-bucket-region": "eu-west-1"}), "set AWS_REGION=eu-west-1"),
        ((301, {}), "AWS_REGION"),
    ],
)
def test_a_server_that_sends_us_away(web, bucket, cpu, fault, message):
    web.fault = lambda start, stop: fault
    with pytest.raises(OSError, match=message):
        cpu.encode(bucket)


@pytest.mark.parametrize("scheme", ["http", "s3"])
@pytest.mark.parametrize(
    ("fault", "after", "kind", "message"),
    [
        (404, 0, FileNotFoundError, "no such object"),
        (403, 0, PermissionError, "refused"),
        (401, 5 << 20, PermissionError, "refused"),
        (400, 0, OSError, "400 Bad Request"),
        ("drop", 5 << 20, OSError, "request failed"),
        ("no ranges", 0, qdp.FileFormatError, "ignores range requests"),
    ],
)
def test_a_failure_is_named_and_no_credential_is(web, cpu, monkeypatch, scheme, fault, after, kind, message):
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    web.objects[f"/a.parquet?signature={SECRET}"] = web.objects["/data/a.parquet"] = web.objects["/a.parquet"]
    url = "s3://data/a.parquet" if scheme == "s3" else f"{web.url}/a.parquet?signature={SECRET}"
    assert len(cpu.encode(url)) == len(ROWS)
    web.fault = lambda start, stop: fault if not after or after <= start < ROWS.nbytes else None
    with pytest.raises(kind, match=message) as caught:
        cpu.encode(url)
    assert "a.parquet" in str(caught.value)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_an_object_that_is_replaced(web, cpu):
    def replace(start, stop):
        if stop - start > 1 << 20:
            web.objects["/a.parquet"] = other

    other, web.fault = parquet(list_table(ROWS[::-1] * 2)), replace
    with pytest.raises(qdp.FileFormatError, match="changed while"):
        cpu.encode(f"{web.url}/a.parquet")


@pytest.mark.linux
def test_ctrl_c_and_fork_while_a_server_is_in_use(web, run_python):
    released = threading.Event()
    url = f"{web.url}/a.parquet"
    program = f"""
        import os, qdp
        loader = qdp.QuantumDataLoader().backend("cpu").source({url!r})
        len(loader)
        if os.fork() == 0:
            os._exit(sum(map(len, loader)) != 600)
        print(os.wait()[1])
    """
    assert run_python(program) == "0"
    web.fault = lambda start, stop: released.wait() and None
    program = f"""
        import os, signal, threading, qdp
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            qdp.QdpEngine(backend="cpu").encode({url!r})
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_python(program) == "stopped"
    released.set()


@pytest.mark.parametrize(
    ("url", "message"),
    [("ftp://127.0.0.1/a.parquet", "use s3://"), ("http://127.0.0.1/a.csv", "only Parquet")],
)
def test_what_cannot_be_read_from_a_url(cpu, url, message):
    with pytest.raises(qdp.FileFormatError, match=message):
        cpu.encode(url)
