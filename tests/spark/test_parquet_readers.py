"""A table's values and types are the same whichever reader gives them, on any file system."""

import contextlib
import datetime
import decimal
import json

import geopandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo.planner.relations import relation_of
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.sources import spark_files
from sparkgeo.spark.session import SPARK_VERSION, is_connect
from sparkgeo.stages.collecting import collect
from sparkgeo.stages.pipelines import is_repeatable
from tests.spark.support import points_at


def save(path, options=None, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"lon": [1.0], "lat": [2.0], **columns}), path, **options or {})


def rows(df, *names):
    return sorted(map(tuple, df.select(*names).collect()), key=repr)


def from_tasks(df, *names):
    """Return columns as the join's tasks read them."""
    table = relation_of(df)
    columns = [table.find(name, "the table") for name in names]
    assert is_repeatable(table, columns)
    found = collect(table, columns, 1 << 20).to_pylist()
    return sorted((tuple(row.values()) for row in found), key=repr)


@contextlib.contextmanager
def settings(spark, conf):
    for name, value in conf.items():
        spark.conf.set(name, value)
    try:
        yield
    finally:
        for name in conf:
            spark.conf.unset(name)


def test_pyarrow_s_reader_gives_what_spark_s_does(spark, tmp_path):
    end = datetime.datetime(9999, 12, 31)
    columns = {
        "until": pa.array([end], pa.timestamp("us")),
        "stays": pa.array([[{"until": end}]], pa.list_(pa.struct({"until": pa.timestamp("us")}))),
        **{f"u{n}": pa.array([2**n - 1], f"uint{n}") for n in (8, 16, 32, 64)},
        "wait": pa.array([5], pa.duration("ms")),
        "code": pa.array([b"ab"], pa.binary(2)),
        "pair": pa.array([[1, 2]], pa.list_(pa.int32(), 2)),
        "tags": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.uint8())),
        "fare": [decimal.Decimal("1.25")],
        "kind": pa.array(["x"]).dictionary_encode(),
        "a.b": [1],
    }
    for codec in ("snappy", "brotli"):
        options = {"compression": codec, "use_deprecated_int96_timestamps": True}
        save(tmp_path / codec / "at=2024-05-01 10%3A00%3A00/n=9/a.parquet", options, **columns)
    plain = spark.read.parquet(str(tmp_path / "snappy"))
    as_json = F.to_json(F.struct("*"))
    expected = plain.dtypes, plain.select(as_json).first()[0]
    for codec in ("snappy", "brotli"):
        df = sg.read(spark, tmp_path / codec).drop("geometry")
        assert (df.dtypes, df.select(as_json).first()[0]) == expected


@pytest.mark.parametrize("codec", ["snappy", "brotli"])
def test_files_with_other_columns_are_merged_by_either_reader(spark, tmp_path, codec):
    save(tmp_path / "a.parquet", {"compression": codec}, tip=[1], car=[{"seats": 4}], none=[None])
    save(tmp_path / "b.parquet", TIP=[2], car=[{"doors": 2}], none=[None], late=[True])
    df = sg.read(spark, tmp_path)
    assert rows(df, "tip", "car.*", "none", "late") == [
        (1, 4, None, None, None),
        (2, None, 2, None, True),
    ]
    assert from_tasks(df, "tip", "late") == [(1, None), (2, True)]


def test_times_and_columns_that_some_files_leave_empty_open(spark, tmp_path):
    save(tmp_path / "a.parquet", opens=[datetime.time(8, 30)], note=[None])
    save(tmp_path / "b.parquet", opens=pa.array([None], pa.time32("ms")), note=["shut"])
    assert rows(sg.read(spark, tmp_path), "opens", "note") == [("08:30:00", None), (None, "shut")]


def test_years_are_never_given_as_their_stored_months(spark, tmp_path):
    spark.sql("SELECT 1D lon, 2D lat, interval 2 years lease").write.parquet(f"{tmp_path}/t")
    save(tmp_path / "t/new.parquet", {"compression": "brotli"})
    with pytest.raises(sg.InputError, match="interval year of column 'lease'"):
        sg.read(spark, tmp_path / "t")


def test_julian_dates_are_never_given_shifted(spark, tmp_path):
    old = spark.sql("SELECT 1D lon, 2D lat, date'1000-01-01' built")
    with settings(spark, {"spark.sql.parquet.datetimeRebaseModeInWrite": "LEGACY"}):
        old.write.parquet(str(tmp_path / "t"))
    assert rows(sg.read(spark, tmp_path / "t"), "built") == [(datetime.date(1000, 1, 1),)]
    save(tmp_path / "t/new.parquet", {"compression": "brotli"})
    with pytest.raises(Exception, match="calendar of Spark 2"):
        sg.read(spark, tmp_path / "t").collect()


@pytest.mark.parametrize("town", ["Ayr", "Z%C3%BCrich"])
def test_tasks_give_any_folder_s_columns_as_the_frame_has_them(spark, tmp_path, town):
    save(tmp_path / f"zip=01234/n=9/on=2024-02-29/town={town}/a.parquet")
    save(tmp_path / "zip=02134/n=10/on=__HIVE_DEFAULT_PARTITION__/town=a%2Fb+c/a.parquet")
    expected = [
        ("01234", 9, datetime.date(2024, 2, 29), "Ayr" if town == "Ayr" else "Zürich"),
        ("02134", 10, None, "a/b+c"),
    ]
    for pattern in ("", "zip=0*", "*/*/*/*/*.parquet", "zip={01234,02134}"):
        df, names = sg.read(spark, tmp_path / pattern), ("zip", "n", "on", "town")
        assert rows(df, *names) == from_tasks(df, *names) == expected


def test_a_partition_written_by_its_own_path_stays_part_of_its_table(spark, tmp_path):
    homes = points_at(spark, 2, "id", "1").withColumn("zip", F.concat(F.lit("1000"), "id"))
    sg.write(homes, tmp_path, partition_by="zip")
    sg.write(points_at(spark, 1, "5L", "1"), tmp_path / "zip=10000", mode="overwrite")
    sg.write(homes.where("id = 1"), tmp_path, mode="append")
    assert rows(sg.read(spark, tmp_path), "zip", "x") == [("10000", 5), ("10001", 1), ("10001", 1)]


@pytest.mark.skipif(SPARK_VERSION < (4, 2), reason="Spark writes GEOMETRY from 4.2")
@pytest.mark.parametrize(("srid", "crs"), [(0, None), (2263, "EPSG:2263")])
def test_spark_s_geometry_reads_back_in_any_system(spark, tmp_path, srid, crs):
    point = shapely.Point(3, 4)
    spark.sql(f"SELECT st_geomfromwkb(x'{point.wkb_hex}', {srid}) g").write.parquet(f"{tmp_path}/t")
    df = sg.read(spark, tmp_path / "t")
    assert (GeometryType.of(df.schema["g"]).crs, rows(df, "g")) == (crs, [(point.wkb,)])


@pytest.fixture(params=["hadoop", "binaryFile"])
def mounted(spark, tmp_path, request, monkeypatch):
    """A local folder that Spark, and only Spark, also opens as lakefs:/mnt."""
    if request.param == "binaryFile":
        monkeypatch.setattr(spark_files, "HadoopFiles", spark_files.BinaryFiles)
    elif is_connect(spark):
        pytest.skip("Spark Connect has no JVM")
    conf = {
        "fs.lakefs.impl": "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme",
        "fs.lakefs.impl.disable.cache": "true",
        "fs.viewfs.mounttable.default.link./mnt": tmp_path.as_uri(),
    }
    with settings(spark, conf):
        yield request.param


def test_a_file_system_that_only_spark_opens_has_the_same_rules(spark, tmp_path, mounted):
    zones = geopandas.GeoDataFrame({"n": [1]}, geometry=[shapely.box(0, 0, 9, 9)], crs=3857)
    (table := tmp_path / "my zones/zip=01234").mkdir(parents=True)
    zones.to_parquet(table / "part-a.parquet")
    with settings(spark, {"fs.defaultFS": "lakefs:/"}):
        for path in ("lakefs:/mnt/my zones", "/mnt/my zones/zip=0*"):
            df = sg.read(spark, path)
            assert GeometryType.of(df.schema["geometry"]).crs == "EPSG:3857"
            assert rows(df, "n", "zip") == [(1, "01234")]
        if mounted == "hadoop":
            with pytest.raises(sg.InputError, match="default file system"):
                sg.write(df, tmp_path / "elsewhere")
            assert not (tmp_path / "elsewhere").exists()

    zones.assign(n=2).to_parquet(table / "part-b.parquet")
    (table.parent / "_sparkgeo_journal").write_text(json.dumps(["zip=01234/part-a.parquet"]))
    if mounted == "hadoop":
        assert rows(sg.read(spark, "lakefs:/mnt/my zones"), "n", "zip") == [(2, "01234")]
    else:
        with pytest.raises(sg.InputError, match="a write is under way"):
            sg.read(spark, "lakefs:/mnt/my zones")

    save(tmp_path / "iceberg/data/a.parquet")
    (tmp_path / "iceberg/metadata").mkdir()
    (tmp_path / "iceberg/metadata/00001-a.metadata.json").write_text("{}")
    save(tmp_path / "delta/day=1/a.parquet")
    (tmp_path / "delta/_delta_log").mkdir()
    for path, kind in (("iceberg/data", "Iceberg"), ("delta/day=1", "Delta")):
        with pytest.raises(sg.InputError, match=kind):
            sg.read(spark, f"lakefs:/mnt/{path}")


def test_what_only_pyarrow_decodes_opens_where_only_spark_reaches(spark, tmp_path, mounted):
    seen = datetime.datetime(2024, 1, 15, 8, 30)
    save(tmp_path / "t/n=1/a b.parquet", seen=pa.array([seen], pa.timestamp("ns")))
    assert rows(sg.read(spark, "lakefs:/mnt/t"), "n", "seen") == [(1, seen)]
