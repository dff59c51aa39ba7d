"""A quick proof of validity for the common geometries, so that GEOS sees only the rest."""

from collections.abc import Callable

import numpy as np

from sparkgeo.arrays import Flags, Floats, Integers
from sparkgeo.kernels.box_tree import edge_box, leaf_box, meet, next_leaf
from sparkgeo.kernels.edge_tree import EdgeTree, leaf_range
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.orientation import RELATIVE_ERROR, UNDERFLOW, orientation
from sparkgeo.kernels.segments import APART, EXTERIOR, INTERIOR, cross_edges, edge_contact
from sparkgeo.kernels.shapes import AREA, COLLECTION, LINES, Shapes
from sparkgeo.kernels.threads import in_parts

# Up to this size, comparing all pairs of a ring's edges costs less than a tree of them.
_MOST_RING_EDGES = 16
# A spiral's edges are all near each other. Past so many pairs of leaves for each, GEOS is faster.
_MOST_NEIGHBOURS = 64


def prove_valid(
    shapes: Shapes, edges: Callable[[], EdgeTree], proven: Flags, threads: int = 1
) -> None:
    """Mark the shapes that are certainly valid. The others may be valid too."""
    in_parts(lambda at: _prove_small(shapes, at.start, at.stop, proven), len(proven), threads)
    if len(rows := np.flatnonzero(~proven & (shapes.kind == AREA))):
        tree, each = edges(), len(shapes.xy) // len(proven)
        in_parts(lambda at: _prove_areas(shapes, tree, rows[at], proven), len(rows), threads, each)


@kernel
def _prove_small(shapes: Shapes, low: int, high: int, proven: Flags) -> None:
    xy = shapes.xy
    for shape in range(low, high):
        kind, first, stop = (
            shapes.kind[shape],
            shapes.first_path[shape],
            shapes.first_path[shape + 1],
        )
        valid = kind != COLLECTION
        if kind == AREA:
            start, last = shapes.first_vertex[first], shapes.first_vertex[first + 1] - 1
            valid = stop == first + 1 and last - start <= _MOST_RING_EDGES
            valid = valid and _is_ring(xy, start, last) and _are_apart(xy, start, last, start, last)
        elif kind == LINES:
            for path in range(first, stop):
                valid &= _has_length(xy, shapes.first_vertex[path], shapes.first_vertex[path + 1])
        proven[shape] = valid


@kernel
def _prove_areas(shapes: Shapes, edges: EdgeTree, rows: Integers, proven: Flags) -> None:
    for shape in rows:
        proven[shape] = _rings_are_apart(shapes, edges, shape) and _rings_nest(shapes, edges, shape)


@helper
def _same_vertex(xy: Floats, i: int, j: int) -> bool:
    return bool(xy[i, 0] == xy[j, 0] and xy[i, 1] == xy[j, 1])


@helper
def _has_length(xy: Floats, start: int, stop: int) -> bool:
    vertex = start + 1
    while vertex < stop and _same_vertex(xy, start, vertex):
        vertex += 1
    return vertex < stop


@helper
def _is_ring(xy: Floats, first: int, last: int) -> bool:
    """Return whether a path is closed and, if all its edges are neighbours, has an area."""
    if last - first < 3 or not _same_vertex(xy, first, last):
        return False
    a, b, c = first, first + 1, first + 2
    return (
        last - first > 3
        or orientation(xy[a, 0], xy[a, 1], xy[b, 0], xy[b, 1], xy[c, 0], xy[c, 1]) != 0
    )


@helper
def _are_apart(xy: Floats, start: int, stop: int, first: int, last: int) -> bool:
    """Compare with each other the edges of a run of the ring from `first` to `last`.

    Neighbours need no test: where one doubles back on the other, the next edge touches it.
    """
    for i in range(start, stop - 2):
        for j in range(i + 2, min(stop, last - 1) if i == first else stop):
            if edge_contact(xy, i, xy, j) != APART:
                return False
    return True


@helper
def _is_monotone(xy: Floats, start: int, stop: int) -> bool:
    """Return whether each edge surely leads on along the run's chord, so that no two cross."""
    run = xy[start : stop + 1]
    east, north = run[len(run) - 1, 0] - run[0, 0], run[len(run) - 1, 1] - run[0, 1]
    leads_on = True
    for vertex in range(len(run) - 1):
        a = (run[vertex + 1, 0] - run[vertex, 0]) * east
        b = (run[vertex + 1, 1] - run[vertex, 1]) * north
        leads_on &= a + b > RELATIVE_ERROR * (abs(a) + abs(b)) + UNDERFLOW
    return leads_on


@helper
def _rings_are_apart(shapes: Shapes, edges: EdgeTree, shape: int) -> bool:
    """Return whether no ring touches itself or another."""
    xy, span = shapes.xy, edges.span
    leaf, stop = leaf_range(edges, shape)
    allowance = _MOST_NEIGHBOURS * (stop - leaf)
    for path in range(shapes.first_path[shape], shapes.first_path[shape + 1]):
        first, last = shapes.first_vertex[path] + 0, shapes.first_vertex[path + 1] - 1
        if not _is_ring(xy, first, last):
            return False
        while leaf < stop and span[leaf, 0] < last:
            start, end, box = span[leaf, 0], span[leaf, 1], leaf_box(edges.tree, leaf)
            # A leaf always touches the next, which is mostly quicker to settle together with it.
            both = end < last and _is_monotone(xy, start, span[leaf + 1, 1])
            if not (
                both or _is_monotone(xy, start, end) or _are_apart(xy, start, end, first, last)
            ):
                return False
            other = next_leaf(edges.tree, leaf + 1 + both, stop, box)
            while other < stop:
                near, allowance = leaf_box(edges.tree, other), allowance - 1
                for i in range(start, end):
                    if meet(edge_box(xy, i), near):
                        for j in range(max(span[other, 0], i + 2), span[other, 1]):
                            if edge_contact(xy, i, xy, j) != APART and (i, j) != (first, last - 1):
                                return False
                other = next_leaf(edges.tree, other + 1, stop, box)
            if allowance < 0:
                return False
            leaf += 1
    return True


@helper
def _rings_nest(shapes: Shapes, edges: EdgeTree, shape: int) -> bool:
    """Of rings that are apart, each hole must be in its own polygon, and each shell in no other."""
    first, stop = shapes.first_path[shape], shapes.first_path[shape + 1]
    vertices, shell, next_shell = shapes.first_vertex, first, first
    for path in range(first, stop if stop > first + 1 else first):
        if path == next_shell:
            shell, next_shell = path, path + 1
            while next_shell < stop and shapes.is_hole[next_shell]:
                next_shell += 1
        is_hole, location = path != shell, EXTERIOR
        low, high = vertices[shell if is_hole else first], vertices[next_shell if is_hole else stop]
        x, y = shapes.xy[vertices[path], 0], shapes.xy[vertices[path], 1]
        ray, (leaf, end) = (x, y, shapes.box[shape, 2], y), leaf_range(edges, shape)
        leaf = next_leaf(edges.tree, leaf, end, ray)
        while leaf < end:
            start = edges.span[leaf, 0]
            if low <= start < high and not vertices[path] <= start < vertices[path + 1]:
                location = cross_edges(shapes.xy, start, edges.span[leaf, 1], x, y, location)
            leaf = next_leaf(edges.tree, leaf + 1, end, ray)
        if location != (INTERIOR if is_hole else EXTERIOR):
            return False
    return True
