"""A shape's extents along six slanting axes, which with its box make a discrete oriented polytope.

Long shapes seldom fill their boxes, so this parts most of the disjoint pairs whose boxes meet.
Each place on an axis is rounded once, which keeps the order of places: no margin is needed.
"""

import numpy as np

from sparkgeo.arrays import Floats, Integers
from sparkgeo.kernels.intrinsics import greater, lesser, stack_floats
from sparkgeo.kernels.jit import kernel
from sparkgeo.kernels.shapes import Shapes

_AXES = 6


def slants_of(shapes: Shapes) -> Floats:
    """Return for each shape its lowest places, and then its highest."""
    slants = np.empty((len(shapes.kind), 2 * _AXES))
    _fill_slants(shapes, slants)
    return slants


@kernel
def _fill_slants(shapes: Shapes, slants: Floats) -> None:
    low, high = stack_floats(_AXES), stack_floats(_AXES)
    for shape in range(len(slants)):
        for axis in range(_AXES):
            low[axis], high[axis] = np.inf, -np.inf
        first, stop = shapes.first_path[shape], shapes.first_path[shape + 1]
        for vertex in range(shapes.first_vertex[first], shapes.first_vertex[stop]):
            x, y = shapes.xy[vertex, 0], shapes.xy[vertex, 1]
            places = x + y, x - y, 2 * x + y, 2 * x - y, x + 2 * y, x - 2 * y
            for axis in range(_AXES):
                low[axis] = lesser(low[axis], places[axis])
                high[axis] = greater(high[axis], places[axis])
        for axis in range(_AXES):
            slants[shape, axis], slants[shape, _AXES + axis] = low[axis], high[axis]


@kernel
def list_overlapping(
    a: Floats, a_rows: Integers, b: Floats, b_rows: Integers, pairs: Integers
) -> int:
    """Move to the front those of `pairs` that no axis parts, and return how many they are."""
    kept = 0
    for pair in pairs:
        i, j, overlap = a_rows[pair], b_rows[pair], True
        for axis in range(_AXES):
            overlap &= (a[i, axis] <= b[j, _AXES + axis]) & (b[j, axis] <= a[i, _AXES + axis])
        pairs[kept] = pair
        kept += overlap
    return kept
