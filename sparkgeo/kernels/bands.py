"""A rough and cheap sort of points, from south to north.

An index that outgrows the cache is then read a strip at a time. Even when no two points share a
cell, the processor keeps track of far fewer pages, and a lookup takes half as long.
"""

import numpy as np

from sparkgeo.arrays import Bytes, Floats, Integers, frozen
from sparkgeo.kernels.intrinsics import greater, lesser
from sparkgeo.kernels.jit import kernel

_BANDS, _SAMPLE = 256, 500


def in_bands(x: Floats, y: Floats) -> tuple[Integers, Floats, Floats]:
    """Return the points' order, and their coordinates in it."""
    sample = y[:: len(y) // _SAMPLE + 1]
    sample = np.sort(sample[np.isfinite(sample)])
    # A few far outliers must not squeeze everything else into one band.
    low, high = sample[[len(sample) // 100, -1 - len(sample) // 100]] if len(sample) else (0.0, 0.0)
    order, ordered = np.empty(len(x), np.int64), (np.empty(len(x)), np.empty(len(x)))
    scratch = np.empty(len(x), np.uint8), np.zeros(_BANDS, np.int64)
    _sort_into_bands(frozen(x), frozen(y), low, high, *scratch, order, *ordered)
    return order, frozen(ordered[0]), frozen(ordered[1])


@kernel
def _sort_into_bands(
    x: Floats,
    y: Floats,
    low: float,
    high: float,
    bands: Bytes,
    places: Integers,
    order: Integers,
    ordered_x: Floats,
    ordered_y: Floats,
) -> None:
    scale, before = _BANDS / (high - low), 0
    for point in range(len(y)):
        bands[point] = int(lesser(greater((y[point] - low) * scale, 0.0), _BANDS - 1.0))
    for band in bands:
        places[band] += 1
    for band in range(_BANDS):
        places[band], before = before, before + places[band]
    for point in range(len(y)):
        at = places[bands[point]]
        places[bands[point]] = at + 1
        order[at], ordered_x[at], ordered_y[at] = point, x[point], y[point]
