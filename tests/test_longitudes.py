"""Periodic longitude. The oracle is the plane, far from the seam: each scene is then turned."""

import numpy as np
import pyarrow as pa
import pytest
import shapely
from pyproj import Geod
from shapely import LineString, Point, Polygon, box

from sparkgeo import InputError
from sparkgeo.functions.calls import Call, evaluate
from sparkgeo.geometry.layer import Layer
from sparkgeo.geometry.longitudes import lapped, reach_of
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.planner.windows import meeting_any
from tests import oracle
from tests.matches import matches, nearest
from tests.oracle import as_wkb

LON_LAT = ("EPSG:4326", "OGC:CRS84")
PLANS = [{"index": side, "partitions": n} for side in ("right", "left") for n in (None, 4)]
READER = GeometryReader("the column", turn=360)

ZONES = [
    box(-4, -3, 4, 3),
    box(-9, -9, 9, 9).difference(box(-2, -2, 3, 2)).segmentize(3),
    box(5, 0, 8, 4),
    box(-8, -8, -5, -1),
    Polygon([(-12, 10), (-2, 10), (2, 14), (12, 14), (2, 20), (-2, 16)]),
]
SHAPES = [
    *ZONES,
    box(-1, -1, 1, 1),
    box(4, -3, 6, 3),
    LineString([(-3, 1), (-1, 1), (1, 2), (3, 2)]),
    LineString([(-11, 5), (-1, 5), (1, 7), (11, 7)]),
    LineString([(-0.5, 15), (0.5, 15)]),
]
POINTS = list(shapely.points([(x, y) for x in range(-13, 14) for y in range(-10, 21, 2)]))


def turned(shapes, centre, west):
    """Move a scene to `centre`, and write its longitudes as from `west` to `west + 360`."""

    def move(xy):
        return np.column_stack([(xy[:, 0] + centre - west) % 360 + west, xy[:, 1]])

    return list(shapely.transform(shapes, move))


@pytest.mark.parametrize("plan", [PLANS[0], PLANS[3]])
@pytest.mark.parametrize(
    ("centre", "wests"),
    [(180, (0, -180)), (180, (-180, 0)), (0, (0, -180)), (0, (-360, 0)), (-100, (0, -180))],
)
def test_every_way_to_write_longitudes_gives_the_same_pairs(plan, centre, wests):
    for left, predicates in (
        (POINTS, ("within", "touches")),
        (SHAPES, ("intersects", "within", "contains_properly", "touches", "equals", "overlaps")),
    ):
        sides = [turned(side, centre, w) for side, w in zip((left, ZONES), wests, strict=True)]
        for predicate in predicates:
            expected = oracle.brute_force(left, ZONES, predicate)
            assert expected
            assert matches(*sides, predicate, crs=LON_LAT, **plan) == expected, predicate


@pytest.mark.parametrize(
    "mode",
    [
        {"mode": "exact"},
        {"mode": "hybrid", "resolution": 3},
        {"mode": "hybrid", "cell_size": 2},
        {"mode": "approximate", "resolution": 6},
        {"mode": "approximate", "cell_size": 0.1},
    ],
)
@pytest.mark.parametrize("plan", PLANS[1:3])
def test_every_mode_takes_longitudes_to_360(mode, plan):
    points = shapely.transform(POINTS, lambda xy: xy + np.array([0.3, 0.7]))
    rows = matches(turned(points, 180, 0), turned(ZONES, 180, -180), crs=LON_LAT, **mode, **plan)
    assert rows == oracle.brute_force(points, ZONES, "intersects")


@pytest.mark.parametrize(
    "shape",
    [
        box(-170, -80, 170, 80),
        box(-170, -10, 170, 10),
        box(-179, -60, 179, 60),
        box(-179.99, 66, 179.99, 80),
        box(-179, 85, 179, 90),
        box(-180, -1, 180, 1),
        box(-180, 80, 180, 90),
        Polygon([(-180, 0), (180, 0), (0, 80)]),
        Polygon([*((x, -60 + x % 7) for x in range(-180, 181, 5)), (180, -70), (-180, -70)]),
        Polygon([*((x, -60 + x % 7) for x in range(-175, 176, 5)), (175, -70), (-175, -70)]),
        LineString([(-180, 0), (180, 0)]),
        LineString([(140, 35), (-122, 38)]),
        box(-736, 40, -735, 41),
    ],
)
def test_wide_shapes_and_strays_keep_their_planar_meaning(shape):
    assert READER.read(as_wkb([shape])).to_shapely(np.arange(1))[0] == shape


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("step", [5, 90])
@pytest.mark.parametrize("west", [-180, 0])
def test_a_ring_round_a_pole_holds_the_pole(plan, step, west):
    rings = [Polygon([(x + west + 1, y) for x in range(0, 360, step)]) for y in (70, -75)]
    points = shapely.points([(x, y) for y in (80, -80, 60, -72) for x in (-180, 0, 180, 250)])
    rows = matches(points, rings, "within", crs=LON_LAT, **plan)
    assert rows == [(i, i // 4) for i in range(8)]


def test_decimal_longitudes_land_on_the_same_numbers():
    assert matches([Point(260.1, 5)], [box(-99.9, 0, -90, 9)], "touches", crs=LON_LAT) == [(0, 0)]


def test_cells_on_either_side_of_180_still_touch():
    cells = [box(179, 0, 180, 1), box(180, 0, 181, 1)]
    assert matches(cells, cells, "touches", crs=LON_LAT) == [(0, 1), (1, 0)]
    assert matches([Point(180, 0.5)], cells, crs=LON_LAT) == [(0, 0), (0, 1)]
    assert matches(cells, [box(-180, -90, 180, 90)], "within", crs=LON_LAT) == [(0, 0), (1, 0)]


def test_strays_match_nothing():
    points = shapely.points([(-736, 5), (-16, 5), (704, 5), (344, 95)])
    assert matches(points, [box(-20, 0, -10, 90)], crs=LON_LAT) == [(1, 0)]


def test_a_ring_is_invalid_only_if_it_is_so_on_the_map():
    [sound] = turned(ZONES[-1:], 180, -180)
    bow_tie = Polygon([(175, 0), (179, 0), (-179, 4), (-175, 4), (-175, 0), (175, 4)])
    strict = GeometryReader("the column", invalid="error", turn=360)
    assert strict.read(as_wkb([sound])).invalid_rows == 0
    with pytest.raises(InputError, match="Self-intersection"):
        strict.read(as_wkb([bow_tie]))


def test_distances_are_to_the_shape_that_a_map_shows():
    line = LineString([(178, 0), (179, 0), (-179, 0), (-178, 0)])
    rows = nearest([Point(180.5, 1), Point(359, 0)], [line], "EPSG:4326", "m", k=1)
    geod = Geod(ellps="WGS84")
    expected = [geod.inv(0, 0, 0, 1)[2], geod.inv(-1, 0, -178, 0)[2]]
    assert [row[2] for row in rows] == pytest.approx(expected)


def test_stored_boxes_reach_all_of_their_shapes():
    cap = Polygon([(x, 70) for x in range(-170, 180, 20)])
    shapes = [*turned(SHAPES, 180, -180), *turned(SHAPES, 0, 0), *turned(SHAPES, -100, 0), cap]
    seen = Layer.of(READER.read(pa.array(shapely.to_wkb(shapes)))).to_shapely(
        np.arange(len(shapes))
    )
    stored = reach_of(shapely.bounds(shapes), 360)
    for row, shape in enumerate(seen):
        for x, y in shapely.get_coordinates(shape).round(9):
            assert meeting_any(stored[[row]], np.vstack(lapped(np.array([[x, y, x, y]]), 360)))


def test_functions_take_longitude_as_periodic_where_the_crs_is_known():
    def lon_lat(shape):
        return [shapely.to_wkb(shapely.set_srid(shape, 4326), include_srid=True)]

    def value(name, *shapes):
        columns = [pa.array(lon_lat(shape)) for shape in shapes]
        found = evaluate(Call(name.lower(), (None,) * len(shapes)), columns, 1)[0].as_py()
        return shapely.from_wkb(found) if isinstance(found, bytes) else found

    tile, same = box(178, 0, -176, 4), box(178, 0, 184, 4)
    assert value("ST_Within", Point(183, 1), tile)
    assert not value("ST_Intersects", Point(0, 1), tile)
    assert value("ST_IsValid", turned(ZONES[-1:], 180, -180)[0])
    assert value("ST_Length", LineString([(179, 0), (-179, 0), (179.5, 0)])) == 3.5
    assert value("ST_Equals", tile, same)
    assert (value("ST_Area", tile), value("ST_Perimeter", tile)) == (24, 20)
    assert value("ST_Centroid", tile) == Point(181, 2)
    assert value("ST_Distance", Point(260, 0), Point(-97, 4)) == 5
    assert value("ST_Intersection", same, box(-179, 1, -170, 2)).equals(box(181, 1, 184, 2))
    assert value("ST_AreaSpheroid", tile) == pytest.approx(
        value("ST_AreaSpheroid", box(0, 0, 6, 4))
    )
    assert value("ST_AreaSpheroid", box(-180, -90, 180, 90)) == pytest.approx(510_065_621.7e6)
