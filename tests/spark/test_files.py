import datetime
import decimal
import json
from pathlib import Path

import geopandas
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.spark.session import SPARK_VERSION, is_connect
from sparkgeo.stages.late_columns import Cursor
from tests import oracle
from tests.spark.support import CRS84, frame, points_at, source_of

SQUARE = shapely.box(0, 0, 2, 2)


def crs_of(df):
    return GeometryType.of(df.schema["geometry"]).crs


def write_points(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"lon": [1.0, 1.5, 9.0], "lat": [1.0, 0.5, 1.0], **columns}), path)


@pytest.fixture(scope="module")
def square(spark):
    return frame(spark, [SQUARE], "r")


@pytest.mark.parametrize("suffix", ["shp", "geojson", "gpkg", "fgb", "parquet"])
def test_each_format_gives_its_rows_and_crs(spark, tmp_path, suffix):
    box = shapely.box(499_000, 5_538_000, 501_000, 5_539_000)
    layer = geopandas.GeoDataFrame({"name": ["Plzeň"], "code": [7]}, geometry=[box], crs=32633)
    path = tmp_path / f"my zones [1].{suffix}"
    layer.to_parquet(path) if suffix == "parquet" else layer.to_file(path)
    zones = sg.read(spark, path)
    assert (crs_of(zones), zones.select("name", "code").collect()) == ("EPSG:32633", [("Plzeň", 7)])
    assert sg.join(frame(spark, ["POINT (15 50)"]), zones, "within").first().name == "Plzeň"


def test_a_geopackage_of_several_layers_asks_which(spark, tmp_path):
    for name in ("a", "b"):
        geopandas.GeoDataFrame({"n": [name]}, geometry=[SQUARE], crs=4326).to_file(
            tmp_path / "t.gpkg", layer=name
        )
    with pytest.raises(sg.InputError, match="Choose one with layer="):
        sg.read(spark, tmp_path / "t.gpkg")
    assert sg.read(spark, tmp_path / "t.gpkg", layer="b").first().n == "b"


@pytest.mark.parametrize(
    "column", ["stamp", "naive", "day", "money", "tags", "nested", "kind", "unsigned", "a.b"]
)
@pytest.mark.slow
def test_tasks_that_read_files_give_what_spark_reads(spark, tmp_path, square, column):
    moment = datetime.datetime(2023, 10, 29, 1, 30, 0, 123000)
    values = {
        "stamp": pa.array([moment] * 3, pa.timestamp("ms", "Europe/Berlin")),
        "naive": pa.array([moment, None, moment], pa.timestamp("us")),
        "day": [moment.date()] * 3,
        "money": [decimal.Decimal("1.25"), None, None],
        "tags": [["a", None], None, []],
        "nested": [{"a": 1, "b": [2.0]}, None, None],
        "kind": pa.array(["x", "y", "x"]).dictionary_encode(),
        "unsigned": pa.array([2**63 + 1, 0, 0], pa.uint64()),
        "a.b": [1, 2, 3],
    }
    write_points(tmp_path / "p.parquet", **{column: values[column]})
    joined = sg.join(sg.read(spark, tmp_path / "p.parquet"), square).drop("geometry", "r")
    plain = spark.read.parquet(str(tmp_path / "p.parquet")).where("lon < 2")
    assert joined.dtypes == plain.dtypes
    as_json = F.to_json(F.struct("*"))
    assert joined.select(as_json).collect() == plain.select(as_json).collect()


def test_a_changed_frame_joins_by_its_own_rows_and_not_its_files(spark, tmp_path):
    write_points(tmp_path / "p.parquet")
    points, strip = (
        sg.read(spark, tmp_path / "p.parquet"),
        frame(spark, [shapely.box(0, 0, 10, 1.2)]),
    )
    assert source_of(points)
    assert sg.join(points, strip).count() == 3
    assert sg.join(points.where("lon > 1"), strip).count() == 2
    assert sg.join(points.limit(1), strip).count() == 1
    assert (
        sg.join(points.toDF("lat", "lon", "geometry"), strip, left_on=("lon", "lat")).count() == 1
    )
    assert (
        sg.join(sg.read(spark, tmp_path / "p.parquet", where="lat < 1", columns=[]), strip).count()
        == 1
    )


def test_folders_follow_spark_s_rules(spark, tmp_path, square):
    for name in (
        "day=1/a.parquet",
        "day=2/a b%.parquet",
        "day=2/_hidden.parquet",
        "_temporary/c.parquet",
    ):
        write_points(tmp_path / name)
    points = sg.read(spark, tmp_path)
    assert sg.aggregate(points, square).first()["count"] == 4
    assert oracle.ordered(
        sg.aggregate(points, square, by="day").select("day", "count").collect()
    ) == [(1, 2), (2, 2)]
    assert sg.read(spark, f"{tmp_path}/day=1/*.parquet").count() == 3


def test_files_with_different_columns_lose_none(spark, tmp_path, square):
    write_points(tmp_path / "a.parquet")
    write_points(tmp_path / "b.parquet", tip=[1, 2, 4])
    assert sg.aggregate(sg.read(spark, tmp_path), square, {"tip": "sum"}).first().tip_sum == 3


def test_files_in_different_systems_are_refused(spark, tmp_path):
    for crs in (4326, 3857):
        geopandas.GeoDataFrame(geometry=[SQUARE], crs=crs).to_parquet(tmp_path / f"{crs}.parquet")
    with pytest.raises(sg.InputError, match="EPSG:3857.*EPSG:4326.*Read them separately"):
        sg.read(spark, tmp_path)


def test_a_file_that_changes_after_it_was_opened_is_noticed(spark, tmp_path, square):
    write_points(tmp_path / "p.parquet")
    joined = sg.join(sg.read(spark, tmp_path / "p.parquet"), square, strategy="partitioned")
    write_points(tmp_path / "p.parquet", more=[1, 2, 3])
    with pytest.raises(Exception, match="has changed or gone since it was opened"):
        joined.count()


def test_repeated_large_values_are_read_in_bounded_batches(spark, tmp_path):
    large = shapely.Point(0, 0).buffer(1, quad_segs=2000).wkb
    column = pa.DictionaryArray.from_arrays(np.zeros(2000, np.int32), [large])
    pq.write_table(pa.table({"geometry": column}), tmp_path / "p.parquet", store_schema=False)
    scan = source_of(df := sg.read(spark, tmp_path / "p.parquet"))
    [groups], schema = scan.split(["geometry"], 1), pa.schema({"geometry": pa.binary()})
    sizes = [batch.nbytes for batch in scan.reader(schema)(groups)]
    assert sum(sizes) > 2000 * len(large) > 10 * max(sizes)
    assert df.count() == 2000


SOURCE_COLUMNS = {
    "wkt": "'POINT (1 1.5)'",
    "hex": f"'{shapely.Point(1, 1.5).wkb_hex}'",
    "geojson": """'{"type": "Point", "coordinates": [1, 1.5]}'""",
    "separated": "named_struct('x', 1D, 'y', 1.5D)",
    "interleaved": "array(1D, 1.5D)",
    "esri": f"named_struct('WKB', x'{shapely.Point(1, 1.5).wkb_hex}', "
    "'XMIN', 1D, 'YMIN', 1.5D, 'XMAX', 1D, 'YMAX', 1.5D)",
}
if SPARK_VERSION >= (4, 2):
    SOURCE_COLUMNS["native"] = f"st_geomfromwkb(x'{shapely.Point(1, 1.5).wkb_hex}', 4326)"


@pytest.mark.parametrize("source", SOURCE_COLUMNS)
@pytest.mark.slow
def test_any_geometry_column_joins_and_is_written_as_wkb(spark, tmp_path, square, source):
    df = (
        spark.range(1)
        .selectExpr(f"{SOURCE_COLUMNS[source]} as g")
        .withMetadata("g", {"wkid": 4326})
    )
    marked = sg.with_geometry(df, "g", crs=None if source in ("esri", "native") else 4326)
    assert sg.join(marked.select("geometry").where("true"), square, "within").count() == 1
    sg.write(marked.drop("g"), tmp_path / "out")
    assert geopandas.read_parquet(tmp_path / "out").geometry.tolist() == [shapely.Point(1, 1.5)]


def test_text_coordinates_are_numbers_or_an_error(spark, square):
    df = spark.createDataFrame([("+001.5", " 1 "), ("", None)], "lon string, lat string")
    assert sg.join(df, square).count() == 1
    with pytest.raises(Exception, match="column 'lon' holds '.001,5', which is not a number"):
        sg.join(df.withColumn("lon", F.translate("lon", ".", ",")), square).count()


@pytest.mark.parametrize("crs", [32633, None])
def test_written_tables_read_back_with_their_crs(spark, tmp_path, crs):
    sg.write(frame(spark, [SQUARE, None], crs=crs).repartition(4), tmp_path / "t")
    for file in (tmp_path / "t").iterdir():
        stored = json.loads(pq.read_metadata(file).metadata[b"geo"])["columns"]["geometry"]["crs"]
        assert (stored and stored["id"]["code"]) == crs
    back = sg.read(spark, tmp_path / "t")
    assert crs_of(back) == (crs and f"EPSG:{crs}")
    assert oracle.ordered(back.drop("bbox").collect()) == [(0, SQUARE.wkb), (1, None)]


def test_the_crs_survives_spark_s_own_writer_and_an_empty_table(spark, tmp_path):
    points = points_at(spark, 2, "id", "id")
    points.write.parquet(str(tmp_path / "plain"))
    sg.write(points.where("false"), tmp_path / "empty")
    assert [crs_of(sg.read(spark, tmp_path / name)) for name in ("plain", "empty")] == [CRS84] * 2


def test_overwriting_loses_nothing_that_it_should_not(spark, tmp_path):
    table = tmp_path / "t"
    sg.write(points_at(spark, 5, "id", "0"), table)
    with pytest.raises(sg.InputError, match="already exists"):
        sg.write(points_at(spark, 1, "0", "0"), table)
    with pytest.raises(Exception, match="corrupt WKB"):
        sg.write(sg.with_geometry(spark.sql("select x'0101' g"), "g"), table, mode="overwrite")
    sg.write(sg.read(spark, table).where("id > 0"), table, mode="overwrite")
    assert sg.read(spark, table).count() == 4
    with pytest.raises(sg.InputError, match="will not be overwritten"):
        sg.write(points_at(spark, 1, "0", "0"), tmp_path, mode="overwrite")
    assert list(tmp_path.iterdir()) == [table]


def test_large_geometry_is_fetched_only_if_used_and_in_any_order(spark, tmp_path):
    random = np.random.default_rng(0)
    discs = shapely.buffer(shapely.points(random.uniform(0, 9, (700, 2))), 1)
    table = pa.table({"l": np.arange(700), "geometry": shapely.to_wkb(discs)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=150)
    left, zones = (
        sg.read(spark, tmp_path / "a.parquet", crs=4326),
        [SQUARE, shapely.box(1, 1, 5, 5)],
    )
    joined = sg.join(left, frame(spark, zones, "r"), how="left")
    expected = [
        (i, discs[i].wkb, j) for i, j in oracle.brute_force(discs, zones, "intersects", "left")
    ]
    assert oracle.ordered(joined.collect()) == oracle.ordered(expected)

    scan, positions = source_of(left), random.integers(0, 700, 300)
    cursor = Cursor(scan.reader(pa.schema({"geometry": pa.binary()})))
    assert pa.chunked_array(cursor.take(positions)).to_pylist() == [discs[i].wkb for i in positions]


def test_files_that_spark_would_skip_or_that_a_log_governs_are_refused(spark, tmp_path):
    if is_connect(spark):
        pytest.skip("the client cannot list the server's files")
    for name in ("lake/jan/a.parquet", "lake/feb/a.parquet", "_x.parquet", "delta/a.parquet"):
        write_points(tmp_path / name)
    (tmp_path / "delta/_delta_log").mkdir()
    (tmp_path / "lake/_SUCCESS").touch()
    for name, message in [
        ("lake", "would skip"),
        ("_x.parquet", "would skip"),
        ("delta", "Delta table"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            sg.read(spark, tmp_path / name)
    assert sg.read(spark, tmp_path / "lake/*").count() == 6


def test_a_folder_s_name_wins_over_a_column_as_it_does_in_spark(spark, tmp_path, square):
    write_points(tmp_path / "day=2/a.parquet", day=pa.array([1, 1, 1], pa.int32()))
    (tmp_path / "_extent.geojson").write_text("{}")
    assert sg.join(sg.read(spark, tmp_path), square).select("day").collect() == [(2,), (2,)]


def test_files_that_disagree_are_refused_when_opened(spark, tmp_path):
    for crs in (4326, 3857):
        frame(spark, [SQUARE], crs=crs).write.parquet(str(tmp_path / "crs"), mode="append")
    write_points(tmp_path / "types/a.parquet", v=[1, 2, 3])
    write_points(tmp_path / "types/b.parquet", v=[1.0, 2.0, 3.0])
    for name in ("crs", "types"):
        with pytest.raises(sg.InputError, match="Read them separately"):
            sg.read(spark, tmp_path / name)


@pytest.mark.parametrize(
    ("part", "message"), [("shp", "shorter than"), ("dbf", "shorter than"), ("cpg", "not UTF-8")]
)
def test_a_damaged_shapefile_is_refused(spark, tmp_path, part, message):
    layer = geopandas.GeoDataFrame({"name": ["Zürich"] * 9}, geometry=[SQUARE] * 9, crs=4326)
    layer.to_file(tmp_path / "z.shp", encoding="cp1252")
    assert sg.read(spark, tmp_path / "z.shp").first().name == "Zürich"
    file = tmp_path / f"z.{part}"
    file.unlink() if part == "cpg" else file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(sg.InputError, match=message):
        sg.read(spark, tmp_path / "z.shp")


def test_named_feature_ids_are_kept(spark, tmp_path):
    layer = geopandas.GeoDataFrame({"zone_id": [36061]}, geometry=[SQUARE], crs=4326)
    layer.to_file(tmp_path / "z.gpkg", FID="zone_id")
    layer.to_file(tmp_path / "z.geojson", ID_FIELD="zone_id")
    assert sg.read(spark, tmp_path / "z.gpkg").first().zone_id == 36061
    assert sg.read(spark, tmp_path / "z.geojson").first().id == 36061


def test_a_crs_given_to_a_join_stays_with_its_result(spark, square):
    joined = sg.join(frame(spark, ["POINT (111000 111000)"]), square, left_crs=3857)
    assert (crs_of(joined), sg.join(joined, square).count()) == ("EPSG:3857", 1)


def test_what_would_not_read_back_is_not_written(spark, tmp_path):
    with pytest.raises(sg.InputError, match="'wait' holds interval"):
        sg.write(spark.sql("select interval 3 days wait"), tmp_path / "t")


def test_a_table_of_format_1_opens(spark):
    table = sg.read(spark, Path(__file__).parents[1] / "tables/format-1")
    assert (crs_of(table), table.collect()) == ("EPSG:32633", [(0, SQUARE.wkb), (1, None)])
