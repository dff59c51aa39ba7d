"""Periodic longitude and mixed CRSs where Spark takes part: stored tables, filters and overlays."""

import numpy as np
import pytest
import shapely
from pyspark.sql import functions as F
from shapely import LineString, Point, Polygon, box

import sparkgeo as sg
from sparkgeo import functions as st
from sparkgeo.grids import qr
from tests.spark.support import STRATEGIES, frame, pairs
from tests.test_reprojection import project


def ids(df):
    return sorted(row.id for row in df.select("id").collect())


def shapes_of(df):
    return [shapely.from_wkb(bytes(row.geometry)) for row in df.collect()]


def test_stored_boxes_lose_no_shape_at_any_longitude(spark, tmp_path):
    cap = Polygon([(x, 70) for x in range(-170, 180, 20)])
    shapes = [box(178, 0, -178, 4), box(184, 0, 186, 4), LineString([(175, 1), (-175, 1)]), cap]
    sg.write(frame(spark, [*shapes, box(0, 0, 4, 4)]), tmp_path / "t")
    table = sg.read(spark, tmp_path / "t")
    assert ids(sg.filter(table, (179, 0, -175.5, 2))) == [0, 1, 2]
    assert ids(sg.filter(table, (-179, 0, 179, 2))) == [0, 1, 2, 4]
    assert ids(sg.read(spark, tmp_path / "t", bbox=(179, 0, 179.5, 88))) == [0, 2, 3]
    assert ids(sg.join(table, frame(spark, [Point(5, 85)], "r"))) == [3]


@pytest.mark.parametrize("mode", ["hybrid", "approximate"])
def test_cells_stored_for_unwrapped_longitudes_lose_no_point(spark, monkeypatch, mode):
    with monkeypatch.context() as patch:
        # As tables were written before longitudes were wrapped.
        patch.setattr(qr, "wrap_points", lambda points, turn: points)
        points = qr.Points(np.array([10.5, 260.5, 300.5]), np.full(3, 0.5))
        cells = qr.QRGrid(1, "OGC:CRS84").cells(points).tolist()
    rows = list(zip(range(3), points.x.tolist(), points.y.tolist(), cells, strict=True))
    df = spark.createDataFrame(rows, "l long, lon double, lat double, qr_1 long")
    stored = sg.with_geometry(df, ("lon", "lat"), cells="qr_1")
    zones = frame(spark, [box(5, -5, 15, 5), box(-105, -5, -95, 5)], "r")
    assert sg.explain(stored, zones, mode=mode).stored_cells == "qr_1"
    assert pairs(sg.join(stored, zones, mode=mode)) == [(0, 0), (1, 1)]


def test_a_side_that_is_not_lon_lat_is_refused_by_any_join(spark):
    metres = frame(spark, [box(4e5, 5e6, 5e5, 6e6)])
    with pytest.raises(sg.InputError, match="right column.*out of range"):
        sg.join(frame(spark, [Point(13, 52)]), metres)
    with pytest.raises(sg.InputError, match="out of range"):
        sg.filter(frame(spark, [Point(13, 52)]), (4e5, 5e6, 5e5, 6e6))
    assert sg.filter(frame(spark, [Point(13, 52)]), (-999, -999, 999, 999)).count() == 1


def test_overlays_keep_the_left_longitudes(spark):
    left, right = frame(spark, [box(170, 0, 200, 4)]), frame(spark, [box(-175, -9, -170, 9)], "r")
    [piece], [rest] = (
        shapes_of(sg.overlay(left, right, how)) for how in ("intersection", "difference")
    )
    assert piece.equals(box(185, 0, 190, 4))
    assert rest.equals(box(170, 0, 200, 4) - piece)


def test_an_overlay_across_crss_follows_the_curved_border(spark):
    plains, north = box(-9e5, 1e6, 9e5, 2.5e6), box(-130, 40, -60, 60)
    [piece] = shapes_of(sg.overlay(frame(spark, [plains], crs=5070), frame(spark, [north], "r")))
    expected = plains & project(north.segmentize(0.01), 4326, 5070)
    assert (piece ^ expected).area < 1e-6 * expected.area
    assert piece.bounds[2:] == plains.bounds[2:]


def test_a_mean_weighs_each_feature_by_its_overlap(spark):
    fields = frame(
        spark, [box(0, 0, 1, 1), box(1, 0, 19, 1), Point(1, 1), Point(21, 0), Point(22, 0)]
    )
    zones = frame(spark, [box(0, 0, 10, 1), box(20, 0, 30, 1)], "r")
    means = sg.aggregate(fields, zones, {"id": "mean"}, weight="area").orderBy("r").collect()
    assert [row.id_mean for row in means] == pytest.approx([0.9, 3.5])


def test_approximate_mode_sizes_its_grid_from_all_the_polygons(spark):
    zones = frame(spark, [box(0, 0, 1, 1)] * 300 + [box(0, 0, 128, 128)] * 400, "r", crs=3857)
    points = frame(spark, [Point(1, 1)], crs=3857)
    plans = [sg.explain(points, zones, mode="approximate", strategy=each) for each in STRATEGIES]
    assert {plan.grid for plan in plans} == {"QR cells of size 1"}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_planar_distance_reaches_across_180_only_to_what_is_written_there(spark, strategy):
    left = frame(spark, [Point(179.9, 0), Point(180.1, 5), Point(179.9, 10)], "l")
    right = frame(spark, [Point(180.1, 0), Point(179.9, 5), Point(-179.9, 10)], "r")
    options = {"unit": "crs", "strategy": strategy, "partitions": 3}
    assert pairs(sg.join(left, right, "dwithin", distance=0.3, **options)) == [(0, 0), (1, 1)]
    assert pairs(sg.nearest(left, right, **options)) == [(0, 0), (1, 1), (2, 1)]
    both = left.join(right.selectExpr("r", "geometry as other"), left.l == F.col("r"))
    apart = both.orderBy("l").select(st.ST_Distance("geometry", "other")).collect()
    assert [row[0] for row in apart] == pytest.approx([0.2, 0.2, 359.8])
