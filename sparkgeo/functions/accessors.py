"""The parts and properties of a geometry, as it is written."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
import shapely.ops

from sparkgeo.arrays import Flags, Floats, Integers, Objects
from sparkgeo.errors import InputError
from sparkgeo.functions.forms import (
    ST_SRID,
    ST_GeometryType,
)
from sparkgeo.functions.operations import as_arrays
from sparkgeo.functions.table import from_shapely, function
from sparkgeo.functions.values import (
    Geometries,
    by_value,
)
from sparkgeo.geometry.crs import crs_of_srid
from sparkgeo.geometry.ordinates import ordinates_of, with_ordinates
from sparkgeo.geometry.parts import gathered, simple_shapes, sums_by

_TYPES = shapely.GeometryType
_ANY_DIMENSION = np.zeros(1, np.int64)
_as_written = partial(from_shapely, on_sphere="vertices")


def _only(kind: int, work: Callable[[Objects], Any]) -> Callable[[Objects], pa.Array]:
    return lambda shapes: pa.array(work(shapes), mask=shapely.get_type_id(shapes) != kind)


def _singles(shapes: Objects, kind: int) -> tuple[Objects, Integers]:
    parts, owners = simple_shapes(shapes, split_all=True)
    kept = (shapely.get_type_id(parts) == kind) & ~shapely.is_empty(parts)
    return parts[kept], owners[kept]


def _rings(shapes: Objects) -> tuple[Objects, Integers, Flags]:
    """Return every ring, its row, and whether it is a hole."""
    polygons, owners = _singles(shapes, _TYPES.POLYGON)
    rings, wholes = shapely.get_rings(polygons, return_index=True)
    return rings, owners[wholes], np.diff(wholes, prepend=-1) == 0


def _runs(shapes: Objects, anticlockwise: bool) -> Flags:
    rings, rows, is_hole = _rings(shapes)
    return sums_by(rows, (shapely.is_ccw(rings) != is_hole) != anticlockwise, len(shapes)) == 0


def _is_closed(shapes: Objects) -> Flags:
    lines, rows = _singles(shapes, _TYPES.LINESTRING)
    return (sums_by(rows, ~shapely.is_closed(lines), len(shapes)) == 0) & ~shapely.is_empty(shapes)


def _boundary(shapes: Objects) -> Objects:
    found: Objects = shapely.boundary(shapes)
    for row in np.flatnonzero(shapely.get_type_id(shapes) == _TYPES.GEOMETRYCOLLECTION):
        borders = shapely.boundary(simple_shapes(shapes[row : row + 1])[0])
        found[row] = shapely.geometrycollections(borders[~shapely.is_empty(borders)])
    return found


def vertices_of(shapes: Objects) -> tuple[Objects, Integers]:
    """Return each vertex as a point, and its row."""
    xyzm, rows = ordinates_of(shapes)
    dimensions = shapely.has_z(shapes)[rows], shapely.has_m(shapes)[rows]
    return with_ordinates(shapely.points(xyzm[:, :2]), xyzm, *dimensions), rows


def _or_empty(shapes: Objects, kind: str) -> Objects:
    return np.where(shapely.is_missing(shapes), shapely.from_wkt([f"{kind} EMPTY"]), shapes)


def _as_multiple(shapes: Objects) -> Objects:
    single = np.flatnonzero(shapely.get_type_id(shapes) < _TYPES.MULTIPOINT)
    shapes[single] = gathered(shapes[single], np.arange(len(single)), len(single))
    return shapes


def _as_collection(shapes: Objects) -> Objects:
    parts, owners = shapely.get_parts(shapes, return_index=True)
    made = np.full(len(shapes), shapely.GeometryCollection())
    return shapely.geometrycollections(parts, indices=owners, out=made) if len(parts) else made


def _extreme(axis: int, pick: np.ufunc) -> Callable[[Objects], Floats]:
    def find(shapes: Objects) -> Floats:
        (xyzm, rows), found = ordinates_of(shapes), np.full(len(shapes), np.nan)
        pick.at(found, rows, xyzm[:, axis])
        return found

    return find


for _row in (
    ("ST_Dimension", "int", "0 for points, 1 for lines and 2 for polygons.", lambda s: shapely.get_dimensions(s).clip(0)),
    ("ST_CoordDim", "int", "The number of ordinates in a vertex.", shapely.get_coordinate_dimension, "ST_NDims"),
    ("ST_HasZ", "boolean", "Whether it has heights.", shapely.has_z),
    ("ST_HasM", "boolean", "Whether it has measures.", shapely.has_m),
    ("ST_Zmflag", "int", "0 for XY, 1 for XYM, 2 for XYZ and 3 for XYZM.", lambda s: 2 * shapely.has_z(s) + shapely.has_m(s)),
    ("ST_Z", "double", "A point's height.", shapely.get_z),
    ("ST_M", "double", "A point's measure.", shapely.get_m),
    ("ST_ZMin", "double", "The least height.", _extreme(2, np.fmin)),
    ("ST_ZMax", "double", "The greatest height.", _extreme(2, np.fmax)),
    ("ST_MMin", "double", "The least measure.", _extreme(3, np.fmin)),
    ("ST_MMax", "double", "The greatest measure.", _extreme(3, np.fmax)),
    ("ST_NumGeometries", "int", "The number of members, or 1 for a single shape.", lambda s: shapely.get_num_geometries(s) * ~shapely.is_empty(s)),
    ("ST_NumPoints", "int", "The number of vertices.", shapely.get_num_coordinates),
    ("ST_NumInteriorRings", "int", "The number of a polygon's holes.", _only(_TYPES.POLYGON, shapely.get_num_interior_rings), "ST_NumInteriorRing"),
    ("ST_NRings", "int", "The number of rings, holes included.", lambda s: np.bincount(_rings(s)[1], minlength=len(s))),
    ("ST_IsClosed", "boolean", "Whether each line ends where it starts.", _is_closed),
    ("ST_IsCollection", "boolean", "Whether it is a multiple geometry or a collection.", lambda s: shapely.get_type_id(s) >= _TYPES.MULTIPOINT),
    ("ST_IsPolygonCW", "boolean", "Whether shells run clockwise, and holes the other way.", partial(_runs, anticlockwise=False)),
    ("ST_IsPolygonCCW", "boolean", "Whether shells run anticlockwise, and holes the other way.", partial(_runs, anticlockwise=True)),
    ("ST_StartPoint", "geometry", "A line's first vertex.", lambda s: shapely.get_point(s, 0)),
    ("ST_EndPoint", "geometry", "A line's last vertex.", lambda s: shapely.get_point(s, -1)),
    ("ST_ExteriorRing", "geometry", "A polygon's shell, as a line.", shapely.get_exterior_ring),
    ("ST_Boundary", "geometry", "The rings of polygons, and the ends of lines.", _boundary),
    ("ST_Points", "geometry", "Every vertex, as a MultiPoint.", lambda s: _or_empty(gathered(*vertices_of(s), len(s)), "MULTIPOINT")),
    ("ST_Multi", "geometry", "A single shape as a multiple one.", _as_multiple),
    ("ST_ForceCollection", "geometry", "Its members as a GeometryCollection.", _as_collection),
):  # fmt: skip
    _as_written(*_row)

from_shapely(
    "ST_IsSimple",
    "boolean",
    "Whether it never crosses or touches itself.",
    lambda s: _is_simple(s),
    on_sphere="arcs",
)
from_shapely("ST_IsRing", "boolean", "Whether it is a closed, simple line.", shapely.is_ring)
from_shapely(
    "ST_IsValidReason",
    "string",
    "`Valid Geometry`, or what is wrong and where.",
    shapely.is_valid_reason,
    on_sphere="arcs",
)


def _is_simple(shapes: Objects) -> Flags:
    parts, owners = simple_shapes(shapes)
    mixed = shapely.get_type_id(shapes) == _TYPES.GEOMETRYCOLLECTION
    return np.where(
        mixed,
        sums_by(owners, ~shapely.is_simple(parts), len(shapes)) == 0,
        shapely.is_simple(shapes),
    )


def _from_one(n: Integers, name: str) -> Integers:
    if not n.all():
        raise InputError(f"{name} counts from 1, as in PostGIS. Add 1 to an index from Sedona.")
    return np.where(n > 0, np.minimum(n, 2**31) - 1, 2**31 - 1).astype(np.int32)


@function("geometry", on_sphere="vertices")
def ST_GeometryN(geometry: Geometries, n: Integers) -> Geometries:
    """A member, counted from 1."""
    return geometry.like(shapely.get_geometry(geometry.shapes, _from_one(n, "ST_GeometryN")))


@function("geometry", on_sphere="vertices")
def ST_InteriorRingN(polygon: Geometries, n: Integers) -> Geometries:
    """A hole as a line, counted from 1."""
    return polygon.like(shapely.get_interior_ring(polygon.shapes, _from_one(n, "ST_InteriorRingN")))


@function("geometry", on_sphere="vertices")
def ST_PointN(line: Geometries, n: Integers) -> Geometries:
    """A line's vertex, counted from 1, or back from -1."""
    at = np.where(n == 0, 2**31 - 1, n - (n > 0)).clip(1 - 2**31, 2**31 - 1).astype(np.int32)
    return line.like(shapely.get_point(line.shapes, at))


@function("geometry", on_sphere="vertices")
def ST_CollectionExtract(geometry: Geometries, type: Integers = _ANY_DIMENSION) -> Geometries:
    """Its points (1), lines (2) or polygons (3) as a multiple geometry; by default the highest."""
    if not ((type >= 0) & (type <= 3)).all():
        raise InputError("ST_CollectionExtract takes 1 for points, 2 for lines or 3 for polygons.")
    wanted = np.where(type > 0, type - 1, shapely.get_dimensions(geometry.shapes).clip(0))
    parts, owners = simple_shapes(geometry.shapes, split_all=True)
    kept = (shapely.get_dimensions(parts) == wanted[owners]) & ~shapely.is_empty(parts)
    found = gathered(parts[kept], owners[kept], len(geometry))
    empty = shapely.from_wkt([f"MULTI{kind} EMPTY" for kind in ("POINT", "LINESTRING", "POLYGON")])
    return geometry.like(np.where(shapely.is_missing(found), empty[wanted], found))


@function("array<geometry>", on_sphere="vertices")
def ST_DumpPoints(geometry: Geometries) -> pa.Array:
    """Every vertex."""
    return as_arrays(*vertices_of(geometry.shapes), geometry)


@function("array<geometry>", on_sphere="vertices")
def ST_DumpRings(geometry: Geometries) -> pa.Array:
    """Every ring, as a polygon."""
    rings, rows, _ = _rings(geometry.shapes)
    return as_arrays(shapely.polygons(rings), rows, geometry)


@function("string", on_sphere="vertices")
def GeometryType(geometry: Geometries) -> pa.Array:
    """The type, as in `POLYGON`."""
    return pc.utf8_upper(pc.utf8_slice_codeunits(ST_GeometryType(geometry), 3))


@function("string", on_sphere="vertices")
def ST_CRS(geometry: Geometries) -> pa.Array:
    """The CRS, as in `EPSG:2263`, or null."""
    return by_value(
        geometry.srids, lambda rows, n: pa.repeat(pa.scalar(crs_of_srid(n), "string"), len(rows))
    )


def _with_srid(geometry: Geometries) -> Objects:
    return shapely.set_srid(geometry.shapes, ST_SRID(geometry).astype(np.int32))


@function("binary", on_sphere="vertices")
def ST_AsEWKB(geometry: Geometries) -> pa.Array:
    """WKB with the SRID, as PostGIS writes it."""
    return pa.array(
        shapely.to_wkb(_with_srid(geometry), include_srid=True, byte_order=1), pa.binary()
    )


@function("string", on_sphere="vertices")
def ST_AsHEXEWKB(geometry: Geometries) -> pa.Array:
    """EWKB in hexadecimal."""
    return pa.array(
        shapely.to_wkb(_with_srid(geometry), hex=True, include_srid=True, byte_order=1), pa.string()
    )


@function("string", on_sphere="vertices")
def ST_AsEWKT(geometry: Geometries) -> pa.Array:
    """WKT after the SRID, as in `SRID=4326;POINT (1 2)`."""
    texts = zip(
        ST_SRID(geometry), shapely.to_wkt(geometry.shapes, rounding_precision=-1), strict=True
    )
    return pa.array([f"SRID={srid};{text}" if srid else text for srid, text in texts], pa.string())
