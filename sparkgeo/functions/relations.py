"""Predicates and measures. Invalid geometries are repaired for the test, as in a join."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import shapely

from sparkgeo.arrays import Flags, Floats, Integers, Objects, frozen
from sparkgeo.errors import InputError
from sparkgeo.functions.table import function, numbers
from sparkgeo.functions.values import Geometries, by_value, crs_of, shared_srids, turn_of, turns_of
from sparkgeo.geometry.crs import LON_LAT, WGS84, full_turn, is_geographic, same_crs
from sparkgeo.geometry.layer import Layer
from sparkgeo.geometry.measures import measured
from sparkgeo.geometry.metric import Metric
from sparkgeo.geometry.parts import simple_shapes, sums_by
from sparkgeo.geometry.reprojection import move_shapes
from sparkgeo.kernels.distance import pair_distances
from sparkgeo.kernels.shapes import AREA, COLLECTION, LINES, NOTHING, Shapes, vertex_counts
from sparkgeo.matching.index import Index
from sparkgeo.matching.predicates import PUBLIC_PREDICATES
from sparkgeo.matching.refine import GeosShapes, refine

# Over 1,000 km, which no one means by ST_DWithin; 50 or 400 are metres taken for degrees.
_MOST_DEGREES = 10
_PLANAR = np.zeros(1, bool)


def _holds(predicate: str, a: Geometries, b: Geometries) -> Flags:
    def test(rows: Integers, turn: float) -> Flags:
        ours, theirs = (GeosShapes(Index(g.distinct.for_matching(turn), None)) for g in (a, b))
        a_rows, b_rows = a.picks[rows], b.picks[rows]
        a_empty = ours.index.layer.shapes.kind[a_rows] == NOTHING
        b_empty = theirs.index.layer.shapes.kind[b_rows] == NOTHING
        holds: Flags = a_empty & b_empty & (predicate == "equals")
        full = ~a_empty & ~b_empty
        holds[full] = refine(predicate, ours, a_rows[full], theirs, b_rows[full])
        return holds

    return np.asarray(by_value(turns_of(shared_srids(a.srids, b.srids)), test))


def _declare_predicate(predicate: str) -> None:
    def holds(a: Geometries, b: Geometries) -> Flags:
        return _holds(predicate, a, b)

    holds.__name__ = "ST_" + predicate.title().replace("_", "")
    holds.__doc__ = f"The predicate `{predicate}`."
    function("boolean", predicate=predicate)(holds)


for _predicate in PUBLIC_PREDICATES:
    if _predicate != "dwithin":
        _declare_predicate(_predicate)


@function("boolean")
def ST_Disjoint(a: Geometries, b: Geometries) -> Flags:
    """Whether they share no point."""
    return ~_holds("intersects", a, b)


def require_plausible(distance: float, crs: str | None) -> None:
    if crs and is_geographic(crs) and distance > _MOST_DEGREES:
        raise InputError(
            f"ST_DWithin is planar, so on lon/lat {distance:g} means {distance:g} degrees. For "
            f"metres, write ST_DWithin(a, b, {distance:g}, true); for so many degrees, "
            f"ST_Distance(a, b) <= {distance:g}."
        )


def _distances(unit: str, a: Geometries, b: Geometries, limits: Floats) -> Floats:
    metric = Metric(unit)

    def measure(rows: Integers, number: int) -> Floats:
        crs = (crs_of(number) or LON_LAT) if metric.on_ground else None
        turn, found = full_turn(crs) or turn_of(number), np.empty(len(rows))
        for each in (a, b) if metric.on_ground and not number else ():
            each.take(rows).require_degrees()
        ours, theirs = (
            metric.solids(Layer.of(metric.place(g.distinct.for_matching(turn), crs)[0]))
            for g in (a, b)
        )
        pair_distances(
            metric.earth, ours, a.picks[rows], theirs, b.picks[rows], frozen(limits[rows]), found
        )
        return found

    return np.asarray(by_value(shared_srids(a.srids, b.srids), measure))


@function("boolean", predicate="dwithin")
def ST_DWithin(a: Geometries, b: Geometries, distance: Floats, in_metres: Flags = _PLANAR) -> Flags:
    """Whether they are within a planar distance, or with `true`, so many metres on the ground."""
    if not (distance >= 0).all():
        raise InputError("ST_DWithin was given a negative or NaN distance.")
    srids = shared_srids(a.srids, b.srids)
    for number in np.unique(srids[~in_metres & (distance > _MOST_DEGREES)]).tolist():
        require_plausible(distance[~in_metres & (srids == number)].max(), crs_of(number))

    def within(rows: Integers, on_ground: bool) -> Flags:
        unit = "m" if on_ground else "crs"
        return _distances(unit, a.take(rows), b.take(rows), distance[rows]) <= distance[rows]

    return by_value(in_metres.astype(np.int64), within)


@function("boolean", predicate="nearest")
def ST_KNN(query: Geometries, other: Geometries, k: Integers, in_metres: Flags = _PLANAR) -> Flags:
    """In a join of `sg.sql`: whether `other` is among the k nearest to `query`."""
    raise InputError("ST_KNN is a join condition, and only sg.sql can plan it. Or use sg.nearest.")


@function("double")
def ST_Distance(a: Geometries, b: Geometries) -> pa.Array:
    """The least planar distance, in coordinate units; null if either is empty."""
    return numbers(_distances("crs", a, b, np.full(len(a), np.inf)))


@function("double")
def ST_DistanceSpheroid(a: Geometries, b: Geometries) -> pa.Array:
    """The least distance in metres on WGS84, as joins measure it."""
    return numbers(_distances("m", a, b, np.full(len(a), np.inf)))


@function("double")
def ST_Area(geometry: Geometries) -> Floats:
    """The planar area."""
    return shapely.area(geometry.unbroken.shapes)


def _along_edges(flat: Shapes, measure: Callable[..., Floats]) -> Floats:
    """Sum `measure(x0, y0, x1, y1)` over each row's edges."""
    lengths = np.append(measure(*flat.xy[:-1].T, *flat.xy[1:].T), 0)[: len(flat.xy)]
    lengths[flat.first_vertex[1:] - 1] = 0
    rows = len(flat.kind)
    return sums_by(np.repeat(np.arange(rows), vertex_counts(flat)), lengths, rows)


def _length_of(geometry: Geometries, kind: int) -> Floats:
    flat = Layer.of(geometry.distinct.decoded).shapes
    lengths = _along_edges(flat, lambda x0, y0, x1, y1: np.hypot(x1 - x0, y1 - y0))
    lengths *= flat.kind == kind
    if (mixed := flat.kind == COLLECTION).any():
        parts, owners = simple_shapes(geometry.distinct.shapes[mixed])
        lengths[mixed] = sums_by(owners, _length_of(Geometries.of(parts, 0), kind), mixed.sum())
    return lengths[geometry.picks]


@function("double")
def ST_Length(geometry: Geometries) -> Floats:
    """The planar length of lines. A polygon's is 0."""
    return _length_of(geometry.unbroken, LINES)


@function("double")
def ST_Perimeter(geometry: Geometries) -> Floats:
    """The planar length of polygons' borders."""
    return _length_of(geometry.unbroken, AREA)


def _in_lon_lat(geometry: Geometries) -> Objects:
    def moved(rows: Integers, crs: str) -> Geometries:
        shapes = geometry.shapes[rows]
        if not same_crs(crs, LON_LAT):
            shapes = move_shapes(shapes, crs, LON_LAT)
        return Geometries.of(shapes, 0)

    return geometry.on_earth(moved).shapes


@function("double")
def ST_AreaSpheroid(geometry: Geometries) -> Floats:
    """Square metres on WGS84 of the shape that joins see, whose edges are straight in its CRS."""

    def areas(rows: Integers, crs: str) -> Floats:
        return measured(geometry.take(rows).on_map(crs).to_shapely(np.arange(len(rows))), crs, 2)

    return np.asarray(geometry.on_earth(areas))


@function("double")
def ST_LengthSpheroid(geometry: Geometries) -> Floats:
    """Metres of lines or borders on WGS84, with geodesics between the vertices."""
    shapes = Geometries.of(_in_lon_lat(geometry), 0).distinct.decoded
    return _along_edges(Layer.of(shapes).shapes, lambda *ends: WGS84.inv(*ends)[2])
