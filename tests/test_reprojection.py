import numpy as np
import pytest
import shapely
from pyproj import Transformer

from sparkgeo import InputError
from sparkgeo.geometry.crs import crs_text, same_crs
from tests import oracle
from tests.matches import matches

PLANS = [{"index": side, "partitions": n} for side in ("right", "left") for n in (None, 6)]


def project(shapes, source, target):
    return shapely.transform(
        shapes, Transformer.from_crs(source, target, always_xy=True).transform, interleaved=False
    )


def test_crs84_is_epsg_4326_and_nad27_is_not():
    assert same_crs(crs_text(4326), crs_text("OGC:CRS84"))
    assert not same_crs(crs_text(4326), crs_text(4267))
    with pytest.raises(InputError, match="left_crs='EPSG:0' is not a coordinate system"):
        crs_text("EPSG:0", "left_crs")


@pytest.mark.parametrize("plan", PLANS)
def test_points_are_tested_in_the_polygons_plane(plan):
    random = np.random.default_rng(6)
    zones = shapely.transform(oracle.zones(random), lambda xy: xy * 2e4 + [-1e5, 5e6])
    points = shapely.points(random.uniform([10, 47], [21, 54], (1500, 2)))
    expected = oracle.brute_force(project(points, 4326, 32633), zones, "within")
    assert matches(points, zones, "within", crs=("EPSG:4326", "EPSG:32633"), **plan) == expected
    assert len(expected) > 500


def test_a_point_that_a_projection_folds_onto_a_zone_matches_nothing():
    world = shapely.points(np.random.default_rng(7).uniform([-180, -90], [180, 90], (40_000, 2)))
    zone, crs = shapely.box(-3e6, -3e6, 3e6, 3e6), "+proj=tmerc +lon_0=0 +ellps=WGS84 +approx"
    rows = matches(world, [zone], "within", crs=("EPSG:4326", crs))
    near = np.abs(shapely.get_coordinates(world)).max(axis=1) < 30
    assert len(rows) > 1000
    assert all(near[i] for i, _ in rows)


@pytest.mark.parametrize("plan", PLANS)
def test_long_projected_edges_keep_their_course_in_lon_lat(plan):
    road = shapely.LineString([(100_000, 6_600_000), (900_000, 6_600_000)])
    middle = project(shapely.Point(500_000, 6_600_000), 32633, 4326)
    chord = project(road, 32633, 4326).interpolate(0.5, normalized=True)
    left = [road, shapely.Point(500_000, 6_600_000), shapely.Point(500_001, 6_600_000), None]
    right = [middle.buffer(1e-6), chord.buffer(0.01)]
    assert matches(left, right, crs=("EPSG:32633", "EPSG:4326"), **plan) == [(0, 0), (1, 0)]


@pytest.mark.parametrize("plan", PLANS)
def test_stray_shapes_among_points_still_meet_projected_zones(plan):
    points = [shapely.Point(15 + i / 100, 50) for i in range(-20, 20)]
    left = [*points, shapely.LineString([(14, 50), (16, 50)]), shapely.box(20, 50, 21, 51)]
    right = [shapely.box(499_700, 5_538_000, 500_300, 5_539_000)]
    assert matches(left, right, crs=("EPSG:4326", "EPSG:32633"), **plan) == [(20, 0), (40, 0)]


@pytest.mark.parametrize(
    ("crs", "shape"),
    [
        ("EPSG:32660", shapely.box(600_000, 1e6, 1_200_000, 2e6)),
        ("EPSG:3031", shapely.box(-2e6, -1e6, 1.5e6, 2e6)),
        (
            "EPSG:3413",
            shapely.box(-2e6, -2e6, 2e6, 2e6).difference(shapely.box(-5e5, -5e5, 9e5, 5e5)),
        ),
    ],
)
def test_shapes_over_the_antimeridian_or_a_pole_cover_the_same_ground(crs, shape):
    random = np.random.default_rng(8)
    west, south, east, north = shape.buffer(5e5).bounds
    inside = shapely.points(random.uniform([west, south], [east, north], (600, 2)))
    specks = shapely.buffer(project(inside, crs, 4326), 1e-7, quad_segs=1)
    decoys = [shapely.box(0, 10, 1, 15)]
    rows = matches([*specks, *decoys], [shape], "within", crs=("EPSG:4326", crs))
    assert rows == oracle.brute_force(inside, [shape], "within")
    assert 100 < len(rows) < 600
