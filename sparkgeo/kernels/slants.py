"""A shape's extents along six slanting axes, which with its box make a discrete oriented polytope.

Long shapes seldom fill their boxes, so this parts most of the disjoint pairs whose boxes meet.
Each place on an axis is rounded once, which keeps the order of places: no margin is needed.
"""

import numpy as np

from sparkgeo.arrays import Floats, Integers
from sparkgeo.kernels.intrinsics import greater, lesser
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.shapes import Shapes

_AXES = 6
Places = tuple[float, float, float, float, float, float]


def slants_of(shapes: Shapes) -> Floats:
    """Return for each shape its lowest places, and then its highest."""
    slants = np.empty((len(shapes.kind), 2 * _AXES))
    _fill_slants(shapes, slants)
    return slants


@kernel
def _fill_slants(shapes: Shapes, slants: Floats) -> None:
    for shape in range(len(slants)):
        low = (np.inf, np.inf, np.inf, np.inf, np.inf, np.inf)
        high = (-np.inf, -np.inf, -np.inf, -np.inf, -np.inf, -np.inf)
        first, stop = shapes.first_path[shape], shapes.first_path[shape + 1]
        for vertex in range(shapes.first_vertex[first], shapes.first_vertex[stop]):
            x, y = shapes.xy[vertex, 0], shapes.xy[vertex, 1]
            places = x + y, x - y, 2 * x + y, 2 * x - y, x + 2 * y, x - 2 * y
            low, high = _lesser(low, places), _greater(high, places)
        for axis in range(_AXES):
            slants[shape, axis], slants[shape, _AXES + axis] = low[axis], high[axis]


@helper
def _lesser(a: Places, b: Places) -> Places:
    return (
        lesser(a[0], b[0]),
        lesser(a[1], b[1]),
        lesser(a[2], b[2]),
        lesser(a[3], b[3]),
        lesser(a[4], b[4]),
        lesser(a[5], b[5]),
    )


@helper
def _greater(a: Places, b: Places) -> Places:
    return (
        greater(a[0], b[0]),
        greater(a[1], b[1]),
        greater(a[2], b[2]),
        greater(a[3], b[3]),
        greater(a[4], b[4]),
        greater(a[5], b[5]),
    )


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
