"""The flat layout in which kernels see geometries."""

from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Bytes, Flags, Floats, Integers

# NOTHING is a null, empty or non-finite geometry. LINES and AREA may have several parts.
NOTHING, POINT, LINES, AREA, POINTS, COLLECTION = range(6)
KIND_NAMES = ("null", "Point", "LineString", "Polygon", "MultiPoint", "GeometryCollection")

# The box of NOTHING: it meets no box, and leaves a union unchanged.
EMPTY_BOX = (np.inf, np.inf, -np.inf, -np.inf)


class Shapes(NamedTuple):
    """Shape i has the paths `first_path[i]` up to `first_path[i + 1]`.

    A path is a ring, a line or a point, and is never empty. Path p has the vertices
    `first_vertex[p]` up to `first_vertex[p + 1]`. Boxes are rows of xmin, ymin, xmax, ymax.
    """

    kind: Bytes
    box: Floats
    first_path: Integers
    first_vertex: Integers
    xy: Floats
    # For each path, whether it is an inner ring of the polygon before it.
    is_hole: Flags


def point_shapes(x: Floats, y: Floats) -> Shapes:
    finite = np.isfinite(x) & np.isfinite(y)
    box = np.column_stack([x, y, x, y])
    box[~finite] = EMPTY_BOX
    first_path = np.zeros(len(x) + 1, np.int32)
    np.cumsum(finite, out=first_path[1:])
    first_vertex = np.arange(first_path[-1] + 1, dtype=np.int32)
    xy = np.column_stack([x[finite], y[finite]])
    return Shapes(
        finite.astype(np.uint8), box, first_path, first_vertex, xy, np.zeros(len(xy), bool)
    )


def vertex_counts(shapes: Shapes) -> Integers:
    return np.diff(shapes.first_vertex[shapes.first_path])


def extent(boxes: Floats) -> tuple[float, float, float, float]:
    return (
        float(boxes[:, 0].min(initial=np.inf)),
        float(boxes[:, 1].min(initial=np.inf)),
        float(boxes[:, 2].max(initial=-np.inf)),
        float(boxes[:, 3].max(initial=-np.inf)),
    )
