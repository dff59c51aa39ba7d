"""The nearest place on a network's edges, which lie in space with their first two axes level."""

import math
from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Floats, Integers
from sparkgeo.kernels.box_grid import BoxGrid, cell_at
from sparkgeo.kernels.box_tree import BoxTree
from sparkgeo.kernels.ellipsoid import in_space
from sparkgeo.kernels.intrinsics import greater, lesser, prefetch, stack_floats, stack_integers
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.space import Vector, dot, minus, vector_at
from sparkgeo.kernels.walk import DONE, WALK_FLOATS, WALK_INTEGERS, next_near, start_walk

_AT_A_NODE_M = 1e-6
# Past so many cells across, or edges in one, the tree is faster.
_MOST_CELLS, _MOST_LISTED = 3, 64

# A squared distance, an edge, and the share of the way along it.
_Best = tuple[float, int, float]


class Snaps(NamedTuple):
    """Each point's edge, or -1, and the share of the way along it."""

    edge: Integers
    share: Floats


@kernel
def place_turned(lons: Floats, lats: Floats, axes: Floats, xyz: Floats) -> None:
    """Fill in each point's place in space, along these axes."""
    a, b, c = vector_at(axes, 0), vector_at(axes, 1), vector_at(axes, 2)
    for row in range(len(xyz)):
        place = in_space(lons[row], lats[row])
        xyz[row, 0], xyz[row, 1], xyz[row, 2] = dot(a, place), dot(b, place), dot(c, place)


@kernel
def measure_chords(xyz: Floats, ends: Integers, lengths: Floats) -> None:
    for edge in range(len(ends)):
        way = minus(vector_at(xyz, ends[edge, 0]), vector_at(xyz, ends[edge, 1]))
        lengths[edge] = math.sqrt(dot(way, way))


@kernel
def fill_boxes(xyz: Floats, ends: Integers, boxes: Floats) -> None:
    """Fill in each edge's box, along the first two axes or all three."""
    axes = boxes.shape[1] // 2
    for edge in range(len(ends)):
        for axis in range(axes):
            a, b = xyz[ends[edge, 0], axis], xyz[ends[edge, 1], axis]
            boxes[edge, axis], boxes[edge, axis + axes] = min(a, b), max(a, b)


@helper
def _nearer(best: _Best, ends: Integers, xyz: Floats, edge: int, place: Vector) -> _Best:
    start = vector_at(xyz, ends[edge, 0])
    way, p = minus(vector_at(xyz, ends[edge, 1]), start), minus(place, start)
    t = lesser(greater(dot(p, way) / dot(way, way), 0.0), 1.0)  # 0 for an edge of no length
    off = p[0] - t * way[0], p[1] - t * way[1], p[2] - t * way[2]
    gap = dot(off, off)
    wins = (gap < best[0]) | ((gap == best[0]) & ((best[1] < 0) | (edge < best[1])))
    return gap if wins else best[0], edge if wins else best[1], t if wins else best[2]


@helper
def _in_cell(
    best: _Best, grid: BoxGrid, cell: int, ends: Integers, xyz: Floats, place: Vector
) -> tuple[_Best, bool]:
    """Also return whether every edge in the cell was tried."""
    first, stop = grid.first[cell], grid.first[cell + 1]
    for entry in range(first, min(stop, first + _MOST_LISTED)):
        best = _nearer(best, ends, xyz, grid.item[entry] + 0, place)
    return best, bool(stop - first <= _MOST_LISTED)


@helper
def _in_grid(
    best: _Best, grid: BoxGrid, ends: Integers, xyz: Floats, place: Vector
) -> tuple[_Best, bool]:
    """Also return whether that is surely the nearest."""
    own, mask = cell_at(grid, place[0], place[1]), (1 << grid.bits) - 1
    best, is_sure = _in_cell(best, grid, own, ends, xyz, place)
    x, y = place[0] * grid.scale[0], place[1] * grid.scale[1]
    reach = (math.sqrt(best[0]) + _AT_A_NODE_M) * grid.scale[0]
    if 2 * reach > _MOST_CELLS:
        return best, False
    for row in range(math.floor(y - reach), math.floor(y + reach) + 1):
        for column in range(math.floor(x - reach), math.floor(x + reach) + 1):
            cell = (row & mask) << grid.bits | (column & mask)
            if cell != own:
                best, is_whole = _in_cell(best, grid, cell, ends, xyz, place)
                is_sure &= is_whole
    return best, is_sure


@kernel
def snap(
    grid: BoxGrid,
    tree: BoxTree,
    ends: Integers,
    xyz: Floats,
    places: Floats,
    most: float,
    out: Snaps,
) -> None:
    """The edges are the tree's leaves and, unless it has no items, are in the grid of squares."""
    state, gaps, last = stack_integers(WALK_INTEGERS), stack_floats(WALK_FLOATS), 0
    for row in range(len(places)):
        soon = min(row + 8, len(places) - 1)
        prefetch(grid.first, cell_at(grid, places[soon, 0], places[soon, 1]))
        place, best, is_sure = vector_at(places, row), (most * most, -1, 0.0), False
        if len(grid.item):
            best, is_sure = _in_grid(best, grid, ends, xyz, place)
        if not is_sure:
            # The last point's edge is near, which spares most of the walk.
            box, best = place + place, _nearer(best, ends, xyz, last, place)
            start_walk(tree, 0, len(ends), box, math.sqrt(best[0]) + _AT_A_NODE_M, state, gaps)
            leaf = next_near(tree, box, math.sqrt(best[0]) + _AT_A_NODE_M, state, gaps)
            while leaf != DONE:
                best = _nearer(best, ends, xyz, leaf, place)
                leaf = next_near(tree, box, math.sqrt(best[0]) + _AT_A_NODE_M, state, gaps)
        _, edge, share = best
        last = edge if edge >= 0 else last
        way = minus(vector_at(xyz, ends[last, 1]), vector_at(xyz, ends[last, 0]))
        at_a_node = min(share, 1 - share) ** 2 * dot(way, way) <= _AT_A_NODE_M**2
        out.edge[row], out.share[row] = edge, np.rint(share) if at_a_node else share
