"""Clipping a detailed polygon to small frames, at a cost that follows the edges near each."""

import numpy as np
import shapely

from sparkgeo.arrays import Objects

# GEOS's own overlay passes over every vertex, at about 40 ns each. This one costs 0.4 ms.
DETAILED = 10_000
_EDGES_PER_RUN = 16


def clipped(shapes: Objects, frames: Objects) -> Objects:
    """Return each valid shape's part in its frame. Rows with one shape have the same object."""
    found = np.full(len(shapes), None, object)
    is_area = np.isin(
        shapely.get_type_id(shapes),
        (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON),
    )
    detailed = np.flatnonzero(is_area & (shapely.get_num_coordinates(shapes) >= DETAILED))
    identities = np.array(list(map(id, shapes[detailed])))
    for rows in (detailed[identities == each] for each in np.unique(identities)):
        if len(rows) > 2:
            found[rows] = _from_nearby_edges(shapes[rows[0]], frames[rows])
    rest = shapely.is_missing(found)
    found[rest] = shapely.intersection(shapes[rest], frames[rest])
    return found


def _from_nearby_edges(area: shapely.Geometry, frames: Objects) -> Objects:
    """The edges cut a frame into faces, each wholly in or out. Large frames are left as None."""
    xy, rings = shapely.get_coordinates(
        shapely.get_rings(shapely.get_parts(area)), return_index=True
    )
    firsts, lasts = np.searchsorted(rings, rings), np.searchsorted(rings, rings, "right") - 1
    at = np.arange(len(xy))
    starts = np.flatnonzero(((at - firsts) % _EDGES_PER_RUN == 0) & (at < lasts))
    runs = shapely.linestrings(
        xy[np.minimum(starts[:, None] + np.arange(_EDGES_PER_RUN + 1), lasts[starts, None])]
    )
    tree, found = shapely.STRtree(runs), np.full(len(frames), None, object)
    shapely.prepare(area)
    for row, frame in enumerate(frames):
        if len(near := runs[tree.query(frame)]) < len(runs) // 8:
            lines = (
                shapely.union(shapely.multilinestrings(near), frame.boundary)
                if len(near)
                else frame.boundary
            )
            faces = shapely.get_parts(shapely.polygonize([lines]))
            inside = shapely.point_on_surface(faces)
            found[row] = shapely.union_all(
                faces[shapely.contains(area, inside) & shapely.contains(frame, inside)]
            )
    return found
