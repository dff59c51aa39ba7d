"""Lines and polygons whose edges are great circles, drawn on the lon/lat map.

Everything downstream sees the drawing, as it would any planar shape.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from sparkgeo.arrays import Flags, Floats, Integers, Objects
from sparkgeo.errors import InputError
from sparkgeo.geometry.encodings import geoarrow_to_wkb
from sparkgeo.geometry.layer import Layer, Points, shapely_to_wkb
from sparkgeo.geometry.longitudes import (
    OVERLAP,
    ROUNDING,
    cut_path,
    is_stray,
    laps_of,
    with_holes,
    wrap_points,
)
from sparkgeo.geometry.parts import gathered, simple_shapes, sums_by
from sparkgeo.kernels.arcs import ANTIPODAL, TOLERANCE, TOLERANCE_SHARE, follow_arcs
from sparkgeo.kernels.shapes import AREA, COLLECTION, LINES, Shapes

_EDGE = np.array([180.0, 90.0])
_WORLD = shapely.box(*-(_EDGE + OVERLAP), *(_EDGE + OVERLAP))
# Takes rings that cross themselves, and says whether their shape is still to be used.
Tolerates = Callable[[Objects], bool]


def _counted(shapes: Shapes) -> tuple[Shapes, Flags, Integers]:
    """Return the shapes at longitudes up to 180, those with edges, and where paths will start."""
    chosen = np.isin(shapes.kind, (LINES, AREA, COLLECTION)) & ~is_stray(shapes.box, 360)
    chosen &= (np.abs(shapes.box[:, 1::2]) <= 90 + ROUNDING).all(axis=1)
    if (np.abs(shapes.box[chosen, ::2]) > 180 + ROUNDING).any():
        shapes = shapes._replace(
            xy=np.column_stack(wrap_points(Points(*shapes.xy.T), 360, ROUNDING))
        )
    starts = np.empty(len(shapes.first_vertex), np.int64)
    if follow_arcs(shapes, chosen, starts, np.empty((0, 2))) == ANTIPODAL:
        raise InputError(
            "a spherical edge joins two opposite places on the globe, so it has no one course. "
            'Add a vertex between them, or use edges="planar".'
        )
    return shapes, chosen, starts


def drawn_vertex_counts(layer: Layer) -> Integers:
    return np.diff(_counted(layer.shapes)[2][layer.shapes.first_path])


def drawn(layer: Layer, oriented: bool, tolerates: Tolerates) -> Layer:
    """A ring's inside is on its left if `oriented`, and else its smaller side."""
    if (mixed := layer.shapes.kind == COLLECTION).any():
        members, owners = simple_shapes(layer.to_shapely(np.flatnonzero(mixed), "fix"))
        parts = drawn(Layer.from_wkb(shapely_to_wkb(members)), oriented, tolerates)
        members = parts.to_shapely(np.arange(len(parts)), "fix")
        kept = ~shapely.is_missing(members)
        whole = gathered(members[kept], owners[kept], mixed.sum())
        return drawn(layer.only(~mixed), oriented, tolerates).replaced(
            mixed, whole, parts.invalid_rows
        )
    shapes, chosen, starts = _counted(layer.shapes)
    if not chosen.any():
        return layer
    follow_arcs(shapes, chosen, starts, xy := np.empty((starts[-1], 2)))
    rows = np.repeat(np.arange(len(layer)), np.diff(shapes.first_path))
    is_cut = np.zeros(len(layer), bool)
    is_cut[rows[_leaves_the_map(shapes, xy, starts, rows, oriented)]] = True
    wkb, same = layer.wkb, shapes is layer.shapes and np.abs(xy[:, 1]).max() < 90
    changed = np.bincount(rows, np.diff(starts) != np.diff(shapes.first_vertex), len(layer)) > 0
    for kind in (LINES, AREA):
        if (some := chosen & (shapes.kind == kind) & ~is_cut & (changed | (not same))).any():
            wkb = pc.replace_with_mask(wkb, pa.array(some), _as_wkb(shapes, xy, starts, some, kind))
    if wkb is not layer.wkb:
        layer = Layer.from_wkb(wkb, layer.invalid_rows)
    if not is_cut.any():
        return layer
    pieces, invalid = [], 0
    for row in np.flatnonzero(is_cut):
        own = range(*shapes.first_path[row : row + 2])
        paths = [xy[starts[path] : starts[path + 1]] for path in own]
        if shapes.kind[row] == LINES:
            pieces.append(shapely.union_all([_cut(path, shapely.linestrings) for path in paths]))
            continue
        crossed = [ring for ring in map(_crossed, paths) if ring]
        invalid += bool(crossed)
        is_used = not crossed or tolerates(np.array(crossed))
        pieces.append(_area(paths, shapes.is_hole[own], oriented) if is_used else None)
    return layer.replaced(is_cut, np.array(pieces), invalid)


def _signed_areas(xy: Floats, starts: Integers) -> Floats:
    """Return the steradians that each ring encloses on the map, negative if it runs clockwise."""
    heights, sizes = np.sin(np.radians(xy[:, 1])), np.diff(starts)
    heights -= np.repeat(heights[starts[:-1][sizes > 0]], sizes[sizes > 0])
    strips = np.append(np.radians(np.diff(xy[:, 0])) * (heights[1:] + heights[:-1]) / -2, 0)
    return sums_by(np.repeat(np.arange(len(sizes)), sizes), strips, len(sizes))


def _is_outside(area: Floats, is_hole: Flags, oriented: bool) -> Flags:
    return (np.where(is_hole, -area, area) < 0) if oriented else np.abs(area) > 2 * np.pi + 1e-9


def _leaves_the_map(
    shapes: Shapes, xy: Floats, starts: Integers, rows: Integers, oriented: bool
) -> Flags:
    """Flag the paths that cross the antimeridian, and the rings that mean what lies outside."""
    jumps = np.flatnonzero(np.abs(np.diff(xy[:, 0])) > 180)
    jumps = jumps[np.abs(xy[jumps, 1]) < 90]
    paths, found = np.searchsorted(starts, jumps, "right") - 1, np.zeros(len(rows), bool)
    if oriented or (shapes.box[:, 2] - shapes.box[:, 0] >= 180).any():
        found = _is_outside(_signed_areas(xy, starts), shapes.is_hole, oriented)
        found &= shapes.kind[rows] == AREA
    found[paths[jumps + 1 < starts[paths + 1]]] = True
    return found


def _as_wkb(shapes: Shapes, xy: Floats, starts: Integers, rows: Flags, kind: int) -> pa.Array:
    lists = pa.FixedSizeListArray.from_arrays(xy.ravel(), 2)
    lists, firsts = pa.ListArray.from_arrays(starts.astype(np.int32), lists), shapes.first_path
    if kind == AREA:
        shells = np.append(np.flatnonzero(~shapes.is_hole), len(shapes.is_hole))
        lists = pa.ListArray.from_arrays(shells.astype(np.int32), lists)
        firsts = np.searchsorted(shells, firsts)
    lists = pa.ListArray.from_arrays(firsts.astype(np.int32), lists).filter(rows)
    return geoarrow_to_wkb(lists, "multipolygon" if kind == AREA else "multilinestring", "")


def _cut(
    xy: Floats, make: Callable[[Floats], shapely.Geometry], pole: float = 0
) -> shapely.Geometry:
    xy = np.pad(xy, ((0, max(4 - len(xy), 0)), (0, 0)), "edge")
    return cut_path(make(xy), 360, -180, OVERLAP, "all", pole)


def _unwrapped(xy: Floats) -> Floats:
    return xy + np.outer(laps_of(xy, 360, "all"), [360, 0])


def _crossed(ring: Floats) -> shapely.Geometry | None:
    if len(ring) < 4 or np.abs(ring[:, 1]).max() >= 90:
        return None
    whole = _unwrapped(ring)
    return None if shapely.linestrings(whole).is_simple else shapely.polygons(whole)


def _area(rings: list[Floats], is_hole: Flags, oriented: bool) -> shapely.Geometry:
    insides = []
    for ring, hole in zip(rings, is_hole, strict=True):
        whole = _unwrapped(ring)
        # A ring round the axis is closed along the north pole.
        corners = [[whole[-1, 0], 90], [whole[0, 0], 90], whole[0]]
        is_open = abs(whole[-1, 0] - whole[0, 0]) > 180
        whole = np.vstack([whole, corners]) if is_open else whole
        flips = _is_outside(_signed_areas(whole, np.array([0, len(whole)])), hole, oriented)[0]
        inside = _cut(ring, shapely.linearrings, (90 + OVERLAP) * (-1 if flips else 1))
        insides.append(_WORLD - inside if flips and not is_open else inside)
    polygons = np.split(np.array(insides), np.flatnonzero(~is_hole)[1:])
    return shapely.union_all([with_holes(*polygon) for polygon in polygons])


def around_arcs(layer: Layer, sides: list[Floats]) -> list[Floats]:
    """Grow the boxes of drawn shapes by the drawing's tolerance. Only latitudes can fall short."""
    west, south, east, north = sides
    room = np.degrees(TOLERANCE) + TOLERANCE_SHARE * np.minimum(east - west + north - south, 180)
    room *= np.isin(layer.shapes.kind, (LINES, AREA, COLLECTION))
    is_placed = (np.abs(sides) <= np.tile(_EDGE, 2)[:, None] + ROUNDING).all(axis=0)
    grown = np.clip(
        [west, south - room, east, north + room], *np.outer([-1, 1], np.tile(_EDGE, 2))[..., None]
    )
    return list(np.where(is_placed, grown, sides))
