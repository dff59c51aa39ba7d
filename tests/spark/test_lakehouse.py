"""Delta, Iceberg and catalog tables. The formats' own libraries are the oracles."""

import datetime
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import DoubleType
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo.cli import main
from sparkgeo.schema.geometry_type import GeometryType
from tests.spark.support import frame, points_at, source_of

STOPS = pa.table(
    {"id": [1, 2, 3], "lon": [1.0, 2.0, 50.0], "lat": [1.0] * 3, "day": ["a/b", None, "c"]}
)


def rows(df, *names):
    """Return the rows, which Spark and our own tasks must agree on."""
    names = [f"`{name}`" for name in names]
    found = sorted(map(tuple, df.select(*names).collect()), key=repr)
    if source_of(df):
        world = frame(df.sparkSession, [shapely.box(-1e6, -1e6, 1e6, 1e6)], "world", None)
        tagged = sg.join(df, world, how="left", left_crs=3857, right_crs=3857)
        assert sorted(map(tuple, tagged.select(*names).collect()), key=repr) == found
    return found


def days(spark, *numbers):
    return (
        points_at(spark, 2 * max(numbers) + 2, "id", "1")
        .selectExpr("*", "int(id / 2) day")
        .where(F.col("day").isin(*numbers))
        .coalesce(1)
    )


def logged(path, name="id"):
    return sorted(deltalake.DeltaTable(path).to_pyarrow_table()[name].to_pylist())


@pytest.mark.parametrize(
    ("name", "column", "version", "expected"),
    [
        ("simple_table", "id", None, [5, 7, 9]),
        ("simple_table", "id", 0, range(5)),
        ("table-with-dv-small", "value", None, range(1, 9)),
        ("checkpoint-v2-table", "id", None, range(1, 45)),
    ],
)
def test_tables_that_spark_wrote(spark, conformance, name, column, version, expected):
    df = sg.read(spark, conformance / "delta" / name, x=column, y=column, version=version)
    assert sorted(rows(df, column)) == [(n,) for n in expected]


def test_partition_values_and_mapped_columns(spark, conformance):
    df = sg.read(spark, conformance / "delta/delta-0.8.0-special-partition", x="y", y="y")
    assert rows(df, "x", "y") == [("A/A", 1), ("B B", 2)]
    mapped = sg.read(spark, conformance / "delta/table_with_column_mapping", geometry="Super Name")
    found = sorted(map(tuple, mapped.where("`Super Name` < 'N'").collect()))
    assert found == [("BMS", "Anthony Johnson"), ("BMS", "Mr. Daniel Ferguson MD")]


def test_a_feature_that_cannot_be_honoured_is_refused_by_name(spark, tmp_path):
    deltalake.write_deltalake(tmp_path, STOPS)
    deltalake.DeltaTable(tmp_path).alter.add_constraint({"positive": "id > 0"})
    with pytest.raises(sg.InputError, match="checkConstraints"):
        sg.write(sg.read(spark, tmp_path), tmp_path, mode="append")
    features = {"readerFeatures": ["timeTurner"], "writerFeatures": ["timeTurner"]}
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}
    (tmp_path / f"_delta_log/{2:020}.json").write_text(json.dumps(protocol))
    with pytest.raises(sg.InputError, match="timeTurner"):
        sg.read(spark, tmp_path)


@pytest.mark.parametrize("store", ["disk", "s3"])
def test_each_mode_is_one_delta_transaction(spark, tmp_path, request, store):
    path = tmp_path / "t" if store == "disk" else request.getfixturevalue("s3").format("t")
    assert sg.write(days(spark, 0, 1), path, format="delta", partition_by="day", h3=5) == 4
    sg.write(days(spark, 2), path, mode="append")
    sg.write(days(spark, 1).where("id = 3"), path, mode="overwrite_partitions")
    table = sg.read(spark, path)
    assert rows(table, "id", "day") == [(0, 0), (1, 0), (3, 1), (4, 2), (5, 2)]
    assert GeometryType.of(table.schema["geometry"]).crs == "OGC:CRS84"
    for options, message in [
        ({}, "already exists"),
        ({"mode": "overwrite"}, "would drop 2"),
        ({"mode": "append", "format": "geoparquet"}, "keeps its format"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            sg.write(days(spark, 1), path, **options)
    sg.write(table.where("id > 3"), path, mode="overwrite", drop_partitions=True)
    assert [sg.read(spark, path, version=n).count() for n in (1, 3)] == [6, 2]
    if store == "disk":
        assert logged(path) == [4, 5] and sg.audit(spark, str(path)).ok
        assert len(list(path.rglob("*.parquet"))) == 5


def test_boxes_are_trusted_only_in_our_own_files(spark, tmp_path):
    for number in (0, 20):
        sg.write(days(spark, number), tmp_path, format="delta", mode="append", h3=5)
    near = frame(spark, [shapely.box(-1, 0, 2, 2)], "r")
    assert "1 of the left side's 2" in sg.explain(sg.read(spark, tmp_path), near).skipped
    moved = f"X'{shapely.Point(1.5, 1).wkb_hex}'"
    deltalake.DeltaTable(tmp_path).update({"geometry": moved}, predicate="id = 40")
    for mode in ("auto", "hybrid"):
        found = sg.join(sg.read(spark, tmp_path), near, mode=mode).select("id").collect()
        assert sorted(row.id for row in found) == [0, 1, 40]
    assert sg.read(spark, tmp_path, bbox=(-1, 0, 2, 2)).count() == 3


def test_two_writers_lose_nothing_and_an_overwrite_sees_them(spark, tmp_path):
    def append(number):
        return sg.write(days(spark, number), tmp_path, format="delta", mode="append")

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(append, range(3))) == [2, 2, 2]
    earlier = sg.read(spark, tmp_path)
    append(3)
    with pytest.raises(sg.InputError, match="has changed since"):
        sg.write(earlier, tmp_path, mode="overwrite")
    assert logged(tmp_path) == list(range(8)) and len(list(tmp_path.glob("*.parquet"))) == 4


def test_rows_are_added_to_another_engine_s_table(spark, tmp_path):
    deltalake.write_deltalake(
        tmp_path, pa.table({"id": [7], "geometry": [shapely.Point(0, 0).wkb]})
    )
    sg.write(days(spark, 0).select("geometry", "id"), tmp_path, mode="append")
    assert logged(tmp_path) == [0, 1, 7] and sg.read(spark, tmp_path).columns == ["id", "geometry"]


@pytest.mark.parametrize("kind", ["geoparquet", "delta", "table"])
def test_an_append_may_add_columns(spark, tmp_path, kind):
    path, options = tmp_path / "t", {"format": kind}
    if kind == "table":
        spark.sql(f"CREATE DATABASE growing_lake LOCATION '{tmp_path}'")
        path, options = "table:growing_lake.t", {}
    assert sg.write(days(spark, 0), path, cell_size=1, cluster=True, **options) == 2
    wider = days(spark, 1).drop("x").withColumn("seen at", F.expr("timestamp_ntz'2024-05-01'"))
    with pytest.raises(sg.InputError, match="merge_schema"):
        sg.write(wider, path, mode="append")
    assert sg.write(wider, path, mode="append", merge_schema=True) == 2
    with pytest.raises(sg.InputError, match="seen at"):
        sg.write(days(spark, 2), path, mode="append")
    seen, table = datetime.datetime(2024, 5, 1), sg.read(spark, path)
    assert rows(table, "id", "x", "seen at") == [
        (0, 0, None),
        (1, 1, None),
        (2, None, seen),
        (3, None, seen),
    ]
    assert GeometryType.of(table.schema["geometry"]).crs and table.where("qr_1 IS NULL").isEmpty()
    spark.sql("DROP DATABASE IF EXISTS growing_lake CASCADE")


@pytest.fixture
def evolved(tmp_path):
    """An Iceberg table whose columns have traded names since its first rows, and that snapshot."""
    catalog = SqlCatalog("lake", uri=f"sqlite:///{tmp_path}/c.db", warehouse=tmp_path.as_uri())
    catalog.create_namespace("geo")
    stops = STOPS.append_column("legs", pa.array([[{"a": 1, "b": 2}], None, []]))
    table = catalog.create_table("geo.stops", stops.schema)
    table.update_spec().add_identity("day").commit()
    table.append(stops)
    first = table.current_snapshot().snapshot_id
    table.delete("id = 2")
    table.update_schema().rename_column("id", "code").rename_column("legs.element.a", "c").commit()
    table.update_schema().delete_column("legs.element.b").add_column("id", DoubleType()).commit()
    table.append(
        pa.Table.from_pylist(
            [{"code": 4, "lon": 1.0, "lat": 1.0, "id": 0.5}], table.schema().as_arrow()
        )
    )
    return table, first


def test_an_iceberg_table_follows_its_columns_through_renames(spark, evolved):
    table, first = evolved
    df = sg.read(spark, table.metadata_location)
    expected = table.scan().to_arrow().sort_by("code").to_pylist()
    assert [row.asDict(True) for row in df.drop("geometry").orderBy("code").collect()] == expected
    assert rows(df.where("id > 0 OR code = 1"), "code", "day") == [(1, "a/b"), (4, None)]
    assert source_of(sg.read(spark, table.metadata_location, where="code > 3")).parts == 1
    assert rows(sg.read(spark, table.metadata_location, version=first), "id") == [(1,), (2,), (3,)]
    with pytest.raises(sg.InputError, match="no snapshot 5"):
        sg.read(spark, table.metadata_location, version=5)


def test_an_iceberg_table_s_deleted_positions_stay_deleted(spark, tmp_path):
    from pyiceberg.manifest import (
        DataFile,
        DataFileContent,
        FileFormat,
        ManifestContent,
        ManifestWriterV2,
    )
    from pyiceberg.typedef import Record

    catalog = SqlCatalog("lake", uri=f"sqlite:///{tmp_path}/c.db", warehouse=tmp_path.as_uri())
    catalog.create_namespace("geo")
    table = catalog.create_table("geo.stops", STOPS.schema)
    table.append(STOPS)
    [task], deletes = table.scan().plan_files(), tmp_path / "deletes.parquet"
    pq.write_table(pa.table({"file_path": [task.file.file_path], "pos": [1]}), deletes)
    file = DataFile.from_args(
        content=DataFileContent.POSITION_DELETES,
        file_path=deletes.as_uri(),
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=deletes.stat().st_size,
    )
    # The library reads delete files, and writes them only if it is told that they are data.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ManifestWriterV2, "content", lambda self: ManifestContent.DELETES)
        with table.transaction() as change, change.update_snapshot().fast_append() as added:
            added.append_data_file(file)
    assert table.scan().to_arrow()["id"].to_pylist() == [1, 3]
    assert rows(sg.read(spark, table.metadata_location), "id") == [(1,), (3,)]


def test_the_nightly_job_can_be_run_again(city, spark):
    config = str(Path(__file__).parents[2] / "conf/nightly_delta.toml")
    lake = ["-o", "sparkgeo-demo/lake/trips", "--format", "delta", "--partition-by", "day"]
    assert main(["index", "sparkgeo-demo/demo_trips.parquet", *lake]) == 0
    assert [main(["tag", "--config", config]) for _ in range(2)] == [0, 0]
    tagged = deltalake.DeltaTable("sparkgeo-demo/lake/tagged").to_pyarrow_table()
    day = city[city.day == datetime.date(2024, 5, 1)]
    assert (len(tagged), tagged["zone"].null_count) == (len(day), (~day.on_land).sum())


def test_a_delta_table_opens_after_another_engine_merges_a_schema(spark, tmp_path):
    sg.write(frame(spark, ["POINT (1 2)"], crs=32618), tmp_path, format="delta")
    theirs = pa.table({"id": [7], "geometry": [shapely.Point(3, 4).wkb], "note": ["a"]})
    deltalake.write_deltalake(tmp_path, theirs, mode="append", schema_mode="merge")
    sg.write(sg.read(spark, tmp_path).where("id = 7"), tmp_path, mode="append")
    assert logged(tmp_path) == [0, 7, 7]
    assert GeometryType.of(sg.read(spark, tmp_path).schema["geometry"]).crs == "EPSG:32618"


def test_first_rows_settle_a_delta_table_and_its_rules_outlast_an_overwrite(spark, tmp_path):
    key = pa.field("id", pa.int64(), False, {"comment": "the key"})
    deltalake.DeltaTable.create(tmp_path / "a", pa.schema([key, ("geometry", pa.binary())]))
    shape = frame(spark, [shapely.box(0, 0, 0.01, 0.01)], crs=4269)
    for mode in ("append", "overwrite"):
        sg.write(shape, tmp_path / "a", mode=mode)
        kept = sg.read(spark, tmp_path / "a").schema
        assert GeometryType.of(kept["geometry"]).crs == "EPSG:4269"
        assert kept["id"].metadata == {"comment": "the key"}
    with pytest.raises(sg.InputError, match="NOT NULL"):
        sg.write(shape.withColumn("id", F.expr("bigint(null)")), tmp_path / "a", mode="overwrite")
    shape = shape.withColumn("closes", F.expr("timestamp'9999-12-31 23:59:59-05:00'"))
    sg.write(shape.where("id < 0"), tmp_path / "b", format="delta", h3=7)
    sg.write(shape, tmp_path / "b", mode="append")
    assert dict(sg.read(spark, tmp_path / "b").dtypes)["h3_7"] == "array<bigint>"
    assert logged(tmp_path / "b") == [0]


def test_a_catalog_table_loses_nothing(spark, tmp_path):
    spark.sql(f"CREATE DATABASE careful LOCATION '{tmp_path}/db'")
    name, path = "careful.t", "table:careful.t"
    try:
        two = frame(spark, ["POINT (1 2)", "POINT (3 4)"]).selectExpr("*", "1 n", "id day")
        two.write.saveAsTable(name, partitionBy="day", path=str(tmp_path / "outside"))
        overwrite = {"mode": "overwrite", "drop_partitions": True}
        with pytest.raises(Exception, match="on purpose"):
            sg.write(
                two.withColumn("n", F.expr("int(raise_error('on purpose'))")), path, **overwrite
            )
        assert sg.write(sg.read(spark, path).where("id = 1"), path, **overwrite) == 1
        assert [each.name for each in (tmp_path / "outside").glob("day=*")] == ["day=1"]
        for rows, options, message in [
            (two.withColumn("n", F.lit(2.75)), {}, "int in the table .* double"),
            (sg.with_geometry(two, "geometry", edges="spherical"), {}, "planar .* spherical"),
            (two, {"partition_by": ["day", "n"]}, "keeps its partitioning"),
        ]:
            with pytest.raises(sg.InputError, match=message):
                sg.write(rows, path, mode="overwrite_partitions", **options)
        assert [row.id for row in spark.table(name).collect()] == [1]
        assert [
            row.tableName
            for row in spark.sql("SHOW TABLES IN careful").where("NOT isTemporary").collect()
        ] == ["t"]
    finally:
        spark.sql("DROP DATABASE careful CASCADE")
