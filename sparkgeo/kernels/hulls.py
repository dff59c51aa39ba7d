"""Convex hulls of small shapes, with their vertices in the order that GEOS gives."""

from sparkgeo.arrays import Integers
from sparkgeo.kernels.jit import kernel
from sparkgeo.kernels.orientation import orientation
from sparkgeo.kernels.shapes import Shapes

# Gift wrapping passes over every vertex once for each corner.
_MOST_VERTICES = 128


@kernel
def wrap_hulls(shapes: Shapes, corners: Integers, counts: Integers) -> int:
    """List each hull as a closed ring of vertices, clockwise from the lowest. Return how many.

    A shape that is large, or whose hull is no polygon, gets a count of 0.
    """
    xy, found = shapes.xy, 0
    for shape in range(len(counts)):
        first = shapes.first_vertex[shapes.first_path[shape]] + 0
        stop, start = shapes.first_vertex[shapes.first_path[shape + 1]] + 0, found
        if 3 <= stop - first <= _MOST_VERTICES:
            lowest = first
            for v in range(first, stop):
                lowest = v if (xy[v, 1], xy[v, 0]) < (xy[lowest, 1], xy[lowest, 0]) else lowest
            at = lowest
            while found == start or (xy[at, 0], xy[at, 1]) != (xy[lowest, 0], xy[lowest, 1]):
                corners[found], found, best, x, y = at, found + 1, at, xy[at, 0], xy[at, 1]
                for v in range(first, stop):
                    side = orientation(x, y, xy[best, 0], xy[best, 1], xy[v, 0], xy[v, 1])
                    # In line, the farther one is the one that the best lies on the way to.
                    is_east = (xy[v, 0], xy[v, 1]) > (x, y)
                    beyond = (xy[v, 0], xy[v, 1]) > (xy[best, 0], xy[best, 1])
                    is_here = (xy[v, 0], xy[v, 1]) == (x, y)
                    if side > 0 or (side == 0 and is_east == beyond and not is_here):
                        best = v
                at = best
            corners[found] = lowest
            found = found + 1 if found - start >= 3 else start
        counts[shape] = found - start
    return found
