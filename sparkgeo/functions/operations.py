"""Geometries made from others, and the aggregates."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from sparkgeo.arrays import Flags, Floats, Integers, Objects
from sparkgeo.errors import InputError
from sparkgeo.functions.buffering import buffered, buffered_on_ground
from sparkgeo.functions.forms import ST_MakeEnvelope, members_of
from sparkgeo.functions.geography import centroids
from sparkgeo.functions.table import TAG, function
from sparkgeo.functions.values import (
    Distinct,
    Geometries,
    GeometryLists,
    by_systems,
    lists_of,
    shared_srids,
)
from sparkgeo.geometry.buffers import binary_array, binary_parts, from_records
from sparkgeo.geometry.crs import (
    crs_of_srid,
    crs_text,
    describe,
    edges_of,
    number_of,
    parse,
    same_crs,
)
from sparkgeo.geometry.datums import require_known_shift, transformer
from sparkgeo.geometry.layer import Layer, Points, shapely_to_wkb
from sparkgeo.geometry.parts import gathered, of_dimension, simple_shapes
from sparkgeo.geometry.reader import MIXED_EDGES
from sparkgeo.geometry.reprojection import move_vertices
from sparkgeo.geometry.wkb_types import row_types
from sparkgeo.kernels.hulls import wrap_hulls

_MOST_VERTICES = np.array([256])
_DEEPEST_CUT = 60


@function(
    "geometry",
    keywords={"quad_segs": "style", "useSpheroid": "style", "buffer": "distance"},
    on_sphere="geography",
    in_metres=buffered_on_ground,
)
def ST_Buffer(
    geometry: Geometries,
    distance: Floats,
    style: pa.Array | None = None,
    parameters: pa.Array | None = None,
) -> Geometries:
    """All within a planar distance, or with a `style` of `true`, within so many metres on the
    ground. A number there is the edges to a quarter circle (8). Text such as
    `'quad_segs=4 endcap=flat join=mitre mitre_limit=2 side=left'` goes there or after the flag.
    """
    return buffered(geometry, distance, style, parameters)


@function("geometry", on_sphere="geography", in_metres=centroids)
def ST_Centroid(geometry: Geometries) -> Geometries:
    """The centre of mass."""
    return geometry.like(shapely.centroid(geometry.unbroken.shapes))


@function("geometry")
def ST_ConvexHull(geometry: Geometries) -> Geometries:
    """The smallest convex shape around it."""
    whole = geometry.unbroken
    if whole.distinct.has_shapes or row_types(whole.distinct.wkb)[0].max() > 7:  # Z or M
        return geometry.like(shapely.convex_hull(whole.shapes))
    layer = Layer.of(whole.distinct.decoded)
    corners, counts = (
        np.empty(len(layer.shapes.xy) + len(layer), np.int64),
        np.empty(len(layer), int),
    )
    places = layer.shapes.xy[corners[: wrap_hulls(layer.shapes, corners, counts)]]
    headers = np.empty(len(counts), "u1,<u4,<u4,<u4")
    headers["f0"], headers["f1"], headers["f2"], headers["f3"] = 1, 3, 1, counts
    rings = binary_array(np.append(0, np.cumsum(16 * counts)), places.tobytes())
    hulls = pc.binary_join_element_wise(from_records(headers), rings, b"")
    if (others := counts == 0).any():
        shapes = Geometries.of(whole.distinct.wkb.filter(others), 0).shapes
        hulls = pc.replace_with_mask(hulls, others, shapely_to_wkb(shapely.convex_hull(shapes)))
    return replace(whole, distinct=Distinct(hulls))


@function("geometry")
def ST_Simplify(geometry: Geometries, tolerance: Floats) -> Geometries:
    """Douglas-Peucker simplification, which may let a shape collapse."""
    return geometry.like(
        shapely.simplify(geometry.unbroken.shapes, tolerance, preserve_topology=False)
    )


@function("geometry")
def ST_SimplifyPreserveTopology(geometry: Geometries, tolerance: Floats) -> Geometries:
    """Simplification that keeps a shape valid."""
    return geometry.like(shapely.simplify(geometry.unbroken.shapes, tolerance))


@function("geometry", on_sphere="geography")
def ST_MakeValid(geometry: Geometries) -> Geometries:
    """The repair that joins make: `make_valid(method="structure")`."""
    return geometry.like(geometry.unbroken.repaired)


@function("geometry", on_sphere="geography")
def ST_Intersection(a: Geometries, b: Geometries) -> Geometries:
    """What they share."""
    return Geometries.of(shapely.intersection(*a.beside(b)), shared_srids(a.srids, b.srids))


@function("geometry", on_sphere="geography")
def ST_Difference(a: Geometries, b: Geometries) -> Geometries:
    """What is in `a` and not in `b`."""
    return Geometries.of(shapely.difference(*a.beside(b)), shared_srids(a.srids, b.srids))


@function("geometry", on_sphere="geography")
def ST_Union(first: Geometries | GeometryLists, second: Geometries | None = None) -> Geometries:
    """The union of two geometries, or of an array of them."""
    if isinstance(first, Geometries) and second is not None:
        united = shapely.union(*first.beside(second))
        return Geometries.of(united, shared_srids(first.srids, second.srids))
    members, owners, srids = members_of(first, second)
    groups = np.split(members.unbroken.repaired, np.flatnonzero(np.diff(owners)) + 1)
    return Geometries.of(np.array(list(map(shapely.union_all, groups))), srids)


@function("geometry", on_sphere="vertices")
def ST_Collect(first: Geometries | GeometryLists, second: Geometries | None = None) -> Geometries:
    """Two geometries, or an array of them, as one multiple geometry or collection."""
    members, owners, srids = members_of(first, second)
    if (points := members.distinct.flat_points) and np.isfinite(points).all():
        return Geometries.of(_multipoints(points.take(members.picks), owners, len(srids)), srids)
    return Geometries.of(gathered(members.shapes, owners, len(srids)), srids)


def _multipoints(points: Points, owners: Integers, rows: int) -> pa.Array:
    """Return WKB: each row's header, and then the WKB of its points."""
    headers, counts = np.empty(rows, "u1,<u4,<u4"), np.bincount(owners, minlength=rows)
    headers["f0"], headers["f1"], headers["f2"] = 1, 4, counts
    starts = np.append(0, np.cumsum(counts + 1))
    order = np.empty(starts[-1], np.int64)
    order[starts[:-1]] = np.arange(rows)
    order[np.arange(len(owners)) + owners + 1] = rows + np.arange(len(owners))
    offsets, data = binary_parts(
        pa.concat_arrays([from_records(headers), points.to_wkb()]).take(order)
    )
    return binary_array(offsets[starts], data)


@function("geometry", on_sphere="arcs")
def ST_Transform(geometry: Geometries, crs: pa.Array, target: pa.Array | None = None) -> Geometries:
    """Each vertex moved to `crs`, or from `crs` to `target`. Give SRIDs or CRS text."""
    sources = geometry.srids if target is None else numbers_of_systems(crs)
    targets = numbers_of_systems(crs if target is None else target)

    def moved(rows: Integers, ours: int, theirs: int) -> Geometries:
        source, goal, some = crs_of_srid(ours), crs_of_srid(theirs), geometry.take(rows)
        if source is None or goal is None:
            raise InputError(
                f"ST_Transform cannot go from {describe(source)} to {describe(goal)}. State the "
                "source, as in ST_Transform(geometry, 4326, 2263), or use ST_SetSRID."
            )
        require_known_shift(source, goal)
        geocentric = parse(source).is_geocentric or parse(goal).is_geocentric
        if not geocentric and (points := some.distinct.flat_points):
            x, y = transformer(source, goal).transform(*points.take(some.picks))
            lost = np.isinf(x) | np.isinf(y)
            return Geometries.of(Points(x, y), targets[rows]).take(
                np.where(lost, -1, np.arange(len(x)))
            )
        return Geometries.of(move_vertices(some.shapes, source, goal), targets[rows])

    return by_systems(sources, targets, moved)


@function("binary", on_sphere="vertices")
def sparkgeo_stored(geometry: Geometries, srid: Integers, moves: Flags) -> pa.Array:
    """WKB as a column in this CRS holds it. Another CRS is refused, unless it `moves`."""
    if not moves[0]:
        shared_srids(geometry.srids, srid)
        return geometry.iso_wkb()

    def moved(rows: Integers, ours: int, theirs: int) -> pa.Array:
        some = geometry.take(rows)
        if ours and edges_of(ours) != edges_of(theirs):
            raise InputError(f"an INSERT {MIXED_EDGES}")
        if not ours or same_crs(crs_of_srid(ours), crs_of_srid(theirs)):
            return some.iso_wkb()
        stored = ST_Transform(some, pa.array(srid[rows])).iso_wkb()
        if stored.null_count:
            goal = describe(crs_of_srid(theirs))
            raise InputError(f"a geometry lies beyond the table's CRS, {goal}. Filter it out.")
        return stored

    return by_systems(geometry.srids, srid, moved)


def numbers_of_systems(systems: pa.Array) -> Integers:
    distinct = systems.dictionary_encode()
    named = [
        crs_of_srid(v) if isinstance(v, int) else crs_text(v)
        for v in distinct.dictionary.to_pylist()
    ]
    return np.array(list(map(number_of, named)))[distinct.indices.to_numpy()]


def as_arrays(parts: Objects, owners: Integers, wholes: Geometries) -> pa.Array:
    return lists_of(Geometries.of(parts, wholes.srids[owners]).to_arrow(), owners, len(wholes))


@function("array<geometry>", on_sphere="vertices")
def ST_Dump(geometry: Geometries) -> pa.Array:
    """The single points, lines and polygons that it is made of. Use `explode` for rows."""
    parts, owners = simple_shapes(geometry.shapes, split_all=True)
    return as_arrays(parts[~shapely.is_empty(parts)], owners[~shapely.is_empty(parts)], geometry)


@function("array<geometry>", on_sphere="arcs")
def ST_Subdivide(geometry: Geometries, max_vertices: Integers = _MOST_VERTICES) -> pa.Array:
    """Pieces of at most so many vertices (256). Use `explode` for rows."""
    if max_vertices.min() < 5:
        raise InputError("ST_Subdivide needs max_vertices of 5 or more.")
    pieces, owners = simple_shapes(geometry.unbroken.repaired, split_all=True)
    for _ in range(_DEEPEST_CUT):
        large = shapely.get_num_coordinates(pieces) > max_vertices[owners]
        if not large.any():
            break
        cut = np.repeat(pieces[large], 2)
        halves = shapely.intersection(
            cut, [half for piece in pieces[large] for half in _halves(piece)]
        )
        parts, wholes = simple_shapes(of_dimension(halves, shapely.get_dimensions(cut)), True)
        pieces, owners = (
            np.append(pieces[~large], parts),
            np.append(owners[~large], owners[large][wholes // 2]),
        )
    order = np.argsort(owners, kind="stable")
    order = order[~shapely.is_empty(pieces[order]) & ~shapely.is_missing(pieces[order])]
    return as_arrays(pieces[order], owners[order], geometry)


def _halves(piece: shapely.Geometry) -> Iterator[shapely.Geometry]:
    """Cut through a vertex near the middle if there is one, so that each half has fewer."""
    box, xy = np.array(piece.bounds), shapely.get_coordinates(piece)
    sizes = box[2:] - box[:2]
    inner = [xy[(box[at] < xy[:, at]) & (xy[:, at] < box[at + 2]), at] for at in (0, 1)]
    axis = max((0, 1), key=lambda at: (len(inner[at]) > 0, sizes[at]))
    middle = box[axis] + sizes[axis] / 2
    line = inner[axis][np.abs(inner[axis] - middle).argmin()] if len(inner[axis]) else middle
    for side in (axis, axis + 2):
        half = box + sizes.max() * np.array([-1, -1, 1, 1])
        half[side] = line
        yield shapely.box(*half)


def over_the_group(name: str) -> Callable[..., Any]:
    return lambda call, geometry: call(name, call("collect_list", call(TAG, geometry)))


@function(
    "geometry",
    "ST_Union_Aggr",
    aggregate=True,
    in_jvm=over_the_group("ST_Union"),
    on_sphere="geography",
)
def ST_Union_Agg(geometry: GeometryLists) -> Geometries:
    """Aggregate: the union of a group."""
    return ST_Union(geometry)


@function("geometry", aggregate=True, in_jvm=over_the_group("ST_Collect"), on_sphere="vertices")
def ST_Collect_Agg(geometry: GeometryLists) -> Geometries:
    """Aggregate: a group as one multiple geometry or collection."""
    return ST_Collect(geometry)


@function("geometry")
def sparkgeo_extent(
    xmin: Floats, ymin: Floats, xmax: Floats, ymax: Floats, least: Integers, most: Integers
) -> Geometries:
    """The box of a group whose SRIDs run from `least` to `most`."""
    return ST_MakeEnvelope(xmin, ymin, xmax, ymax, shared_srids(least, most))


def _extent_in_jvm(call: Callable[..., Any], geometry: Any) -> Any:
    ends = (("min", "XMin"), ("min", "YMin"), ("max", "XMax"), ("max", "YMax"))
    srid = call("int", call("sparkgeo_srid", geometry))
    return call(
        "sparkgeo_extent",
        *(call(total, call(f"ST_{side}", geometry)) for total, side in ends),
        *(call("coalesce", call(total, srid), 0) for total in ("min", "max")),
    )


@function(
    "geometry",
    *("ST_Extent_Agg", "ST_Envelope_Agg", "ST_Envelope_Aggr"),
    aggregate=True,
    in_jvm=_extent_in_jvm,
    on_sphere="arcs",
)
def ST_Extent(geometry: GeometryLists) -> Geometries:
    """Aggregate: the box around a group."""
    collected = ST_Collect(geometry)
    return collected.like(shapely.box(*collected.sides))
