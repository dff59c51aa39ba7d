"""Reading and setting every ordinate of Shapely geometries, M included."""

import re
from collections.abc import Callable

import numpy as np
import shapely

from sparkgeo.arrays import Flags, Floats, Integers, Objects


def ordinates_of(shapes: Objects) -> tuple[Floats, Integers]:
    """Return each vertex's x, y, z and m, NaN where it has none, and its row."""
    xyzm, rows = shapely.get_coordinates(shapes, include_z=True, include_m=True, return_index=True)
    return xyzm, rows


def with_ordinates(
    shapes: Objects, xyzm: Floats, has_z: Flags | None = None, has_m: Flags | None = None
) -> Objects:
    """Return the shapes with new vertices, and by default with the dimensions that they have."""
    has_z = shapely.has_z(shapes) if has_z is None else has_z
    has_m = shapely.has_m(shapes) if has_m is None else has_m
    flat = shapely.force_2d(shapes)
    made: Objects = flat.copy()
    made[has_z] = shapely.force_3d(flat[has_z])
    shapely.set_coordinates(made, np.ascontiguousarray(xyzm[:, :3]))
    ends = np.append(0, np.cumsum(shapely.get_num_coordinates(shapes)))
    for row in np.flatnonzero(has_m):
        own = xyzm[ends[row] : ends[row + 1], [0, 1, 2, 3] if has_z[row] else [0, 1, 3]]
        made[row] = _with_m(flat[row], own)
    return made


def keeping_m(work: Callable[..., Objects], shapes: Objects, *amounts: Floats) -> Objects:
    """GEOS interpolates Z and drops M, so `work` is done again with M in the place of Z."""
    made = work(shapes, *amounts)
    if (has_m := shapely.has_m(shapes)).any():
        yes = np.ones(has_m.sum(), bool)
        lifted = with_ordinates(
            shapes[has_m], ordinates_of(shapes[has_m])[0][:, [0, 1, 3, 3]], yes, ~yes
        )
        xyzm = ordinates_of(made[has_m])[0]
        xyzm[:, 3] = ordinates_of(work(lifted, *(each[has_m] for each in amounts)))[0][:, 2]
        made[has_m] = with_ordinates(made[has_m], xyzm, has_m=yes)
    return made


def _with_m(flat: shapely.Geometry, vertices: Floats) -> shapely.Geometry:
    """Shapely cannot set M, so it is set in the text."""
    texts = (" ".join(map(repr, vertex)) for vertex in vertices.tolist())
    tag = " ZM" if vertices.shape[1] == 4 else " M"
    text = re.sub(r"[^\s(),A-Z]+ [^\s(),A-Z]+", lambda _: next(texts), shapely.to_wkt(flat))
    return shapely.from_wkt(re.sub(r"(POINT|STRING|RING|POLYGON|COLLECTION)\b", rf"\1{tag}", text))
