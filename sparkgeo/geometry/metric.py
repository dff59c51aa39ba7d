"""How distance is measured: in the plane of a CRS, or on the ground."""

import ctypes
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import shapely

from sparkgeo.arrays import Flags, Floats, Integers, frozen
from sparkgeo.geometry.crs import LEAST_RADIUS_M, LON_LAT
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.longitudes import ROUNDING, is_stray, wrap_layer, wrap_points
from sparkgeo.geometry.reprojection import move_layer, move_points
from sparkgeo.kernels.distance import pair_distances
from sparkgeo.kernels.ellipsoid import EQUATOR_M, FLATTENING, Earth
from sparkgeo.kernels.shapes import AREA, COLLECTION, POINT
from sparkgeo.kernels.solids import Solids, build_solids

METRES = {"m": 1.0, "km": 1000.0, "ft": 0.3048, "mi": 1609.344}
UNITS = (*METRES, "crs")

_GLOBE = np.array([180.0, 90.0]) + ROUNDING
# Distances are right to a centimetre, and the edges of each side may take a part of that.
_MOST_BEND_M = 0.003


@functools.cache
def _proj_earth() -> tuple[Earth, Any]:
    """Return where pyproj's geodesic routine and an ellipsoid for it lie, and the latter."""
    from pyproj import _geod

    library, ellipsoid = ctypes.CDLL(_geod.__file__), np.zeros(128)
    prefix = "" if hasattr(library, "geod_init") else "internal_"
    shape = map(ctypes.c_double, (EQUATOR_M, FLATTENING))
    library[f"{prefix}geod_init"](ctypes.c_void_p(ellipsoid.ctypes.data), *shape)
    inverse = ctypes.cast(library[f"{prefix}geod_inverse"], ctypes.c_void_p).value or 0
    return (inverse, ellipsoid.ctypes.data), ellipsoid


def is_off_globe(boxes: Floats) -> Flags:
    off = is_stray(boxes, 360) | (np.abs(boxes[:, 1::2]) > _GLOBE[1]).any(axis=1)
    return np.asarray(off & (boxes[:, 0] <= boxes[:, 2]))


@dataclass(frozen=True)
class Metric:
    """Kernels work in metres or in CRS units; `scale` converts the user's unit to those."""

    unit: str

    @property
    def on_ground(self) -> bool:
        return self.unit != "crs"

    @property
    def scale(self) -> float:
        return METRES.get(self.unit, 1.0)

    @property
    def earth(self) -> Earth:
        return _proj_earth()[0] if self.on_ground else (0, 0)

    def plane(self, crs: str | None) -> str | None:
        return LON_LAT if self.on_ground else crs

    def place(self, geometries: Points | Layer, crs: str | None) -> tuple[Points | Layer, int]:
        """Return valid geometries in the plane, less those off the globe, and count the latter."""
        if not self.on_ground:
            return geometries, 0
        if isinstance(geometries, Layer) and not geometries.holds_only(POINT):
            return _shapes_on_globe(move_layer(geometries, crs, LON_LAT, _MOST_BEND_M))
        points = geometries if isinstance(geometries, Points) else geometries.points()
        lon, lat = wrap_points(move_points(points, crs, LON_LAT), 360, ROUNDING)
        on_globe = (np.abs(lon) <= _GLOBE[0]) & (np.abs(lat) <= _GLOBE[1])
        if on_globe.all():
            return Points(lon, lat), 0
        off = np.count_nonzero(~on_globe & np.isfinite(points.x) & np.isfinite(points.y))
        return Points(*(frozen(np.where(on_globe, axis, np.nan)) for axis in (lon, lat))), int(off)

    def solids(self, layer: Layer) -> Solids:
        collections, areas = layer.shapes.kind == COLLECTION, layer
        if collections.any():
            parts, owners = layer.take(np.flatnonzero(collections)).simple_parts()
            polygons = np.flatnonzero(parts.shapes.kind == AREA)
            cuts = np.searchsorted(owners[polygons], np.arange(1, collections.sum()))
            unions = list(map(shapely.union_all, np.split(parts.to_shapely(polygons), cuts)))
            areas = layer.replaced(collections, np.array(unions))
        return build_solids(layer.shapes, areas.shapes, self.on_ground)

    def nearest_places(
        self,
        a: Sequence[Solids],
        a_rows: Integers,
        b: Sequence[Solids],
        b_rows: Integers,
        limits: Floats,
    ) -> Floats:
        """Return `pair_distances` between the nearest of each side's copies."""
        rows, best = [each.astype(np.int64, copy=False) for each in (a_rows, b_rows)], None
        for ours, theirs in product(a, b):
            found = np.empty((len(limits), 3))
            pair_distances(
                self.earth, ours, frozen(rows[0]), theirs, frozen(rows[1]), frozen(limits), found
            )
            best = found if best is None else np.where(found[:, :1] < best[:, :1], found, best)
        assert best is not None
        return best

    def grown(
        self, boxes: Floats, radii: Floats | float, turn: float = 0
    ) -> tuple[Floats, Integers]:
        """Return boxes that hold all that is within a radius of these, and the row of each.

        A row has two boxes at the antimeridian, and none if it is empty or its radius NaN.
        `turn` is that of a plane whose x is a longitude.
        """
        radii = np.broadcast_to(radii, len(boxes))
        rows: Integers = np.flatnonzero((boxes[:, 0] <= boxes[:, 2]) & (radii >= 0))
        boxes, radii = boxes[rows], radii[rows, None] * (1 + 2e-6)
        if not self.on_ground:
            boxes = boxes + (radii + np.abs(boxes) * 2.0**-44) * [-1, -1, 1, 1]
            return _with_laps(boxes, rows, turn) if turn else (boxes, rows)
        edge, angle = np.tile(_GLOBE, 2), (radii + 0.02) / LEAST_RADIUS_M
        boxes = np.clip(boxes, -edge, edge)
        highest = np.radians(np.abs(boxes[:, 1::2]).max(axis=1, keepdims=True)) + angle
        across = np.minimum(angle / np.cos(np.minimum(highest, np.pi / 2)), 2 * np.pi)
        boxes = boxes + np.degrees(np.hstack([-across, -angle, across, angle]))
        boxes, rows = _with_laps(boxes, rows, 360)
        return np.clip(boxes, -edge, edge), rows


def _with_laps(boxes: Floats, rows: Integers, turn: float) -> tuple[Floats, Integers]:
    """Add, for each box that runs off one side of the map, its copy on the other."""
    edge, lap = turn / 2 - 2 * ROUNDING, np.array([turn + ROUNDING, 0, turn + ROUNDING, 0])
    west, east = np.flatnonzero(boxes[:, 0] <= -edge), np.flatnonzero(boxes[:, 2] >= edge)
    copies = np.vstack([boxes[west] + lap, boxes[east] - lap]) + np.array([-2, 0, 2, 0]) * ROUNDING
    return np.vstack([boxes, copies]), np.concatenate([rows, rows[west], rows[east]])


def _shapes_on_globe(layer: Layer) -> tuple[Layer, int]:
    if (off := is_off_globe(layer.shapes.box)).any():
        layer = layer.replaced(off, np.full(off.sum(), None, object))
    return wrap_layer(layer, 360, ROUNDING), int(off.sum())
