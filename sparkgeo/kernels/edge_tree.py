"""Boxes around consecutive edges, which find the edges of one shape near a place.

Neighbours along a path are neighbours in space, so no sorting is needed and the build is one pass.
"""

from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Integers
from sparkgeo.kernels.box_tree import (
    BoxTree,
    box_at,
    empty_tree,
    fill_levels,
    meet,
    next_leaf,
    set_leaf,
)
from sparkgeo.kernels.intrinsics import greater, lesser
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.segments import EXTERIOR, cross_edges
from sparkgeo.kernels.shapes import Shapes

_EDGES_PER_LEAF = 8


class EdgeTree(NamedTuple):
    """Shape i has the leaves from `first_leaf[i]`; leaf j joins the vertices in `span[j]`."""

    tree: BoxTree
    first_leaf: Integers
    span: Integers


def build_edge_tree(shapes: Shapes) -> EdgeTree:
    leaves = int(((np.diff(shapes.first_vertex) + (_EDGES_PER_LEAF - 2)) // _EDGES_PER_LEAF).sum())
    edges = EdgeTree(
        empty_tree(leaves),
        np.zeros(len(shapes.kind) + 1, np.int32),
        np.empty((leaves, 2), np.int32),
    )
    _fill_leaves(shapes, edges)
    fill_levels(edges.tree)
    return edges


@kernel
def _fill_leaves(shapes: Shapes, edges: EdgeTree) -> None:
    leaf, xy = 0, shapes.xy
    for shape in range(len(shapes.kind)):
        for path in range(shapes.first_path[shape], shapes.first_path[shape + 1]):
            end = shapes.first_vertex[path + 1] - 1
            for first in range(shapes.first_vertex[path], end, _EDGES_PER_LEAF):
                last = min(first + _EDGES_PER_LEAF, end)
                xmin = xmax = xy[last, 0]
                ymin = ymax = xy[last, 1]
                for vertex in range(first, last):
                    x, y = xy[vertex, 0], xy[vertex, 1]
                    xmin, ymin = lesser(xmin, x), lesser(ymin, y)
                    xmax, ymax = greater(xmax, x), greater(ymax, y)
                set_leaf(edges.tree, leaf, (xmin, ymin, xmax, ymax))
                edges.span[leaf, 0], edges.span[leaf, 1] = first, last
                leaf += 1
        edges.first_leaf[shape + 1] = leaf


@helper
def leaf_range(edges: EdgeTree, shape: int) -> tuple[int, int]:
    return edges.first_leaf[shape] + 0, edges.first_leaf[shape + 1] + 0  # widened to int64


@helper
def locate(shapes: Shapes, edges: EdgeTree, shape: int, x: float, y: float) -> int:
    """Return INTERIOR, BOUNDARY or EXTERIOR for a point and a valid AREA."""
    location = EXTERIOR
    if meet(box_at(shapes.box, shape), (x, y, x, y)):
        ray = (x, y, shapes.box[shape, 2], y)
        leaf, stop = leaf_range(edges, shape)
        leaf = next_leaf(edges.tree, leaf, stop, ray)
        while leaf < stop:
            first, last = edges.span[leaf, 0], edges.span[leaf, 1]
            location = cross_edges(shapes.xy, first, last, x, y, location)
            leaf = next_leaf(edges.tree, leaf + 1, stop, ray)
    return location
