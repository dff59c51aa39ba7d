"""Making, reading and describing geometries."""

import struct
from dataclasses import replace

import numpy as np
import pyarrow as pa
import shapely

from sparkgeo.arrays import Flags, Floats, Integers
from sparkgeo.errors import InputError
from sparkgeo.functions.geography import ST_GeogFromWKB
from sparkgeo.functions.table import function, numbers
from sparkgeo.functions.values import Geometries, GeometryLists, shared_srids, turns_of
from sparkgeo.geometry.buffers import from_records
from sparkgeo.geometry.crs import FIRST_PRIVATE_SRID, ORIENTED, edges_of
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.longitudes import crossed_rings, rectangles
from sparkgeo.kernels.shapes import NOTHING

_TYPE_NAMES = np.array(
    [
        *("ST_Point", "ST_LineString", "ST_LineString", "ST_Polygon"),
        *("ST_MultiPoint", "ST_MultiLineString", "ST_MultiPolygon", "ST_GeometryCollection"),
    ]
)
NO_SRID = np.zeros(1, np.int64)


@function("geometry")
def ST_Point(x: Floats, y: Floats, srid: Integers = NO_SRID) -> Geometries:
    """A point. x is always the longitude or easting."""
    return Geometries.of(Points(x, y), srid)


@function("geometry", "ST_PolygonFromEnvelope")
def ST_MakeEnvelope(
    xmin: Floats, ymin: Floats, xmax: Floats, ymax: Floats, srid: Integers = NO_SRID
) -> Geometries:
    """A rectangle. With a lon/lat SRID, an `xmin` beyond `xmax` crosses the antimeridian."""
    return Geometries.of(rectangles(xmin, ymin, xmax, ymax, turns_of(srid)), srid)


@function(
    "geometry", "ST_GeomFromWKT", "ST_GeomFromEWKT", "ST_GeometryFromText", on_sphere="vertices"
)
def ST_GeomFromText(text: Geometries, srid: Integers = NO_SRID) -> Geometries:
    """A geometry from WKT or EWKT."""
    return ST_SetSRID(text, np.where(srid > 0, srid, text.srids))


@function(
    "geometry",
    "ST_GeomFromBinary",
    "ST_GeomFromEWKB",
    "ST_GeomFromWKBUnchecked",
    on_sphere="vertices",
)
def ST_GeomFromWKB(wkb: Geometries, srid: Integers = NO_SRID) -> Geometries:
    """A geometry from WKB or EWKB, as bytes or hex."""
    return ST_GeomFromText(wkb, srid)


@function("geometry", srid=4326, on_sphere="vertices")
def ST_GeomFromGeoJSON(text: Geometries) -> Geometries:
    """A geometry from GeoJSON, in lon/lat."""
    return ST_SetSRID(text, np.full(len(text), 4326))


@function("geometry", on_sphere="vertices")
def ST_SetSRID(geometry: Geometries, srid: Integers) -> Geometries:
    """The same coordinates, said to be in another CRS."""
    edges = edges_of(geometry.srids) * (srid < ORIENTED)
    if edges.any():
        return ST_GeogFromWKB(geometry, srid)
    return Geometries(geometry.distinct, geometry.picks, srid)


@function("geometry", on_sphere="vertices")
def sparkgeo_stated(
    given: Geometries | GeometryLists, srid: Integers
) -> Geometries | GeometryLists:
    """ST_SetSRID with a constant, for an argument that may be an array."""
    if isinstance(given, Geometries):
        return ST_SetSRID(given, srid)
    return replace(given, members=ST_SetSRID(given.members, np.full(len(given.members), srid[0])))


def members_of(
    first: Geometries | GeometryLists, second: Geometries | None
) -> tuple[Geometries, Integers, Integers]:
    """Return an array's or a pair's geometries, the row of each, and each row's SRID."""
    if isinstance(first, GeometryLists) and second is None:
        return first.flattened()
    if isinstance(first, GeometryLists) or second is None:
        raise InputError("a function needs either two geometries or one array of them.")
    both = Geometries.of(np.column_stack([first.shapes, second.shapes]).ravel(), 0)
    return both, np.repeat(np.arange(len(first)), 2), shared_srids(first.srids, second.srids)


@function("geometry", on_sphere="vertices")
def ST_MakeLine(first: Geometries | GeometryLists, second: Geometries | None = None) -> Geometries:
    """The line through two points or lines, or through an array of them. One point gives null."""
    if (
        isinstance(first, Geometries)
        and second
        and first.distinct.flat_points
        and second.distinct.flat_points
    ):
        xy = np.column_stack([*first.sides[:2], *second.sides[:2]]).reshape(-1, 2, 2)
        if np.isfinite(xy).all():
            records = np.empty(len(xy), "u1,<u4,<u4,(2,2)<f8")
            records["f0"], records["f1"], records["f2"], records["f3"] = 1, 2, 2, xy
            return Geometries.of(from_records(records), shared_srids(first.srids, second.srids))
    members, owners, srids = members_of(first, second)
    shapes = members.shapes
    if (shapely.get_dimensions(shapes) == 2).any():
        raise InputError("ST_MakeLine takes points and lines, and was given a polygon.")
    # The dimensions as ISO WKB counts them: 1 for Z, 2 for M.
    forms = np.zeros(len(srids), np.int64)
    np.bitwise_or.at(forms, owners, shapely.has_z(shapes) + 2 * shapely.has_m(shapes))
    lines = np.full(len(srids), None, object)
    for form in np.unique(forms).tolist():
        own = forms[owners] == form
        axes = {"include_z": bool(form & 1), "include_m": bool(form & 2)}
        places, member = shapely.get_coordinates(shapes[own], return_index=True, **axes)
        places[:, 2:] = np.where(np.isnan(places[:, 2:]), 0, places[:, 2:])
        rows = owners[own][member]
        long_enough = np.bincount(rows)[rows] > 1
        places, rows = places[long_enough], rows[long_enough]
        if len(rows) and form < 2:
            shapely.linestrings(places, indices=rows, out=lines)
        elif len(rows):  # Shapely's constructors take no M
            rows, starts = np.unique(rows, return_index=True)
            for row, line in zip(rows, np.split(places, starts[1:]), strict=True):
                header = struct.pack("<BII", 1, 1000 * form + 2, len(line))
                lines[row] = shapely.from_wkb(header + line.astype("<f8").tobytes())
    return Geometries.of(lines, srids)


@function("string", "ST_AsWKT", on_sphere="vertices")
def ST_AsText(geometry: Geometries) -> pa.Array:
    """WKT, with every digit."""
    return pa.array(shapely.to_wkt(geometry.shapes, rounding_precision=-1), pa.string())


@function("binary", "ST_AsWKB", on_sphere="vertices")
def ST_AsBinary(geometry: Geometries) -> pa.Array:
    """ISO WKB, with no SRID."""
    return geometry.iso_wkb()


@function("string", on_sphere="vertices")
def ST_AsGeoJSON(geometry: Geometries) -> pa.Array:
    """GeoJSON, in the geometry's own coordinates."""
    return pa.array(shapely.to_geojson(geometry.shapes), pa.string())


def _ordinate(geometry: Geometries, axis: int) -> pa.Array:
    if not isinstance(geometry.distinct.decoded, Points):
        return numbers((shapely.get_x, shapely.get_y)[axis](geometry.shapes))
    return numbers(geometry.distinct.decoded[axis][geometry.picks])


@function("double", on_sphere="vertices")
def ST_X(point: Geometries) -> pa.Array:
    """A point's x. Anything else gives null."""
    return _ordinate(point, 0)


@function("double", on_sphere="vertices")
def ST_Y(point: Geometries) -> pa.Array:
    """A point's y. Anything else gives null."""
    return _ordinate(point, 1)


def _declare_side(name: str, at: int, description: str) -> None:
    def side(geometry: Geometries) -> pa.Array:
        return numbers(geometry.sides[at])

    side.__name__, side.__doc__ = name, f"The {description}; null if empty."
    function("double", on_sphere="arcs")(side)


_declare_side("ST_XMin", 0, "least x")
_declare_side("ST_YMin", 1, "least y")
_declare_side("ST_XMax", 2, "greatest x")
_declare_side("ST_YMax", 3, "greatest y")


@function("geometry", on_sphere="arcs")
def ST_Envelope(geometry: Geometries) -> Geometries:
    """The bounding box."""
    return geometry.like(shapely.envelope(geometry.unbroken.shapes))


@function("string", on_sphere="vertices")
def ST_GeometryType(geometry: Geometries) -> pa.Array:
    """The type, as in `ST_Polygon`."""
    return pa.array(_TYPE_NAMES).take(shapely.get_type_id(geometry.shapes))


@function("int", on_sphere="vertices")
def ST_NPoints(geometry: Geometries) -> Integers:
    """The number of vertices."""
    return shapely.get_num_coordinates(geometry.shapes)


@function("int", on_sphere="vertices")
def ST_SRID(geometry: Geometries) -> Integers:
    """The EPSG code of the CRS, or 0."""
    srids = geometry.srids - edges_of(geometry.srids)
    return np.where(srids < FIRST_PRIVATE_SRID, np.maximum(srids, 0), 0)


@function("int", on_sphere="arcs")
def sparkgeo_srid(geometry: Geometries) -> pa.Array:
    """The SRID, even a private one, or null."""
    return pa.array(np.array(geometry.srids), mask=geometry.srids <= 0)


@function("boolean", on_sphere="vertices")
def ST_IsEmpty(geometry: Geometries) -> Flags:
    """Whether it has no points."""
    if (Layer.of(geometry.distinct.decoded).shapes.kind != NOTHING)[geometry.picks].all():
        return np.zeros(len(geometry), bool)
    return shapely.is_empty(geometry.shapes)


@function("boolean", on_sphere="arcs")
def ST_IsValid(geometry: Geometries) -> Flags:
    """Whether it is valid, as the OGC defines that."""
    shapes, turns = geometry.shapes, turns_of(geometry.srids)
    valid: Flags = shapely.is_valid(shapes)
    for row in np.flatnonzero(geometry.jumps):
        valid[row] = not any(crossed_rings(shapes[row : row + 1], turns[row]))
    return valid
