"""Great-circle arcs, followed by edges that are straight in lon/lat."""

import math

from sparkgeo.arrays import Flags, Floats, Integers
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.shapes import AREA, Shapes

# An arc is followed to a centimetre, in radians, or beyond 100 km to this share of its length.
TOLERANCE, TOLERANCE_SHARE = 0.01 / 6.4e6, 1e-7
ANTIPODAL = -1


@helper
def _put(out: Floats, at: int, x: float, y: float) -> int:
    if at < len(out):
        out[at, 0], out[at, 1] = x, y
    return at + 1


@helper
def _march(x0: float, y0: float, across: float, y1: float, out: Floats, at: int) -> int:
    """Add the vertices between two places, with longitudes counted from the first one's."""
    x, y, z = math.cos(math.radians(y0)), 0.0, math.sin(math.radians(y0))
    r, bz = math.cos(math.radians(y1)), math.sin(math.radians(y1))
    bx, by = r * math.cos(math.radians(across)), r * math.sin(math.radians(across))
    nx, ny, nz = -z * by, z * bx - x * bz, x * by
    size = math.sqrt(nx * nx + ny * ny + nz * nz)
    nx, ny, nz = nx / size, ny / size, nz / size
    left = math.atan2(size, x * bx + z * bz)
    tolerance = max(TOLERANCE, TOLERANCE_SHARE * left)
    while True:
        # The curvature of a lon/lat line, at its worst over a step in which r changes by a tenth.
        r = math.sqrt(x * x + y * y)
        step = min(0.02, 0.1 * r)
        curvature = (abs(z) + step) * abs(nz) / (0.81 * r * r) * (2 - (nz / (1.1 * r)) ** 2)
        step = max(min(step, math.sqrt(8 * tolerance / curvature)), tolerance)
        if left <= step:
            return at
        step = min(step, left / 2)
        left -= step - step**3 / 3 + step**5 / 5
        x, y, z = (
            x + step * (ny * z - nz * y),
            y + step * (nz * x - nx * z),
            z + step * (nx * y - ny * x),
        )
        size = math.sqrt(x * x + y * y + z * z)
        x, y, z = x / size, y / size, z / size
        if at < len(out):
            lon = x0 + math.degrees(math.atan2(y, x))
            lon -= math.copysign(360, lon) if abs(lon) > max(180, abs(x0)) else 0
            _put(out, at, lon, math.degrees(math.atan2(z, math.sqrt(x * x + y * y))))
        at += 1


@helper
def _between(x0: float, y0: float, x1: float, y1: float, out: Floats, at: int) -> int:
    across = x1 - x0 - 360 * round((x1 - x0) / 360)
    if abs(across) > 180 - 1e-9:
        if abs(y0 + y1) < 1e-9:
            return ANTIPODAL
        pole = math.copysign(90, y0 + y1)
        return _put(out, _put(out, at, x0, pole), x1, pole)
    most_bend = abs(across) * math.hypot(across, y1 - y0) * (math.pi / 180) ** 2 / 4
    if most_bend <= TOLERANCE or y0 == y1 == 0:
        return at
    # Two shapes that share an edge get the same vertices, whichever way each runs.
    if x0 < x1:
        return _march(x0, y0, across, y1, out, at)
    stop = _march(x1, y1, -across, y0, out, at)
    for n in range((stop - at) // 2 if len(out) else 0):
        for axis in range(2):
            out[at + n, axis], out[stop - 1 - n, axis] = out[stop - 1 - n, axis], out[at + n, axis]
    return stop


@kernel
def follow_arcs(shapes: Shapes, chosen: Flags, first_vertex: Integers, out: Floats) -> int:
    """Fill `first_vertex`, and `out` unless it is empty. Return the count, or ANTIPODAL.

    Paths of rows that are not chosen get no vertices. A vertex at a pole becomes the ends of the
    two meridians that lead there.
    """
    xy, at = shapes.xy, 0
    for row in range(len(chosen)):
        for path in range(shapes.first_path[row], shapes.first_path[row + 1]):
            first_vertex[path] = at
            first, last = shapes.first_vertex[path], shapes.first_vertex[path + 1] - 1
            if not chosen[row]:
                continue
            is_open = xy[first, 0] != xy[last, 0] or xy[first, 1] != xy[last, 1]
            if abs(xy[first, 1]) < 90:
                at = _put(out, at, xy[first, 0], xy[first, 1])
            for v in range(first, last + (is_open and shapes.kind[row] == AREA)):
                w = v + 1 if v < last else first
                x0, y0, x1, y1 = xy[v, 0], xy[v, 1], xy[w, 0], xy[w, 1]
                if abs(y0) >= 90 and abs(y1) >= 90:
                    if y0 * y1 < 0:
                        return ANTIPODAL
                elif abs(y1) >= 90:
                    at = _put(out, at, x0, math.copysign(90, y1))
                elif abs(y0) >= 90:
                    at = _put(out, _put(out, at, x1, math.copysign(90, y0)), x1, y1)
                else:
                    at = _between(x0, y0, x1, y1, out, at)
                    if at == ANTIPODAL:
                        return ANTIPODAL
                    at = _put(out, at, x1, y1)
            if at == first_vertex[path]:  # all of it is at a pole
                for v in range(first, last + 1):
                    at = _put(out, at, xy[v, 0], xy[v, 1])
            elif shapes.kind[row] == AREA and abs(xy[first, 1]) >= 90:
                start = min(first_vertex[path], len(out) - 1)
                at = _put(out, at, out[start, 0], out[start, 1]) if len(out) else at + 1
    first_vertex[len(first_vertex) - 1] = at
    return at
