"""The matcher in every mode and grid, and the router, against brute force, without Spark."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from sparkgeo.kernels import cell_build, cell_tree
from sparkgeo.kernels.shapes import POINT
from sparkgeo.matching import index, matcher
from sparkgeo.matching.index import Index
from sparkgeo.matching.indexing import index_rows
from sparkgeo.matching.matcher import Matcher, MatchRule
from tests import oracle
from tests.matches import Input, matches
from tests.oracle import as_wkb

LON_LAT = ("OGC:CRS84", "EPSG:4326")
MODES = [
    {"mode": "auto"},
    {"mode": "exact"},
    {"mode": "hybrid", "grid": "qr"},
    {"mode": "hybrid", "cell_size": 0.25},
    {"mode": "hybrid", "grid": "h3"},
    {"mode": "hybrid", "resolution": 3},
]
PLANS = [{"index": side, "partitions": n} for side in ("right", "left") for n in (None, 1, 7)]

seeds = st.integers(0, 2**32).map(np.random.default_rng)
plans = st.fixed_dictionaries(
    {
        "index": st.sampled_from(["right", "left"]),
        "partitions": st.sampled_from([None, None, 2, 5, 40]),
    }
)


@pytest.mark.parametrize("case", oracle.CASES, ids=lambda case: case["name"])
def test_hard_cases(case):
    left, right = oracle.from_wkt(case["left"]), oracle.from_wkt(case["right"])
    for options in [mode | plan for mode in MODES for plan in PLANS]:
        rows = matches(left, right, case["predicate"], crs=[case["crs"]] * 2, **options)
        assert rows == oracle.pairs_of(case), options


@given(seeds, st.sampled_from(["intersects", "within", "touches"]), st.sampled_from(MODES), plans)
def test_points_on_and_beside_borders(random, predicate, mode, plan):
    zones = oracle.zones(random)
    points = oracle.hard_points(random, zones)
    expected = oracle.brute_force(points, zones, predicate)
    assert expected
    assert matches(points, zones, predicate, crs=LON_LAT, **mode, **plan) == expected


@given(seeds)
def test_points_on_and_beside_the_index_s_own_cell_lines(random):
    zones = oracle.zones(random, 3)
    side = Input.of("right", zones)
    grids = index_rows(side.rows, side.columns).index.cells.grids
    grids = grids[random.integers(0, len(grids), 400) * (random.random(400) < 0.7)]
    lines = np.floor(random.random((400, 2)) * (grids[:, [cell_tree.COLUMNS, cell_tree.ROWS]] + 1))
    corners = grids[:, :2] + lines / grids[:, [cell_tree.X_SCALE, cell_tree.Y_SCALE]]
    points = oracle.with_neighbours(random, corners)
    expected = oracle.brute_force(points, zones, "within")
    assert expected
    assert matches(points, zones, "within") == expected


@pytest.mark.parametrize("predicate", oracle.PREDICATES)
@given(seeds, st.sampled_from(MODES), plans)
def test_any_shapes_under_any_plan(predicate, random, mode, plan):
    left, right = oracle.any_shapes(random, 30), oracle.any_shapes(random, 25)
    left, right = np.append(left, right[2:6]), np.append(right, left[5:8])
    expected = oracle.brute_force(left, right, predicate)
    assert matches(left, right, predicate, crs=LON_LAT, **mode, **plan) == expected


@given(seeds, st.sampled_from(oracle.PREDICATES), plans)
def test_small_shapes_in_detailed_polygons(random, predicate, plan):
    zones = oracle.zones(random, 4)
    corners = random.integers(60, 180, (150, 2)) / 4
    steps = random.integers(-2, 3, (150, 3, 2)).cumsum(axis=1) / random.choice([4, 33])
    shapes = np.append(
        shapely.linestrings(corners[:, None] + steps), shapely.box(*corners.T, *(corners.T + 0.25))
    )
    assert oracle.brute_force(shapes, zones, "within")
    assert matches(shapes, zones, predicate, **plan) == oracle.brute_force(shapes, zones, predicate)


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e-7, 5e6), (1e40, 0), (1, -30)])
def test_answers_hold_at_any_magnitude(scale, shift):
    random = np.random.default_rng(4)
    zones = oracle.repaired(shapely.transform(oracle.zones(random), lambda xy: xy * scale + shift))
    points = shapely.points(random.uniform(14, 50, (2000, 2)) * scale + shift)
    points = np.append(points, shapely.points(shapely.get_coordinates(zones)[::7]))
    expected = oracle.brute_force(points, zones, "intersects")
    assert expected
    assert matches(points, zones) == matches(points, zones, partitions=4) == expected


@pytest.mark.parametrize("mode", ["auto", "exact"])
def test_deep_overlaps_come_in_bounded_chunks(monkeypatch, mode):
    monkeypatch.setattr(matcher, "PAIRS_PER_CHUNK", 2000)
    discs = Input.of("right", [shapely.Point(0, 0).buffer(1 + i / 100) for i in range(900)])
    index = index_rows(discs.rows, discs.columns).index
    rule = MatchRule("within", discs.columns.reader, None, mode)
    sizes = [
        len(c.pairs.probe)
        for c in Matcher(index, rule).match(as_wkb([shapely.Point(0.1, 0)] * 500))
    ]
    assert sum(sizes) == 900 * 500
    assert max(sizes) < 2500


def test_a_giant_polygon_leaves_few_edges_in_any_cell():
    side = Input.of("right", [shapely.Point(0, 0).buffer(10, quad_segs=50_000)])
    entries = index_rows(side.rows, side.columns).index.cells.entries
    assert (entries[:, cell_tree.LAST] - entries[:, cell_tree.FIRST]).max() <= 34


def test_the_paths_for_indexes_larger_than_the_cache_give_the_same_rows(monkeypatch):
    monkeypatch.setattr(matcher, "_CACHED_LEAVES", 0)
    monkeypatch.setattr(Index, "outgrows_cache", True)
    random = np.random.default_rng(11)
    shapes, zones = (
        shapely.transform(oracle.any_shapes(random, 200), lambda xy: xy + 20),
        oracle.zones(random),
    )
    for predicate in ("intersects", "within"):
        expected = oracle.brute_force(shapes, zones, predicate)
        assert expected
        assert matches(shapes, zones, predicate) == expected


@pytest.mark.parametrize("spread", ["wide", "one latitude", "outliers", "all null"])
def test_points_sorted_into_bands_keep_their_rows(monkeypatch, spread):
    monkeypatch.setattr(matcher, "_POINTS_TO_SORT", 0)
    monkeypatch.setattr(Index, "outgrows_cache", True)
    random = np.random.default_rng(12)
    zones, xy = oracle.zones(random), random.uniform(14, 50, (900, 2))
    if spread == "one latitude":
        xy[:, 1] = 30
    if spread == "outliers":
        xy[:300, 1] = random.choice([-1e140, 1e140], 300)
    points = shapely.points(xy)
    points[:: 1 if spread == "all null" else 9] = None
    expected = oracle.brute_force(points, zones, "intersects")
    assert bool(expected) == (spread != "all null")
    assert matches(points, zones) == expected


@pytest.mark.parametrize("slope", [(1, 1), (1, -1), (2, 1), (2, -1), (1, 2), (1, -2)])
def test_slants_part_no_shapes_that_touch_along_them(slope):
    along, across = np.array(slope), np.array([-slope[1], slope[0]])
    border = np.arange(100)[:, None] * along * 0.1 + 1000.1
    zone = [shapely.Polygon([*border, border[50] + 5 * across])]
    ends = np.concatenate([border, np.nextafter(border, 0), np.nextafter(border, np.inf)])
    lines = shapely.linestrings(
        np.stack(
            [
                ends - across,
                ends - along - across,
                ends - across / 2,
                ends,
                ends - along / 4 - across,
            ],
            axis=1,
        )
    )
    expected = oracle.brute_force(lines, zone, "intersects")
    assert 0 < len(expected) < len(lines)
    assert matches(lines, zone, "intersects") == expected


@pytest.mark.parametrize("predicate", ["intersects", "contains", "touches"])
def test_detailed_areas_streamed_past_few_points_are_repaired_where_it_matters(predicate):
    random = np.random.default_rng(17)
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    rings = random.uniform(-170, 170, (60, 1, 2)) * [1, 0.4] + np.c_[np.cos(angles), np.sin(angles)]
    rings[::3, [20, 120]] = rings[::3, [120, 20]]
    rings[0, :, 0] += 180.2 - rings[0, :, 0].mean()
    near = rings[:12].mean(axis=1, keepdims=True) + random.normal(0, 0.6, (12, 90, 2))
    points = shapely.points(np.vstack([*near, *rings[:12, ::40]]))
    areas = shapely.polygons(rings)
    expected = oracle.brute_force(areas, points, predicate)
    assert len(expected) > 40
    assert matches(areas, points, predicate) == expected
    if predicate == "contains":
        assert matches(areas, points, predicate, crs=["OGC:CRS84"] * 2) == expected


def test_an_index_built_by_several_threads_gives_the_same_rows(monkeypatch):
    monkeypatch.setattr(cell_build, "_EDGES_PER_THREAD", 1)
    random = np.random.default_rng(13)
    zones = np.append(oracle.zones(random), shapely.Point(-9000, 0).buffer(1))
    points, side = oracle.hard_points(random, zones), Input.of("right", zones)
    finder = Matcher(
        index_rows(side.rows, side.columns).index, MatchRule("within", side.columns.reader, None)
    )
    finder.prepare(POINT, threads=5)
    [chunk] = finder.match(as_wkb(points))
    assert len(finder.index.cells.grids) > 20
    assert oracle.ordered(zip(*chunk.pairs, strict=True)) == oracle.brute_force(
        points, zones, "within"
    )


@given(seeds, st.sampled_from(["intersects", "within", "touches"]))
def test_many_small_polygons_need_no_cell_tree(random, predicate):
    lots = [oracle.star(random, random.uniform(0, 40, 2), 2, 7) for _ in range(60)]
    lots = np.array([*lots, None, shapely.box(0, 0, 4, 4) - shapely.box(1, 1, 2, 2), lots[0]])
    points = oracle.hard_points(random, lots[:60])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "_MANY_AREAS", 0)
        patch.setattr(index, "build_cell_tree", None)
        assert matches(points, lots, predicate) == oracle.brute_force(points, lots, predicate)
