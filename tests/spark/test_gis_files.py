"""GIS files give back the values that were saved, and opening one reaches nothing else."""

import contextlib
import datetime as dt
import gzip
import http.server
import json
import shutil
import sqlite3
import struct
import threading
import zipfile
from decimal import Decimal

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import pytest
import shapely
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.sources import vector

LONG_IDS = [1234567890123456789, 1234567890123456790]
POINT = {"type": "Point", "coordinates": [5, 52]}


def layer(**columns):
    table = pd.DataFrame(columns)
    return geopandas.GeoDataFrame(table, geometry=shapely.points(5.0 + table.index, 52), crs=4326)


def write_wkb(path, shapes, **columns):
    table = pa.table({**columns, "geometry": shapes})
    kind = "Point" if path.suffix == ".shp" else "Unknown"
    pyogrio.write_arrow(table, path, geometry_name="geometry", geometry_type=kind, crs="EPSG:4326")


def replace_in(file, old, new):
    assert old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new))


def column(df, name):
    return [row[0] for row in df.select(name).collect()]


@pytest.mark.parametrize(
    ("file", "driver"),
    [
        ("w.gdb", "OpenFileGDB"),
        ("w.kml", "KML"),
        ("w.kmz", "LIBKML"),
        ("w.gpx", "GPX"),
        ("w.gml", "GML"),
        ("w.tab", "MapInfo File"),
        ("w.sqlite", "SQLite"),
        ("w.gmt", "OGR_GMT"),
    ],
)
def test_any_format_of_gdal_opens_alone_and_zipped(spark, tmp_path, file, driver):
    if driver == "GPX":
        pytest.importorskip("pyogrio", "0.13", "an older one leaves the names out of the file")
    (folder := tmp_path / "data").mkdir()
    layer(name=["a", "b"]).to_file(folder / file, driver=driver)
    before = sorted(folder.rglob("*"))
    paths = [folder / file]
    if driver in ("OpenFileGDB", "GML"):
        paths += [folder, shutil.make_archive(tmp_path / "all", "zip", folder)]
    for path in paths:
        df = sg.read(spark, path)
        rows = [
            (n, shapely.from_wkb(bytes(g)).coords[0][:2])
            for n, g in df.select("name", "geometry").collect()
        ]
        assert rows == [("a", (5, 52)), ("b", (6, 52))]
        assert GeometryType.of(df.schema["geometry"]).crs == "EPSG:4326"
    assert sorted(folder.rglob("*")) == before


def test_a_sheet_gives_points_from_its_columns(spark, tmp_path):
    pyogrio.write_dataframe(
        pd.DataFrame({"lon": [5.5], "lat": [52.5]}), tmp_path / "t.xlsx", driver="XLSX"
    )
    assert tuple(sg.read(spark, tmp_path / "t.xlsx").first().geometry) == (5.5, 52.5)


@pytest.mark.parametrize("in_tasks", [False, True])
@pytest.mark.parametrize("suffix", ["gpkg", "fgb"])
def test_times_keep_their_zone_or_their_lack_of_one(spark, tmp_path, monkeypatch, suffix, in_tasks):
    pytest.importorskip("pandas", "2", "pyogrio cannot write the file with an older pandas")
    if in_tasks:
        monkeypatch.setattr(vector, "DRIVER_BYTES", 0)
    zoned, plain = pd.Timestamp("2024-01-15 08:30+05:30"), pd.Timestamp("2024-01-15 08:30")
    times = layer(zoned=[None, zoned], plain=[None, plain], mixed=[plain, zoned])
    times.to_file(tmp_path / f"t.{suffix}", SPATIAL_INDEX="NO")
    df = sg.read(spark, tmp_path / f"t.{suffix}")
    assert [kind for _, kind in df.dtypes[:3]] == ["timestamp", "timestamp_ntz", "string"]
    assert list(map(tuple, df.select(F.unix_seconds("zoned"), "plain", "mixed").collect())) == [
        (None, None, "2024-01-15T08:30:00"),
        (zoned.timestamp(), plain, "2024-01-15T08:30:00+05:30"),
    ]


@pytest.mark.parametrize("in_tasks", [False, True])
def test_a_dbf_keeps_long_numbers_and_odd_dates(spark, tmp_path, monkeypatch, in_tasks):
    if in_tasks:
        monkeypatch.setattr(vector, "DRIVER_BYTES", 0)
    day, odd = dt.date(2023, 1, 5), dt.date(2023, 2, 20)
    write_wkb(
        tmp_path / "t.shp",
        [shapely.Point(5, 52).wkb] * 4,
        id=[LONG_IDS[0], 5, None, LONG_IDS[1]],
        huge=[1, 2, 3, 2**62],
        day=[day, day, None, day],
        odd=[day, day, None, odd],
    )
    replace_in(dbf := tmp_path / "t.dbf", b"20230220", b"20230230")
    replace_in(dbf, str(2**62).encode(), b"9" * 19)
    content = bytearray(dbf.read_bytes())
    header_bytes, row_bytes = struct.unpack_from("<HH", content, 8)
    content[header_bytes + row_bytes] = ord("*")  # the second record is deleted
    dbf.write_bytes(content)
    assert list(map(tuple, sg.read(spark, tmp_path / "t.shp").drop("geometry").collect())) == [
        (LONG_IDS[0], 1, day, "2023-01-05"),
        (None, 3, None, None),
        (LONG_IDS[1], 10**19 - 1, day, "2023-02-30"),
    ]


@pytest.mark.parametrize("suffix", ["gpkg", "gml"])
def test_an_impossible_date_is_not_moved_to_march(spark, tmp_path, suffix):
    write_wkb(
        path := tmp_path / f"t.{suffix}", [shapely.Point(5, 52).wkb], built=[dt.date(2024, 2, 29)]
    )
    assert dict(sg.read(spark, path).dtypes)["built"] == "date"
    replace_in(path, b"2024-02-29", b"2023-02-29")
    with pytest.raises(sg.InputError, match="'built'.*2023-02-29"):
        sg.read(spark, path)


@pytest.mark.parametrize("value", ["''", "'12abc'", "1.5"])
def test_a_geopackage_number_that_is_none_is_refused(spark, tmp_path, value):
    layer(share=[0.5], n=[1]).to_file(path := tmp_path / "t.gpkg", SPATIAL_INDEX="NO")
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(f"UPDATE t SET n = {value}")
    with pytest.raises(sg.InputError, match=f"'n'.* holds {value}"):
        sg.read(spark, path)


def test_an_empty_time_in_a_geopackage_does_not_become_1970(spark, tmp_path):
    moment = dt.datetime(2024, 1, 15, 8, 30)
    saved = layer(day=[moment.date()] * 2, seen=[moment] * 2)
    saved.to_file(path := tmp_path / "t.gpkg", use_arrow=True, SPATIAL_INDEX="NO")
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE t SET seen = '' WHERE fid = 1")
    rows = sg.read(spark, path).select("day", "seen").collect()
    assert list(map(tuple, rows)) == [(moment.date(), None), (moment.date(), moment)]
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE t SET day = '' WHERE fid = 1")
    with pytest.raises(sg.InputError, match="column day"):
        sg.read(spark, path)


@pytest.mark.parametrize("records", [2, 4])
def test_a_shapefile_whose_parts_disagree_is_refused(spark, tmp_path, records):
    layer(n=range(3)).to_file(tmp_path / "a.shp")
    layer(n=range(records)).to_file(tmp_path / "b.shp")
    shutil.copy(tmp_path / "b.dbf", tmp_path / "a.dbf")
    with pytest.raises(sg.InputError, match=f"3 shapes but its .dbf has {records}"):
        sg.read(spark, tmp_path / "a.shp")


def test_column_names_follow_the_encoding(spark, tmp_path):
    layer(año=[2024]).to_file(tmp_path / "t.shp", encoding="cp1252")
    (tmp_path / "t.cpg").unlink()
    assert sg.read(spark, tmp_path / "t.shp", encoding="cp1252").columns == ["año", "geometry"]
    with pytest.raises(sg.InputError, match="encoding="):
        sg.read(spark, tmp_path / "t.shp")


def test_feature_ids_are_a_column_if_they_are_more_than_row_numbers(spark, tmp_path):
    layer(fid=[1040, 2210]).to_file(tmp_path / "given.gpkg")
    layer(n=[7, 7]).to_file(tmp_path / "counted.gpkg")
    assert column(sg.read(spark, tmp_path / "given.gpkg"), "fid") == [1040, 2210]
    assert sg.read(spark, tmp_path / "counted.gpkg").columns == ["n", "geometry"]
    assert column(sg.read(spark, tmp_path / "counted.gpkg", columns=["fid"]), "fid") == [1, 2]


@pytest.mark.parametrize("srid", [0, -1])
def test_an_undefined_crs_is_unknown(spark, tmp_path, srid):
    layer(n=[1]).to_file(tmp_path / "t.gpkg", SRID=srid)
    assert GeometryType.of(sg.read(spark, tmp_path / "t.gpkg").schema["geometry"]).crs is None


@pytest.mark.filterwarnings("ignore:Registering non-standard")
def test_curved_types_are_straightened(spark, tmp_path):
    square, measured = shapely.box(0, 0, 1, 1), shapely.from_wkt("POINT ZM (1 2 3 4)")
    surface = struct.pack("<BII", 1, 12, 1) + square.wkb
    arc = struct.pack("<BII6d", 1, 8, 3, -1, 0, 0, 1, 1, 0)
    write_wkb(tmp_path / "t.gpkg", [surface, None, arc, shapely.to_wkb(measured, flavor="iso")])
    shapes = sg.to_geopandas(sg.read(spark, tmp_path / "t.gpkg")).geometry.tolist()
    assert shapes[:2] == [shapely.MultiPolygon([square]), None]
    assert shapes[2].length == pytest.approx(np.pi, rel=1e-3)
    assert shapes[3].wkt == measured.wkt


@pytest.mark.parametrize(
    ("driver", "old", "new", "message"),
    [
        ("GML", b"</ogr:FeatureCollection>", b"", "cut or damaged"),
        ("LIBKML", b">1.5<", b">1,5<", "'1,5'"),
        ("KML", b"Placemark", b"NetworkLink", "only points at"),
        ("GPX", b"</gpx>", b"", "cut or damaged"),
        ("GPX", b'lon="5.0"', b'lon="5,5"', "'5,5'"),
        ("KML", b">5,52<", b">5,5,52,5<", "'5,5,52,5'"),
        ("KML", b">5,52<", b">5 52<", "'5 52'"),
    ],
)
def test_xml_that_gdal_would_misread_is_refused(spark, tmp_path, driver, old, new, message):
    saved = layer(name=["a", "b"], ele=[1.5, 2])
    saved.to_file(path := tmp_path / f"t.{driver[-3:].lower()}", driver=driver)
    replace_in(path, old, new)
    with pytest.raises(sg.InputError, match=message):
        sg.read(spark, path)


def test_long_numbers_in_geojson_keep_every_digit(spark, tmp_path):
    rows = [{"a": 2**64 - 1, "b": LONG_IDS[0], "c": LONG_IDS[0]}, {"a": 1, "b": 1.5, "c": 2}]
    features = [{"type": "Feature", "properties": row, "geometry": POINT} for row in rows]
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr(
            "t.geojson", json.dumps({"type": "FeatureCollection", "features": features})
        )
    assert list(map(tuple, sg.read(spark, tmp_path / "t.zip").drop("geometry").collect())) == [
        (str(2**64 - 1), str(LONG_IDS[0]), LONG_IDS[0]),
        ("1", "1.5", 2),
    ]


@pytest.fixture
def server():
    """Yield an address on this machine, and fail if anything asks for it."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()
    assert asked == []


@pytest.mark.parametrize("name", ["t.vrt", "t.gpkg", "t.kml.gz", "t.zip"])
def test_a_file_that_points_at_another_is_not_followed(spark, tmp_path, server, name):
    text = (
        f'<OGRVRTDataSource><OGRVRTLayer name="t"><SrcDataSource>/vsicurl/{server}/t.geojson'
        "</SrcDataSource></OGRVRTLayer></OGRVRTDataSource>"
    ).encode()
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    if name == "t.zip":
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("t.gml", text)
    with pytest.raises(sg.InputError, match="points at other files"):
        sg.read(spark, tmp_path / name)


def test_schemas_and_linked_systems_are_not_fetched(spark, tmp_path, server):
    layer(n=[1]).to_file(gml := tmp_path / "t.gml")
    schema = f"{server}/?SERVICE=WFS&amp;REQUEST=DescribeFeatureType&amp;TYPENAME=ogr:t"
    replace_in(gml, b" t.xsd", f" {schema}".encode())
    replace_in(
        tmp_path / "t.xsd",
        b"<xs:import ",
        f'<xs:include schemaLocation="{server}"/><xs:import '.encode(),
    )
    with pytest.raises(sg.InputError, match="includes other schemas"):
        sg.read(spark, gml)
    (tmp_path / "t.xsd").unlink()
    assert column(sg.read(spark, gml), "n") == [1]
    assert list(tmp_path.iterdir()) == [gml]

    link = {"type": "link", "properties": {"href": server}}
    features = [{"type": "Feature", "properties": {}, "geometry": POINT | {"crs": link}}]
    collection = {"type": "FeatureCollection", "crs": link, "features": features}
    (tmp_path / "t.json").write_text(json.dumps(collection))
    assert GeometryType.of(sg.read(spark, tmp_path / "t.json").schema["geometry"]).crs is None


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "csv"])
def test_one_file_gives_back_what_was_written(spark, tmp_path, suffix):
    moment = pd.Timestamp("2024-01-15 08:30:00.123456")
    saved = layer(
        fid=[7, 7],
        id=[10**17 + 1, 2],
        band=["[10, 20]", '{"a": 1}'],
        zip=["01234", None],
        share=[0.1 + 0.2, 1.0000000000000002],
        code=np.array([9, 200], "uint8"),
        day=[moment.date(), None],
        plain=[moment, None],
        zoned=[moment.tz_localize("Asia/Kolkata"), None],
    )
    saved.geometry = shapely.points([[0.1 + 0.2, 1 / 3, 7.5], [5.000000000000001, 52, 0]])
    df = sg.from_geopandas(spark, saved.set_crs(4326))
    sg.write(df, tmp_path / f"t.{suffix}")
    back = sg.read(spark, tmp_path / f"t.{suffix}")
    assert back.columns == df.columns
    # A GeoPackage's own times stop at milliseconds, so these are text.
    back = back.withColumns(
        {name: F.col(name).cast(df.schema[name].dataType) for name in ("plain", "zoned")}
    )
    assert back.drop("geometry").collect() == df.drop("geometry").collect()
    assert sg.to_geopandas(back).geometry.to_wkb().tolist() == saved.geometry.to_wkb().tolist()


def test_measures_are_written_or_refused(spark, tmp_path):
    shapes = ["LINESTRING M (0 0 5, 1 1 6)", "POINT ZM (1 2 3 4)"]
    df = sg.from_geopandas(
        spark, geopandas.GeoDataFrame(geometry=shapely.from_wkt(shapes), crs=4326)
    )
    for name in ("t.gpkg", "t.csv"):
        sg.write(df, tmp_path / name)
        assert [s.wkt for s in sg.to_geopandas(sg.read(spark, tmp_path / name)).geometry] == shapes
    with pytest.raises(sg.InputError, match="no place for M"):
        sg.write(df, tmp_path / "t.geojson")


@pytest.mark.parametrize("suffix", ["gpkg", "geojson"])
def test_empty_shapes_and_results_are_written(spark, tmp_path, suffix):
    shapes = shapely.from_wkt(["POLYGON EMPTY", None, "GEOMETRYCOLLECTION (POINT (1 2))"])
    df = sg.from_geopandas(spark, geopandas.GeoDataFrame(geometry=shapes, crs=4326))
    for rows in (3, 0):
        sg.write(df.limit(rows), path := tmp_path / f"{rows}.{suffix}")
        assert sg.to_geopandas(sg.read(spark, path)).geometry.tolist() == list(shapes[:rows])


def test_a_geopackage_with_more_in_it_is_not_overwritten(spark, tmp_path):
    layer(n=[1]).to_file(path := tmp_path / "t.gpkg")
    df, database = sg.read(spark, path), sqlite3.connect(path)
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("INSERT INTO gpkg_contents (table_name, data_type) VALUES ('photo', 'tiles')")
    database.commit()
    with pytest.raises(sg.InputError, match="open in another program"):
        sg.write(df, path, mode="overwrite")
    database.close()
    with pytest.raises(sg.InputError, match="has other layers"):
        sg.write(df, path, mode="overwrite")


def test_geopandas_values_make_the_round_trip(spark):
    saved = layer(
        unsigned=np.array([2**64 - 1, 0], "uint64"),
        huge=[10**30, None],
        nullable=pd.array([LONG_IDS[0], None], "Int64"),
        cells=[[LONG_IDS[0], None], []],
        month=pd.period_range("2024-01", periods=2, freq="M"),
        wait=pd.to_timedelta(["90s", None]),
        opens=[dt.time(8, 30), None],
        price=[Decimal("1.25"), None],
    )
    back = sg.to_geopandas(sg.from_geopandas(spark, saved)).iloc[0].tolist()
    assert list(back.pop(3)) == [LONG_IDS[0], None]
    assert back[:-1] == [
        2**64 - 1,
        10**30,
        LONG_IDS[0],
        "2024-01",
        dt.timedelta(seconds=90),
        "08:30:00",
        Decimal("1.25"),
    ]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (layer(a=[1], b=[2]).rename(columns={"b": "a"}), "are named 'a'"),
        (
            layer(a=pd.Series([dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, 8)], dtype=object)),
            "mixes dates",
        ),
    ],
)
def test_geopandas_values_that_would_be_lost_are_refused(spark, frame, message):
    with pytest.raises(sg.InputError, match=message):
        sg.from_geopandas(spark, frame)


def test_bound_values_leave_no_view_and_keep_the_cache(spark, tmp_path):
    layer(n=[1, 2], note=["{a}", "{a}"]).to_file(tmp_path / "t.gpkg")
    cached, path = sg.read(spark, tmp_path / "t.gpkg").cache(), "table:cached"
    cached.createTempView("cached")
    views = spark.catalog.listTables()
    df = sg.read(spark, path, where="n > :least AND note = '{a}'", args={"least": 1})
    assert (column(df, "n"), spark.catalog.listTables()) == ([2], views)
    assert cached.storageLevel.useMemory
    assert GeometryType.of(df.schema["geometry"]).crs
    spark.catalog.dropTempView("cached")
