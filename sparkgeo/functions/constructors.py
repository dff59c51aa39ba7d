"""Geometries of a stated type or dimension, polygons from rings, and geohashes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
import shapely.ops

from sparkgeo.arrays import Floats, Integers, Objects
from sparkgeo.errors import InputError
from sparkgeo.functions.forms import (
    NO_SRID,
    ST_GeometryType,
    ST_GeomFromText,
    ST_MakeLine,
    ST_SetSRID,
    members_of,
)
from sparkgeo.functions.operations import numbers_of_systems
from sparkgeo.functions.table import FUNCTIONS, function
from sparkgeo.functions.values import Geometries, GeometryLists, lists_of, shared_srids
from sparkgeo.geometry.buffers import from_records
from sparkgeo.geometry.crs import LON_LAT
from sparkgeo.geometry.layer import Points
from sparkgeo.geometry.longitudes import wrap_points
from sparkgeo.geometry.ordinates import ordinates_of, with_ordinates
from sparkgeo.geometry.reprojection import move_points

_BASE_32 = np.frombuffer(b"0123456789bcdefghjkmnpqrstuvwxyz", np.uint8)
_LONGEST_GEOHASH = 20


def _points(code: int, srid: Integers, *axes: Floats) -> Geometries:
    records = np.empty(len(srid), f"u1,<u4,({len(axes)},)<f8")
    records["f0"], records["f1"], records["f2"] = 1, code, np.column_stack(axes)
    return Geometries.of(from_records(records), srid)


@function("geometry")
def ST_MakePoint(
    x: Floats, y: Floats, z: Floats | None = None, m: Floats | None = None
) -> Geometries:
    """A point with no CRS, and with a height and a measure if given."""
    if z is None:
        return Geometries.of(Points(x, y), 0)
    srid = np.zeros(len(x), np.int64)
    return ST_PointZ(x, y, z, srid) if m is None else ST_PointZM(x, y, z, m, srid)


@function("geometry")
def ST_PointZ(x: Floats, y: Floats, z: Floats, srid: Integers = NO_SRID) -> Geometries:
    """A point with a height."""
    return _points(1001, srid, x, y, z)


@function("geometry", "ST_MakePointM")
def ST_PointM(x: Floats, y: Floats, m: Floats, srid: Integers = NO_SRID) -> Geometries:
    """A point with a measure."""
    return _points(2001, srid, x, y, m)


@function("geometry")
def ST_PointZM(x: Floats, y: Floats, z: Floats, m: Floats, srid: Integers = NO_SRID) -> Geometries:
    """A point with a height and a measure."""
    return _points(3001, srid, x, y, z, m)


def _declare_typed(kind: str, name: str, *aliases: str) -> None:
    def typed(text: Geometries, srid: Integers = NO_SRID) -> Geometries:
        if others := set(ST_GeometryType(text).unique().to_pylist()) - {f"ST_{kind}"}:
            raise InputError(f"{name} was given a {min(others)[3:]}. Use ST_GeomFromText.")
        return ST_GeomFromText(text, srid)

    typed.__name__, typed.__doc__ = name, f"A {kind} from WKT or WKB. Another type is an error."
    function("geometry", *aliases, on_sphere="vertices")(typed)


_declare_typed("Point", "ST_PointFromText", "ST_PointFromWKB")
_declare_typed(
    "LineString",
    "ST_LineFromText",
    "ST_LineStringFromText",
    "ST_LineFromWKB",
    "ST_LineStringFromWKB",
)
_declare_typed("Polygon", "ST_PolygonFromText")
_declare_typed("MultiPoint", "ST_MPointFromText")
_declare_typed("MultiLineString", "ST_MLineFromText")
_declare_typed("MultiPolygon", "ST_MPolyFromText")
_declare_typed("GeometryCollection", "ST_GeomCollFromText")


@function("geometry", on_sphere="vertices")
def ST_SetCRS(geometry: Geometries, crs: pa.Array) -> Geometries:
    """The same coordinates, said to be in the CRS that this text names."""
    return ST_SetSRID(geometry, numbers_of_systems(crs))


def _as_rings(lines: Objects) -> Objects:
    if not (shapely.is_closed(lines) & (shapely.get_num_points(lines) >= 4)).all():
        raise InputError("a polygon is made of closed lines of four or more vertices.")
    return np.array(
        [shapely.LinearRing(shapely.get_coordinates(line, line.has_z)) for line in lines], object
    )


@function("geometry", on_sphere="vertices")
def ST_MakePolygon(shell: Geometries, holes: GeometryLists | None = None) -> Geometries:
    """A polygon from a closed line, and an array of others for its holes."""
    rings, owners = shell.shapes, np.arange(len(shell))
    if holes is not None:
        members, rows, srids = members_of(holes, None)
        shared_srids(shell.srids, srids)
        rings, owners = np.append(rings, members.shapes), np.append(owners, rows)
    order = np.argsort(owners, kind="stable")
    made = shapely.polygons(_as_rings(rings[order]), indices=owners[order])
    if (has_m := shapely.has_m(shell.shapes)).any():
        made = with_ordinates(made, ordinates_of(rings[order])[0], has_m=has_m)
    return shell.like(made)


@function("geometry", on_sphere="vertices")
def ST_Polygon(shell: Geometries, srid: Integers) -> Geometries:
    """A polygon from a closed line, in a CRS."""
    return ST_SetSRID(ST_MakePolygon(shell), srid)


@function("geometry", on_sphere="vertices")
def ST_LineFromMultiPoint(points: Geometries) -> Geometries:
    """The line through a MultiPoint's points."""
    parts, owners = shapely.get_parts(points.shapes, return_index=True)
    lists = lists_of(np.arange(len(parts)), owners, len(points))
    return points.like(ST_MakeLine(GeometryLists(lists, Geometries.of(parts, 0))).shapes)


def _geohash_on_sphere(geometry: Geometries, precision: Integers | None = None) -> pa.Array:
    return FUNCTIONS["st_geohash"].compute(geometry.rejoined, precision)


@function("string", on_sphere="arcs", in_metres=_geohash_on_sphere)
def ST_GeoHash(geometry: Geometries, precision: Integers | None = None) -> pa.Array:
    """The geohash of its box's centre. A point's may leave out the `precision`, for 20."""
    west, south, east, north = geometry.sides
    if precision is None and ((east > west) | (north > south)).any():
        raise InputError("ST_GeoHash needs a precision for anything but a point.")
    precision = np.full(len(west), _LONGEST_GEOHASH) if precision is None else precision
    precision = np.minimum(precision, _LONGEST_GEOHASH).clip(0)

    def in_lon_lat(rows: Integers, crs: str) -> Geometries:
        middles = Points((west + east)[rows] / 2, (south + north)[rows] / 2)
        return Geometries.of(move_points(middles, crs, LON_LAT), 0)

    places = np.array(wrap_points(Points(*geometry.on_earth(in_lon_lat).sides[:2]), 360))
    middles, halves = np.zeros_like(places), [180.0, 90.0]
    digits = np.zeros((len(west), max(precision.max(), 1)), np.uint8)
    for bit in range(5 * precision.max()):
        is_upper = places[bit % 2] >= middles[bit % 2]
        halves[bit % 2] /= 2
        middles[bit % 2] += np.where(is_upper, 1, -1) * halves[bit % 2]
        digits[:, bit // 5] = 2 * digits[:, bit // 5] + is_upper
    letters = _BASE_32[digits] * (np.arange(digits.shape[1]) < precision[:, None])
    on_globe = (np.abs(places.T) <= [180, 90]).all(axis=1)
    return pa.array(letters.view(f"S{digits.shape[1]}").ravel().astype(str), mask=~on_globe)


def _geohash_boxes(geohash: pa.Array, precision: Integers | None) -> Floats:
    texts = pc.utf8_lower(geohash.cast(pa.string()))
    if not pc.all(pc.match_substring_regex(texts, "^[0-9b-hjkmnp-z]*$")).as_py():
        raise InputError("a geohash has only digits, and letters other than a, i, l and o.")
    letters = np.array(texts.to_pylist(), "S24").view(np.uint8).reshape(-1, 24)
    lengths = (letters > 0).sum(axis=1)
    lengths = (
        lengths
        if precision is None
        else np.where(precision < 0, lengths, np.minimum(lengths, precision))
    )
    digits = np.searchsorted(_BASE_32, letters)
    middles, halves = np.zeros((2, len(texts))), np.repeat([[180.0], [90.0]], len(texts), axis=1)
    for bit in range(5 * lengths.max()):
        goes_on = bit < 5 * lengths
        halves[bit % 2] /= 1 + goes_on
        is_upper = digits[:, bit // 5] >> 4 - bit % 5 & 1
        middles[bit % 2] += goes_on * (2 * is_upper - 1) * halves[bit % 2]
    return np.vstack([middles - halves, middles + halves])


@function("geometry", srid=4326)
def ST_GeomFromGeoHash(geohash: pa.Array, precision: Integers | None = None) -> Geometries:
    """The box of a geohash, or of its first letters."""
    return Geometries.of(shapely.box(*_geohash_boxes(geohash, precision)), 4326)


@function("geometry", srid=4326)
def ST_PointFromGeoHash(geohash: pa.Array, precision: Integers | None = None) -> Geometries:
    """The centre of that box."""
    return Geometries.of(
        Points(*_geohash_boxes(geohash, precision).reshape(2, 2, -1).mean(axis=0)), 4326
    )
