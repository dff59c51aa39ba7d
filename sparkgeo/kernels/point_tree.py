"""Points along a Hilbert curve, for areas that stream past them. It takes 23 bytes a point."""

from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Flags, Floats, Integers
from sparkgeo.kernels.box_tree import (
    OVERFLOW,
    BoxTree,
    box_at,
    curve_order,
    empty_tree,
    fill_levels,
    leaf_box,
    meet,
    next_leaf,
    set_leaf,
)
from sparkgeo.kernels.edge_tree import EdgeTree, leaf_range, locate
from sparkgeo.kernels.intrinsics import prefetch
from sparkgeo.kernels.jit import kernel
from sparkgeo.kernels.shapes import Shapes
from sparkgeo.kernels.threads import in_parts

_POINTS_PER_LEAF = 16


class PointTree(NamedTuple):
    """Each leaf of `tree` is the box of a run of `xy`. Point i is the row `item[i]`."""

    tree: BoxTree
    xy: Floats
    item: Integers


def build_point_tree(x: Floats, y: Floats, threads: int = 1) -> PointTree:
    is_finite = np.isfinite(x) & np.isfinite(y)
    if is_finite.all():
        items = curve_order(x, y, threads)
    else:
        items = np.flatnonzero(is_finite)[curve_order(x[is_finite], y[is_finite], threads)]
    leaves = empty_tree(count := -(-len(items) // _POINTS_PER_LEAF))
    points = PointTree(leaves, np.empty((len(items), 2)), items.astype(np.int32))
    in_parts(lambda part: _fill_leaves(x, y, points, part.start, part.stop), count, threads)
    fill_levels(leaves)
    return points


@kernel
def _fill_leaves(xs: Floats, ys: Floats, points: PointTree, start: int, stop: int) -> None:
    items = points.item
    for leaf in range(start, stop):
        first, box = leaf * _POINTS_PER_LEAF, (np.inf, np.inf, -np.inf, -np.inf)
        for at in range(first, min(first + _POINTS_PER_LEAF, len(items))):
            ahead = items[min(at + 16, len(items) - 1)] + 0
            prefetch(xs, ahead)
            prefetch(ys, ahead)
            x, y = points.xy[at, 0], points.xy[at, 1] = xs[items[at]], ys[items[at]]
            box = min(box[0], x), min(box[1], y), max(box[2], x), max(box[3], y)
        set_leaf(points.tree, leaf, box)


@kernel
def mark_holding(points: PointTree, boxes: Floats, holds: Flags) -> None:
    """Mark the boxes that hold any point."""
    leaves = -(-len(points.item) // _POINTS_PER_LEAF)
    for row in range(len(boxes)):
        box, holds[row] = box_at(boxes, row), False
        leaf = next_leaf(points.tree, 0, leaves, box)
        while leaf < leaves and not holds[row]:
            first = leaf * _POINTS_PER_LEAF
            for at in range(first, min(first + _POINTS_PER_LEAF, len(points.item))):
                x, y = points.xy[at, 0], points.xy[at, 1]
                holds[row] |= meet(box, (x, y, x, y))
            leaf = next_leaf(points.tree, leaf + 1, leaves, box)


@kernel
def find_points(
    points: PointTree,
    areas: Shapes,
    edges: EdgeTree,
    rows: Integers,
    accepted: int,
    found_area: Integers,
    found_point: Integers,
) -> tuple[int, int, int]:
    """List each (area, point) whose location is in the mask `accepted`, in the order of `rows`.

    Return the counts of pairs (or OVERFLOW), of exact tests, and of the tests that matched.
    """
    leaves, found, tested, passed = -(-len(points.item) // _POINTS_PER_LEAF), 0, 0, 0
    for row in rows:
        box, (first_edge, stop_edge) = box_at(areas.box, row), leaf_range(edges, row)
        leaf = next_leaf(points.tree, 0, leaves, box)
        while leaf < leaves:
            if found + _POINTS_PER_LEAF > len(found_area):
                return OVERFLOW, 0, 0
            # Points in a box that no edge comes near all lie where the first does.
            near = next_leaf(edges.tree, first_edge, stop_edge, leaf_box(points.tree, leaf))
            first, location = leaf * _POINTS_PER_LEAF, 0
            for at in range(first, min(first + _POINTS_PER_LEAF, len(points.item))):
                x, y = points.xy[at, 0], points.xy[at, 1]
                if at == first or near < stop_edge:
                    location = locate(areas, edges, row, x, y)
                if near < stop_edge:
                    tested += meet(box, (x, y, x, y))
                    passed += (location & accepted) != 0
                found_area[found], found_point[found] = row, points.item[at]
                found += (location & accepted) != 0
            leaf = next_leaf(points.tree, leaf + 1, leaves, box)
    return found, tested, passed
