"""Periodic longitude: lon/lat geometries brought onto the one map from -180 to 180.

`turn` is 360 degrees in the units of the CRS, or 0 where x is not a longitude.
"""

from collections.abc import Iterator

import numpy as np
import shapely

from sparkgeo.arrays import Flags, Floats, Integers, Objects, frozen
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.parts import of_dimension, simple_shapes
from sparkgeo.kernels.shapes import AREA, COLLECTION, LINES

# A shape that is cut at the antimeridian reaches this far past it (0.1 micrometres), so that a
# point at exactly 180 is still in its interior. See `trimmed`.
OVERLAP = 2.0**-40
# World layers overshoot the map's edge by a rounding error, which is left alone.
ROUNDING = 1e-6
# West of the map no convention puts data, so a tile's margin of 100 m is left alone too.
_WEST_MARGIN = 1e-3

# In degrees. A jump stands for an edge no longer than the first, or the second round a pole.
_LONGEST_JUMP, _LONGEST_POLAR_JUMP = 30, 120
_POLAR_LATITUDE = 60
# A path with an edge wider or taller than this is drawn with long edges, and means them.
_SHORT_EDGE = np.array([90, 45])
# With no other edge that runs east or west, only a small box is taken to cross.
_WIDEST_BOX, _TALLEST_BOX, _BOX_SLENDERNESS = 10, 30, 10


def _shifted(x: Floats, by: np.ndarray) -> Floats:
    """Return x + by, such that 260.1 - 360 is the very number -99.9."""
    moved = x + by
    decimal = np.round(moved, 9)
    return np.where((by != 0) & (np.abs(decimal - moved) < 6e-14), decimal, moved)


def wrap_points(points: Points, turn: float, west_margin: float = _WEST_MARGIN) -> Points:
    """Points more than a turn from the prime meridian are strays, and stay where they are."""
    x, west, east = points.x, -turn / 2 - west_margin, turn / 2 + ROUNDING
    if not turn or west <= np.fmin.reduce(x, initial=0) <= np.fmax.reduce(x, initial=0) <= east:
        return points
    rows = np.flatnonzero(((x < west) | (x > east)) & (np.abs(x) <= turn))
    x = x.copy()
    x[rows] = _shifted(x[rows], -np.copysign(turn, x[rows]))
    return Points(frozen(x), points.y)


def is_stray(boxes: Floats, turn: float) -> Flags:
    """A shape may start within a turn of the prime meridian, and run on for half a turn more."""
    west, east = boxes[:, 0], boxes[:, 2]
    return (west > turn) | (east < -turn) | (west < -1.5 * turn) | (east > 1.5 * turn)


def is_past_the_edge(boxes: Floats, turn: float, west_margin: float = _WEST_MARGIN) -> Flags:
    past = (boxes[:, 0] < -turn / 2 - west_margin) | (boxes[:, 2] > turn / 2 + ROUNDING)
    return past & ~is_stray(boxes, turn) if past.any() else past


def wrap_layer(layer: Layer, turn: float, west_margin: float = _WEST_MARGIN) -> Layer:
    """Move the valid shapes that lie past the map's edge onto it, and cut those that straddle."""
    if not turn or not (past := is_past_the_edge(layer.shapes.box, turn, west_margin)).any():
        return layer
    if layer.wkb is None:
        return Layer.of(wrap_points(layer.points(), turn, west_margin))
    shapes = shapely.force_2d(layer.to_shapely(np.flatnonzero(past)))
    return layer.replaced(past, wrap_shapes(shapes, turn, -turn / 2, OVERLAP))


def wrap_shapes(shapes: Objects, turn: float, west: Floats | float, overlap: float = 0) -> Objects:
    """Bring valid shapes onto the map whose west edge is at `west`."""
    west, sides = np.broadcast_to(west, len(shapes)), shapely.bounds(shapes)[:, ::2].T
    first, last = np.nan_to_num(np.floor((sides - west + [[-overlap], [overlap]]) / turn))
    xy, owners = shapely.get_coordinates(shapes, include_z=True, return_index=True)
    xy[:, 0] = _shifted(xy[:, 0], -turn * first[owners])
    wrapped: Objects = shapely.set_coordinates(shapes.copy(), xy)
    for row in np.flatnonzero(first != last):
        wrapped[row] = cut(shapes[row], turn, west[row], overlap, jumps="none")
    return wrapped


def may_jump(boxes: Floats, turn: float) -> Flags:
    return boxes[:, 2] - boxes[:, 0] >= turn * (1 - _LONGEST_POLAR_JUMP / 360)


def has_jumps(layer: Layer, turn: float) -> Flags:
    """Flag the rows with a path whose short edges are broken by a jump of nearly a turn."""
    shapes, found = layer.shapes, np.zeros(len(layer), bool)
    if not turn or not may_jump(shapes.box, turn).any():
        return found
    edges = np.flatnonzero(np.abs(np.diff(shapes.xy[:, 0])) > turn / 2)
    paths = np.searchsorted(shapes.first_vertex, edges, "right") - 1
    # A ring that was left open may jump where it closes.
    ends = shapes.xy[shapes.first_vertex[:-1], 0] - shapes.xy[shapes.first_vertex[1:] - 1, 0]
    paths = np.union1d(
        paths[edges + 1 < shapes.first_vertex[paths + 1]], np.flatnonzero(np.abs(ends) > turn / 2)
    )
    rows = np.searchsorted(shapes.first_path, paths, "right") - 1
    chosen = np.isin(shapes.kind, (LINES, AREA, COLLECTION)) & ~is_stray(shapes.box, turn)
    for path, row in zip(paths[chosen[rows]], rows[chosen[rows]], strict=True):
        xy = shapes.xy[shapes.first_vertex[path] : shapes.first_vertex[path + 1]]
        found[row] |= laps_of(
            np.vstack([xy, xy[:1]]) if shapes.kind[row] == AREA else xy, turn
        ).any()
    return found


def laps_of(xy: Floats, turn: float, jumps: str = "evident") -> Integers:
    """Return the turns to add to each longitude of a path to make it continuous.

    `jumps` says which edges over half a turn are jumps: "all", "none", or the "evident" ones.
    """
    steps = -np.round(np.diff(xy[:, 0]) / turn).astype(np.int64)
    if jumps == "none" or (jumps == "evident" and steps.any() and _is_planar(xy * (360 / turn))):
        steps[:] = 0
    return np.append(0, np.cumsum(steps))


def _is_planar(degrees: Floats) -> bool:
    """Tell a wide box, band or polar cap from a path that jumps across the map."""
    edges, lat = np.diff(degrees, axis=0), degrees[:, 1]
    moves = edges.any(axis=1)
    (dx, dy), start_lat = edges[moves].T, lat[:-1][moves]
    laps = np.round(dx / 360)
    widths, is_jump = np.abs(dx - 360 * laps), laps != 0
    is_ring = bool((degrees[0] == degrees[-1]).all())
    circles = is_ring and laps.sum() != 0
    polar = circles and np.abs(lat).min() >= _POLAR_LATITUDE
    longest_jump = _LONGEST_POLAR_JUMP if polar else _LONGEST_JUMP
    if (
        widths[is_jump].max() > longest_jump
        or widths.max() > max(_SHORT_EDGE[0], longest_jump)
        or np.abs(dy).max() > _SHORT_EDGE[1]
        or (np.abs(start_lat[is_jump]) >= 90 - ROUNDING).any()
        or (circles and lat.min() < 0 < lat.max())
    ):
        return True
    if not dx[~is_jump].any():
        gap = widths.max()
        tall = len(dx) > 1 and np.ptp(lat) > min(_TALLEST_BOX, _BOX_SLENDERNESS * gap)
        return bool(tall or not ROUNDING < gap <= _WIDEST_BOX)
    # The side of a band: the path comes along a meridian, crosses the map and goes back.
    rises = np.where(np.abs(dx) <= ROUNDING, dy, 0)
    around = np.pad(rises, 1, "wrap" if is_ring else "constant")
    is_side = is_jump & (around[:-2] * around[2:] < 0)
    return bool((is_side & (circles | (widths <= ROUNDING))).any())


def cut(
    shape: shapely.Geometry, turn: float, west: float, overlap: float = 0, jumps: str = "evident"
) -> shapely.Geometry:
    """Return a valid shape on the map whose west edge is at `west`, cut where it crosses it."""
    pieces = []
    for part in simple_shapes(np.array([shape]), split_all=True)[0]:
        if part is None or part.is_empty:
            continue
        paths = shapely.get_rings(part) if isinstance(part, shapely.Polygon) else [part]
        pieces.append(with_holes(*(cut_path(each, turn, west, overlap, jumps) for each in paths)))
    return shapely.union_all(pieces)


def with_holes(whole: shapely.Geometry, *holes: shapely.Geometry) -> shapely.Geometry:
    for hole in holes:
        # Of two rings round a pole, either may be given as the shell.
        whole = hole - whole if hole.covers(whole) else whole - hole
    return whole


def cut_path(
    path: shapely.Geometry, turn: float, west: float, overlap: float, jumps: str, pole: float = 0
) -> shapely.Geometry:
    xy, laps = _continuous(path, turn, jumps, pole)
    x = xy[:, 0] + turn * laps
    dimension = 2 if isinstance(path, shapely.LinearRing) else shapely.get_dimensions(path)
    make = (shapely.multipoints, shapely.linestrings, shapely.polygons)[dimension]
    sheet = shapely.box(
        west - overlap, xy[:, 1].min() - 1, west + turn + overlap, xy[:, 1].max() + 1
    )
    first, last = (int((end - west) // turn) for end in (x.min() - overlap, x.max() + overlap))
    # Each copy is made from the given longitudes, so those already on the map keep every digit.
    copies = [
        make(np.column_stack([_shifted(xy[:, 0], turn * (laps - lap)), xy[:, 1:]]))
        for lap in range(first, last + 1)
    ]
    pieces = shapely.intersection(shapely.make_valid(copies, method="structure"), sheet)
    return shapely.union_all(of_dimension(pieces, np.full(len(pieces), dimension)))


def _continuous(
    path: shapely.Geometry, turn: float, jumps: str, pole: float = 0
) -> tuple[Floats, Integers]:
    """Return a path's vertices and their laps. A ring round a pole is closed along the nearer."""
    xy = shapely.get_coordinates(path, include_z=path.has_z)
    laps = laps_of(xy[:, :2], turn, jumps)
    if not (laps[-1] and isinstance(path, shapely.LinearRing)):
        return xy, laps
    pole = pole or np.copysign(turn / 4, xy[:, 1].mean())
    # Twice round from the vertex nearest the pole, so that the ends of one lap lie in the other.
    rounds, at = np.divmod(
        np.abs(xy[:-1, 1] - pole).argmin() + np.arange(2 * len(xy) - 1), len(xy) - 1
    )
    xy, laps = xy[at], laps[at] + rounds * laps[-1]
    corners = xy[[0, 0]]
    corners[:, 1] = pole
    return np.vstack([xy, corners]), np.append(laps, laps[[-1, 0]])


def crossed_rings(shapes: Objects, turn: float) -> Iterator[tuple[int, shapely.Geometry]]:
    """Yield each ring that is invalid even with its jumps mended, and its shape's row."""
    parts, owners = simple_shapes(shapes, split_all=True)
    rings, wholes = shapely.get_rings(parts, return_index=True)
    for ring, row in zip(rings, owners[wholes], strict=True):
        xy, laps = _continuous(ring, turn, "evident")
        if not (area := shapely.polygons(xy[:, :2] + np.outer(laps, [turn, 0]))).is_valid:
            yield row, area


def in_one_piece(shape: shapely.Geometry, turn: float) -> shapely.Geometry:
    """Mend a shape's jumps on whichever map, from -180 or from 0, leaves it narrower."""
    if isinstance(shape, shapely.MultiLineString):
        return shapely.multilinestrings([in_one_piece(line, turn) for line in shape.geoms])
    if isinstance(shape, shapely.LineString) and not shape.is_empty:
        # A line keeps its direction, and any stretch that it runs twice.
        xy, laps = _continuous(shape, turn, "evident")
        xy[:, 0] = _shifted(xy[:, 0], turn * laps)
        return shapely.linestrings(xy)
    return min(
        (cut(shape, turn, west) for west in (-turn / 2, 0)), key=lambda s: s.bounds[2] - s.bounds[0]
    )


def rectangles(west: Floats, south: Floats, east: Floats, north: Floats, turn: Floats) -> Objects:
    """Return boxes that run east from `west`, as in GeoJSON and STAC, and never the other way."""
    east = east + turn * (west > east)
    boxes: Objects = shapely.box(west, south, east, north)
    # A vertex halfway along each long side, which could otherwise be taken for a jump.
    wide = (turn > 0) & (east - west >= turn * (1 - _WIDEST_BOX / 360)) & (east - west < turn)
    x = np.column_stack([east, east, (west + east) / 2, west, west, (west + east) / 2])[wide]
    y = np.column_stack([south, north, north, north, south, south])[wide]
    boxes[wide] = shapely.polygons(np.dstack([x, y]))
    return boxes


def overlaps_seam(boxes: Floats) -> Flags:
    return np.asarray((np.abs(boxes[:, ::2]) == 180 + OVERLAP).any(axis=1))


def trimmed(shapes: Objects) -> Objects:
    """Return the shapes without their OVERLAP, which would stick out of one that ends at 180."""
    if not (rows := overlaps_seam(shapely.bounds(shapes))).any():
        return shapes
    shapes, edge = shapes.copy(), np.array([180, 90])
    clamped = shapely.transform(shapes[rows], lambda xy: xy.clip(-edge, edge))
    shapes[rows] = shapely.make_valid(clamped, method="structure", keep_collapsed=False)
    return shapes


def trim_layer(layer: Layer) -> Layer:
    if not (rows := overlaps_seam(layer.shapes.box)).any():
        return layer
    return layer.replaced(rows, trimmed(layer.to_shapely(np.flatnonzero(rows))))


def reach_of(boxes: Floats, turn: float) -> Floats:
    """Grow the boxes of stored coordinates by what a jump, or a ring round a pole, may add."""
    if not turn or not (wide := may_jump(boxes, turn)).any():
        return boxes
    west, south, east, north = boxes[wide].T
    boxes, half, pole = boxes.copy(), turn / 2, turn / 4
    boxes[wide, 0], boxes[wide, 2] = np.minimum(west, -half), np.maximum(east, half)
    boxes[wide, 1] = np.where(south < 0, np.minimum(south, -pole), south)
    boxes[wide, 3] = np.where(north > 0, np.maximum(north, pole), north)
    return boxes


def lapped(boxes: Floats, turn: float) -> list[Floats]:
    """Return the boxes, then their copies at each other longitude that means the same place."""
    copies = (
        boxes + lap * turn * np.array([1, 0, 1, 0]) + ROUNDING * np.array([-1, 0, 1, 0])
        for lap in ((-2, -1, 1, 2) if turn else ())
    )
    kept = (each[(each[:, 0] <= 1.5 * turn) & (each[:, 2] >= -1.5 * turn)] for each in copies)
    return [boxes, *filter(len, kept)]


def lapped_rows(boxes: Floats, turn: float) -> tuple[Floats, Integers]:
    """Return the boxes and those of their copies that reach the map, with the row of each."""
    laps = np.array([0, -2, -1, 1, 2] if turn else [0])[:, None, None]
    copies = (
        boxes
        + laps * turn * np.array([1, 0, 1, 0])
        + (laps != 0) * ROUNDING * np.array([-1, 0, 1, 0])
    )
    edge = turn / 2 + _WEST_MARGIN
    kept = (laps[:, 0] == 0) | ((copies[..., 0] <= edge) & (copies[..., 2] >= -edge))
    return copies[kept], np.nonzero(kept)[1]
