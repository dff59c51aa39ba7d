"""The exact share of each pixel that a polygon covers, and totals weighted by it.

Each edge leaves, in the pixels that it crosses, the change that it makes to the cover. A running
sum along a row then gives every pixel's share.
"""

import math
from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Bytes, Floats, Integers
from sparkgeo.kernels.box_tree import Box, box_at
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.shapes import Shapes

_RUN = 32
# A running sum leaves less than this outside a polygon that is a pixel tall or more.
_RESIDUE = 1e-9
COUNT, SUM, SQUARES, LEAST, MOST, ORIGIN = range(6)
# The map's x and y at a window's corner, then the columns in a unit of x and of y, then the rows.
Frame = tuple[float, float, float, float, float, float]
# The first column and row, the ends of both, and the least share that counts.
_Patch = tuple[int, int, int, int, float]


class Outlines(NamedTuple):
    """`signs` is 1 for a ring with the inside on its left, or -1. `runs` bound runs of edges."""

    shapes: Shapes
    signs: Floats
    runs: Floats

    @classmethod
    def of(cls, shapes: Shapes) -> "Outlines":
        outlines = cls(
            shapes, np.empty(len(shapes.is_hole)), np.empty((len(shapes.xy) // _RUN + 1, 4))
        )
        _describe(outlines)
        return outlines


class Pixels(NamedTuple):
    """`mask` is empty, or 0 where there is no data. `nodata` is empty, or has that value."""

    values: np.ndarray
    mask: Bytes
    nodata: np.ndarray


@kernel
def _describe(outlines: Outlines) -> None:
    shapes, signs, runs = outlines
    xy = shapes.xy
    for path in range(len(signs)):
        first, area = shapes.first_vertex[path], 0.0
        for v in range(first, shapes.first_vertex[path + 1] - 1):
            area += (xy[v, 0] + xy[v + 1, 0] - 2 * xy[first, 0]) * (xy[v + 1, 1] - xy[v, 1])
        signs[path] = 1 if (area > 0) != shapes.is_hole[path] else -1
    for run in range(len(runs)):
        for axis in range(2):
            low, high = np.inf, -np.inf
            for v in range(run * _RUN, min((run + 1) * _RUN + 1, len(xy))):
                low, high = min(low, xy[v, axis]), max(high, xy[v, axis])
            runs[run, axis], runs[run, axis + 2] = low, high


@helper
def _place(frame: Frame, x: float, y: float) -> tuple[float, float]:
    x, y = x - frame[0], y - frame[1]
    return frame[2] * x + frame[3] * y, frame[4] * x + frame[5] * y


@helper
def _placed_box(frame: Frame, box: Box) -> Box:
    a, b = _place(frame, box[0], box[1]), _place(frame, box[2], box[1])
    c, d = _place(frame, box[0], box[3]), _place(frame, box[2], box[3])
    return (
        min(a[0], b[0], c[0], d[0]),
        min(a[1], b[1], c[1], d[1]),
        max(a[0], b[0], c[0], d[0]),
        max(a[1], b[1], c[1], d[1]),
    )


@helper
def _cross_row(changes: Floats, row: int, x0: float, x1: float, rise: float, width: int) -> None:
    """Record an edge that rises so much within one row, from `x0` to no lower an `x1`."""
    if x1 <= 0:
        changes[row, 0] += rise
    elif 0 <= x0 < width and x1 <= math.floor(x0) + 1:
        beyond = rise * ((x0 + x1) / 2 - math.floor(x0))
        changes[row, int(x0)] += rise - beyond
        changes[row, int(x0) + 1] += beyond
    elif x0 < width:
        slope, x = rise / (x1 - x0), max(x0, 0.0)
        if x0 < 0:
            changes[row, 0] -= slope * x0
        while x < min(x1, width):
            column = int(x)
            stop = min(x1, column + 1.0)
            part = slope * (stop - x)
            beyond = part * ((x + stop) / 2 - column)
            changes[row, column] += part - beyond
            changes[row, column + 1] += beyond
            x = stop


@helper
def _trace(
    outlines: Outlines, zone: int, frame: Frame, height: int, width: int, changes: Floats
) -> _Patch:
    """Record a polygon in `changes`, whose columns count from the first that it reaches."""
    shapes, xy = outlines.shapes, outlines.shapes.xy
    box = _placed_box(frame, box_at(shapes.box, zone))
    if not (box[0] < width and box[1] < height and box[2] > 0 and box[3] > 0):
        return 0, 0, 0, 0, 0.0
    left, top = int(max(box[0], 0.0)), int(max(box[1], 0.0))
    right, bottom = math.ceil(min(box[2], float(width))), math.ceil(min(box[3], float(height)))
    mirrored = math.copysign(1.0, frame[2] * frame[5] - frame[3] * frame[4])
    for path in range(shapes.first_path[zone], shapes.first_path[zone + 1]):
        first, last = shapes.first_vertex[path], shapes.first_vertex[path + 1] - 1
        for run in range(first // _RUN, last // _RUN + 1):
            near = _placed_box(frame, box_at(outlines.runs, run))
            if near[0] >= right or near[1] >= bottom or near[3] <= top:
                continue
            for v in range(max(first, run * _RUN), min(last, (run + 1) * _RUN)):
                x0, y0 = _place(frame, xy[v, 0], xy[v, 1])
                x1, y1 = _place(frame, xy[v + 1, 0], xy[v + 1, 1])
                sign = -mirrored * outlines.signs[path]
                if y0 > y1:
                    x0, y0, x1, y1, sign = x1, y1, x0, y0, -sign
                if y0 == y1 or y1 <= top or y0 >= bottom:
                    continue
                for row in range(int(max(y0, float(top))), math.ceil(min(y1, float(bottom)))):
                    low, high = max(y0, float(row)), min(y1, row + 1.0)
                    a = x0 - left + (x1 - x0) * ((low - y0) / (y1 - y0))
                    b = x0 - left + (x1 - x0) * ((high - y0) / (y1 - y0))
                    _cross_row(
                        changes, row, min(a, b), max(a, b), sign * (high - low), right - left
                    )
    return left, top, right, bottom, _RESIDUE * min(box[3] - box[1], 1.0)


@helper
def _next_run(changes: Floats, row: int, start: int, width: int) -> tuple[float, int]:
    """Take the change of cover at a column, and return it with the column of the next."""
    change, stop = changes[row, start], start + 1
    changes[row, start] = changes[row, width] = 0
    while stop < width and changes[row, stop] == 0:
        stop += 1
    return change, stop


@kernel
def total_values(
    outlines: Outlines, zones: Integers, frame: Frame, pixels: Pixels, changes: Floats, out: Floats
) -> None:
    """Fill a row of `out` for each zone. SUM and SQUARES are taken about ORIGIN.

    `changes` has a column more than the pixels. It is all zeros, and is left so.
    """
    values, has_mask, has_nodata = pixels.values, len(pixels.mask) > 0, len(pixels.nodata) > 0
    nodata = pixels.nodata[0] if has_nodata else values[0, 0]
    for at in range(len(zones)):
        left, top, right, bottom, residue = _trace(
            outlines, zones[at], frame, len(values), values.shape[1], changes
        )
        count = total = squares = 0.0
        least, most, origin = np.inf, -np.inf, np.nan
        for row in range(top, bottom):
            share, start = 0.0, left
            while start < right:
                change, stop = _next_run(changes, row, start - left, right - left)
                share, found, run_total, run_squares = share + change, 0, 0.0, 0.0
                for column in range(start, left + stop if share > residue else start):
                    value = values[row, column]
                    if value != value or (has_nodata and value == nodata):
                        continue
                    if has_mask and not pixels.mask[row, column]:
                        continue
                    number = np.float64(value)
                    if origin != origin:
                        origin = number if math.isfinite(number) else 0.0
                    least, most = min(least, number), max(most, number)
                    found, run_total = found + 1, run_total + (number - origin)
                    run_squares += (number - origin) * (number - origin)
                weight, start = 1.0 if share > 1 - residue else share, left + stop
                count += weight * found
                total, squares = total + weight * run_total, squares + weight * run_squares
        out[at, COUNT], out[at, SUM], out[at, SQUARES] = count, total, squares
        out[at, LEAST], out[at, MOST], out[at, ORIGIN] = least, most, origin


@kernel
def tally_classes(
    outlines: Outlines,
    zones: Integers,
    start_at: int,
    frame: Frame,
    codes: Integers,
    areas: Floats,
    changes: Floats,
    totals: Floats,
    out: Floats,
) -> tuple[int, int]:
    """List zone, class, shares and square metres. Return the next place in `zones`, and the count.

    `areas` has each row's pixel area at even steps from its first column to its last. `totals` has
    two zeros for each class, and is left so.
    """
    found, steps = 0, (areas.shape[1] - 1) / max(codes.shape[1] - 1, 1)
    for at in range(start_at, len(zones)):
        if found + len(totals) > len(out):
            return at, found
        left, top, right, bottom, residue = _trace(
            outlines, zones[at], frame, len(codes), codes.shape[1], changes
        )
        first = found
        for row in range(top, bottom):
            share, start = 0.0, left
            while start < right:
                change, stop = _next_run(changes, row, start - left, right - left)
                share += change
                weight = 1.0 if share > 1 - residue else share
                for column in range(start, left + stop if share > residue else start):
                    code = codes[row, column]
                    if code >= 0:
                        if not totals[code, 0]:
                            out[found, 0], out[found, 1], found = zones[at], code, found + 1
                        knot = min(int(column * steps), areas.shape[1] - 2)
                        rise = (areas[row, knot + 1] - areas[row, knot]) * (column * steps - knot)
                        totals[code, 0] += weight
                        totals[code, 1] += weight * (areas[row, knot] + rise)
                start = left + stop
        for n in range(first, found):
            for measure in range(2):
                out[n, 2 + measure], totals[int(out[n, 1]), measure] = (
                    totals[int(out[n, 1]), measure],
                    0,
                )
    return len(zones), found
