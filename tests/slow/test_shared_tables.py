"""Tables that other programs, other jobs and a failing store have a hand in."""

import contextlib
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import deltalake
import pyarrow as pa
import pyarrow.fs
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from pyiceberg.catalog.sql import SqlCatalog
from werkzeug import Request, Response
from werkzeug.serving import make_server

import sparkgeo as sg
from sparkgeo.errors import bad_input_message, retry_message
from tests.spark.support import points_at

pytestmark = pytest.mark.slow
STOPS = pa.table({"id": [1, 2], "lon": [1.0, 2.0], "lat": [1.0, 1.0], "day": ["mon", "mon"]})


@pytest.fixture
def store():
    """A bucket on loopback. Where `fault(method, key)` gives a status, that is the answer."""
    backend, bucket = DomainDispatcherApplication(create_backend_app), uuid.uuid4().hex
    store = SimpleNamespace(fault=lambda method, key: None)

    def answer(environ, start):
        request = Request(environ)
        key = request.path.removeprefix(f"/{bucket}").lstrip("/") or request.args.get("prefix", "")
        is_bulk_delete = "delete" in request.args
        if is_bulk_delete or not (status := store.fault(request.method, key)):
            return backend(environ, start)
        code = {403: "AccessDenied", 503: "SlowDown"}[status]
        return Response(f"<Error><Code>{code}</Code></Error>", status)(environ, start)

    server = make_server("127.0.0.1", 0, answer, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    settings = f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{server.port}"
    store.uri = f"s3://{bucket}/lake/team/stops?{settings}"
    pyarrow.fs.FileSystem.from_uri(f"{store.uri}&allow_bucket_creation=true")[0].create_dir(bucket)
    yield store
    server.shutdown()


def test_credentials_limited_to_the_table_s_prefix_write_and_read(spark, store):
    store.fault = lambda method, key: not key.startswith("lake/team/stops/") and 403
    for mode in ("error", "append", "overwrite_partitions"):
        sg.write(points_at(spark, 2, "id", "1"), store.uri, mode=mode, partition_by="id")
    assert sg.read(spark, store.uri).count() == 2


@pytest.mark.parametrize("status", [403, 503])
def test_a_failing_store_is_never_called_bad_input(spark, store, status):
    rows = points_at(spark, 2, "id", "1").coalesce(1)
    sg.write(rows, store.uri)
    opened = sg.read(spark, store.uri)
    for failing, action in [
        (lambda method, key: key.endswith(".parquet"), opened.collect),
        (lambda method, key: key.endswith(".parquet"), lambda: sg.read(spark, store.uri)),
        (lambda method, key: True, lambda: sg.read(spark, store.uri)),
        (
            lambda method, key: method != "GET" and "staging" in key,
            lambda: sg.write(rows, store.uri, mode="append"),
        ),
    ]:
        store.fault = lambda method, key, failing=failing: failing(method, key) and status
        with pytest.raises(Exception, match="the store failed") as caught:
            action()
        assert retry_message(caught.value) and not bad_input_message(caught.value)


def test_delta_and_iceberg_tables_are_left_whole(spark, tmp_path):
    deltalake.write_deltalake(tmp_path / "delta", STOPS, partition_by=["day"])
    catalog = SqlCatalog(
        "lake", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=tmp_path.as_uri()
    )
    catalog.create_namespace("geo")
    iceberg = catalog.create_table("geo.stops", STOPS.schema)
    iceberg.append(STOPS)
    for path in (f"{tmp_path}/delta/day=mon", f"{iceberg.location()}/data"):
        with pytest.raises(sg.InputError, match="not a plain folder"):
            sg.read(spark, path)
        with pytest.raises(sg.InputError, match="not a plain folder"):
            sg.write(points_at(spark, 1, "1", "1"), path, mode="overwrite")
    assert len(deltalake.DeltaTable(tmp_path / "delta").file_uris()) == 1
    assert iceberg.scan().to_arrow()["id"].to_pylist() == [1, 2]


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_reader_sees_all_of_a_commit_or_none(spark, tmp_path, mode):
    rows, table, sizes = points_at(spark, 200, "id", "1"), tmp_path / "t", set()
    sg.write(rows, table, partition_by="id")
    with ThreadPoolExecutor(1) as pool:
        writes = [
            pool.submit(sg.write, rows, table, mode=mode, partition_by="id") for _ in range(3)
        ]
        while not writes[-1].done():
            with contextlib.suppress(sg.InputError, FileNotFoundError):
                sizes.add(len(sg.read(spark, table).inputFiles()))
    assert [write.result() for write in writes] == [200] * 3
    assert sizes and sizes <= ({200, 400, 600, 800} if mode == "append" else {200})
