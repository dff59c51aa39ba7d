"""Filters, joins and audits that rest on stored boxes and cells."""

import csv
import json
from pathlib import Path

import geopandas
import h3.api.basic_int as h3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from pyspark.sql import functions as F

import sparkgeo as sg
from sparkgeo.cli import main
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.sinks.storable import Storable
from sparkgeo.spark.feeds import collect_arrow
from sparkgeo.spark.session import is_connect
from sparkgeo.stages import pipelines
from tests import oracle
from tests.spark.support import CRS84, frame, pairs, without_arrow_functions

RANDOM = np.random.default_rng(21)
ZONES = oracle.zones(RANDOM, 4)
POINTS = np.append(oracle.hard_points(RANDOM, ZONES, 60), [None, shapely.Point(-736, 0)])
WINDOW = (20, 20, 30, 30)


@pytest.fixture(scope="module")
def table(spark, tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "points"
    sg.write(frame(spark, POINTS, "l"), path, h3=4, cell_size=0.25)
    return path


@pytest.fixture(scope="module")
def zones(spark):
    return frame(spark, ZONES, "r").cache()


def plan_text(df, capsys):
    df.explain("formatted")
    return capsys.readouterr().out


def rewritten(table, folder, change, **options):
    """Edit a table with PyArrow, which carries the footer's keys along."""
    [file] = table.iterdir()
    rows = pq.read_table(file)
    for name, values in change(rows).items():
        rows = rows.set_column(rows.column_names.index(name), name, values)
    pq.write_table(rows, folder / "edited.parquet", **options)
    return folder / "edited.parquet"


def reversed_column(name):
    return lambda rows: {name: rows[name][::-1]}


def test_a_filter_pushes_comparisons_down_and_is_exact(spark, table, capsys):
    triangle = shapely.Polygon([(20, 20), (30, 20), (30, 30)])
    points = sg.read(spark, table)
    for df in [points] if is_connect(spark) else [points, points.where("l >= 0").drop("h3_4")]:
        kept = sg.filter(df, triangle.wkt, "within")
        assert pairs(kept) == oracle.brute_force(POINTS, [triangle], "within", "semi")
        assert "GreaterThanOrEqual(bbox.xmax,20.0),LessThanOrEqual(bbox.xmin,30.0)" in plan_text(
            kept, capsys
        ).replace(" ", "")
    expected = oracle.brute_force(POINTS, [shapely.box(*WINDOW)], "intersects", "semi")
    assert pairs(sg.read(spark, table, bbox=WINDOW, columns=["l"])) == expected
    assert sg.filter(points, "POLYGON EMPTY").count() == 0
    with pytest.raises(sg.InputError, match="is not a box"):
        sg.filter(points, (20, 30, 30, 20))


def test_a_filter_that_keeps_much_of_a_large_table_is_exact(spark, table, monkeypatch, capsys):
    monkeypatch.setattr("sparkgeo.planner.broadcast._MANY_ROWS", 0)
    area = shapely.MultiPoint(POINTS[:-2:3]).convex_hull
    kept = sg.filter(sg.read(spark, table), area, "within")
    assert pairs(kept) == oracle.brute_force(POINTS, [area], "within", "semi")
    assert is_connect(spark) or "Scan parquet" not in plan_text(kept, capsys)


def test_tasks_read_a_wide_table_for_a_thin_window_in_a_large_box(
    spark, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("sparkgeo.planner.broadcast._MANY_ROWS", 0)
    points = shapely.points(np.random.default_rng(3).uniform(0, 40, (500, 2)))
    rows = frame(spark, points).selectExpr(
        "id AS l", "geometry", *(f"{n} AS n{n}" for n in range(18))
    )
    sg.write(rows, tmp_path / "wide", cluster=False)
    window = shapely.LineString([(0, 0), (40, 40)]).buffer(1)
    kept = sg.filter(sg.read(spark, tmp_path / "wide"), window)
    assert pairs(kept) == oracle.brute_force(points, [window], "intersects", "semi")
    assert is_connect(spark) or "Scan parquet" not in plan_text(kept, capsys)


@pytest.mark.parametrize(
    ("how", "grid", "pinned"),
    [("inner", "h3", True), ("left", "qr", False), ("anti", "h3", False), ("full", "qr", True)],
)
def test_hybrid_joins_on_stored_cells_are_exact(spark, table, zones, how, grid, pinned):
    points = sg.read(spark, table)
    points = points if pinned or is_connect(spark) else points.where("l >= 0")
    options = {"how": how, "mode": "hybrid", "grid": grid}
    assert sg.explain(points, zones, **options).stored_cells.startswith(grid)
    expected = oracle.brute_force(POINTS, ZONES, "intersects", how)
    assert pairs(sg.join(points, zones, **options)) == expected
    with without_arrow_functions():
        assert pairs(sg.join(points, zones, **options)) == expected


def test_approximate_joins_on_stored_cells_never_reach_python(spark, table, zones, capsys):
    points = sg.read(spark, table)
    centres = [
        shapely.Point(h3.cell_to_latlng(h3.latlng_to_cell(p.y, p.x, 4))[::-1]) for p in POINTS[:-2]
    ]
    expected = oracle.brute_force(centres, ZONES, "within")
    joined = sg.join(points, zones, "within", mode="approximate")
    assert pairs(joined) == expected
    assert "EvalPython" not in plan_text(joined, capsys)
    totals = sg.aggregate(points, zones, {"l": "sum"}, predicate="within", mode="approximate")
    assert dict(totals.where("count > 0").select("r", "l_sum").collect()) == {
        zone: sum(i for i, j in expected if j == zone) for _, zone in expected
    }


def test_stored_cells_meet_zones_in_another_crs_and_yield_to_left_on(spark, tmp_path, data, trips):
    sg.write(trips, tmp_path / "t", h3=9)
    stored, zones = sg.read(spark, tmp_path / "t"), sg.read(spark, data / "nyc/taxi_zones_2263")
    options = {"mode": "hybrid", "columns": ["OBJECTID"]}
    assert sg.explain(stored, zones, **options).stored_cells == "h3_9"
    picked_up = sg.join(stored, zones, "within", **options)
    dropoff = ("dropoff_longitude", "dropoff_latitude")
    both = sg.join(picked_up, zones, "within", left_on=dropoff, **options)
    assert both.selectExpr("count(*)", "count_if(OBJECTID = OBJECTID_right)").first() == (
        39_716,
        2913,
    )


def test_boxes_and_cells_are_not_trusted_once_the_geometry_changes(spark, table, zones, tmp_path):
    points, inside = sg.read(spark, table), shapely.Point(25, 25).wkb

    def move(batches):
        for batch in batches:
            yield batch.set_column(1, "geometry", pa.array([inside] * len(batch)))

    moved = points.withColumn("geometry", F.lit(inside))
    for df in [
        moved.withMetadata("geometry", points.schema["geometry"].metadata),
        points.mapInArrow(move, points.schema),
        points.where("l < 0").union(moved),
        points.where("l < 0").union(moved).localCheckpoint(),
        sg.read(
            spark, rewritten(table, tmp_path, lambda rows: {"geometry": [[inside] * len(rows)]})
        ),
    ]:
        assert sg.explain(df, zones, mode="hybrid").stored_cells is None
        assert sg.filter(df, (24, 24, 26, 26)).count() == len(POINTS)


@pytest.mark.slow
def test_an_indexed_frame_is_trusted_only_when_vouched_for(spark, zones):
    wide = frame(spark, POINTS, "l").withColumns({f"c{i}": F.lit(i) for i in range(30)})
    indexed = sg.index(wide, h3=4)
    assert indexed.columns[:3] == ["bbox", "h3_4", "l"]
    cells = [h3.latlng_to_cell(p.y, p.x, 4) for p in POINTS[:-2]]
    assert [row.h3_4 for row in indexed.orderBy("l").collect()] == [*cells, None, None]
    assert sg.explain(indexed, zones, mode="hybrid").stored_cells is None
    vouched = sg.with_geometry(indexed, "geometry", bbox="bbox", cells="h3_4")
    assert sg.explain(vouched, zones, mode="hybrid").stored_cells == "h3_4"
    assert pairs(sg.join(vouched, zones, mode="hybrid")) == oracle.brute_force(
        POINTS, ZONES, "intersects"
    )
    indexed.createOrReplaceTempView("indexed_points")
    assert sg.audit(spark, "indexed_points").ok
    with pytest.raises(sg.InputError, match="could differ from one run to the next"):
        sg.index(wide, h3="auto")


@pytest.mark.parametrize("strategy", ["broadcast", "partitioned"])
def test_joins_skip_row_groups_but_outer_joins_keep_their_rows(spark, tmp_path, strategy):
    dots = pa.table({"l": range(100), "lon": np.arange(100.0), "lat": np.ones(100)})
    pq.write_table(dots, tmp_path / "dots.parquet", row_group_size=10)
    sg.write(frame(spark, [shapely.box(19, 0, 20, 2)], "r"), tmp_path / "zone")
    sides = sg.read(spark, tmp_path / "dots.parquet"), sg.read(spark, tmp_path / "zone")
    assert sg.explain(*sides, strategy=strategy).skipped == "8 of the left side's 10 row groups"
    joined = sg.join(*sides, strategy=strategy)
    assert (joined.columns[-1], pairs(joined)) == ("r", [(19, 0), (20, 0)])
    assert sg.join(*sides, how="anti", strategy=strategy).count() == 98


@pytest.mark.parametrize("flat", [False, True])
def test_other_writers_coverings_may_be_rounded_or_null(spark, tmp_path, flat):
    sides, x = ("xmin", "ymin", "xmax", "ymax"), [0.1, 0.7, 0.1]
    rounded = pa.array([*x[:2], None], pa.float32())
    box = (
        dict.fromkeys(sides, rounded)
        if flat
        else {"box": pa.StructArray.from_arrays([rounded] * 4, sides)}
    )
    covering = {"bbox": {side: [side] if flat else ["box", side] for side in sides}}
    column = {"encoding": "WKB", "geometry_types": [], "covering": covering}
    geo = {"version": "1.1.0", "primary_column": "g", "columns": {"g": column}}
    rows = pa.table({"g": shapely.to_wkb(shapely.points(x, x)), **box})
    pq.write_table(
        rows.replace_schema_metadata({"geo": json.dumps(geo)}), tmp_path / "a.parquet", 1
    )
    points = sg.read(spark, tmp_path / "a.parquet")
    assert sg.filter(points, (0, 0, 0.1, 0.1)).count() == 2
    corner = frame(spark, [shapely.box(0.7, 0.7, 1, 1)])
    assert sg.aggregate(points, corner).first()["count"] == 1
    assert sg.explain(points, corner).skipped is not None


def test_a_saved_tessellation_answers_from_the_original_edges(spark, tmp_path, uber, taxi_zones):
    sg.write(sg.tessellate(taxi_zones, cell_size=0.01), tmp_path / "chips")
    chips = sg.read(spark, tmp_path / "chips")
    assert sg.join(uber, chips, "within").count() == 554_490
    assert sg.aggregate(uber, chips).count() == 263
    assert sg.join(uber, chips, "within", right_on="chip").count() < 554_490
    with pytest.raises(sg.InputError, match="has lost some of a geometry's cells"):
        sg.join(uber, chips.where("not is_core"))


def test_a_union_brings_every_frame_into_one_crs(spark):
    utm = frame(spark, ["POINT Z (500000 5538630.703 7)", None], crs=32633)
    text = sg.with_geometry(
        spark.sql("select 'POINT (1 2)' shape, 9L id"), "shape", crs=4326, name="shape"
    )
    united = sg.union(utm, text)
    shapes = shapely.from_wkb(
        [r.geometry and bytes(r.geometry) for r in united.orderBy("id").collect()]
    )
    assert GeometryType.of(united.schema["geometry"]).crs == "EPSG:4326"
    assert shapes[0].coords[0] == pytest.approx((15, 50, 7))
    assert shapes[1:].tolist() == [None, shapely.Point(1, 2)]
    with pytest.raises(sg.InputError, match="is unknown in frame 2"):
        sg.union(utm, frame(spark, [None], crs=None))
    with pytest.raises(sg.InputError, match="has another column 'geometry'"):
        sg.union(utm, text.withColumn("geometry", F.lit("POINT (0 0)")))


def test_a_filter_s_geometry_is_in_its_own_srid(spark):
    dot, box = frame(spark, ["POINT (1113195 1118890)"], crs=3857), shapely.box(9, 9, 11, 11)
    for shape in (f"SRID=4326;{box.wkt}", shapely.set_srid(box, 4326)):
        assert sg.filter(dot, shape).count() == 1


@pytest.mark.parametrize(
    ("change", "options", "problem"),
    [
        (reversed_column("geometry"), {}, "outside their stale box"),
        (lambda rows: {"bbox": pa.nulls(len(rows), rows["bbox"].type)}, {}, "missing box"),
        (lambda rows: {}, {"write_statistics": False}, "lack statistics"),
        (reversed_column("h3_4"), {}, "wrong cell"),
    ],
)
def test_the_audit_fails_on_each_fault(spark, table, tmp_path, capsys, change, options, problem):
    assert main(["audit", str(rewritten(table, tmp_path, change, **options))]) == 3
    assert problem in capsys.readouterr().out


def test_the_audit_counts_invalid_shapes_and_checks_covers(spark, data):
    buildings = sg.index(sg.read(spark, next(data.glob("helsinki/*uilding*"))), h3=10)
    report = sg.audit(spark, buildings)
    assert (report.ok, report.invalid, report.empty) == (True, 18, 5)
    assert not sg.audit(spark, buildings.withColumn("h3_10", F.slice("h3_10", 1, 1))).ok


def test_the_table_commands(spark, data, tmp_path, capsys):
    def run(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    run("index", data / "nyc/taxi_zones.parquet", "--h3", "7,8", "-o", tmp_path / "t")
    assert "h3_7, h3_8" in run("audit", tmp_path / "t")
    assert "East Village" in run("filter", tmp_path / "t", "-73.986,40.727,-73.985,40.728")
    run("tessellate", tmp_path / "t", "--h3", 6, "--columns", "zone", "-o", tmp_path / "c.gpkg")
    assert geopandas.read_file(tmp_path / "c.gpkg").zone.nunique() == 260


def test_every_geoparquet_conformance_file_reads(spark, conformance):
    files = sorted(conformance.glob("geoparquet/*/*.parquet"))
    assert len(files) > 20
    for file in files:
        if file.name == "example.parquet":
            expected = geopandas.read_parquet(file).geometry.tolist()
        else:
            with file.with_name(file.name.split("-encoding")[0] + "-wkt.csv").open() as text:
                expected = oracle.from_wkt([r["geometry"] or None for r in csv.DictReader(text)])
        assert as_wkt(sg.read(spark, file)) == shapely.to_wkt(expected).tolist(), file


def as_wkt(df):
    rows = Storable(df)
    column = collect_arrow(
        pipelines.frame(rows.relation, [rows.geometry]), rows.relation.schema([rows.geometry])
    )[0]
    wkb = rows.readers[rows.primary_name].to_iso_wkb(column.combine_chunks())
    with np.errstate(invalid="ignore"):
        return shapely.to_wkt(shapely.from_wkb(wkb.to_pylist())).tolist()


def test_parquet_s_own_geospatial_types_read_with_their_edges(spark, conformance):
    systems = {}
    for file in sorted(conformance.glob("parquet-testing/*.parquet")):
        df = sg.read(spark, file)
        [name] = [field.name for field in df.schema if GeometryType.of(field)]
        assert bool(GeometryType.of(df.schema[name]).spherical) == ("geography" in file.name)
        systems[file.stem] = GeometryType.of(df.schema[name]).crs
        with np.errstate(invalid="ignore"):
            expected = shapely.from_wkb(pq.read_table(file)[name].to_pylist())
        assert as_wkt(df) == shapely.to_wkt(expected).tolist(), file
    assert systems["crs-default"] == CRS84
    assert {systems[f"crs-{n}"] for n in ("projjson", "srid", "arbitrary-value")} == {"EPSG:5070"}


def test_nanosecond_timestamps_are_read_where_nothing_is_lost(spark, tmp_path):
    moments = pa.array([1_700_000_000_123_456_000], pa.timestamp("ns"))
    pq.write_table(pa.table({"lon": [1.0], "lat": [2.0], "at": moments}), tmp_path / "a.parquet")
    at = sg.read(spark, tmp_path / "a.parquet").selectExpr("string(at)").first()[0]
    assert at.startswith("2023-11-14 22:13:20.123456")


def test_a_table_of_format_2_opens(spark):
    path = Path(__file__).parents[1] / "tables/format-2"
    table = sg.read(spark, path)
    assert oracle.ordered(table.select("id", "zip").collect()) == [(0, "01234"), (1, None)]
    report = sg.audit(spark, path)
    assert (report.ok, report.cell_columns) == (True, ("h3_7", "qr_0_5"))
