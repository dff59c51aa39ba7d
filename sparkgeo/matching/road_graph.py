"""A street network's graph, made from lines."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkgeo.arrays import Floats, Integers, frozen
from sparkgeo.errors import InputError
from sparkgeo.geometry.crs import WGS84, full_turn
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.metric import Metric
from sparkgeo.kernels.box_grid import BoxGrid, box_grid_at
from sparkgeo.kernels.box_tree import BoxTree, curve_order, tree_over
from sparkgeo.kernels.roads import Ways
from sparkgeo.kernels.shapes import LINES, vertex_counts
from sparkgeo.kernels.snapping import Snaps, fill_boxes, measure_chords, place_turned, snap
from sparkgeo.matching.groups import numbered
from sparkgeo.matching.pairs import Pairs

# A graph takes about 160 bytes an edge, and five times that while it is built.
MOST_EDGES = 20_000_000
# A longer edge is cut, as the chord of this one lies 2 cm under the ground.
_LONGEST_EDGE_M = 1000.0
_DIRECTIONS = {
    **dict.fromkeys(("", "no", "false", "0", "b", "both", "reversible", "alternating"), 0),
    **dict.fromkeys(("yes", "true", "1", "f", "ft", "forward"), 1),
    **dict.fromkeys(("-1", "reverse", "t", "tf", "backward"), -1),
}


def directions_of(oneway: pa.Array) -> Integers:
    """Return 1 where only the line's own direction is open, -1 for the other, and 0 for both."""
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(oneway.cast(pa.string())))
    distinct = texts.fill_null("").dictionary_encode()
    if unknown := set(names := distinct.dictionary.to_pylist()) - _DIRECTIONS.keys():
        raise InputError(
            f"the oneway column holds {min(unknown)!r}. Use true, yes or 1; -1 for against the "
            "line; and false, no, 0 or null for both ways."
        )
    return np.array([_DIRECTIONS[name] for name in names], int)[distinct.indices.to_numpy()]


@dataclass(frozen=True)
class Graph:
    """`metres` and `costs` are each edge's, in its two directions. The tree's leaves are edges.

    `xyz` are the nodes in space, turned by `axes` so that the town lies flat and boxes are tight.
    """

    ends: Integers
    first: Integers
    arcs: Integers
    metres: Floats
    costs: Floats
    xyz: Floats
    axes: Floats
    tree: BoxTree
    grid: BoxGrid
    max_snap_m: float

    @classmethod
    def of(
        cls, lines: Layer, crs: str, directions: Integers, costs: Floats | None, max_snap_m: float
    ) -> "Graph":
        if not lines.holds_only(LINES):
            raise InputError("a network is made of lines, and the roads hold other shapes.")
        shapes = lines.shapes
        rows = np.repeat(np.arange(len(lines)), vertex_counts(shapes))
        places = _on_globe(shapes.xy, crs)
        if not np.isfinite(places).all():
            raise InputError("a road lies off the globe. Check the roads' CRS, or filter it out.")
        bits = [pa.array((axis + 0.0).view(np.int64)) for axis in places]
        nodes, firsts = numbered(bits, len(rows), is_final=True)
        starts = np.delete(np.arange(len(rows)), shapes.first_vertex[1:] - 1)
        starts = starts[np.diff(nodes)[starts] != 0]
        if not 0 < len(starts) <= MOST_EDGES:
            raise InputError(
                f"a network has from 1 to {MOST_EDGES:,} edges between vertices, and these roads "
                f"have {len(starts):,}."
            )
        places, axes = places.take(firsts), _level_axes(places)
        ends, rows = np.column_stack([nodes[starts], nodes[starts + 1]]), rows[starts]
        lengths = _ground_lengths(places, xyz := _in_space(places, axes), ends)
        weights = [lengths]
        if costs is not None:
            weights.append(costs[rows] * (lengths / np.bincount(rows, lengths)[rows].clip(1e-300)))
        closed = np.where(directions[:, None] == [-1, 1], np.inf, 0).take(rows, 0)
        ends, both_ways = _merged(ends, [each[:, None] + closed for each in weights])
        if lengths.max() > _LONGEST_EDGE_M:
            ends, both_ways, added = _shortened(ends, both_ways, shapes.xy[firsts], xyz, crs)
            xyz = np.vstack([xyz, _in_space(_on_globe(added, crs), axes)])
        # Numbered along a curve, a node's neighbours lie near it in memory.
        order = curve_order(*np.ascontiguousarray(xyz.T[:2]))
        numbers = np.empty(len(xyz), np.int32)
        numbers[order], xyz = np.arange(len(xyz)), xyz.take(order, 0)
        ends = numbers[ends]
        order = Pairs(ends[:, 0].astype(np.int64), np.arange(len(ends))).by_probe(len(xyz))[1]
        ends = ends.take(order, 0)
        with ThreadPoolExecutor(1) as pool:
            grid = pool.submit(_grid_of, xyz, ends)
            both_ways = [each.take(order, 0) for each in both_ways]
            arcs = Pairs(ends.ravel().astype(np.int64), np.arange(ends.size)).by_probe(len(xyz))
            fill_boxes(xyz, ends, boxes := np.empty((len(ends), 6)))
            tree = tree_over(boxes, np.arange(len(ends)))
        metres, spent = both_ways[0], both_ways[-1]
        return cls(ends, *arcs, metres, spent, xyz, axes, tree, grid.result(), max_snap_m)

    def ways(self, unit: str, backward: bool) -> Ways:
        costs = self.costs if unit == "cost" else self.metres
        return Ways(self.ends, self.first, self.arcs, costs, int(backward))

    def snapped(self, points: Points) -> Snaps:
        is_placed = np.isfinite(points.x)
        if is_placed.all() and _is_in_order(points.x[:999]):
            return self._snapped_in_turn(points)
        found = Snaps(np.full(len(points.x), -1), np.zeros(len(points.x)))
        rows = np.flatnonzero(is_placed)
        rows = rows[curve_order(*points.take(rows))]
        found.edge[rows], found.share[rows] = self._snapped_in_turn(points.take(rows))
        return found

    def _snapped_in_turn(self, points: Points) -> Snaps:
        places = _in_space(points, self.axes)
        found = Snaps(np.empty(len(places), np.int64), np.empty(len(places)))
        snap(self.grid, self.tree, self.ends, self.xyz, places, self.max_snap_m, found)
        return found


def _is_in_order(x: Floats) -> bool:
    """Guess whether each place is near the one before."""
    return len(x) < 2 or bool(np.abs(np.diff(x)).mean() < np.ptp(x) / 10)


def _grid_of(xyz: Floats, ends: Integers) -> BoxGrid:
    """The squares are as wide as the usual edge is long."""
    fill_boxes(xyz, ends, boxes := np.empty((len(ends), 4)))
    scale = 1 / max(float(np.median(_chords(xyz, ends[:: len(ends) // 999 + 1]))), 1.0)
    grid = box_grid_at((scale, scale), boxes, np.arange(len(ends)), 10 * len(ends))
    return grid or BoxGrid((1.0, 1.0), 0, np.zeros(2, np.int32), np.empty(0, np.int32))


def _on_globe(xy: Floats, crs: str) -> Points:
    """Return lon/lat, in which 180 and -180 are one place."""
    lon, lat = Layer.of(Metric("m").place(Points(*map(frozen, xy.T)), crs)[0]).points()
    return Points(np.where(lon == -180, 180, lon), lat)


def _level_axes(places: Points) -> Floats:
    middle = _in_space(places.take(slice(None, None, len(places.x) // 99 + 1)), np.eye(3)).mean(0)
    return np.ascontiguousarray(np.linalg.svd(middle[None])[2][::-1])


def _in_space(places: Points, axes: Floats) -> Floats:
    place_turned(frozen(places.x), frozen(places.y), axes, xyz := np.empty((len(places.x), 3)))
    return xyz


def _chords(xyz: Floats, ends: Integers) -> Floats:
    measure_chords(xyz, np.ascontiguousarray(ends, np.int64), lengths := np.empty(len(ends)))
    return lengths


def _ground_lengths(places: Points, xyz: Floats, ends: Integers) -> Floats:
    lengths = _chords(xyz, ends)
    long = lengths > _LONGEST_EDGE_M
    lengths[long] = WGS84.inv(*places.take(ends[long, 0]), *places.take(ends[long, 1]))[2]
    return lengths


def _merged(ends: Integers, weights: list[Floats]) -> tuple[Integers, list[Floats]]:
    """Make one edge of those between the same nodes, as where each direction has its own row."""
    low, high = np.minimum(*ends.T).astype(np.int64), np.maximum(*ends.T)
    edges, firsts = numbered([pa.array(low << 32 | high)], len(ends), True)
    if len(firsts) == len(ends):
        return ends, weights
    is_turned, merged = ends[:, :1] != ends[firsts[edges], :1], []
    for each in weights:
        merged.append(np.full((len(firsts), 2), np.inf))
        np.minimum.at(merged[-1], edges, np.where(is_turned, each[:, ::-1], each))
    return ends[firsts], merged


def _shortened(
    ends: Integers, weights: list[Floats], xy: Floats, xyz: Floats, crs: str
) -> tuple[Integers, list[Floats], Floats]:
    """Cut long edges at new nodes, along their straight course in the roads' own CRS.

    Return the edges, their weights, and the new nodes in that CRS.
    """
    pieces = np.ceil(_chords(xyz, ends) / _LONGEST_EDGE_M).clip(1).astype(np.int64)
    if pieces.sum() > MOST_EDGES:
        raise InputError(f"cut into pieces of 1 km, the roads have over {MOST_EDGES:,} edges.")
    edges = np.repeat(np.arange(len(ends)), pieces)
    steps, cut = np.arange(len(edges)) - (np.cumsum(pieces) - pieces)[edges], ends[edges]
    new = np.flatnonzero(steps)
    start, across = xy[cut[new, 0]], xy[cut[new, 1]] - xy[cut[new, 0]]
    if turn := full_turn(crs):
        across[:, 0] -= turn * np.round(across[:, 0] / turn)
    added = start + across * (steps / pieces[edges])[new, None]
    cut[new, 0] = cut[new - 1, 1] = len(xyz) + np.arange(len(new))
    return cut, [(each / pieces[:, None])[edges] for each in weights], added
