"""Moving, adding and dropping a geometry's vertices and ordinates."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
import shapely.ops

from sparkgeo.arrays import Floats, Integers, Objects
from sparkgeo.errors import InputError
from sparkgeo.functions.table import from_shapely, function
from sparkgeo.functions.values import (
    Geometries,
    shared_srids,
    turns_of,
)
from sparkgeo.geometry.layer import Points
from sparkgeo.geometry.ordinates import keeping_m, ordinates_of, with_ordinates

_ZERO, _ONE = np.zeros(1), np.ones(1)
_LAST = np.array([-1])
MOST_VERTICES = 1 << 26

for _row in (
    ("ST_Force2D", "geometry", "Without heights and measures.", shapely.force_2d, "ST_Force_2D"),
    ("ST_Reverse", "geometry", "With its vertices in the opposite order.", shapely.reverse),
):  # fmt: skip
    from_shapely(*_row, on_sphere="vertices")

for _row in (
    ("ST_Normalize", "geometry", "With its parts and vertices in a standard order.", shapely.normalize),
    ("ST_ForcePolygonCCW", "geometry", "With shells anticlockwise, and holes clockwise.", shapely.orient_polygons),
    ("ST_ForcePolygonCW", "geometry", "With shells clockwise, and holes anticlockwise.", partial(shapely.orient_polygons, exterior_cw=True), "ST_ForceRHR"),
):  # fmt: skip
    from_shapely(*_row)


def _forced(geometry: Geometries, z: Floats | None, m: Floats | None) -> Geometries:
    xyzm, rows = ordinates_of(shapes := geometry.shapes)
    for axis, filler in ((2, z), (3, m)):
        if filler is not None:
            xyzm[:, axis] = np.where(np.isnan(xyzm[:, axis]), filler[rows], xyzm[:, axis])
    dimensions = (np.full(len(shapes), each is not None) for each in (z, m))
    return geometry.like(with_ordinates(shapes, xyzm, *dimensions))


@function("geometry", "ST_Force3DZ", on_sphere="vertices")
def ST_Force3D(geometry: Geometries, z: Floats = _ZERO) -> Geometries:
    """With heights, which are `z` where it has none, and without measures."""
    return _forced(geometry, z, None)


@function("geometry", on_sphere="vertices")
def ST_Force3DM(geometry: Geometries, m: Floats = _ZERO) -> Geometries:
    """With measures, which are `m` where it has none, and without heights."""
    return _forced(geometry, None, m)


@function("geometry", "ST_Force3DZM", on_sphere="vertices")
def ST_Force4D(geometry: Geometries, z: Floats = _ZERO, m: Floats = _ZERO) -> Geometries:
    """With heights and measures."""
    return _forced(geometry, z, m)


def _moved(geometry: Geometries, move: Callable[..., Any], *amounts: Any) -> Geometries:
    """`move` takes x, y, z and each row's amounts, and returns new x, y and z."""
    if points := geometry.distinct.flat_points:
        return geometry.like(Points(*move(*points.take(geometry.picks), 0, *amounts)[:2]))
    xyzm, rows = ordinates_of(shapes := geometry.shapes)
    x, y, z = xyzm.T[:3]
    xyzm[:, :3] = np.column_stack(move(x, y, np.nan_to_num(z), *(each[rows] for each in amounts)))
    return geometry.like(with_ordinates(shapes, xyzm))


def _turned(a: Floats, b: Floats, angle: Floats) -> tuple[Floats, Floats]:
    return a * np.cos(angle) - b * np.sin(angle), a * np.sin(angle) + b * np.cos(angle)


@function("geometry")
def ST_FlipCoordinates(geometry: Geometries) -> Geometries:
    """With x and y swapped."""
    return _moved(geometry, lambda x, y, z: (y, x, z))


@function("geometry")
def ST_ShiftLongitude(geometry: Geometries) -> Geometries:
    """With longitudes from -180 to 0 moved to 180 to 360, and the other way round."""
    return _moved(geometry, lambda x, y, z: (x + 360 * (x < 0) - 360 * (x > 180), y, z))


@function("geometry")
def ST_Translate(geometry: Geometries, dx: Floats, dy: Floats, dz: Floats = _ZERO) -> Geometries:
    """Moved by so much."""
    return _moved(geometry, lambda x, y, z, a, b, c: (x + a, y + b, z + c), dx, dy, dz)


@function("geometry")
def ST_Scale(geometry: Geometries, x: Floats, y: Floats, z: Floats = _ONE) -> Geometries:
    """With each ordinate multiplied."""
    return _moved(geometry, lambda x, y, z, a, b, c: (x * a, y * b, z * c), x, y, z)


@function("geometry", "ST_RotateZ")
def ST_Rotate(
    geometry: Geometries, radians: Floats, x: pa.Array | None = None, y: Floats | None = None
) -> Geometries:
    """Turned anticlockwise about the origin, about a point, or about an x and a y."""
    centre = [np.zeros(len(radians))] * 2
    if x is not None:
        centre = Geometries.read(x).sides[:2] if y is None else [x.cast(pa.float64()).to_numpy(), y]

    def move(x: Floats, y: Floats, z: Floats, angle: Floats, x0: Floats, y0: Floats) -> Any:
        x, y = _turned(x - x0, y - y0, angle)
        return x + x0, y + y0, z

    return _moved(geometry, move, radians, *centre)


@function("geometry")
def ST_RotateX(geometry: Geometries, radians: Floats) -> Geometries:
    """Turned about the x axis."""
    return _moved(geometry, lambda x, y, z, angle: (x, *_turned(y, z, angle)), radians)


@function("geometry")
def ST_RotateY(geometry: Geometries, radians: Floats) -> Geometries:
    """Turned about the y axis."""

    def move(x: Floats, y: Floats, z: Floats, angle: Floats) -> Any:
        z, x = _turned(z, x, angle)
        return x, y, z

    return _moved(geometry, move, radians)


@function("geometry")
def ST_Affine(
    geometry: Geometries, a: Floats, b: Floats, c: Floats, d: Floats, e: Floats, f: Floats,
    g: Floats | None = None, h: Floats | None = None, i: Floats | None = None,
    dx: Floats | None = None, dy: Floats | None = None, dz: Floats | None = None,
) -> Geometries:  # fmt: skip
    """A matrix row by row, and then the offsets: six numbers in the plane, or twelve in space."""
    terms = [each for each in (a, b, c, d, e, f, g, h, i, dx, dy, dz) if each is not None]
    if (size := {6: 2, 12: 3}.get(len(terms))) is None:
        raise InputError(f"ST_Affine takes six numbers or twelve, not {len(terms)}.")

    def move(*given: Floats) -> Any:
        xyz, matrix, offsets = given[:3], given[3:-size], given[-size:]
        rows = (sum(matrix[r * size + n] * xyz[n] for n in range(size)) for r in range(size))
        return *(row + offset for row, offset in zip(rows, offsets, strict=True)), *xyz[size:]

    return _moved(geometry, move, *terms)


@function("geometry")
def ST_SnapToGrid(geometry: Geometries, size: Floats, y_size: Floats | None = None) -> Geometries:
    """With each vertex rounded to a grid and repeats dropped, which may leave it invalid."""

    def move(x: Floats, y: Floats, z: Floats, *sizes: Floats) -> Any:
        pairs = zip((x, y), sizes, strict=True)
        return *(np.where(s > 0, np.round(v / np.where(s > 0, s, 1)) * s, v) for v, s in pairs), z

    snapped = _moved(geometry, move, size, size if y_size is None else y_size)
    return ST_RemoveRepeatedPoints(snapped, np.zeros(len(size)))


@function("geometry", "ST_PrecisionReduce")
def ST_ReducePrecision(geometry: Geometries, grid_size: Floats) -> Geometries:
    """Rounded to a grid, and still valid. As in PostGIS, `0.001` keeps three decimals."""
    if ((grid_size >= 1) & (grid_size % 1 == 0) & (turns_of(geometry.srids) > 0)).any():
        raise InputError(
            "ST_ReducePrecision takes the size of a grid, and not a count of digits as in Sedona. "
            "For six decimals write 1e-6, and for whole degrees use ST_SnapToGrid."
        )
    rounded = shapely.set_precision(geometry.unbroken.repaired, grid_size)
    return geometry.like(shapely.set_precision(rounded, 0))


@function("geometry")
def ST_RemoveRepeatedPoints(geometry: Geometries, tolerance: Floats = _ZERO) -> Geometries:
    """Without the vertices that lie within a tolerance of the one before, unless a ring needs them."""
    return geometry.like(_without_repeats(geometry.shapes, tolerance))


def _without_repeats(shapes: Objects, tolerance: Floats) -> Objects:
    try:
        return shapely.remove_repeated_points(shapes, tolerance)
    except shapely.errors.GEOSException:
        halves = (np.array_split(each, 2) for each in (shapes, tolerance))
        return np.concatenate(list(map(_without_repeats, *halves))) if len(shapes) > 1 else shapes


@function("geometry")
def ST_Segmentize(geometry: Geometries, max_length: Floats) -> Geometries:
    """With vertices added until no edge is longer than this."""
    # GEOS would drop a part of a polygon that crosses itself.
    whole = geometry.unbroken
    shapes = whole.shapes
    is_broken = (shapely.get_dimensions(shapes) == 2) & ~shapely.is_valid(shapes)
    if is_broken.any():
        shapes = np.where(is_broken, whole.repaired, shapes)
    if not (max_length > 0).all() or (shapely.length(shapes) / max_length).sum() > MOST_VERTICES:
        raise InputError(
            f"ST_Segmentize needs a length over 0 that makes under {MOST_VERTICES:,} vertices in a batch."
        )
    return geometry.like(keeping_m(shapely.segmentize, shapes, max_length))


@function("geometry")
def ST_Snap(geometry: Geometries, to: Geometries, tolerance: Floats) -> Geometries:
    """With its vertices and edges moved to the other's vertices within a tolerance."""
    srids = shared_srids(geometry.srids, to.srids)
    return Geometries.of(shapely.snap(geometry.shapes, to.shapes, tolerance), srids)


def _spliced(line: Geometries, at: Integers, dropped: int, point: Geometries | None) -> Geometries:
    """Drop so many vertices at a place counted from 0, or back from -1, and put a point there."""
    shapes, counts = line.shapes, shapely.get_num_points(line.shapes)
    at = np.where(at < 0, at + counts + 1 - dropped, at)
    fits = (
        (counts > 0) & (at >= 0) & (at + dropped <= counts) & (counts + bool(point) - dropped > 1)
    )
    if not fits.all():
        raise InputError("a vertex is counted from 0 along a line, which must keep two of them.")
    xyzm, rows = ordinates_of(shapes)
    places = np.cumsum(counts) - counts + at
    if point:
        shared_srids(line.srids, point.srids)
        if (
            len(added := ordinates_of(point.shapes)[0]) != len(at)
            or shapely.get_type_id(point.shapes).any()
        ):
            raise InputError("only a point can become a vertex of a line.")
        xyzm, rows = (
            np.insert(xyzm, places, np.nan_to_num(added), 0),
            np.insert(rows, places, rows[places - at]),
        )
        places = places + np.arange(len(at)) + 1
    if dropped:
        xyzm, rows = np.delete(xyzm, places, 0), np.delete(rows, places)
    lines = shapely.linestrings(xyzm[:, :2], indices=rows)
    return line.like(with_ordinates(lines, xyzm, shapely.has_z(shapes), shapely.has_m(shapes)))


@function("geometry", on_sphere="vertices")
def ST_AddPoint(line: Geometries, point: Geometries, position: Integers = _LAST) -> Geometries:
    """With a vertex added before a position counted from 0, or at the end."""
    return _spliced(line, position, 0, point)


@function("geometry", on_sphere="vertices")
def ST_SetPoint(line: Geometries, position: Integers, point: Geometries) -> Geometries:
    """With the vertex at a position replaced."""
    return _spliced(line, position, 1, point)


@function("geometry", on_sphere="vertices")
def ST_RemovePoint(line: Geometries, position: Integers = _LAST) -> Geometries:
    """Without the vertex at a position, or without the last."""
    return _spliced(line, position, 1, None)
