"""Which DataFrames tasks read for themselves, what fuses, and what Spark computes only once."""

import datetime
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from pyspark.errors import AnalysisException
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo.planner import masks
from sparkgeo.spark.session import is_connect
from tests import oracle
from tests.spark.support import CRS84, frame, points_at, spark_setting

ROWS = 120
STRIPS = [shapely.box(10 * at - 0.5, -1, 10 * at + 9.5, 1) for at in range(11)]
LON_LAT = ("lon", "lat")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Row n lies at longitude n, and so in strip n // 10."""
    folder = tmp_path_factory.mktemp("plan") / "trips"
    for day, ids in enumerate(np.arange(ROWS).reshape(3, -1), 1):
        (folder / f"day=0{day}").mkdir(parents=True)
        columns = {"id": ids, "lon": ids * 1.0, "lat": ids * 0.0, "fare": ids / 4}
        table = pa.table({**columns, "pay": np.where(ids % 3, "card", "cash")})
        pq.write_table(table, folder / f"day=0{day}/a.parquet", row_group_size=10)
    return str(folder)


@pytest.fixture(scope="module")
def zones(spark, tmp_path_factory):
    path = tmp_path_factory.mktemp("plan") / "zones"
    sg.write(frame(spark, STRIPS, "zone"), path)
    return sg.read(spark, path)


@pytest.fixture
def catalog_table(spark, folder):
    spark.sql(f"CREATE TABLE planned_trips USING parquet LOCATION '{folder}'")
    spark.sql("MSCK REPAIR TABLE planned_trips")
    yield "planned_trips"
    spark.sql("DROP TABLE planned_trips")


def printed_plan(df, capsys):
    df.explain()
    return capsys.readouterr().out


def python_stages(df, capsys):
    return len(re.findall("MapInArrow|EvalPython", printed_plan(df, capsys)))


def require_spark_s_rows(df, zones):
    """Return what the plan says of the left side."""
    expected = [
        (row.id, row.lon // 10) for row in df.select("id", "lon").collect() if row.lon < 110
    ]
    joined = sg.join(df, zones, left_on=LON_LAT, columns=["zone"])
    assert expected and oracle.ordered(joined.select("id", "zone").collect()) == sorted(expected)
    return sg.explain(df, zones, left_on=LON_LAT, columns=["zone"]).left


def as_view(df):
    df.createOrReplaceTempView("planned_view")
    return df.sparkSession.table("planned_view")


@pytest.mark.parametrize("opened", ["sg.read", "spark.read", "view", "view of sg.read", "table"])
def test_filters_renames_and_columns_over_files_are_read_by_tasks(
    spark, folder, zones, opened, request
):
    if opened == "table":
        df = spark.table(request.getfixturevalue("catalog_table"))
    else:
        df = sg.read(spark, folder) if "sg.read" in opened else spark.read.parquet(folder)
        df = as_view(df) if "view" in opened else df
    df = df.withColumnRenamed("fare", "paid").withColumn("unused", F.upper("pay"))
    df = df.withColumn("total", F.col("paid") * 1.2 + 1).where("paid >= 12.5 and pay = 'card'")
    df = df.where(F.col("day") != "03" if "sg.read" in opened else F.col("day") < 3)
    df = df.select((F.col("id") * 2).alias("id"), "total", *LON_LAT, "unused")
    left = require_spark_s_rows(df.drop("unused"), zones)
    assert (
        left.startswith("tasks read") and "pushed down: (fare >= 12.5D) and (pay = 'card')" in left
    )
    assert "from 3 of" in left
    totals = sg.aggregate(df, zones, {"total": "sum"}, left_on=LON_LAT).where("count > 0")
    paid = np.array([n for n in range(50, 80) if n % 3])
    assert dict(totals.select("zone", "total_sum").collect()) == pytest.approx(
        {zone: (paid[paid // 10 == zone] * 0.3 + 1).sum() for zone in (5, 6, 7)}
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda df: df.where("xxhash64(id) % 2 = 0"), "xxhash64"),
        (lambda df: df.withColumn("pay", F.upper("pay")), "upper"),
        (lambda df: df.orderBy("id").limit(7), "limit|sort"),
        (lambda df: df.select("*", F.explode(F.array(F.lit(1), F.lit(2)))).drop("col"), "step"),
        (lambda df: df.unionByName(df), "union|set_op"),
        (lambda df: df.withColumn("id", F.col("id") * 2**56 * 0 + F.length("pay")), "column"),
    ],
)
def test_a_step_that_tasks_cannot_take_is_left_to_spark_and_named(
    spark, folder, zones, change, cause
):
    left = require_spark_s_rows(change(spark.read.parquet(folder)), zones)
    assert left.startswith("Spark computes") and re.search(cause, left.lower())


def test_an_earlier_version_of_a_column_keeps_its_meaning(spark, folder, zones):
    df = spark.read.parquet(folder)
    moved = df.withColumn("lon", 100 - df.lon).where(df.lon < 20)
    assert require_spark_s_rows(moved, zones).startswith("tasks read")


def test_an_overflow_is_spark_s_to_raise(spark, folder, zones):
    with spark_setting(spark, "spark.sql.ansi.enabled", "true"):
        df = spark.read.parquet(folder).where(F.col("id") * 2**62 > 0)
        with pytest.raises(Exception, match="ARITHMETIC_OVERFLOW"):
            sg.aggregate(df, zones, left_on=LON_LAT).collect()


def test_cached_rows_and_reader_options_are_spark_s_to_read(spark, folder, zones):
    cached = spark.read.parquet(folder).where("id > 3").cache()
    assert "a cache" in require_spark_s_rows(cached.where("id < 50"), zones)
    cached.unpersist()
    twice = spark.read.parquet(folder + "/day=01", folder + "/day=01/a.parquet")
    assert "Spark computes" in require_spark_s_rows(twice, zones)
    lenient = spark.read.option("ignoreCorruptFiles", "true").parquet(folder)
    assert "option" in require_spark_s_rows(lenient, zones)


def test_a_row_that_a_filter_drops_raises_no_error(spark, tmp_path, zones):
    shapes = [shapely.Point(1, 0).wkb, b"\x01\x01"]
    pq.write_table(pa.table({"id": [0, 1], "geometry": shapes}), tmp_path / "a.parquet")
    df = spark.read.parquet(str(tmp_path))
    for condition in ("id = 0", "length(geometry) > 2"):
        assert sg.join(df.where(condition), zones, left_crs=CRS84).count() == 1


@pytest.mark.parametrize("strategy", ["broadcast", "partitioned"])
def test_a_filter_that_only_spark_can_run_masks_the_files(
    spark, folder, zones, monkeypatch, strategy
):
    monkeypatch.setattr(masks, "FEWEST_ROWS", 0)
    df = spark.read.parquet(folder).where("xxhash64(id) % 3 = 0 and day > 1")
    assert "masked by Spark" in require_spark_s_rows(df, zones)
    totals = sg.aggregate(df, zones, {"id": "sum"}, left_on=LON_LAT, strategy=strategy)
    expected = df.where("lon < 110").groupBy(F.floor(F.col("lon") / 10)).sum("id").collect()
    assert dict(totals.where("count > 0").select("zone", "id_sum").collect()) == dict(expected)


@pytest.mark.parametrize("feed", ["files", "Spark"])
def test_a_chain_of_calls_is_one_pass(spark, folder, zones, feed, tmp_path, capsys):
    rows = sg.read(spark, folder) if feed == "files" else points_at(spark, ROWS, "id", "0")
    for step in range(6):
        # With its geometry a zone is wide, so Spark adds its columns by their position.
        rows = sg.tag(rows, zones, columns=["zone"], prefix=f"z{step}_", keep_geometry=step == 2)
    rows = sg.filter(rows.where("z0_zone != 3 and id != 41"), (15, -1, 200, 1))
    kept = [n for n in range(15, 110) if n // 10 != 3 and n != 41]
    totals = sg.aggregate(rows, zones, {"z5_zone": "sum"}, by="z1_zone").select("count", "z1_zone")
    assert "earlier joins in the same pass" in sg.explain(rows, zones).left
    assert oracle.ordered(totals.where("count > 0").collect()) == oracle.ordered(
        (sum(n // 10 == zone for n in kept), zone) for zone in {n // 10 for n in kept}
    )
    # The others fetch zones, for which Spark before 4.1 has no lighter way.
    assert python_stages(rows, capsys) <= 2
    sg.write(rows, tmp_path / "tagged")
    for result in (rows, sg.read(spark, tmp_path / "tagged")):
        found = result.select("id", "z4_zone", "z2_geometry").collect()
        assert sorted((a, b, bytes(c)) for a, b, c in found) == [
            (n, n // 10, STRIPS[n // 10].wkb) for n in kept
        ]


@pytest.mark.parametrize(
    "call",
    [
        lambda rows, zones: sg.join(rows, zones, strategy="partitioned"),
        lambda rows, zones: sg.join(zones, rows, "covers"),
        lambda rows, zones: sg.join(zones, sg.filter(rows, (-1, -1, 170, 1)), "covers"),
        lambda rows, zones: sg.nearest(rows, zones, how="inner", max_distance=0, unit="m"),
        lambda rows, zones: sg.nearest(zones, rows, 10, strategy="partitioned"),
    ],
    ids=["partitioned", "broadcast", "filtered", "nearest", "partitioned nearest"],
)
@pytest.mark.slow
def test_a_side_that_spark_computes_is_computed_once(spark, zones, tmp_path, call):
    log = str(tmp_path / "computed")

    def logged(batches):
        for batch in batches:
            with open(log, "a") as file:  # noqa: PTH123
                file.write("." * len(batch))
            yield batch

    rows = points_at(spark, 110, "id", "0")
    assert len(call(rows.mapInArrow(logged, rows.schema), zones).collect()) == 110
    assert (tmp_path / "computed").read_text() == "." * 110


def test_spark_s_own_union_of_two_crss_is_refused(spark, zones, tmp_path):
    degrees, metres = frame(spark, ["POINT (5 0)"]), frame(spark, ["POINT (556597 0)"], crs=3857)
    mixed = degrees.unionByName(metres.select("geometry", "id"))
    for df in (mixed, degrees.union(metres).withColumnRenamed("geometry", "place").distinct()):
        with pytest.raises(sg.InputError, match="EPSG:3857.*Use sg.union"):
            sg.join(df, zones)
    with pytest.raises(sg.InputError, match="Use sg.union"):
        sg.write(mixed, tmp_path / "mixed")
    assert sg.join(sg.union(degrees, metres), zones).count() == 2


def test_the_geometry_may_be_in_a_struct(spark, tmp_path, zones):
    place = {"point": shapely.Point(15, 0).wkb, "at": {"lon": 25.0, "lat": 0.0}}
    pq.write_table(pa.table({"id": [7], "loc": [place]}), tmp_path / "a.parquet")
    df = spark.read.parquet(str(tmp_path))
    assert sg.tag(df, zones, left_on="loc.point", left_crs=CRS84).first().zone == 1
    assert sg.tag(df, zones, left_on=("loc.at.lon", "loc.at.lat")).first().zone == 2
    assert (
        sg.tag(sg.read(spark, tmp_path, geometry="LOC.point", crs=CRS84), zones).first().zone == 1
    )
    with pytest.raises(sg.InputError, match="column 'loc' of the left side has no column 'pt'"):
        sg.tag(df, zones, left_on="loc.pt")


@pytest.mark.parametrize("step", ["join", "zones", "partitioned"])
def test_an_overwrite_knows_the_files_that_a_join_has_read(spark, zones, tmp_path, step):
    sg.write(frame(spark, ["POINT (5 0)"]), tmp_path / "t")
    table = sg.read(spark, tmp_path / "t")
    if step == "zones":
        made = sg.aggregate(zones, table)
    else:
        made = sg.join(table, zones, strategy="auto" if step == "join" else step).distinct()
    sg.write(frame(spark, ["POINT (6 0)"]), tmp_path / "t", mode="append")
    with pytest.raises(Exception, match="has changed since this job read it"):
        sg.write(made, tmp_path / "t", mode="overwrite")
    assert sg.read(spark, tmp_path / "t").count() == 2


def test_a_view_s_own_filter_is_pushed_down_too(spark, folder, zones):
    view = as_view(spark.sql(f"SELECT id, lon, lat FROM parquet.`{folder}` WHERE day = 2"))
    left = require_spark_s_rows(view, zones)
    assert ("does not show" if is_connect(spark) else "4 of 4 row groups in 1 Parquet") in left


def stored(path, **columns):
    path.parent.mkdir(exist_ok=True, parents=True)
    table = pa.table({"id": [1, 2, 3], "lon": [1.0, 2.0, 3.0], "lat": [0.0] * 3, **columns})
    pq.write_table(table, path)
    return table


def test_files_that_spark_lists_and_does_not_read_are_not_read(spark, zones, tmp_path):
    stored(tmp_path / "stray/p=1/a.parquet"), stored(tmp_path / "stray/old.parquet")
    require_spark_s_rows(spark.read.parquet(str(tmp_path / "stray")), zones)
    table, footers = stored(tmp_path / "a.parquet"), []
    pq.write_to_dataset(table, tmp_path / "summed", metadata_collector=footers)
    pq.write_metadata(table.schema, tmp_path / "summed/_metadata", metadata_collector=footers)
    assert "tasks read" in require_spark_s_rows(spark.read.parquet(str(tmp_path / "summed")), zones)


def test_a_special_date_keeps_its_meaning(spark, zones, tmp_path):
    stored(tmp_path / "a.parquet", day=[datetime.date(2020, 1, 1)] * 3)
    with spark_setting(spark, "spark.sql.ansi.enabled", "false"):
        rows = spark.read.parquet(str(tmp_path)).where("day < date('today')")
        require_spark_s_rows(rows, zones)


def test_a_filter_between_two_joins_keeps_nan(spark, zones, tmp_path):
    stored(tmp_path / "a.parquet", v=[1.0, np.nan, 2.0])
    tagged = sg.tag(spark.read.parquet(str(tmp_path)), zones, left_on=LON_LAT, prefix="first_")
    assert [row.id for row in sg.join(tagged.where("v > 5"), zones, left_on=LON_LAT).collect()] == [
        2
    ]


def test_a_cache_outlives_its_files(spark, zones, tmp_path):
    stored(tmp_path / "a.parquet")
    rows = sg.read(spark, tmp_path / "a.parquet", x="lon", y="lat").cache()
    rows.count()
    (tmp_path / "a.parquet").unlink()
    assert sg.join(rows, zones).count() == 3
    rows.unpersist()


def test_held_zones_can_be_ordered_by_their_own_columns(spark, zones, folder):
    twins = [(rank, shapely.box(-1, -1, 200, rank).wkt) for rank in (1, 2)]
    twins = spark.createDataFrame(twins, "rank int, wkt string").distinct()
    rows = spark.read.parquet(folder).toDF("id", "x", "y", "fare", "pay", "day")
    tagged = sg.tag(rows, twins, left_on=("x", "y"), right_on="wkt", order_by=twins["rank"].desc())
    assert {row["rank"] for row in tagged.collect()} == {2}


def test_a_side_that_tasks_filter_is_counted_and_brought_by_them(spark, zones, folder):
    rows = sg.read(spark, folder).select("id", "geometry")
    indexed = sg.filter(rows, shapely.MultiPoint([(3, 0), (13, 0)]))
    found = sg.tag(zones, indexed, columns=["id"]).where("id is not null").select("zone", "id")
    assert sorted(map(tuple, found.collect())) == [(0, 3), (1, 13)]


def test_spark_still_refuses_to_overwrite_a_table_that_tasks_read(spark, zones, tmp_path):
    stored(tmp_path / "a.parquet")
    spark.sql(f"CREATE TABLE read_and_written USING parquet LOCATION '{tmp_path}'")
    for rows in (spark.table("read_and_written"), spark.read.parquet(str(tmp_path))):
        kept = sg.join(rows, zones, left_on=LON_LAT, how="semi")
        with pytest.raises(AnalysisException, match="(?i)overwrite"):
            kept.write.insertInto("read_and_written", overwrite=True)
    with pytest.raises(sg.InputError, match="(?i)overwrite"):
        query = f"SELECT id, ST_X(ST_Point(lon, 0)), lat FROM parquet.`{tmp_path}`"
        sg.sql(spark, f"INSERT OVERWRITE read_and_written {query}")
    assert spark.table("read_and_written").count() == 3
    spark.sql("DROP TABLE read_and_written")
