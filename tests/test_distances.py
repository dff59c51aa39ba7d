"""Distance and nearest-neighbour joins against brute force with Shapely and pyproj."""

import xml.etree.ElementTree as ET
from itertools import pairwise

import numpy as np
import pytest
import shapely
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pyproj import Geod, Transformer

from sparkgeo import InputError
from sparkgeo.matching import near_index, near_search
from tests import oracle
from tests.matches import matches, nearest

CRS, GEOD = "OGC:CRS84", Geod(ellps="WGS84")
PLANS = [{"index": side, "partitions": n} for side in ("right", "left") for n in (None, 1, 7)]

seeds = st.integers(0, 2**32).map(np.random.default_rng)
plans = st.sampled_from(PLANS)


def flat_distances(left, right):
    left, right = oracle.repaired(left), oracle.repaired(right)
    distances = shapely.distance(left[:, None], right)
    return np.where(shapely.intersects(left[:, None], right), 0, distances)


def awkward_places(random, count):
    """Crowds at a pole, on the antimeridian or anywhere, of any spread."""
    centres = np.array(
        [[0, 90], [0, -90], [180, 0], [-180, 66], random.uniform([-180, -80], [180, 80])]
    )
    lon, lat = centres[random.choice(random.integers(0, 5, 2), count)].T
    reach = 10 ** random.uniform(1, 7.3) * random.random(count)
    return np.column_stack(GEOD.fwd(lon, lat, random.uniform(0, 360, count), reach)[:2])


def ground_distances(a, b):
    return GEOD.inv(*np.broadcast_arrays(a[:, :1], a[:, 1:], b[:, 0], b[:, 1]))[2]


def line_distance(a, b, to_lon_lat=lambda x, y: (x, y)):
    """Sample two lines (or points), and zoom in on each pair of their edges."""

    def edges(xy):
        return [(xy[0], xy[0])] if len(xy) == 1 else list(pairwise(xy))

    def zoomed(one, other):
        spans, least = np.array([[0.0, 1], [0, 1]]), np.inf
        for count in (60, *[17] * 22):
            shares = np.linspace(*spans.T, count).T
            places = [
                np.column_stack(to_lon_lat(*(p + (q - p) * share[:, None]).T))
                for (p, q), share in zip((one, other), shares, strict=True)
            ]
            table = ground_distances(*places)
            best = shares[[0, 1], np.unravel_index(table.argmin(), table.shape)]
            spans, least = (best[:, None] + np.diff(spans) * [-0.25, 0.25]).clip(0, 1), table.min()
        return least

    paths = (edges(shapely.get_coordinates(shape)) for shape in (a, b))
    ours, theirs = paths
    return min(zoomed(one, other) for one in ours for other in theirs)


def ranked(distances, k, all_ties=False, limit=np.inf):
    """Return (left, right, distance, rank) rows, as a left join."""
    rows = []
    for i, row in enumerate(distances):
        near = sorted((d, j) for j, d in enumerate(row) if d <= limit)
        kept = [(d, j) for d, j in near if d <= near[:k][-1][0]] if all_ties else near[:k]
        ranks = [
            1 + sum(e < d for e, _ in kept) if all_ties else 1 + n for n, (d, _) in enumerate(kept)
        ]
        rows += [(i, j, d, n) for (d, j), n in zip(kept, ranks, strict=True)] or [
            (i, None, None, None)
        ]
    return oracle.ordered(rows)


def assert_same_neighbours(found, expected, **tolerance):
    assert [(i, j, rank) for i, j, _, rank, *_ in found] == [
        (i, j, rank) for i, j, _, rank in expected
    ]
    assert [row[2] for row in found] == pytest.approx([row[2] for row in expected], **tolerance)


@pytest.mark.parametrize("case", oracle.DISTANCE_CASES, ids=lambda case: case["name"])
def test_hard_distance_cases(case):
    left, right = oracle.from_wkt(case["left"]), oracle.from_wkt(case["right"])
    options = {"crs": [case["crs"]] * 2, "distance": case["distance"], "unit": case["unit"]}
    for plan in PLANS:
        assert matches(left, right, "dwithin", **options, **plan) == oracle.pairs_of(case)


@pytest.mark.parametrize("case", oracle.NEAREST_CASES, ids=lambda case: case["name"])
def test_hard_nearest_cases(case):
    left = oracle.from_wkt(case["left"])
    right = None if case["exclude_self"] else oracle.from_wkt(case["right"])
    rows = nearest(left, right, case["crs"], case["unit"], k=case["k"], all_ties=True)
    assert [(i, j, d and round(d, 3)) for i, j, d, *_ in rows] == oracle.ordered(case["expected"])


@pytest.mark.parametrize("partitions", [None, 3])
def test_jts_distance_cases(conformance, partitions):
    checked = 0
    for file in (conformance / "jts").glob("*Distance.xml"):
        for case in ET.parse(file).iter("case"):
            for op in case.iter("op"):
                a, b = (oracle.from_wkt([case.findtext(op.get(f"arg{i}").lower())]) for i in (1, 2))
                # JTS puts an empty geometry at distance 0; in a join it matches nothing.
                empty = a[0].is_empty or b[0].is_empty
                if op.get("name") == "distance":
                    expected = None if empty else pytest.approx(float(op.text))
                    assert nearest(a, b, k=1)[0][2] == expected
                else:
                    options = {
                        "distance": float(op.get("arg3")),
                        "unit": "crs",
                        "partitions": partitions,
                    }
                    assert bool(matches(a, b, "dwithin", **options)) == (
                        "true" in op.text and not empty
                    )
                checked += 1
    assert checked > 30


@given(seeds, st.sampled_from([0, 1, 2.5, "left", "right"]), plans)
def test_any_shapes_within_a_planar_distance(random, distance, plan):
    left, right = oracle.any_shapes(random, 30), oracle.any_shapes(random, 25)
    limits, radii = distance, [None, None]
    if isinstance(distance, str):
        own = random.choice([0, 1, 4.5, np.nan], len(left if distance == "left" else right))
        limits = own[:, None] if distance == "left" else own
        radii[distance == "right"] = [None if np.isnan(r) else r for r in own]
    rows = matches(left, right, "dwithin", radii=radii, distance=distance, unit="crs", **plan)
    assert rows == oracle.rows_of(flat_distances(left, right) <= limits)


@given(seeds, plans)
def test_points_at_exactly_a_planar_distance(random, plan):
    left, right = (shapely.points(random.integers(0, 40, (200, 2)) / 1e4 - 74) for _ in range(2))
    expected = oracle.rows_of(shapely.dwithin(left[:, None], right, 0.0005), "inner")
    assert matches(left, right, "dwithin", distance=0.0005, unit="crs", **plan) == expected


@given(seeds, st.sampled_from([None, 0, 1]), plans)
def test_points_within_a_ground_distance(random, per_row, plan):
    a, b = np.split(awkward_places(random, 120), 2)
    distances = ground_distances(a, b)
    # The limits are distances that occur, so each is a close call.
    limit, radii = random.choice(np.sort(distances.ravel())[:1500]), [None, None]
    limits = limit
    if per_row is not None:
        radii[per_row] = own = np.sort(distances, axis=1 - per_row).take(5, axis=1 - per_row)
        limit, limits = "own", own if per_row else own[:, None]
    options = {"crs": (CRS, CRS), "radii": radii, "distance": limit, "unit": "m"}
    rows = matches(shapely.points(a), shapely.points(b), "dwithin", **options, **plan)
    expected = set(oracle.rows_of(distances <= limits, "inner"))
    assert len(rows) == len(set(rows))
    # Which way round PROJ is asked changes its last digit.
    assert all(abs((distances - limits)[pair]) < 1e-8 for pair in expected ^ set(rows))


@given(seeds, st.sampled_from([1, 3]), st.booleans(), st.sampled_from([np.inf, 3]))
def test_nearest_shapes_in_the_plane(random, k, all_ties, limit):
    left, right = oracle.any_shapes(random, 30), oracle.any_shapes(random, 40)
    rows = nearest(left, right, k=k, all_ties=all_ties, distance=limit)
    assert_same_neighbours(rows, ranked(flat_distances(left, right), k, all_ties, limit))
    left, right = oracle.repaired(left), oracle.repaired(right)
    for i, j, distance, _, closest in (row for row in rows if row[1] is not None):
        gaps = shapely.distance(shapely.from_wkb(closest), [left[i], right[j]])
        assert gaps == pytest.approx([distance, 0], abs=1e-9)


@given(seeds, st.sampled_from([1, 4]), st.booleans(), st.sampled_from([1, 3, 60]))
def test_nearest_other_rows_of_a_group_among_piles(random, k, all_ties, groups):
    points = shapely.points(random.integers(0, 6, (150, 2)) * random.integers(0, 2, (150, 1)))
    keys = random.integers(0, groups, 150)
    distances = np.where(keys[:, None] == keys, flat_distances(points, points), np.nan)
    np.fill_diagonal(distances, np.nan)
    rows = nearest(points, None, keys=keys, k=k, all_ties=all_ties)
    assert_same_neighbours(rows, ranked(distances, k, all_ties))


@given(seeds)
def test_nearest_points_on_the_ground(random):
    a, b = np.split(awkward_places(random, 160), [40])
    rows = nearest(shapely.points(a), shapely.points(b), CRS, "km", k=3)
    assert_same_neighbours(rows, ranked(ground_distances(a, b) / 1000, 3), abs=1e-7, rel=0)


@settings(max_examples=settings.default.max_examples * 2)
@given(seeds, st.sampled_from([1, 1, 2]))
def test_ground_distance_to_a_line_is_within_a_centimetre_or_a_millionth(random, vertices):
    xy = awkward_places(random, vertices + 3)
    # The oracle is planar, so no edge may jump across the map.
    assume(np.abs(np.diff(xy[:, 0])).max() < 330)
    a, b = (
        shapely.Point(xy[0]) if vertices == 1 else shapely.LineString(xy[:2]),
        shapely.LineString(xy[-3:]),
    )
    expected = 0 if a.intersects(b) else line_distance(a, b)
    [(_, _, distance, _, closest)] = nearest([a], [b], CRS, "m", k=1)
    # The closest point shows that the distance is reached; the oracle, that none is much less.
    tolerance, closest = max(0.01, 1e-6 * expected), shapely.from_wkb(closest)
    assert distance <= expected + tolerance
    assert closest.distance(b) < 1e-9
    assert vertices == 2 or distance == pytest.approx(line_distance(a, closest), abs=tolerance)
    assert distance >= expected - tolerance or vertices == 2
    for limit, rows in ((distance + 2 * tolerance, [(0, 0)]), (distance - 2 * tolerance, [])):
        options = {"crs": (CRS, CRS), "distance": limit, "unit": "m", "partitions": 3}
        assert limit < 0 or matches([a], [b], "dwithin", **options) == rows


@pytest.mark.parametrize(
    ("crs", "line", "point"),
    [
        (3413, [(-90e3, 2e3), (80e3, 900)], (300, 2500)),
        (3857, [(1e6, 8e6), (1.4e6, 8.5e6)], (1.2e6, 8.2e6)),
        (2263, [(9e5, 1e5), (1e6, 3e5)], (9.5e5, 2.001e5)),
    ],
)
def test_edges_are_straight_in_their_own_crs(crs, line, point):
    a, b = shapely.Point(point), shapely.LineString(line)
    expected = line_distance(a, b, Transformer.from_crs(crs, CRS, always_xy=True).transform)
    [(_, _, distance, _, closest)] = nearest([a], [b], f"EPSG:{crs}", "m", k=1)
    assert distance == pytest.approx(expected, abs=0.01, rel=1e-6)
    assert shapely.from_wkb(closest).distance(b) < 0.05


@given(seeds, plans)
def test_whatever_lies_in_a_wide_area_is_at_no_distance(random, plan):
    corners = np.sort(
        random.uniform([-180, -90], [180, 90], (6, 2, 2)).clip([-170, -75], 170), axis=1
    )
    areas = np.append(shapely.box(*corners.reshape(6, 4).T), shapely.box(-180, 60, 180, 90))
    points = shapely.points(random.uniform([-180, -90], [180, 90], (150, 2)))
    rows = matches(points, areas, "dwithin", crs=(CRS, CRS), distance=0, unit="m", **plan)
    assert rows == oracle.brute_force(points, areas, "intersects")


def test_a_shape_may_run_past_the_antimeridian_and_strays_match_nothing():
    points = shapely.points([(-179, 0), (181, 0), (-736, 0), (179, 95)])
    rows = matches(
        points, [shapely.box(178, -1, 182, 1)], "dwithin", crs=(CRS, CRS), distance=1, unit="km"
    )
    assert rows == [(0, 0), (1, 0)]


def test_many_matches_come_in_bounded_chunks(monkeypatch):
    monkeypatch.setattr(near_search, "_PAIRS_PER_CHUNK", 50)
    for right in ([shapely.Point(0, 0)] * 90, [shapely.box(0, 0, 1, 1)] * 90):
        assert (
            len(matches([shapely.Point(0, 1)] * 40, right, "dwithin", distance=1, unit="crs"))
            == 3600
        )


@pytest.mark.parametrize("value", [-1, np.nan])
def test_a_row_s_own_distance_must_be_one(value):
    point = [shapely.Point(0, 0)]
    with pytest.raises(InputError, match="cannot be negative, NaN"):
        matches(point, point, "dwithin", radii=([value], None), distance="own", unit="crs")


def around_the_antimeridian(random, count):
    # None is on 180 itself, which the oracle would put at both edges of the map.
    x = random.choice([-180, 180], count) + random.uniform(-3, 3, count).round(2) + 0.001
    points = shapely.points(x, random.uniform(0, 3, count).round(2))
    return points if random.random() < 0.5 else shapely.buffer(points, 0.304, quad_segs=1)


def distances_as_written_or_on_the_map(left, right):
    def copies(shapes):
        laps = [
            shapely.transform(shapes, lambda xy, n=n: np.add(xy, [360 * n, 0])) for n in (-1, 0, 1)
        ]
        return [shapes, *shapely.intersection(laps, shapely.box(-180, -90, 180, 90))]

    tables = [shapely.distance(a[:, None], b) for a in copies(left) for b in copies(right)]
    return np.fmin.reduce(tables)


@given(seeds, plans)
def test_planar_distance_reaches_a_place_where_it_is_written_and_on_the_map(random, plan):
    left, right = (around_the_antimeridian(random, 25) for _ in range(2))
    table = distances_as_written_or_on_the_map(left, right)
    found = matches(left, right, "dwithin", crs=(CRS, CRS), distance=1.0003, unit="crs", **plan)
    assert found == oracle.ordered(np.argwhere(table <= 1.0003).tolist())
    distances = [row[2] for row in sorted(nearest(left, right, CRS, k=3), key=lambda r: r[::3])]
    assert distances == pytest.approx(np.sort(table)[:, :3].ravel().tolist(), abs=1e-9)


@given(seeds, st.booleans())
def test_many_points_are_searched_in_a_grid_of_their_own(random, on_ground):
    places = awkward_places(random, 200)
    a, b = places[:120], np.vstack([places[120:], places[:10]])
    table = ground_distances(a, b) if on_ground else np.hypot(*(a[:, None] - b).transpose(2, 0, 1))
    limit = float(np.quantile(table, 0.05) * 1.001)
    assume(limit > 0 and not np.isclose(table, limit, 1e-6, 0.01 * on_ground).any())
    options = {"unit": "m", "crs": (CRS, CRS)} if on_ground else {"unit": "crs"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(near_index, "_MOST_DISCS", 0)
        patch.setattr(near_search, "_PAIRS_PER_CHUNK", 20)
        found = matches(
            [*shapely.points(a), None],
            [*shapely.points(b), None],
            "dwithin",
            distance=limit,
            **options,
        )
    assert found == oracle.ordered(np.argwhere(table <= limit).tolist())
