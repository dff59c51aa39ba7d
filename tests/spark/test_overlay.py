import geopandas
import numpy as np
import pytest
import shapely
from pyproj import Geod

import sparkgeo as sg
from tests.spark.support import frame

RANDOM = np.random.default_rng(3)


def discs(count, radius, **columns):
    centres = shapely.points(RANDOM.uniform(0, 2000, (count, 2)) + np.array([500_000, 5_500_000]))
    return geopandas.GeoDataFrame(columns, geometry=shapely.buffer(centres, radius), crs=32633)


PARCELS = discs(40, 100, id=range(40), people=RANDOM.integers(1, 99, 40), kind=list("ab") * 20)
FLOODS = discs(6, 350, id=range(6))


@pytest.fixture(scope="module")
def sides(spark):
    return sg.from_geopandas(spark, PARCELS), sg.from_geopandas(spark, FLOODS)


def assert_same_shapes(ours, theirs, keys, tolerance=1e-6):
    ours, theirs = (each.sort_values(keys, ignore_index=True) for each in (ours, theirs))
    assert (ours.crs, list(ours.columns)) == (theirs.crs, list(theirs.columns))
    values = [
        each.drop(columns="geometry").to_numpy(object, na_value=None) for each in (ours, theirs)
    ]
    assert values[0].tolist() == values[1].tolist()
    assert (
        shapely.area(shapely.symmetric_difference(ours.geometry, theirs.geometry)).max() < tolerance
    )


@pytest.mark.parametrize(
    ("how", "strategy"),
    [
        ("intersection", "partitioned"),
        ("difference", "broadcast"),
        ("identity", "broadcast"),
        ("symmetric_difference", "partitioned"),
    ],
)
def test_overlay_follows_geopandas(sides, how, strategy):
    ours = sg.to_geopandas(sg.overlay(*sides, how, strategy=strategy))
    assert_same_shapes(ours, PARCELS.overlay(FLOODS, how), [c for c in ours if c.startswith("id")])


def test_an_overlay_across_systems_stays_in_the_left_one(spark, sides):
    ours = sg.overlay(sides[0], sg.from_geopandas(spark, FLOODS.to_crs(4326)), "union")
    assert_same_shapes(
        sg.to_geopandas(ours), PARCELS.overlay(FLOODS, "union"), ["id_1", "id_2"], 0.1
    )


def test_dissolve_follows_geopandas(sides):
    ours = sg.to_geopandas(sg.dissolve(sides[0], "kind", {"people": "sum"}))
    assert_same_shapes(ours, PARCELS.dissolve("kind", {"people": "sum"}).reset_index(), ["kind"])
    assert [sg.dissolve(sides[0].limit(rows)).count() for rows in (0, 2)] == [0, 1]


def test_overlap_is_in_square_metres_of_ground(spark, route):
    left = frame(
        spark, [shapely.box(0, 0, 2, 60), shapely.Point(1, 40), shapely.box(9, 9, 10, 10)], "l"
    )
    right = frame(spark, [shapely.box(0, 30, 4, 60)], "r")
    rows = sg.join(left, right, how="left", overlap=True, **route).orderBy("l").collect()
    part, whole = (
        Geod(ellps="WGS84").geometry_area_perimeter(shapely.box(0, south, 2, 60).segmentize(0.01))[
            0
        ]
        for south in (30, 0)
    )
    assert rows[0][-3:] == pytest.approx((part, part / whole, 0.5))
    assert (rows[1][-3:], rows[2][-3:]) == ((0, None, 0), (None, None, None))


@pytest.mark.parametrize(("weight", "strategy"), [("area", "broadcast"), ("length", "partitioned")])
def test_weights_share_out_each_feature(spark, sides, weight, strategy):
    features = PARCELS if weight == "area" else PARCELS.set_geometry(PARCELS.boundary)
    pieces = features.assign(whole=getattr(features, weight)).overlay(FLOODS)
    shares = pieces.people * getattr(pieces, weight) / pieces.whole
    totals = sg.aggregate(
        sg.from_geopandas(spark, features),
        sides[1],
        {"people": "sum"},
        weight=weight,
        strategy=strategy,
    )
    assert dict(totals.select("id", "people_sum").collect()) == pytest.approx(
        shares.groupby(pieces.id_2).sum().to_dict()
    )


@pytest.mark.parametrize("weight", ["area", "length"])
def test_no_weight_counts_a_feature_twice(spark, weight):
    features = frame(spark, ["LINESTRING (0 1, 4 1)", shapely.box(0, 0, 4, 2).wkt, "POINT (3 1)"])
    zones = frame(spark, [shapely.box(0, 0, 1, 2), shapely.box(1, 0, 4, 2)], "r")
    totals = sg.aggregate(features.selectExpr("*", "4 n"), zones, {"n": "sum"}, weight=weight)
    assert dict(totals.select("r", "n_sum").collect()) == pytest.approx({0: 2, 1: 10})
