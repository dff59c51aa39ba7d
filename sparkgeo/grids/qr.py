"""QR cells: squares of one size, counted from the origin of the points' CRS."""

import math
from dataclasses import dataclass, replace

import numpy as np
import shapely

from sparkgeo.arrays import Flags, Floats, Integers, Objects
from sparkgeo.geometry.crs import LON_LAT, WGS84, full_turn, is_geographic, metres_per_unit
from sparkgeo.geometry.layer import Points
from sparkgeo.geometry.longitudes import wrap_points
from sparkgeo.geometry.reprojection import move_points
from sparkgeo.grids.base import NO_CELL, Grid
from sparkgeo.kernels.outlines import Outlines

_HALF_RANGE = 1 << 31
_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


@dataclass(frozen=True)
class QRGrid(Grid):
    """A cell holds its column in the high 32 bits, and its row plus 2**31 in the low 32."""

    cell_size: float
    crs: str | None

    def __str__(self) -> str:
        return f"QR cells of size {self.cell_size:g}"

    @property
    def column(self) -> str:
        return "qr_" + np.format_float_positional(self.cell_size, trim="-").replace(".", "_")

    @property
    def argument(self) -> str:
        return f"cell_size={self.cell_size:g}"

    @property
    def plane(self) -> str | None:
        return self.crs

    @property
    def domain(self) -> Floats:
        return np.array([-1.0, -1, 1, 1]) * (_HALF_RANGE - 4) * self.cell_size

    def cells(self, points: Points) -> Integers:
        points = wrap_points(points, full_turn(self.crs))
        with np.errstate(all="ignore"):
            column, row = (np.floor(axis / self.cell_size) for axis in points)
            placed = (np.abs(column) < _HALF_RANGE) & (np.abs(row) < _HALF_RANGE)
            cells = (column.astype(np.int64) << 32) + (row.astype(np.int64) + _HALF_RANGE)
        return np.where(placed, cells, NO_CELL)

    @property
    def cells_on_map(self) -> tuple[int, int] | None:
        if not (turn := full_turn(self.crs)):
            return None
        columns = min(math.floor(turn / 2 / self.cell_size), _HALF_RANGE - 1)
        return -columns << 32, (columns << 32) - 1

    def centres(self, cells: Integers) -> Points:
        column, row = _places(cells).T
        return Points((column + 0.5) * self.cell_size, (row + 0.5) * self.cell_size)

    def reach_m(self, near: Points) -> float | None:
        if self.crs is None:
            return None
        half = self.cell_size / 2
        nominal = math.hypot(half, half) * metres_per_unit(self.crs)
        if is_geographic(self.crs):
            return nominal
        # A projection's scale varies, so both half diagonals are measured on the ground.
        start = move_points(near, self.crs, LON_LAT)
        ends = [Points(near.x + half, near.y + rise) for rise in (half, -half)]
        lengths = [WGS84.inv(*start, *move_points(end, self.crs, LON_LAT))[2] for end in ends]
        return 1.01 * float(np.nanmax(lengths, initial=nominal))

    def widths(self, y: Floats) -> tuple[float, float]:
        return self.cell_size, self.cell_size

    def neighbours(self, cells: Integers) -> Integers:
        return cells[:, None] + np.array([1, -1, 1 << 32, -(1 << 32)])

    def outlines(self, cells: Integers, margin_m: float = 0) -> list[Outlines]:
        xy = (_places(cells)[:, None] + _CORNERS) * float(self.cell_size)
        pad = np.abs(xy).max(axis=1) * 2.0**-44
        if margin_m and self.crs:
            margin = np.full((len(cells), 2), 1.02 * margin_m / metres_per_unit(self.crs))
            if is_geographic(self.crs):
                highest = (np.abs(xy[..., 1]).max(axis=1) + margin[:, 1]) / full_turn(self.crs)
                margin[:, 0] /= np.cos(math.tau * np.minimum(highest, 0.25))
            pad += margin
        return [Outlines(xy, pad)]

    def may_meet(self, cells: Integers, boxes: Floats) -> Flags:
        places, reach = _places(cells), np.floor(boxes / self.cell_size)
        return np.asarray(((places >= reach[:, :2]) & (places <= reach[:, 2:])).all(axis=1))

    def polygons(self, cells: Integers) -> Objects:
        squares: Objects = shapely.polygons(self.outlines(cells)[0].xy)
        return squares

    def coarser(self) -> "QRGrid":
        return replace(self, cell_size=one_digit(2 * self.cell_size))


def _places(cells: Integers) -> Integers:
    """Return rows of a cell's column and row."""
    return np.column_stack([cells >> 32, (cells & 0xFFFFFFFF) - _HALF_RANGE])


def one_digit(value: float) -> float:
    return float(f"{value:.0e}")
