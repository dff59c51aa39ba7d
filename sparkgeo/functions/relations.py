"""Predicates and measures. Invalid geometries are repaired for the test, as in a join."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from sparkgeo.arrays import Flags, Floats, Integers, Objects
from sparkgeo.errors import InputError
from sparkgeo.functions.table import function, numbers
from sparkgeo.functions.values import Geometries, by_systems, by_value, shared_srids, turn_of
from sparkgeo.geometry.crs import LON_LAT, WGS84, crs_of_srid, full_turn, is_geographic, same_crs
from sparkgeo.geometry.datums import require_known_shift, require_surface
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.measures import measured
from sparkgeo.geometry.metric import Metric
from sparkgeo.geometry.parts import simple_shapes, sums_by
from sparkgeo.geometry.reprojection import meeting_crs, move_layer, move_points, move_shapes
from sparkgeo.kernels.areas import measure_areas
from sparkgeo.kernels.shapes import AREA, COLLECTION, LINES, NOTHING, POINT, Shapes, vertex_counts
from sparkgeo.matching.index import Index
from sparkgeo.matching.predicates import PUBLIC_PREDICATES
from sparkgeo.matching.refine import GeosShapes, refine

# Over 1,000 km, which no one means by ST_DWithin; 50 or 400 are metres taken for degrees.
_MOST_DEGREES = 10
_PLANAR = np.zeros(1, bool)
_MEAN_RADIUS_M = np.array([6_371_008.0])


def _differ(ours: int, theirs: int) -> bool:
    if not (ours and theirs and ours != theirs):
        return False
    a, b = crs_of_srid(ours) or "", crs_of_srid(theirs) or ""
    if same_crs(a, b):
        return False
    require_surface(a)
    require_surface(b)
    require_known_shift(a, b)
    return True


def _holds(predicate: str, a: Geometries, b: Geometries) -> Flags:
    """As in a join, an empty geometry matches nothing, and two CRSs meet in one plane."""

    def test(ours: Layer, a_rows: Integers, theirs: Layer, b_rows: Integers) -> Flags:
        holds: Flags = (ours.shapes.kind[a_rows] != NOTHING) & (
            theirs.shapes.kind[b_rows] != NOTHING
        )
        first, second = (GeosShapes(Index(layer, None)) for layer in (ours, theirs))
        holds[holds] = refine(predicate, first, a_rows[holds], second, b_rows[holds])
        return holds

    def in_systems(rows: Integers, ours: int, theirs: int) -> Flags:
        if not _differ(ours, theirs):
            first, second = (g.distinct.for_matching(turn_of(ours or theirs)) for g in (a, b))
            return test(first, a.picks[rows], second, b.picks[rows])
        a_crs, b_crs = crs_of_srid(ours), crs_of_srid(theirs)
        x, y = a.take(rows), b.take(rows)

        def in_plane(own: Integers, points: int) -> Flags:
            plane = b_crs if points & 1 else meeting_crs(a_crs, b_crs, points == 2)
            return test(*_moved(x.take(own), a_crs, plane), *_moved(y.take(own), b_crs, plane))

        return np.asarray(by_value(_is_point(x) + 2 * _is_point(y), in_plane))

    return np.asarray(by_systems(a.srids, b.srids, in_systems))


def _is_point(geometry: Geometries) -> Flags:
    found: Flags = geometry.distinct.valid.shapes.kind[geometry.picks] == POINT
    return found


def _moved(geometry: Geometries, crs: str | None, plane: str | None) -> tuple[Layer, Integers]:
    """Return the distinct geometries of these rows in another plane, and the place of each row."""
    used, places = np.unique(geometry.picks, return_inverse=True)
    layer = geometry.distinct.for_matching(full_turn(crs)).take(used)
    return move_layer(layer, crs, plane), places


def _declare_predicate(predicate: str) -> None:
    def holds(a: Geometries, b: Geometries) -> Flags:
        return _holds(predicate, a, b)

    holds.__name__ = "ST_" + predicate.title().replace("_", "")
    holds.__doc__ = f"The predicate `{predicate}`."
    function("boolean", predicate=predicate, on_sphere="arcs")(holds)


for _predicate in PUBLIC_PREDICATES:
    if _predicate != "dwithin":
        _declare_predicate(_predicate)


@function("boolean", on_sphere="arcs")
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

    def measure(rows: Integers, first: int, second: int) -> Floats:
        numbers = (first, second) if _differ(first, second) else (first or second,) * 2
        sides = []
        for each, number in zip((a, b), numbers, strict=True):
            crs = (crs_of_srid(number) or LON_LAT) if metric.on_ground else None
            if metric.on_ground and not number:
                each.take(rows).require_degrees()
            turn = full_turn(crs) or turn_of(number)
            copies = [metric.place(each.distinct.for_matching(turn), crs)[0]]
            if not metric.on_ground and (past := each.distinct.beyond_the_edge(turn)):
                copies.append(past)
            sides.append([metric.solids(Layer.of(copy)) for copy in copies])
        return metric.nearest_places(
            sides[0], a.picks[rows], sides[1], b.picks[rows], limits[rows]
        )[:, 0]

    if not metric.on_ground:
        shared_srids(a.srids, b.srids)
    return np.asarray(by_systems(a.srids, b.srids, measure))


def _within_metres(a: Geometries, b: Geometries, metres: Floats, _: Flags) -> Flags:
    return _distances("m", a, b, metres) <= metres


@function(
    "boolean",
    predicate="dwithin",
    keywords={"useSpheroid": "in_metres", "use_sphere": "in_metres"},
    on_sphere="arcs",
    in_metres=_within_metres,
)
def ST_DWithin(a: Geometries, b: Geometries, distance: Floats, in_metres: Flags = _PLANAR) -> Flags:
    """Whether they are within a planar distance, or with `true`, so many metres on the ground."""
    if not (distance >= 0).all():
        raise InputError("ST_DWithin was given a negative or NaN distance.")
    srids = np.where(a.srids != 0, a.srids, b.srids)
    for number in np.unique(srids[~in_metres & (distance > _MOST_DEGREES)]).tolist():
        require_plausible(distance[~in_metres & (srids == number)].max(), crs_of_srid(number))

    def within(rows: Integers, on_ground: bool) -> Flags:
        unit = "m" if on_ground else "crs"
        return _distances(unit, a.take(rows), b.take(rows), distance[rows]) <= distance[rows]

    return by_value(in_metres.astype(np.int64), within)


@function("boolean", predicate="nearest", on_sphere="arcs")
def ST_KNN(query: Geometries, other: Geometries, k: Integers, in_metres: Flags = _PLANAR) -> Flags:
    """In a join of `sg.sql`: whether `other` is among the k nearest to `query`."""
    raise InputError("ST_KNN is a join condition, and only sg.sql can plan it. Or use sg.nearest.")


@function("double", on_sphere="arcs")
def ST_DistanceSpheroid(a: Geometries, b: Geometries) -> pa.Array:
    """The least distance in metres on WGS84, as joins measure it."""
    return numbers(_distances("m", a, b, np.full(len(a), np.inf)))


@function("double", on_sphere="arcs")
def ST_AreaSpheroid(geometry: Geometries) -> Floats:
    """Square metres on WGS84 of the shape that joins see, whose edges are straight in its CRS."""

    def areas(rows: Integers, crs: str) -> Floats:
        return measured(geometry.take(rows).on_map(crs).to_shapely(np.arange(len(rows))), crs, 2)

    return np.asarray(geometry.on_earth(areas))


@function("double", on_sphere="arcs", in_metres=ST_DistanceSpheroid)
def ST_Distance(a: Geometries, b: Geometries) -> pa.Array:
    """The least planar distance, in coordinate units; null if either is empty."""
    return numbers(_distances("crs", a, b, np.full(len(a), np.inf)))


@function("double", "ST_Area2D", on_sphere="arcs", in_metres=ST_AreaSpheroid)
def ST_Area(geometry: Geometries) -> Floats:
    """The planar area."""
    whole = geometry.unbroken
    if whole.distinct.has_shapes:
        return shapely.area(whole.shapes)
    flat = Layer.of(whole.distinct.decoded).shapes
    areas, mixed = np.zeros(len(flat.kind)), np.isin(flat.kind, (NOTHING, COLLECTION))
    measure_areas(flat, areas)
    if mixed[whole.picks].any():
        areas[mixed] = shapely.area(whole.distinct.shapes[mixed])
    return areas[whole.picks]


def _along_edges(flat: Shapes, measure: Callable[..., Floats]) -> Floats:
    """Sum `measure(x0, y0, x1, y1)` over each row's edges."""
    lengths = np.append(measure(*flat.xy[:-1].T, *flat.xy[1:].T), 0)[: len(flat.xy)]
    lengths[flat.first_vertex[1:] - 1] = 0
    rows = len(flat.kind)
    return sums_by(np.repeat(np.arange(rows), vertex_counts(flat)), lengths, rows)


def _straight(x0: Floats, y0: Floats, x1: Floats, y1: Floats) -> Floats:
    return np.hypot(x1 - x0, y1 - y0)


def _geodesic(x0: Floats, y0: Floats, x1: Floats, y1: Floats) -> Floats:
    return WGS84.inv(x0, y0, x1, y1)[2]


def _length_of(
    geometry: Geometries, kind: int, measure: Callable[..., Floats] = _straight
) -> Floats:
    flat = Layer.of(geometry.distinct.decoded).shapes
    lengths = _along_edges(flat, measure)
    lengths *= flat.kind == kind
    if (mixed := flat.kind == COLLECTION).any():
        parts, owners = simple_shapes(geometry.distinct.shapes[mixed])
        lengths[mixed] = sums_by(
            owners, _length_of(Geometries.of(parts, 0), kind, measure), mixed.sum()
        )
    return lengths[geometry.picks]


@function(
    "double",
    "ST_Length2D",
    on_sphere="vertices",
    in_metres=lambda geometry: _length_of(geometry, LINES, _geodesic),
)
def ST_Length(geometry: Geometries) -> Floats:
    """The planar length of lines. A polygon's is 0."""
    return _length_of(geometry.unbroken, LINES)


def _perimeter_on_sphere(geometry: Geometries) -> Floats:
    """A cut along a meridian, as at 180, is drawn from both its sides and is no border."""
    parts, owners = simple_shapes(geometry.shapes, split_all=True)
    rings, polygons = shapely.get_rings(parts, return_index=True)
    xy, paths = shapely.get_coordinates(rings, return_index=True)
    edges = np.flatnonzero(np.diff(paths) == 0)
    rows, (x0, y0), (x1, y1) = owners[polygons[paths[edges]]], xy[edges].T, xy[edges + 1].T
    is_upright = x0 == x1
    ends = np.tile([rows, np.round(x0, 9) % 360], 2)[:, np.tile(is_upright, 2)]
    ends = np.vstack([np.append(y0[is_upright], y1[is_upright]), ends[::-1]])
    # In order along a meridian, every other stretch between ends is drawn an odd number of times.
    y, x, of_row = ends[:, np.lexsort(ends)]
    upright = sums_by(
        of_row[::2].astype(int), _geodesic(x[::2], y[::2], x[::2], y[1::2]), len(geometry)
    )
    return upright + sums_by(rows, _geodesic(x0, y0, x1, y1) * ~is_upright, len(geometry))


@function("double", "ST_Perimeter2D", on_sphere="vertices", in_metres=_perimeter_on_sphere)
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


@function("double", on_sphere="vertices")
def ST_LengthSpheroid(geometry: Geometries) -> Floats:
    """Metres of lines or borders on WGS84, with geodesics between the vertices."""
    shapes = Geometries.of(_in_lon_lat(geometry), 0).distinct.decoded
    return _along_edges(Layer.of(shapes).shapes, _geodesic)


@function("double", on_sphere="arcs")
def ST_DistanceSphere(a: Geometries, b: Geometries, radius: Floats = _MEAN_RADIUS_M) -> pa.Array:
    """Metres between two points on a sphere, of radius 6,371,008 m by default."""
    if any((each.distinct.valid.shapes.kind[each.picks] > POINT).any() for each in (a, b)):
        raise InputError("ST_DistanceSphere takes two points. For shapes, use ST_DistanceSpheroid.")

    def in_lon_lat(each: Geometries) -> Floats:
        def moved(rows: Integers, crs: str) -> Geometries:
            return Geometries.of(move_points(Points(*each.take(rows).sides[:2]), crs, LON_LAT), 0)

        return np.radians(each.on_earth(moved).sides[:2])

    (x0, y0), (x1, y1) = in_lon_lat(a), in_lon_lat(b)
    half = np.sin((y1 - y0) / 2) ** 2 + np.cos(y0) * np.cos(y1) * np.sin((x1 - x0) / 2) ** 2
    return numbers(2 * radius * np.arcsin(np.sqrt(half.clip(0, 1))))


@function("string", by_count={3: "sparkgeo_related"}, on_sphere="arcs")
def ST_Relate(a: Geometries, b: Geometries, pattern: pa.Array | None = None) -> pa.Array:
    """The DE-9IM matrix, or with a `pattern`, whether the matrix fits it."""
    if pattern is not None:
        raise InputError("in spark.sql, write ST_RelateMatch(ST_Relate(a, b), pattern).")
    return pa.array(shapely.relate(*a.beside(b)), pa.string())


@function("boolean", on_sphere="arcs")
def sparkgeo_related(a: Geometries, b: Geometries, pattern: pa.Array) -> Flags:
    return ST_RelateMatch(ST_Relate(a, b), pattern)


@function("boolean")
def ST_RelateMatch(matrix: pa.Array, pattern: pa.Array) -> Flags:
    """Whether a DE-9IM matrix fits a pattern."""
    texts = [pc.utf8_upper(each.cast(pa.string())) for each in (matrix, pattern)]
    if not all(pc.all(pc.match_substring_regex(t, "^[TF012*]{9}$")).as_py() for t in texts):
        raise InputError("a DE-9IM pattern is nine of T, F, 0, 1, 2 and *, as in 'T*F**F***'.")
    found, wanted = (np.array(t.to_pylist(), "S9").view("S1").reshape(-1, 9) for t in texts)
    fits = (wanted == found) | (wanted == b"*") | ((wanted == b"T") & (found != b"F"))
    return np.asarray(fits.all(axis=1))


@function("boolean", on_sphere="vertices")
def ST_OrderingEquals(a: Geometries, b: Geometries) -> Flags:
    """Whether they have the same vertices in the same order."""
    shared_srids(a.srids, b.srids)
    return np.asarray(shapely.equals_identical(a.shapes, b.shapes))
