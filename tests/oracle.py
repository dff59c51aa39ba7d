"""Brute-force answers from Shapely, and seeded geometries that make borders meet."""

import functools
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

PREDICATES = [
    "intersects", "within", "contains", "covered_by", "covers",
    "contains_properly", "touches", "crosses", "overlaps", "equals",
]  # fmt: skip
HOWS = ["inner", "left", "right", "full", "semi", "anti"]

ALL_CASES = json.loads((Path(__file__).parent / "cases/joins.json").read_text())
CASES = [case for case in ALL_CASES if case["predicate"] != "dwithin"]
DISTANCE_CASES = [case for case in ALL_CASES if case["predicate"] == "dwithin"]
NEAREST_CASES = json.loads((Path(__file__).parent / "cases/nearest.json").read_text())


def from_wkt(texts):
    with np.errstate(all="ignore"):
        return shapely.from_wkt(np.array(texts, object))


def as_wkb(shapes):
    if isinstance(shapes, pa.Array):
        return shapes
    return pa.array(shapely.to_wkb(np.array(shapes, object)), pa.binary())


def pairs_of(case):
    return ordered(row for row in case["expected"] if None not in row)


def ordered(rows):
    """Sorted lists keep duplicates visible, where sets would hide them."""
    return sorted(map(tuple, rows), key=lambda row: [(v is None, v) for v in row])


def repaired(shapes):
    shapes = np.array(shapes, object)
    broken = ~shapely.is_valid(shapes) & ~shapely.is_missing(shapes)
    shapes[broken] = shapely.make_valid(shapes[broken], method="structure")
    return shapes


def brute_force(left, right, predicate, how="inner"):
    left, right = repaired(left), repaired(right)
    holds = getattr(shapely, predicate)(left[:, None], right[None, :])
    holds &= ~shapely.is_empty(left)[:, None] & ~shapely.is_empty(right)[None, :]
    return rows_of(holds, how)


def rows_of(holds, how="inner"):
    alone = holds.any(axis=1) if how == "semi" else ~holds.any(axis=1)
    rows = [] if how in ("semi", "anti") else np.argwhere(holds).tolist()
    if how in ("left", "full", "semi", "anti"):
        rows += [(i, None) for i in np.flatnonzero(alone).tolist()]
    if how in ("right", "full"):
        rows += [(None, j) for j in np.flatnonzero(~holds.any(axis=0)).tolist()]
    return ordered(rows)


def star(random, centre, radius, vertices):
    angle = np.sort(random.uniform(0, 2 * np.pi, vertices))
    reach = radius * random.uniform(0.3, 1, vertices)
    return shapely.Polygon(
        centre + np.column_stack([np.cos(angle), np.sin(angle)]) * reach[:, None]
    )


def zones(random, count=8):
    """Overlapping polygons with holes and several parts, some on a lattice and some jagged."""
    made = []
    for _ in range(count):
        centre, vertices = random.uniform(20, 36, 2), random.choice([4, 12, 150, 900])
        shell, hole, island = repaired(
            [
                star(random, centre + shift, radius, vertices)
                for shift, radius in ((0, 6), (0.5, 2), (9, 2))
            ]
        )
        shape = shapely.union(shapely.difference(shell, hole), island)
        made.append(shapely.set_precision(shape, 0.25) if random.random() < 0.5 else shape)
    return np.array([*made, shapely.box(16, 16, 32, 32), shapely.box(32, 16, 48, 48), made[0]])


def hard_points(random, polygons, count=150):
    """Points on vertices, on edges and on round lines, and one ulp to either side of each."""
    xy = shapely.get_coordinates(polygons)
    picks = random.integers(0, len(xy) - 1, count)
    exact = np.vstack(
        [
            xy[picks],
            (xy[picks] + xy[picks + 1]) / 2,
            np.column_stack([random.uniform(14, 50, count), xy[picks, 1]]),
            random.integers(56, 200, (count, 2)) / 4,
        ]
    )
    return with_neighbours(random, exact)


def with_neighbours(random, xy):
    nudged = [np.nextafter(xy, xy + random.integers(-1, 2, xy.shape)) for _ in range(2)]
    return shapely.points(np.vstack([xy, *nudged]))


def any_shapes(random, count):
    """Every type on a coarse lattice, with nulls, empties, repeats and invalid rings."""

    def vertices(n):
        start = random.integers(0, 20, 2)
        return start + random.integers(-4, 5, (n, 2)) + (random.random((n, 2)) * jitter)

    def box():
        (x, y), (w, h) = vertices(1)[0], random.integers(1, 9, 2)
        return shapely.box(x, y, x + w, y + h)

    def framed():
        outer = box().buffer(3, join_style="mitre")
        return outer.difference(outer.buffer(-2, join_style="mitre"))

    makers = [
        lambda: shapely.Point(vertices(1)[0]),
        lambda: shapely.MultiPoint(vertices(3)),
        lambda: shapely.LineString(vertices(random.integers(2, 12))),
        lambda: shapely.MultiLineString([vertices(2), vertices(3)]),
        box,
        framed,
        lambda: shapely.Polygon(vertices(random.integers(3, 6))),
        lambda: shapely.MultiPolygon([box(), box()]),
        lambda: shapely.Point(vertices(1)[0]).buffer(random.integers(1, 9), quad_segs=64),
        lambda: shapely.GeometryCollection([shapely.Point(vertices(1)[0]), box()]),
        lambda: made[random.integers(len(made))],
    ]
    made = [None, shapely.Polygon()]
    while len(made) < count:
        jitter = random.integers(2)
        made.append(makers[random.integers(len(makers))]())
    return np.array(made, object)


@functools.cache
def _sedonadb_process():
    """On Arm, SedonaDB and scikit-learn's OpenMP cannot be loaded into one process."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _ask_sedonadb(query, tables):
    import sedonadb

    connection = sedonadb.connect()
    for name, rows in tables.items():
        connection.create_data_frame(rows).to_view(name)
    values = pa.table(connection.sql(query))[0].combine_chunks()
    return getattr(values, "storage", values).to_pylist()


def in_sedonadb(query, **tables):
    """Return the values of the query's first column."""
    return _sedonadb_process().submit(_ask_sedonadb, query, tables).result()
