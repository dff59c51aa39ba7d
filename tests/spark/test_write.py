import datetime
import json

import geopandas
import h3.api.basic_int as h3
import jsonschema
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import shapely
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo.partition import layout as survey
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.sinks import commit
from tests import oracle
from tests.spark.support import frame, points_at

BLOCK = shapely.box(499_000, 5_538_000, 501_000, 5_539_000)


def parts(folder):
    return sorted(folder.rglob("*.parquet"))


def geo(file):
    return json.loads(pq.read_metadata(file).metadata[b"geo"], parse_constant=pytest.fail)


def days(spark, *values):
    return points_at(spark, 4 * len(values), "id", "1").withColumn(
        "day", F.array(*map(F.lit, values))[(F.col("id") / 4).cast("int")]
    )


def counts(spark, path):
    return dict(sg.read(spark, path).groupBy("day").count().collect())


@pytest.mark.parametrize("encoding", ["wkb", "geoarrow"])
def test_files_are_geoparquet_with_a_covering_and_cells(spark, tmp_path, conformance, encoding):
    shapes = frame(spark, [BLOCK, None], crs=32633)
    sg.write(shapes, tmp_path / "t", h3=[7, 8], cell_size=1000, encoding=encoding)
    [file] = parts(tmp_path)
    schema = json.loads((conformance / "geoparquet/v1.1.0/schema.json").read_text())
    # PROJJSON's own schema is a URL; pyproj checks that part below.
    column = schema["properties"]["columns"]["patternProperties"][".+"]
    column["properties"]["crs"] = {"type": "object"}
    jsonschema.validate(geo(file), schema)
    back = geopandas.read_parquet(tmp_path / "t")
    assert (back.crs.to_epsg(), back.geometry.tolist()) == (32633, [BLOCK, None])
    assert len(geopandas.read_parquet(file, bbox=(0, 0, 1, 1))) == 0
    row = sg.read(spark, tmp_path / "t").first()
    assert (tuple(row.bbox), len(row.qr_1000)) == (BLOCK.bounds, 6)
    assert h3.latlng_to_cell(50, 15, 8) in row.h3_8
    recorded = json.loads(pq.read_metadata(file).metadata[b"sparkgeo"])
    assert recorded["format"] == 2
    assert recorded["cells"][0] == {"column": "h3_7", "grid": "h3", "resolution": 7}
    assert sg.audit(spark, tmp_path / "t").ok


def test_file_boxes_leave_out_rows_with_no_geometry(spark, tmp_path):
    rows = frame(spark, ["POINT (15 50)", None, "POINT EMPTY"]).repartitionByRange(4, "id")
    sg.write(rows, tmp_path / "t")
    boxes = [geo(file)["columns"]["geometry"].get("bbox") for file in parts(tmp_path)]
    assert boxes == [[15, 50, 15, 50], None, None]
    assert sg.audit(spark, tmp_path / "t").ok


def test_every_flavour_of_wkb_is_written_as_iso(spark, tmp_path):
    point = shapely.Point(4, 5, 6)
    iso = shapely.to_wkb(point, flavor="iso")
    others = [
        shapely.to_wkb(shapely.set_srid(point, 4326), include_srid=True, byte_order=0),
        point.wkb,
    ]
    df = spark.createDataFrame([(value,) for value in [iso, *others]], "g binary").coalesce(1)
    sg.write(sg.with_geometry(df, "g", name="g"), tmp_path / "t")
    assert pq.read_table(tmp_path / "t")["g"].to_pylist() == [iso] * 3
    assert geo(*parts(tmp_path))["columns"]["g"]["geometry_types"] == ["Point Z"]


@pytest.mark.parametrize("crowd", ["id % 10 / 1e7", "0"], ids=["speck", "pile"])
def test_skewed_rows_fill_even_files_and_compact_row_groups(spark, tmp_path, monkeypatch, crowd):
    monkeypatch.setattr(survey, "FILE_BYTES", 2 << 20)
    x, y = (f"if(id % 2 = 0, {crowd}, pmod(hash(id, {n}), 80000) / 1000)" for n in (1, 2))
    sg.write(points_at(spark, 200_000, x, y), tmp_path / "t", cell_size="auto")
    sizes = [pq.read_metadata(file).num_rows for file in parts(tmp_path)]
    assert len(sizes) > 4
    assert max(sizes) < 1.25 * min(sizes)
    assert sorted(pq.read_table(tmp_path / "t")["id"].to_numpy()) == list(range(200_000))
    report = sg.audit(spark, tmp_path / "t")
    assert (report.ok, report.row_groups > 40) == (True, True)
    window = sg.explain(sg.read(spark, tmp_path / "t"), frame(spark, [shapely.box(50, 50, 52, 52)]))
    assert int(window.skipped.split()[0]) >= report.row_groups - 4


def test_derived_columns_follow_the_geometry_as_stored(spark, tmp_path):
    sg.write(frame(spark, ["POINT (15 50)"]), tmp_path / "a", h3=9)
    moved = sg.read(spark, tmp_path / "a").withColumn("geometry", F.lit("POINT (500000 5538630.7)"))
    moved = sg.with_geometry(moved, "geometry", crs=32634)
    sg.write(moved, tmp_path / "b")
    [row] = sg.read(spark, tmp_path / "b", bbox=BLOCK.bounds).collect()
    assert tuple(row.bbox) == (500_000, 5_538_630.5, 500_000, 5_538_631)
    assert row.h3_9 == h3.latlng_to_cell(50, 21, 9)


def test_partition_values_come_back_unchanged(spark, tmp_path):
    values = ["01234", "a/b=c %41", None]
    df = days(spark, *values).withColumn("on", F.lit(datetime.date(2024, 2, 29)))
    sg.write(df, tmp_path / "t", partition_by=["day", "on"])
    back = sg.read(spark, tmp_path / "t")
    everything = frame(spark, [shapely.box(-1, 0, 99, 2)], "r")
    expected = oracle.ordered(df.select("id", "day", "on").collect())
    for rows in (back, sg.join(back, everything)):
        assert oracle.ordered(rows.select("id", "day", "on").collect()) == expected
    assert "day" not in sg.read(spark, tmp_path / "t/day=01234").columns
    with pytest.raises(Exception, match="cannot name a folder"):
        sg.write(days(spark, ""), tmp_path / "u", partition_by="day")


@pytest.mark.parametrize("store", ["disk", "s3"])
def test_each_mode_changes_only_what_it_should(spark, tmp_path, request, store):
    path = tmp_path / "t" if store == "disk" else request.getfixturevalue("s3").format("t")
    sg.write(days(spark, 1).where("false"), path, partition_by="day", h3=5)
    sg.write(days(spark, 1, 2), path, mode="append")
    sg.write(days(spark, 2).select("day", "geometry", "y", "x", "id"), path, mode="append")
    assert counts(spark, path) == {1: 4, 2: 8}
    sg.write(days(spark, 2, 3), path, mode="overwrite_partitions")
    with pytest.raises(sg.InputError, match="would drop 2 partitions.*day=1"):
        sg.write(days(spark, 3), path, mode="overwrite", partition_by="day")
    assert counts(spark, path) == {1: 4, 2: 4, 3: 4}
    own_input = sg.read(spark, path, where="day > 1", bbox=(0, 0, 6, 2))
    sg.write(own_input, path, mode="overwrite", partition_by="day", drop_partitions=True)
    assert counts(spark, path) == {2: 4, 3: 3}
    assert sg.audit(spark, path).cell_columns == ("h3_5",)


def test_an_append_that_does_not_fit_is_refused(spark, tmp_path):
    points, table = frame(spark, ["POINT (1 1)"]), tmp_path / "t"
    sg.write(points, table, h3=5)
    before = parts(table)
    for df, options, message in [
        (points.withColumn("id", F.lit("a")), {}, "'id' is bigint in the table and string"),
        (points.withColumn("more", F.lit(1)), {}, "'more' is absent in the table"),
        (frame(spark, ["POINT (1 1)"], crs=3857), {}, "CRS differs"),
        (points, {"h3": 6}, "grid differs: the table has h3_5"),
        (points, {"partition_by": "id"}, "partitioning differs"),
        (points, {"encoding": "geoarrow"}, "encoding differs"),
        (frame(spark, [shapely.box(0, 0, 1, 1)]), {}, "kind of cell column differs"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            sg.write(df, table, mode="append", **options)
    assert sorted(table.iterdir()) == before


def test_a_write_killed_in_its_commit_leaves_the_earlier_table(spark, tmp_path, monkeypatch):
    table, set_journal = tmp_path / "t", commit._set_journal
    sg.write(days(spark, 1), table, partition_by="day")
    with monkeypatch.context() as patch:
        patch.setattr(commit, "_finish", lambda table: None)
        patch.setattr(
            commit,
            "_set_journal",
            lambda t, names: set_journal(t, names) if len(names) > 1 else 1 / 0,
        )
        with pytest.raises(ZeroDivisionError):
            sg.write(
                days(spark, 1, 2), table, mode="overwrite", partition_by="id", drop_partitions=True
            )
    assert len(parts(table)) == 9
    assert counts(spark, table) == {1: 4}
    sg.write(days(spark, 5), table, mode="append")
    assert (counts(spark, table), len(parts(table))) == ({1: 4, 5: 4}, 2)


def test_a_join_is_written_by_its_own_tasks(spark, tmp_path, uber, taxi_zones):
    pickup = sg.tag(uber, taxi_zones, columns=["zone"], predicate="within")
    sg.write(sg.join(pickup, taxi_zones, "within", columns=["borough"]), tmp_path / "t")
    back = pq.read_table(tmp_path / "t")
    assert (len(back), np.sum(back["zone"].to_numpy() == "Midtown Center")) == (554_490, 26_348)
    assert np.allclose(back["bbox"].flatten()[0], back["lon"], rtol=0, atol=1e-5)


@pytest.mark.parametrize("suffix", ["geojson", "gpkg"])
def test_a_small_result_is_one_layer_file(spark, tmp_path, suffix):
    df = frame(spark, [BLOCK, None], "fid", 32633).withColumn("tags", F.array(F.lit("é")))
    sg.write(df, path := tmp_path / f"out.{suffix}")
    back = geopandas.read_file(path)
    assert (back.crs.to_epsg(), back.fid.tolist()) == (
        4326 if suffix == "geojson" else 32633,
        [0, 1],
    )
    assert shapely.hausdorff_distance(back.to_crs(32633).geometry[0], BLOCK) < 0.01
    assert GeometryType.of(sg.read(spark, path).schema["geometry"]).crs
    with pytest.raises(sg.InputError, match="already exists"):
        sg.write(df, path)
    assert list(tmp_path.iterdir()) == [path]


def test_text_in_a_csv_cannot_run_as_a_formula(spark, tmp_path):
    notes = ["=1+1", " @x", "-2", "a=b", 'say "hi",\nthen']
    df = spark.createDataFrame([(n, -0.1, 1 / 3) for n in notes], "`=h` string, x double, y double")
    sg.write(sg.with_geometry(df, ("x", "y")), tmp_path / "out.csv")
    options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    back = pyarrow.csv.read_csv(tmp_path / "out.csv", parse_options=options).to_pydict()
    assert back["'=h"] == ["'=1+1", "' @x", "'-2", *notes[3:]]
    assert (back["x"][0], shapely.from_wkt(back["geometry"][0])) == (
        -0.1,
        shapely.Point(-0.1, 1 / 3),
    )


@pytest.mark.parametrize("encoding", ["wkb", "geoarrow"])
def test_the_first_rows_settle_the_layout_of_an_empty_table(spark, tmp_path, encoding):
    rows, table = frame(spark, [shapely.box(0, 0, 0.2, 0.2)]), tmp_path / "t"
    sg.write(rows.limit(0), table, h3=5, encoding=encoding)
    for _ in range(2):
        sg.write(rows, table, mode="append")
    assert list(geopandas.read_parquet(table).geometry) == [shapely.box(0, 0, 0.2, 0.2)] * 2
    assert pa.types.is_binary(pq.read_table(table)["geometry"].type) == (encoding == "wkb")
    assert sg.audit(spark, table).ok


def test_a_geopackage_may_have_a_name_that_no_layer_may(spark, tmp_path):
    sg.write(frame(spark, ["POINT (1 2)"]), tmp_path / "gpkg_export.gpkg")
    assert geopandas.read_file(tmp_path / "gpkg_export.gpkg").geometry.x.tolist() == [1]


def test_folders_partitioned_in_two_ways_are_refused(spark, tmp_path):
    for folder in ("day=1", "id=2"):
        sg.write(frame(spark, ["POINT (1 2)"], "n"), tmp_path / folder)
    with pytest.raises(sg.InputError, match="partitioned by day and others by id"):
        sg.read(spark, tmp_path)
