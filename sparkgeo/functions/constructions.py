"""Hulls, triangulations and other shapes that GEOS builds from one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
import shapely.ops

from sparkgeo.arrays import Flags, Floats, Integers, Objects
from sparkgeo.errors import InputError
from sparkgeo.functions.buffering import buffered
from sparkgeo.functions.forms import (
    NO_SRID,
)
from sparkgeo.functions.operations import over_the_group
from sparkgeo.functions.table import from_shapely, function
from sparkgeo.functions.values import (
    Geometries,
    GeometryLists,
    by_value,
)

_NO, _ZERO, _EIGHT = np.zeros(1, bool), np.zeros(1), np.array([8])


def _valid(shapes: Objects) -> Objects:
    return np.where(
        shapely.is_valid(shapes), shapes, shapely.make_valid(shapes, method="structure")
    )


def _diagonals(shapes: Objects) -> Objects:
    lines = shapely.linestrings(np.nan_to_num(shapely.bounds(shapes)).reshape(-1, 2, 2))
    return np.where(shapely.is_empty(shapes), np.array([shapely.LineString()]), lines)


for _row in (
    ("ST_OrientedEnvelope", "geometry", "The smallest rectangle around it, at any angle.", shapely.oriented_envelope),
    ("ST_BoundingDiagonal", "geometry", "The line from its box's lower left corner to the upper right.", _diagonals),
    ("ST_MinimumClearance", "double", "The least move of a vertex that would make it invalid.", shapely.minimum_clearance),
    ("ST_MinimumClearanceLine", "geometry", "That move, as a line.", shapely.minimum_clearance_line),
    ("ST_TriangulatePolygon", "geometry", "Triangles that fill its polygons.", shapely.constrained_delaunay_triangles),
    ("ST_BuildArea", "geometry", "The area that its lines enclose, with holes.", shapely.build_area),
    ("ST_Polygonize", "geometry", "Every polygon that its lines enclose.", lambda s: shapely.polygonize(s[:, None])),
    ("ST_Node", "geometry", "Its lines, split where they cross.", shapely.node),
):  # fmt: skip
    from_shapely(*_row)

from_shapely(
    "ST_PointOnSurface",
    "geometry",
    "A point that is surely on it.",
    shapely.point_on_surface,
    on_sphere="geography",
)
from_shapely(
    "ST_UnaryUnion",
    "geometry",
    "The union of its parts.",
    lambda s: shapely.union_all(_valid(s)[:, None], axis=1),
    on_sphere="geography",
)
from_shapely(
    "ST_SymDifference",
    "geometry",
    "What is in only one of them.",
    shapely.symmetric_difference,
    "ST_SymmetricDifference",
    pairs=True,
    on_sphere="geography",
)
from_shapely(
    "ST_ClipByBox2D",
    "geometry",
    "What of `a` lies in the box of `b`.",
    lambda a, b: shapely.intersection(a, shapely.envelope(b)),
    pairs=True,
)
from_shapely(
    "ST_Split",
    "geometry",
    "The pieces into which `b` cuts `a`.",
    lambda a, b: np.array(list(map(_split, a, b))),
    pairs=True,
)


def _split(shape: shapely.Geometry, blade: shapely.Geometry) -> shapely.Geometry:
    try:
        return shapely.ops.split(shape, blade)
    except ValueError as error:
        raise InputError(f"ST_Split failed: {error}") from None


def _by_options(geometry: Geometries, work: Callable[..., Objects], *options: Any) -> Geometries:
    """Shapely takes these options once for all of a call's rows."""
    kinds, codes = np.unique(np.column_stack(options), axis=0, return_inverse=True)
    whole = geometry.unbroken

    def alike(rows: Integers, code: int) -> Geometries:
        return whole.take(rows).like(work(whole.take(rows).shapes, *kinds[code].tolist()))

    return by_value(codes.ravel(), alike)


@function("geometry")
def ST_ConcaveHull(geometry: Geometries, ratio: Floats, allow_holes: Flags = _NO) -> Geometries:
    """A hull around its vertices, from the tightest at a `ratio` of 0 to the convex one at 1."""
    return _by_options(
        geometry, lambda s, r, holes: shapely.concave_hull(s, r, bool(holes)), ratio, allow_holes
    )


@function("geometry")
def ST_LineMerge(geometry: Geometries, directed: Flags = _NO) -> Geometries:
    """Its lines, joined where just two meet."""
    return _by_options(geometry, shapely.line_merge, directed)


@function("geometry")
def ST_OffsetCurve(line: Geometries, distance: Floats, quad_segs: Integers = _EIGHT) -> Geometries:
    """The line at a distance to its left, or if that is negative, to its right."""
    return _by_options(
        line,
        lambda s, d, n: shapely.offset_curve(s, d, quad_segs=int(min(n, 10_000))),
        distance,
        quad_segs,
    )


@function("geometry")
def ST_DelaunayTriangles(
    geometry: Geometries, tolerance: Floats = _ZERO, flag: Integers = NO_SRID
) -> Geometries:
    """The Delaunay triangles of its vertices, or with a `flag` of 1, their edges."""
    return geometry.like(shapely.delaunay_triangles(geometry.unbroken.shapes, tolerance, flag == 1))


def _declare_voronoi(name: str, only_edges: bool, meaning: str) -> None:
    def voronoi(
        geometry: Geometries, tolerance: Floats = _ZERO, extend_to: Geometries | None = None
    ) -> Geometries:
        frame = extend_to.shapes if extend_to else None
        return geometry.like(
            shapely.voronoi_polygons(geometry.shapes, tolerance, frame, only_edges)
        )

    voronoi.__name__, voronoi.__doc__ = name, meaning
    function("geometry")(voronoi)


_declare_voronoi("ST_VoronoiPolygons", False, "The Voronoi cells of its vertices.")
_declare_voronoi("ST_VoronoiLines", True, "The borders of those cells.")


@function("geometry")
def ST_Expand(geometry: Geometries, dx: Floats, dy: Floats | None = None) -> Geometries:
    """Its box, grown on every side."""
    shapes, growth = geometry.unbroken.shapes, np.array([dx, dx if dy is None else dy])
    sides = shapely.bounds(shapes).T + np.vstack([-growth, growth])
    boxes = np.where(
        (sides[:2] > sides[2:]).any(axis=0), np.array([shapely.Polygon()]), shapely.box(*sides)
    )
    return geometry.like(np.where(shapely.is_empty(shapes), shapes, boxes))


def _circles(geometry: Geometries) -> tuple[Objects, Floats]:
    shapes = geometry.unbroken.shapes
    radii = shapely.minimum_bounding_radius(shapes)
    circles = np.where(radii > 0, shapely.minimum_bounding_circle(shapes), shapes)
    return shapely.centroid(circles), radii


@function("geometry")
def ST_MinimumBoundingCircle(geometry: Geometries, quad_segs: Integers = _EIGHT * 6) -> Geometries:
    """The smallest circle around it, with so many edges (48) to a quarter."""
    centres, radii = _circles(geometry)
    circles = buffered(geometry.like(centres), radii, pa.array(quad_segs), None).shapes
    return geometry.like(np.where(radii > 0, circles, centres))


@function("struct<center: geometry, radius: double>")
def ST_MinimumBoundingRadius(geometry: Geometries) -> pa.Array:
    """That circle's centre and radius."""
    centres, radii = _circles(geometry)
    return pa.StructArray.from_arrays(
        [geometry.like(centres).to_arrow(), radii], ["center", "radius"]
    )


@function("struct<center: geometry, nearest: geometry, radius: double>")
def ST_MaximumInscribedCircle(geometry: Geometries) -> pa.Array:
    """The largest circle in a polygon, with the place on its border that it touches."""
    spokes = shapely.maximum_inscribed_circle(geometry.unbroken.repaired)
    ends = (geometry.like(shapely.get_point(spokes, at)).to_arrow() for at in (0, 1))
    return pa.StructArray.from_arrays(
        [*ends, shapely.length(spokes)], ["center", "nearest", "radius"]
    )


@function(
    "geometry",
    "ST_Intersection_Aggr",
    aggregate=True,
    in_jvm=over_the_group("sparkgeo_intersection"),
    on_sphere="geography",
)
def ST_Intersection_Agg(geometry: GeometryLists) -> Geometries:
    """Aggregate: what all of a group share."""
    return sparkgeo_intersection(geometry)


@function("geometry", on_sphere="geography")
def sparkgeo_intersection(geometry: GeometryLists) -> Geometries:
    members, owners, srids = geometry.flattened()
    groups = np.split(members.unbroken.repaired, np.flatnonzero(np.diff(owners)) + 1)
    return Geometries.of(np.array(list(map(shapely.intersection_all, groups))), srids)
