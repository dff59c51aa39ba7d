"""H3 cells, from the C library inside the h3 package, without a Python call per point."""

import ctypes
import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely

from sparkgeo.arrays import Floats, Integers, Objects, frozen
from sparkgeo.errors import InputError
from sparkgeo.geometry.crs import EARTH_RADIUS_M, LEAST_RADIUS_M, LON_LAT, full_turn, is_geographic
from sparkgeo.geometry.datums import transformer
from sparkgeo.geometry.layer import Points
from sparkgeo.geometry.longitudes import cut, wrap_points
from sparkgeo.geometry.reprojection import move_points
from sparkgeo.grids.base import NO_CELL, Grid
from sparkgeo.kernels.h3_calls import (
    call_grid_disk,
    call_lat_lng_to_cell,
    call_per_cell,
    count_valid,
)
from sparkgeo.kernels.outlines import Outlines

FINEST_RESOLUTION = 15

# Cells are regular hexagons on planes that touch the sphere, and only shrink on the way onto it.
# At resolution 0 their centres are this many radii apart on the plane.
_CENTRE_SPACING = 0.38196601125010515
_MOST_CORNERS = 10
# In radians, about 0.6 mm: far more than H3's own arithmetic is off by.
_ROUNDING = 1e-10


def largest_radius_m(resolution: int) -> float:
    return float(EARTH_RADIUS_M * _CENTRE_SPACING / math.sqrt(3 * 7**resolution))


@functools.cache
def _function(name: str, takes_number: bool = False) -> Any:
    """Return a C function of a cell or an address, perhaps an integer, and an address to fill."""
    from h3._cy import latlng

    function = getattr(ctypes.CDLL(latlng.__file__), name)
    function.argtypes = [ctypes.c_int64, *[ctypes.c_int] * takes_number, ctypes.c_int64]
    return function


def require_cells(cells: Integers) -> Integers:
    if (valid := count_valid(_function("isValidCell"), frozen(cells))) < len(cells):
        raise InputError(f"{cells[valid]} is not an H3 cell. Set such values to null.")
    return cells


def centres_of(cells: Integers) -> Points:
    """Return the lon/lat centres of valid cells of any resolution."""
    radians = np.full((len(cells), 2), np.nan)
    call_per_cell(_function("cellToLatLng"), frozen(cells), radians)
    return Points(*np.degrees(radians).T[::-1])


def corners_of(cells: Integers) -> Floats:
    """Return each cell's lon/lat corners. Cells with fewer than others repeat their last."""
    boundaries = np.zeros((len(cells), 1 + 2 * _MOST_CORNERS))
    call_per_cell(_function("cellToBoundary"), frozen(cells), boundaries)
    counts = boundaries.view(np.int32)[:, 0]
    chosen = np.minimum(np.arange(counts.max(initial=6)), counts[:, None] - 1)
    corners = boundaries[:, 1:].reshape(-1, _MOST_CORNERS, 2)
    return np.degrees(corners[np.arange(len(cells))[:, None], chosen, ::-1])


def disks_of(cells: Integers, k: int) -> Integers:
    """Return a row for each cell of those within k steps of it. Zeros fill out a pentagon's."""
    disks = np.zeros((len(cells), 3 * k * (k + 1) + 1), np.int64)
    call_grid_disk(_function("gridDisk", True), frozen(cells), k, disks)
    return disks


@dataclass(frozen=True)
class H3Grid(Grid):
    resolution: int
    crs: str

    def __str__(self) -> str:
        return f"H3 cells at resolution {self.resolution}"

    @property
    def column(self) -> str:
        return f"h3_{self.resolution}"

    @property
    def argument(self) -> str:
        return f"h3={self.resolution}"

    @property
    def plane(self) -> str:
        return LON_LAT

    @property
    def domain(self) -> Floats:
        return np.array([-180.0, -90, 180, 90])

    @property
    def _radius(self) -> float:
        return largest_radius_m(self.resolution) / EARTH_RADIUS_M

    def cells(self, points: Points) -> Integers:
        lon, lat = wrap_points(move_points(points, self.crs, LON_LAT), 360)
        degrees = np.column_stack([lat, lon])
        # H3 would wrap a longitude of -736 round the globe.
        degrees[(np.abs(lon) > 180) | (np.abs(lat) > 90)] = np.nan
        cells = np.full(len(lon), NO_CELL)
        to_cell = _function("latLngToCell", True)
        call_lat_lng_to_cell(to_cell, np.radians(degrees), self.resolution, cells)
        return cells

    def centres(self, cells: Integers) -> Points:
        return move_points(centres_of(cells), LON_LAT, self.crs)

    def reach_m(self, near: Points) -> float:
        return largest_radius_m(self.resolution)

    def widths(self, y: Floats) -> tuple[Floats, float]:
        side = 1.4 * math.degrees(self._radius)
        return side / np.maximum(np.cos(np.radians(y)), self._radius), side

    def neighbours(self, cells: Integers) -> Integers:
        disks = disks_of(cells, 1)
        return np.where(disks == 0, cells[:, None], disks)

    def outlines(self, cells: Integers, margin_m: float = 0) -> list[Outlines]:
        xy, margin = corners_of(cells), margin_m / LEAST_RADIUS_M + _ROUNDING
        lon, lat = xy[..., 0], xy[..., 1]
        lon -= 360 * np.round((lon - lon[:, :1]) / 360)
        highest = np.radians(np.abs(lat).max(axis=1)) + self._radius + margin
        polar = highest + self._radius > np.pi / 2
        highest[polar] = 0
        # A side is a great circle no longer than the radius. Along it, the second derivative of
        # latitude is at most tan(latitude), and that of longitude is this over cos(latitude).
        bend = self._radius**2 / 8 * np.tan(highest) + margin
        pad = np.degrees(np.column_stack([bend / np.cos(highest), bend]))
        # Beside a pole, a cell may reach any longitude.
        lon[polar], pad[polar] = 0, (180, math.degrees(self._radius + margin))
        outlines = Outlines(xy, pad)
        west, _, east, _ = outlines.boxes().T
        laps = (west <= -180).astype(int) - (east >= 180)
        if not laps.any():
            return [outlines]
        return [outlines, Outlines(xy + laps[:, None, None] * [360, 0], pad)]

    def polygons(self, cells: Integers) -> Objects:
        # Sides bow by under a millimetre from resolution 9, and are followed in steps below it.
        steps = min(2 ** max(9 - self.resolution, 0), 32)
        xy = corners_of(cells) if steps == 1 else _along_great_circles(corners_of(cells), steps)
        x, y = transformer(LON_LAT, self.crs).transform(xy[..., 0], xy[..., 1])
        polygons: Objects = shapely.remove_repeated_points(shapely.polygons(np.dstack([x, y])))
        if is_geographic(self.crs):
            turn = full_turn(self.crs)
            for row in np.flatnonzero(np.ptp(x, axis=1) > turn / 2):
                polygons[row] = cut(polygons[row], turn, -turn / 2, jumps="all")
        return polygons

    def coarser(self) -> "H3Grid":
        return replace(self, resolution=self.resolution - 1)


def _along_great_circles(corners: Floats, steps: int) -> Floats:
    lon, lat = np.moveaxis(np.radians(corners), 2, 0)
    starts = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    sides = np.roll(starts, -1, axis=2) - starts
    between = starts[..., None] + sides[..., None] * np.arange(steps) / steps
    x, y, z = between.reshape(3, len(corners), corners.shape[1] * steps)
    return np.degrees(np.dstack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))
