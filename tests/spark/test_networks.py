"""Distance along streets. The oracle is SciPy's Dijkstra, with each point made a node."""

import geopandas
import numpy as np
import pytest
import scipy.sparse
import shapely
from pyproj import Geod, Transformer
from scipy.sparse import csgraph

import sparkgeo as sg
from sparkgeo.matching import road_search
from tests import oracle
from tests.spark.support import frame, pairs

RANDOM, GEOD = np.random.default_rng(6), Geod(ellps="WGS84")
CORNERS = (
    np.dstack(np.meshgrid(*[np.arange(7) * 0.004] * 2))
    + RANDOM.normal(0, 5e-4, (7, 7, 2))
    + (25, 60)
)
STREETS = [
    shapely.LineString(line[at : at + 3])
    for line in (*CORNERS, *CORNERS.swapaxes(0, 1))
    for at in (0, 2, 4)
]
# A long bridge over the town, and an island.
STREETS += [
    shapely.LineString([CORNERS[0, 0], CORNERS[6, 5]]),
    shapely.LineString([(25.05, 60), (25.051, 60)]),
]
ONEWAY = [*RANDOM.choice(["yes", "-1", "no", None, None], len(STREETS) - 2), None, None]
SECONDS = RANDOM.uniform(10, 90, len(STREETS))
HOMES = np.vstack(
    [RANDOM.uniform(0, 0.024, (60, 2)) + np.array([25, 60]), CORNERS[2, 2], (25.0505, 60), (26, 60)]
)
SHOPS = RANDOM.uniform(0, 0.024, (9, 2)) + np.array([25, 60])


def by_road(streets, starts, stops, oneway=None, costs=None):
    """Return the cost from each start to each stop."""
    local = Transformer.from_crs(
        4326, "+proj=aeqd +lon_0={} +lat_0={} +ellps=WGS84".format(*starts[0]), always_xy=True
    )
    xy, rows = shapely.get_coordinates(streets, return_index=True)
    first = np.flatnonzero(np.diff(rows) == 0)
    metres, flat = (
        GEOD.inv(*xy[first].T, *xy[first + 1].T)[2],
        np.column_stack(local.transform(*xy.T)),
    )
    edges, points = (
        shapely.linestrings(np.stack([flat[first], flat[first + 1]], 1)),
        shapely.points(*local.transform(*np.vstack([starts, stops]).T)),
    )
    weights = (
        metres
        if costs is None
        else costs[rows[first]] * metres / np.bincount(rows[first], metres)[rows[first]]
    )
    (near, owners), nodes = (
        shapely.STRtree(edges).query_nearest(points, 500, all_matches=False),
        np.unique(xy, axis=0, return_inverse=True)[1].ravel() + len(points),
    )
    shares, arcs = (
        shapely.line_locate_point(edges[owners], points[near], normalized=True).round(7),
        {},
    )
    for edge, vertex in enumerate(first):
        stations = [
            (0, nodes[vertex]),
            (1, nodes[vertex + 1]),
            *zip(shares[owners == edge], near[owners == edge], strict=True),
        ]
        closed = {"yes": -1, "-1": 1}.get(oneway and oneway[rows[vertex]])
        for (s, a), (t, b) in (
            (p, q) for p in stations for q in stations if np.sign(q[0] - p[0]) != closed
        ):
            arcs[a, b] = min(arcs.get((a, b), np.inf), abs(t - s) * weights[edge])
    graph = scipy.sparse.csr_matrix(
        (list(arcs.values()), np.array(list(arcs)).T), shape=(nodes.max() + 1,) * 2
    )
    return csgraph.dijkstra(graph, indices=range(len(starts)))[:, len(starts) : len(points)]


@pytest.fixture(scope="module")
def town(spark):
    rows = list(
        zip(
            shapely.to_wkb(STREETS),
            (way and str(way) for way in ONEWAY),
            SECONDS.tolist(),
            strict=True,
        )
    )
    roads = sg.with_geometry(
        spark.createDataFrame(rows, "geometry binary, way string, s double"), "geometry", crs=4326
    )
    homes, shops = (
        frame(spark, shapely.points(xy), name) for xy, name in ((HOMES, "l"), (SHOPS, "r"))
    )
    return homes, shops, sg.network(roads, oneway="way", cost="s")


def assert_nearest(found, costs, k):
    found = found.where("distance is not null").orderBy("l", "rank").collect()
    best = np.sort(costs, axis=1)[:, :k]
    assert [row.distance for row in found] == pytest.approx(best[np.isfinite(best)], abs=0.05)
    assert [row.distance for row in found] == pytest.approx(
        [costs[row.l, row.r] for row in found], abs=0.05
    )


@pytest.mark.parametrize("most_labels", [10**6, 0], ids=["labels", "searches"])
def test_nearest_and_within_follow_one_way_streets(town, monkeypatch, most_labels):
    monkeypatch.setattr(road_search, "MOST_LABELS", most_labels)
    homes, shops, roads = town
    metres, seconds = (by_road(STREETS, HOMES, SHOPS, ONEWAY, costs) for costs in (None, SECONDS))
    assert np.isinf(metres[-2:]).all()
    assert_nearest(sg.nearest(homes, shops, network=roads, unit="m"), metres, 1)
    assert_nearest(sg.nearest(homes, shops, 3, network=roads), seconds, 3)
    within = {"distance": 80, "unit": "cost", "network": roads}
    assert pairs(sg.join(homes, shops, "dwithin", how="left", **within)) == oracle.rows_of(
        seconds <= 80, "left"
    )
    back = by_road(STREETS, SHOPS, HOMES, ONEWAY, SECONDS).T
    assert pairs(sg.join(shops, homes, "dwithin", **within)) == oracle.rows_of(back <= 80)


def test_a_condition_and_a_self_join_choose_among_the_rows_that_they_allow(town):
    homes, shops, roads = town
    costs = by_road(STREETS, HOMES, SHOPS, ONEWAY, SECONDS)
    costs[np.arange(len(HOMES))[:, None] < 7 * np.arange(len(SHOPS))] = np.inf
    assert_nearest(sg.nearest(homes, shops, 2, network=roads, condition="l.l >= 7 * r.r"), costs, 2)
    costs = by_road(STREETS, HOMES, HOMES, ONEWAY, SECONDS) + np.diag([np.inf] * len(HOMES))
    assert_nearest(sg.nearest(homes, network=roads).withColumnRenamed("l_right", "r"), costs, 1)


def test_the_streets_of_helsinki(spark, data, caplog):
    path = data / "helsinki/roads.parquet"
    streets = geopandas.read_parquet(path).to_crs(4326).explode().geometry.to_numpy()
    box = shapely.total_bounds(streets)
    homes, shops = (
        RANDOM.uniform(box[:2], box[2:], (80, 2)),
        np.vstack([RANDOM.uniform(box[:2], box[2:], (5, 2)), (0, 0)]),
    )
    sides = frame(spark, shapely.points(homes), "l"), frame(spark, shapely.points(shops), "r")
    assert_nearest(
        sg.nearest(*sides, 2, network=sg.network(sg.read(spark, path))),
        by_road(streets, homes, shops),
        2,
    )
    assert "1 points in the right column 'geometry' are over 500 m from any road" in caplog.text


def test_bad_networks_are_named(spark, town):
    homes, shops, roads = town
    lines = frame(spark, STREETS[:1]).selectExpr("*", "'maybe' way", "-1 s")
    for call, message in {
        (lambda: sg.network(homes)): "made of lines",
        (lambda: sg.network(lines, oneway="way")): "holds 'maybe'",
        (lambda: sg.network(lines, cost="s")): "negative",
        (lambda: sg.join(homes, shops, network=roads)): 'goes with "dwithin"',
        (lambda: sg.nearest(homes, shops, unit="cost")): "Pass network=",
        (lambda: sg.nearest(homes, lines, network=roads)): "between points",
    }.items():
        with pytest.raises(sg.InputError, match=message):
            call()
