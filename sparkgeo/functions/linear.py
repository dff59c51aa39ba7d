"""Places along lines, bearings, and the nearest and farthest places of two shapes."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import shapely
import shapely.ops

from sparkgeo.arrays import Floats, Objects
from sparkgeo.errors import InputError
from sparkgeo.functions.editing import MOST_VERTICES
from sparkgeo.functions.table import from_shapely, function, numbers
from sparkgeo.functions.values import (
    Geometries,
    shared_srids,
)
from sparkgeo.geometry.crs import WGS84
from sparkgeo.geometry.layer import Points
from sparkgeo.geometry.ordinates import keeping_m
from sparkgeo.geometry.parts import gathered

_TYPES = shapely.GeometryType


def _lines(line: Geometries, name: str, *fractions: Floats) -> Objects:
    if not np.isin(
        shapely.get_type_id(line.shapes), (_TYPES.LINESTRING, _TYPES.MULTILINESTRING)
    ).all():
        raise InputError(f"{name} takes a line.")
    if not all(((each >= 0) & (each <= 1)).all() for each in fractions):
        raise InputError(f"{name} takes fractions from 0 to 1.")
    return line.unbroken.shapes


@function("double")
def ST_LineLocatePoint(line: Geometries, point: Geometries) -> pa.Array:
    """The fraction of a line's length at which it is nearest to a point."""
    lines = _lines(line, "ST_LineLocatePoint")
    found = shapely.line_locate_point(lines, line.beside(point)[1], normalized=True)
    return numbers(np.where((shapely.length(lines) == 0) & ~shapely.is_empty(lines), 0, found))


@function("geometry")
def ST_LineInterpolatePoint(line: Geometries, fraction: Floats) -> Geometries:
    """The point at a fraction of a line's length."""
    lines = _lines(line, "ST_LineInterpolatePoint", fraction)
    return line.like(
        keeping_m(partial(shapely.line_interpolate_point, normalized=True), lines, fraction)
    )


@function("geometry")
def ST_LineInterpolatePoints(line: Geometries, fraction: Floats) -> Geometries:
    """The points at each multiple of a fraction of a line's length."""
    if not (fraction > 0).all() or (1 / fraction).sum() > MOST_VERTICES:
        raise InputError(
            f"ST_LineInterpolatePoints makes from 1 to {MOST_VERTICES:,} points in a batch."
        )
    counts = np.maximum(1 / fraction + 1e-9, 1).astype(int)
    rows = np.repeat(np.arange(len(line)), counts)
    steps = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows] + 1
    shares = np.where(steps > 1, np.minimum(steps * fraction[rows], 1), fraction[rows])
    points = ST_LineInterpolatePoint(line.take(rows), shares).shapes
    return line.like(np.where(counts > 1, gathered(points, rows, len(line)), points[steps == 1]))


@function("geometry")
def ST_LineSubstring(line: Geometries, start: Floats, end: Floats) -> Geometries:
    """The part of a line between two fractions of its length."""
    lines = _lines(line, "ST_LineSubstring", start, end)
    if (start > end).any() or (shapely.get_type_id(lines) != _TYPES.LINESTRING).any():
        raise InputError("ST_LineSubstring takes a single line, and a start before the end.")
    return line.like(keeping_m(_substrings, lines, start, end))


def _substrings(lines: Objects, start: Floats, end: Floats) -> Objects:
    cuts = zip(lines, start, end, strict=True)
    return np.array([g if g.is_empty else shapely.ops.substring(g, a, b, True) for g, a, b in cuts])


def _farthest(a: Objects, b: Objects) -> Objects:
    found = np.full(len(a), None, object)
    for row, hulls in enumerate(zip(shapely.convex_hull(a), shapely.convex_hull(b), strict=True)):
        ours, theirs = map(shapely.get_coordinates, hulls)
        if len(ours) and len(theirs):
            gaps = [np.hypot(*(theirs - xy).T).max() for xy in ours]
            start = ours[np.argmax(gaps)]
            found[row] = shapely.linestrings(
                [start, theirs[np.hypot(*(theirs - start).T).argmax()]]
            )
    return found


for _row in (
    ("ST_ShortestLine", "geometry", "The shortest line from `a` to `b`.", shapely.shortest_line),
    ("ST_ClosestPoint", "geometry", "The place on `a` that is nearest to `b`.", lambda a, b: shapely.get_point(shapely.shortest_line(a, b), 0)),
    ("ST_LongestLine", "geometry", "The longest line from `a` to `b`.", _farthest),
    ("ST_MaxDistance", "double", "Its length.", lambda a, b: shapely.length(_farthest(a, b))),
    ("ST_SharedPaths", "geometry", "The stretches that two lines share, in the same direction and in opposite ones.", shapely.shared_paths),
):  # fmt: skip
    from_shapely(*_row, pairs=True)


def _declare_likeness(name: str, measure: Callable[..., Floats], meaning: str) -> None:
    def likeness(a: Geometries, b: Geometries, densify: Floats | None = None) -> pa.Array:
        return numbers(measure(*a.beside(b), densify=densify))

    likeness.__name__, likeness.__doc__ = name, meaning
    function("double")(likeness)


_declare_likeness(
    "ST_HausdorffDistance",
    shapely.hausdorff_distance,
    "The farthest that a vertex of one is from the other.",
)
_declare_likeness("ST_FrechetDistance", shapely.frechet_distance, "The discrete Fréchet distance.")


def _places(name: str, *points: Geometries) -> list[Floats]:
    if any(
        shapely.get_type_id(each.shapes).any() for each in points if not each.distinct.flat_points
    ):
        raise InputError(f"{name} takes points.")
    for other in points[1:]:
        shared_srids(points[0].srids, other.srids)
    return [axis for each in points for axis in each.sides[:2]]


def _bearing(a: Geometries, b: Geometries) -> pa.Array:
    x0, y0, x1, y1 = _places("ST_Azimuth", a, b)
    degrees, _, metres = WGS84.inv(x0, y0, x1, y1)
    return numbers(np.where(metres > 0, np.radians(degrees % 360), np.nan))


@function("double", on_sphere="arcs", in_metres=_bearing)
def ST_Azimuth(a: Geometries, b: Geometries) -> pa.Array:
    """The radians clockwise from north of the way from one point to another."""
    x0, y0, x1, y1 = _places("ST_Azimuth", a, b)
    angles = np.arctan2(x1 - x0, y1 - y0) % (2 * np.pi)
    return numbers(np.where((x0 == x1) & (y0 == y1), np.nan, angles))


@function("double")
def ST_Angle(
    a: Geometries, b: Geometries, c: Geometries | None = None, d: Geometries | None = None
) -> pa.Array:
    """The clockwise radians between two lines, at `b` between three points, or from `ab` to `cd`."""
    ends = [a, b, c, d] if d else [b, a, b, c]
    if c is None:
        ends = [each.like(shapely.get_point(each.shapes, at)) for each in (a, b) for at in (0, -1)]
    first, second = (ST_Azimuth(*ends[at : at + 2]).to_numpy(zero_copy_only=False) for at in (0, 2))  # type: ignore[arg-type]
    return numbers((second - first) % (2 * np.pi))


@function("double")
def ST_Degrees(radians: Floats) -> Floats:
    """Radians as degrees."""
    return np.degrees(radians)


def _along_geodesic(point: Geometries, metres: Floats, azimuth: Floats) -> Geometries:
    x, y = _places("ST_Project", point)
    return point.like(Points(*WGS84.fwd(x, y, np.degrees(azimuth), metres)[:2]))


@function("geometry", on_sphere="geography", in_metres=_along_geodesic)
def ST_Project(point: Geometries, distance: Floats, azimuth: Floats) -> Geometries:
    """The point at a distance from another, in a direction as `ST_Azimuth` gives it."""
    x, y = _places("ST_Project", point)
    return point.like(Points(x + distance * np.sin(azimuth), y + distance * np.cos(azimuth)))
