"""Geographies in functions: how one is made, and what each other function sees of it."""

from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from sparkgeo.arrays import Floats, Integers
from sparkgeo.errors import InputError
from sparkgeo.functions.table import Function, function
from sparkgeo.functions.values import Distinct, Geometries, GeometryLists, by_value, turns_of
from sparkgeo.geometry.crs import FIRST_PRIVATE_SRID, SPHERICAL, edges_of
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.longitudes import trim_layer
from sparkgeo.geometry.parts import gathered, of_dimension, simple_shapes, sums_by
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.kernels.shapes import POINT

GEOGRAPHY = SPHERICAL + 4326
_NO_SRID = np.zeros(1, np.int64)
# An edge this long, in degrees, is within a centimetre of the great circle.
_STRAIGHT_EDGE = 0.004
_QUARTERS = np.array([shapely.box(west, -91, west + 90, 91) for west in range(-360, 360, 90)])


def computed(function: Function, values: list[Any]) -> Any:
    """Call a function on its arguments, of which some may be geographies."""
    given = [v.members if isinstance(v, GeometryLists) else v for v in values]
    spherical = [edges_of(v.srids).any() for v in given if isinstance(v, Geometries)]
    if not any(spherical) or function.on_sphere == "vertices":
        return (function.in_metres if any(spherical) and function.in_metres else function.compute)(
            *values
        )
    if not function.on_sphere and len(spherical) > 1:
        raise _planar_only(function)
    for at, each in enumerate(given):
        if isinstance(each, Geometries):
            each = in_the_plane(each, function)
            values[at] = replace(values[at], members=each) if given[at] is not values[at] else each
    result = (function.in_metres or function.compute)(*values)
    return _as_geography(result) if function.on_sphere == "geography" and all(spherical) else result


def in_the_plane(geometry: Geometries, function: Function | None = None) -> Geometries:
    def drawn(rows: Integers, edges: int) -> Geometries:
        some = geometry.take(rows)
        some = replace(some, srids=some.srids - edges)
        if not edges or isinstance(written := some.distinct.decoded, Points):
            return some
        if function and not function.on_sphere:
            if (written.shapes.kind[some.picks] > POINT).any():
                raise _planar_only(function)
            return some
        reader = GeometryReader("a function's argument", edges=edges)
        layer = Layer.of(reader.along_arcs(written))
        layer = layer if function and function.compares else trim_layer(layer)
        return replace(some, distinct=Distinct(layer.wkb))

    return by_value(edges_of(geometry.srids), drawn)


def _planar_only(function: Function) -> InputError:
    return InputError(
        f"{function.name} works in the plane, and was given a geography. Pass "
        "ST_TessellateGeom of it to follow the arcs, or ST_ToGeometry not to."
    )


def _as_geography(planar: Geometries) -> Geometries:
    """A ring's inside is its smaller side, so a polygon that may be the larger is cut up."""
    shapes = planar.shapes
    west, south, east, north = np.radians(shapely.bounds(shapes)).T
    is_large = (east - west) * (np.sin(north) - np.sin(south)) > 1.9 * np.pi
    for row in np.flatnonzero(is_large & (shapely.get_dimensions(shapes) == 2)):
        parts = simple_shapes(shapes[row : row + 1], split_all=True)[0]
        if (large := np.array(list(map(_is_over_a_hemisphere, parts)))).any():
            pieces = shapely.intersection(parts[large, None], _QUARTERS).ravel()
            pieces = simple_shapes(of_dimension(pieces, np.full(len(pieces), 2)), split_all=True)[0]
            parts = np.append(parts[~large], pieces[~shapely.is_empty(pieces)])
            shapes[row] = gathered(parts, np.zeros(len(parts), int), 1)[0]
    # An edge of 180 degrees has no one course.
    return Geometries.of(shapely.segmentize(shapes, 90), planar.srids + SPHERICAL)


def _is_over_a_hemisphere(part: shapely.Geometry) -> bool:
    if not isinstance(part, shapely.Polygon):
        return False
    lon, lat = np.radians(shapely.get_coordinates(shapely.segmentize(part.exterior, 1))).T
    return bool(shapely.Polygon(np.column_stack([lon, np.sin(lat)])).area > 1.99 * np.pi)


@function(
    "geometry",
    *("ST_GeogFromWKT", "ST_GeogFromText", "ST_GeogFromEWKT", "ST_GeogFromEWKB"),
    *("ST_GeogFromGeoJSON", "ST_GeographyFromText", "ST_ToGeography"),
    srid=GEOGRAPHY,
    on_sphere="vertices",
)
def ST_GeogFromWKB(geometry: Geometries, srid: Integers = _NO_SRID) -> Geometries:
    """A [geography](geography.md) with these lon/lat vertices, from any encoding."""
    edges = edges_of(geometry.srids)
    srids = np.where(srid > 0, srid, geometry.srids - edges)
    srids = np.where(srids > 0, srids, 4326)
    if (turns_of(srids) != 360).any() or (srids >= FIRST_PRIVATE_SRID).any():
        raise InputError("a geography is in lon/lat. Use ST_Transform(geometry, 4326) first.")
    geometry.require_degrees()
    return replace(geometry, srids=srids + (edges | SPHERICAL))


@function("geometry", srid=GEOGRAPHY)
def ST_GeogPoint(longitude: Floats, latitude: Floats) -> Geometries:
    """A point as a geography."""
    return Geometries.of(Points(longitude, latitude), GEOGRAPHY)


@function("geometry", on_sphere="vertices")
def ST_ToGeometry(geography: Geometries) -> Geometries:
    """The same vertices, joined by straight edges."""
    return replace(geography, srids=geography.srids - edges_of(geography.srids))


@function("geometry", on_sphere="arcs")
def ST_TessellateGeom(geography: Geometries, tolerance: Floats | None = None) -> Geometries:
    """A planar geometry that follows the arcs, as closely as joins do whatever the `tolerance`."""
    return geography


@function("geometry", srid=GEOGRAPHY, on_sphere="arcs")
def ST_TessellateGeog(geometry: Geometries, tolerance: Floats | None = None) -> Geometries:
    """A geography that follows the straight edges to a centimetre, whatever the `tolerance`."""
    shapes = shapely.segmentize(ST_GeogFromWKB(geometry).shapes, _STRAIGHT_EDGE)
    return ST_GeogFromWKB(geometry.like(shapes))


def centroids(geometry: Geometries) -> Geometries:
    """Return the centres of mass on the sphere, of shapes that are drawn along their arcs."""
    parts, owners = simple_shapes(shapely.orient_polygons(geometry.repaired), split_all=True)
    most = shapely.get_dimensions(geometry.shapes)
    kept = shapely.get_dimensions(parts) == most[owners]
    flat, owners = Layer.of(Geometries.of(parts[kept], 0).distinct.decoded).shapes, owners[kept]
    lon, lat = np.radians(flat.xy).T
    a = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    b = np.roll(a, -1, axis=0)
    b[flat.first_vertex[1:] - 1] = a[flat.first_vertex[1:] - 1]
    rows = np.repeat(owners, np.diff(flat.first_vertex[flat.first_path]))
    normals = np.cross(a, b - a)
    angles = np.arctan2(np.linalg.norm(normals, axis=1), (a * b).sum(axis=1))[:, None]
    moments = a, (a + b) * np.tan(angles / 2), normals / np.sinc(angles / np.pi)
    x, y, z = (sums_by(rows, axis, len(most)) for axis in np.choose(most[rows, None], moments).T)
    places = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
    return geometry.like(Points(*np.where(shapely.is_empty(geometry.shapes), np.nan, places)))
