"""Areas and lengths on WGS84, of shapes whose edges are straight in lon/lat."""

from collections.abc import Callable

import numpy as np
import shapely

from sparkgeo.arrays import Floats, Objects
from sparkgeo.geometry.crs import LON_LAT, WGS84, same_crs
from sparkgeo.geometry.parts import simple_shapes, sums_by
from sparkgeo.geometry.reprojection import in_runs, move_shapes

# Gauss-Legendre nodes on an edge, enough for a part in a million from pole to pole.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)


def measured(shapes: Objects, crs: str | None, dimension: int) -> Floats:
    """Return the areas (2) or the lengths of lines (1): on the ground, or planar with no CRS."""
    if crs is not None and not same_crs(crs, LON_LAT):
        runs = (move_shapes(run, crs, LON_LAT) for run in in_runs(shapely.force_2d(shapes), crs))
        return np.concatenate([measured(run, LON_LAT, dimension) for run in runs])
    parts, owners = simple_shapes(shapes, split_all=True)
    fitting = shapely.get_dimensions(parts) == dimension
    parts, owners = parts[fitting], owners[fitting]
    if crs is None:
        sizes = shapely.area(parts) if dimension == 2 else shapely.length(parts)
    elif dimension == 1:
        sizes = _along_edges(parts, _length_rates)
    else:
        rings, polygons = shapely.get_rings(parts, return_index=True)
        signs = np.where(np.diff(polygons, prepend=-1) > 0, 1, -1)
        sizes = sums_by(polygons, signs * np.abs(_along_edges(rings, _area_rates)), len(parts))
    return sums_by(owners, sizes, len(shapes))


def _along_edges(
    paths: Objects, rates: Callable[[Floats, Floats, Floats, Floats], Floats]
) -> Floats:
    xy, path = shapely.get_coordinates(paths, return_index=True)
    starts = np.flatnonzero(np.diff(path) == 0)
    lon, lat = np.radians(xy).T
    east, north = (np.diff(axis)[starts] for axis in (lon, lat))
    # Longitudes count from each path's start, so that a small ring keeps its digits.
    lon = lon[starts] - lon[np.searchsorted(path, path[starts])]
    totals = np.zeros(len(starts))
    for share, weight in zip((_NODES + 1) / 2, _WEIGHTS / 2, strict=True):
        totals += weight * rates(lon + share * east, lat[starts] + share * north, east, north)
    return sums_by(path[starts], totals, len(paths))


def _radii(lat: Floats) -> tuple[Floats, Floats]:
    """Return the metres in a radian of longitude, and of latitude."""
    across = WGS84.a / np.sqrt(1 - WGS84.es * np.sin(lat) ** 2)
    return across * np.cos(lat), across**3 * (1 - WGS84.es) / WGS84.a**2


def _length_rates(lon: Floats, lat: Floats, east: Floats, north: Floats) -> Floats:
    parallel, meridian = _radii(lat)
    return np.hypot(parallel * east, meridian * north)


def _area_rates(lon: Floats, lat: Floats, east: Floats, north: Floats) -> Floats:
    parallel, meridian = _radii(lat)
    return lon * parallel * meridian * north
