"""Windows: a few boxes that together hold all of one side, by which to skip parts of the other."""

import numpy as np

from sparkgeo.arrays import Flags, Floats
from sparkgeo.geometry.crs import same_crs
from sparkgeo.geometry.longitudes import lapped
from sparkgeo.geometry.reprojection import move_box
from sparkgeo.kernels.shapes import extent

_MOST_WINDOWS = 256
# Other writers round their boxes to the nearest float32, not always outward.
_FLOAT32_ERROR = 2.0**-23


def windows_around(boxes: Floats, crs: str | None, target: str | None) -> Floats | None:
    """Return windows in the target CRS that hold these boxes, or None if they may be anywhere."""
    boxes = boxes[boxes[:, 0] <= boxes[:, 2]]
    if len(boxes) and not same_crs(crs, target):
        moved = move_box(np.array(extent(boxes)), crs, target)
        return None if moved is None else moved[None]
    if len(boxes) <= _MOST_WINDOWS:
        return boxes
    # Each box joins the window of its corner's cell, in a grid that follows a sample.
    side = int(np.sqrt(_MOST_WINDOWS))
    sample = np.sort(boxes[:: len(boxes) // 4096 + 1, :2], axis=0)
    lines = sample[np.arange(1, side) * len(sample) // side].T
    cells = side * np.searchsorted(lines[0], boxes[:, 0]) + np.searchsorted(lines[1], boxes[:, 1])
    bounds = np.full((4, _MOST_WINDOWS), np.inf)
    for bound, values in zip(bounds, (boxes * [1, 1, -1, -1]).T, strict=True):
        np.minimum.at(bound, cells, values)
    return (bounds.T * [1, 1, -1, -1])[bounds[0] < np.inf]


def windows_on_globe(windows: Floats) -> Floats:
    """Return lon/lat windows at the longitudes from -180 to 180 that they stand for."""
    copies = np.vstack(lapped(windows, 360))
    return copies[(copies[:, 0] <= 180) & (copies[:, 2] >= -180)]


def with_rounding(boxes: Floats) -> Floats:
    errors = np.where(np.isfinite(boxes), np.abs(boxes) * _FLOAT32_ERROR + 1e-37, 0)
    return boxes + errors * [-1, -1, 1, 1]


def meeting_any(boxes: Floats, windows: Floats) -> Flags:
    met = np.zeros(len(boxes), bool)
    for window in windows:
        met |= ((boxes[:, :2] <= window[2:]) & (boxes[:, 2:] >= window[:2])).all(axis=1)
    return met
