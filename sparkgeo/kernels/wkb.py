"""WKB to flat arrays: ISO or extended, either byte order, with Z and M skipped.

Numba checks no bounds, so every read here is checked against the end of its own value first.
"""

import numpy as np

from sparkgeo.arrays import Bytes, Flags, Floats, Integers
from sparkgeo.kernels.intrinsics import greater, lesser, load_float64, load_uint32, stack_integers
from sparkgeo.kernels.jit import helper, kernel
from sparkgeo.kernels.shapes import AREA, COLLECTION, LINES, NOTHING, POINT, POINTS, Shapes

# GEOS reads collections recursively, so this also protects its stack.
MAX_NESTING = 32
# Products of coordinates must not overflow, in our indexes or in GEOS.
MAX_COORDINATE = 1e150

_TRUNCATED, _BYTE_ORDER, _TYPE, _MEMBER, _NESTING, _TRAILING, _HUGE = range(1, 8)
FAULTS = {
    _TRUNCATED: "it is truncated",
    _BYTE_ORDER: "its byte-order mark is neither 0 nor 1",
    _TYPE: "its geometry type is unknown or curved",
    _MEMBER: "a multi-geometry holds a member of another type",
    _NESTING: f"its collections are nested more than {MAX_NESTING} deep",
    _TRAILING: "bytes follow the end of the geometry",
    _HUGE: f"a coordinate exceeds {MAX_COORDINATE:g}",
}

_WKB_POINT, _WKB_LINE, _WKB_POLYGON, _WKB_COLLECTION = 1, 2, 3, 7
_KIND_OF_TYPE = (NOTHING, POINT, LINES, AREA, POINTS, LINES, AREA, COLLECTION)
_HAS_Z, _HAS_M, _HAS_SRID = 1 << 31, 1 << 30, 1 << 29


@helper
def _header(data: Bytes, at: int, end: int) -> tuple[int, int, int, bool, int]:
    """Return the type (or minus a fault), the body's offset, bytes per vertex, swap and SRID."""
    if end - at < 9:
        return -_TRUNCATED, at, 0, False, 0
    if data[at] > 1:
        return -_BYTE_ORDER, at, 0, False, 0
    swap = data[at] == 0
    word = load_uint32(data, at + 1, swap)
    iso_dimensions, wkb_type = divmod(word & (_HAS_SRID - 1), 1000)
    if iso_dimensions > 3 or not _WKB_POINT <= wkb_type <= _WKB_COLLECTION:
        return -_TYPE, at, 0, False, 0
    z = (word & _HAS_Z) != 0 or (iso_dimensions & 1) != 0
    m = (word & _HAS_M) != 0 or (iso_dimensions & 2) != 0
    stride = 16 + (8 if z else 0) + (8 if m else 0)
    if word & _HAS_SRID:
        return wkb_type, at + 9, stride, swap, load_uint32(data, at + 5, swap)
    return wkb_type, at + 5, stride, swap, 0


@kernel
def read_points(offsets: Integers, data: Bytes, present: Flags, x: Floats, y: Floats) -> bool:
    """Fill x and y, with NaN for nulls. Return False at the first value that is not a point."""
    for row in range(len(x)):
        at, end = offsets[row] + 0, offsets[row + 1] + 0
        if not present[row]:
            x[row] = y[row] = np.nan
        elif end - at == 21 and data[at] == 1 and load_uint32(data, at + 1, False) == _WKB_POINT:
            x[row], y[row] = load_float64(data, at + 5, False), load_float64(data, at + 13, False)
        else:
            wkb_type, body, stride, swap, _ = _header(data, at, end)
            if wkb_type != _WKB_POINT or body + stride != end:
                return False
            x[row], y[row] = load_float64(data, body, swap), load_float64(data, body + 8, swap)
    return True


@kernel
def read_srids(offsets: Integers, data: Bytes, srids: Integers) -> None:
    """Fill in each value's EWKB SRID, or 0."""
    for row in range(len(srids)):
        srids[row] = _header(data, offsets[row], offsets[row + 1])[4]


@kernel
def write_srids(
    offsets: Integers, data: Bytes, srids: Integers, ends: Integers, out: Bytes
) -> None:
    """Copy each value with its new SRID, or with none for 0. A corrupt header stays as it is."""
    to = ends[0] = 0
    for row in range(len(ends) - 1):
        at, end, srid = offsets[row] + 0, offsets[row + 1] + 0, srids[row]
        wkb_type, body, _, swap, _ = _header(data, at, end)
        if wkb_type > 0:
            for byte in range(5):
                out[to + byte] = data[at + byte]
            flags = to + (1 if swap else 4)
            out[flags] = (out[flags] & ~(_HAS_SRID >> 24)) | (_HAS_SRID >> 24 if srid else 0)
            for byte in range(4 if srid else 0):
                out[to + 5 + byte] = (srid >> 8 * (3 - byte if swap else byte)) & 255
            at, to = body, to + (9 if srid else 5)
        for byte in range(end - at):
            out[to + byte] = data[at + byte]
        to += end - at
        ends[row + 1] = to


@kernel
def read_types(offsets: Integers, data: Bytes, present: Flags, types: Bytes, is_iso: Flags) -> None:
    """For sound values, fill in the WKB type plus 8 for Z and 16 for M, or 0 for null.

    `is_iso` is false for those that are big-endian or extended.
    """
    for row in range(len(types)):
        types[row], is_iso[row] = 0, True
        if present[row]:
            wkb_type, _, stride, swap, _ = _header(data, offsets[row], offsets[row + 1])
            word = load_uint32(data, offsets[row] + 1, swap)
            z = (word & _HAS_Z) != 0 or ((word & (_HAS_SRID - 1)) // 1000 & 1) != 0
            types[row] = wkb_type + 8 * z + 16 * (stride > 16 + 8 * z)
            is_iso[row] = not swap and word < _HAS_SRID


def read_shapes(offsets: Integers, data: Bytes, present: Flags) -> tuple[Shapes, Bytes]:
    """Return the shapes, and for each row 0 or a key of FAULTS. A faulty row is NOTHING."""
    rows, most_vertices = len(present), int(offsets[-1] - offsets[0]) // 16
    shapes = Shapes(
        np.empty(rows, np.uint8),
        np.empty((rows, 4)),
        np.zeros(rows + 1, np.int32),
        np.zeros(most_vertices + 1, np.int32),
        np.empty((most_vertices, 2)),
        np.zeros(most_vertices + 1, bool),
    )
    faults = np.zeros(rows, np.uint8)
    _read_shapes(offsets, data, present, shapes, faults)
    paths = shapes.first_path[-1]
    first_vertex, is_hole = shapes.first_vertex[: paths + 1], shapes.is_hole[:paths]
    xy = shapes.xy[: first_vertex[-1]]
    return shapes._replace(first_vertex=first_vertex, xy=xy, is_hole=is_hole), faults


@kernel
def _read_shapes(
    offsets: Integers, data: Bytes, present: Flags, shapes: Shapes, faults: Bytes
) -> None:
    for row in range(len(present)):
        first = shapes.first_path[row]
        kind, paths = NOTHING, first
        if present[row]:
            kind, paths = _read_geometry(data, offsets[row], offsets[row + 1], shapes, first)
        if kind < 0:
            faults[row], kind = -kind, NOTHING
        xmin = ymin = np.inf
        xmax = ymax = -np.inf
        is_finite = True
        xy = shapes.xy[shapes.first_vertex[first] : shapes.first_vertex[paths]]
        for vertex in range(len(xy)):
            x, y = xy[vertex, 0], xy[vertex, 1]
            xmin, ymin = lesser(xmin, x), lesser(ymin, y)
            xmax, ymax = greater(xmax, x), greater(ymax, y)
            is_finite &= x - x == y - y
        if paths == first or not is_finite:
            kind = NOTHING
        elif kind > POINT and max(-xmin, -ymin, xmax, ymax) > MAX_COORDINATE:
            faults[row], kind = _HUGE, NOTHING
        if kind == NOTHING:
            paths, xmin, ymin, xmax, ymax = first, np.inf, np.inf, -np.inf, -np.inf
        shapes.kind[row], shapes.first_path[row + 1] = kind, paths
        shapes.box[row, 0], shapes.box[row, 1] = xmin, ymin
        shapes.box[row, 2], shapes.box[row, 3] = xmax, ymax


@helper
def _read_geometry(data: Bytes, at: int, end: int, shapes: Shapes, paths: int) -> tuple[int, int]:
    """Append one value's paths. Return its kind (or minus a fault) and the new path count."""
    members_left, member_type = stack_integers(MAX_NESTING), stack_integers(MAX_NESTING)
    depth, kind = 0, NOTHING
    while True:
        wkb_type, at, stride, swap, _ = _header(data, at, end)
        if wkb_type < 0:
            return wkb_type, paths
        if depth == 0:
            kind = _KIND_OF_TYPE[wkb_type]
        elif member_type[depth - 1] not in (0, wkb_type):
            return -_MEMBER, paths

        parts = 1
        if wkb_type >= _WKB_POLYGON:
            if end - at < 4:
                return -_TRUNCATED, paths
            parts, at = load_uint32(data, at, swap), at + 4
        if wkb_type > _WKB_POLYGON:
            if depth == MAX_NESTING:
                return -_NESTING, paths
            members_left[depth] = parts
            member_type[depth] = 0 if wkb_type == _WKB_COLLECTION else wkb_type - 3
            depth, parts = depth + 1, 0
        for ring in range(parts):
            shapes.is_hole[paths] = ring > 0
            at, paths = _read_path(data, at, end, stride, swap, wkb_type, shapes, paths)
            if at < 0:
                return -_TRUNCATED, paths

        while depth and members_left[depth - 1] == 0:
            depth -= 1
        if depth == 0:
            return (kind if at == end else -_TRAILING), paths
        members_left[depth - 1] -= 1


@helper
def _read_path(
    data: Bytes, at: int, end: int, stride: int, swap: bool, wkb_type: int, out: Shapes, paths: int
) -> tuple[int, int]:
    """Append one path unless it is empty. Return the next offset (or -1) and the path count."""
    count = 1
    if wkb_type != _WKB_POINT:
        if end - at < 4:
            return -1, paths
        count, at = load_uint32(data, at, swap), at + 4
    if count * stride > end - at:
        return -1, paths
    first = out.first_vertex[paths]
    if stride == 16 and not swap:  # a plain copy, which the compiler can widen
        flat = out.xy[first : first + count]
        for vertex in range(count):
            flat[vertex, 0] = load_float64(data, at + 16 * vertex, False)
            flat[vertex, 1] = load_float64(data, at + 16 * vertex + 8, False)
    else:
        for vertex in range(count):
            out.xy[first + vertex, 0] = load_float64(data, at + stride * vertex, swap)
            out.xy[first + vertex, 1] = load_float64(data, at + stride * vertex + 8, swap)
    at += count * stride
    # WKB spells an empty point as two NaNs.
    if count == 0 or (
        wkb_type == _WKB_POINT and np.isnan(out.xy[first, 0]) and np.isnan(out.xy[first, 1])
    ):
        return at, paths
    out.first_vertex[paths + 1] = first + count
    return at, paths + 1
