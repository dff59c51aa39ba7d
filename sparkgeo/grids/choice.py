"""Grids from what users give: a size, a column's name, or only the data."""

import math
import re
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

from sparkgeo.arrays import Integers
from sparkgeo.errors import InputError
from sparkgeo.geometry.crs import LON_LAT, metres_per_unit
from sparkgeo.geometry.datums import require_known_shift
from sparkgeo.geometry.layer import Layer
from sparkgeo.grids.base import Grid
from sparkgeo.grids.h3 import FINEST_RESOLUTION, H3Grid, largest_radius_m
from sparkgeo.grids.qr import QRGrid, one_digit
from sparkgeo.kernels.shapes import NOTHING

# Cells across the median polygon. Hybrid wants mostly core cells that each hold many points;
# approximate wants about 1% of the points near enough to a border to be misplaced.
CELLS_ACROSS = {"hybrid": 16, "approximate": 128}
_OCTAVES, _STEPS_PER_OCTAVE = 48, 256

_CELL_COLUMN = re.compile(r"h3_(?P<h3>\d|1[0-5])|qr_(?P<qr>\d+(?:_\d+)?)")


def require_resolution(argument: str, given: object) -> None:
    whole = isinstance(given, Integral) and not isinstance(given, bool)
    if not whole or given not in range(FINEST_RESOLUTION + 1):
        raise InputError(
            f"{argument}={given!r} is not an H3 resolution. "
            f"Give a whole number from 0 to {FINEST_RESOLUTION}."
        )


def require_cell_size(given: Any) -> None:
    if isinstance(given, bool) or not (isinstance(given, Real) and 0 < float(given) < math.inf):
        raise InputError(
            f"cell_size={given!r} is not a size. Give a positive number in the units of the CRS."
        )


def h3_grid(resolution: int, crs: str | None) -> H3Grid:
    if crs is None:
        raise InputError(
            "H3 cells need to know where on Earth the geometry is, and its CRS is unknown. "
            "State it with crs= where it is read, or use cell_size=."
        )
    require_known_shift(crs, LON_LAT)
    return H3Grid(int(resolution), crs)


def grid_of_column(name: str, crs: str | None) -> Grid | None:
    """Return the grid that a column called h3_9 or qr_0_01 would hold."""
    found = _CELL_COLUMN.fullmatch(name)
    if found and found["h3"] and crs:
        return H3Grid(int(found["h3"]), crs)
    size = float(found["qr"].replace("_", ".")) if found and found["qr"] else 0
    return QRGrid(size, crs) if size else None


def grid_of_width(name: str, width: float, width_crs: str | None, crs: str | None) -> Grid:
    """Return a grid over `crs` whose cells are about this wide in the units of `width_crs`."""
    if crs is None or width_crs is None:
        return QRGrid(one_digit(width), None) if name == "qr" else h3_grid(0, None)
    width_m = width * metres_per_unit(width_crs)
    if name == "qr":
        return QRGrid(one_digit(width_m / metres_per_unit(crs)), crs)
    fitting = (r for r in range(FINEST_RESOLUTION) if largest_radius_m(r) <= width_m)
    return h3_grid(next(fitting, FINEST_RESOLUTION), crs)


def count_widths(polygons: Layer) -> Integers:
    """Return a histogram of the shapes' widths on a log scale, which tasks can add up."""
    boxes = polygons.shapes.box[polygons.shapes.kind != NOTHING]
    widths = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    octaves = np.log2(widths[widths > 0]).clip(-_OCTAVES, _OCTAVES) + _OCTAVES
    steps = np.round(octaves * _STEPS_PER_OCTAVE).astype(np.int64)
    return np.bincount(steps, minlength=2 * _OCTAVES * _STEPS_PER_OCTAVE + 1)


def choose_grid(
    mode: str,
    name: str,
    resolution: int | None,
    cell_size: float | None,
    points_crs: str | None,
    polygon_widths: Callable[[], Integers],
    polygons_crs: str | None,
) -> Grid:
    if resolution is not None:
        return h3_grid(resolution, points_crs)
    if cell_size is not None:
        return QRGrid(float(cell_size), points_crs)
    narrower = np.cumsum(polygon_widths())
    median = np.searchsorted(narrower, narrower[-1] / 2) / _STEPS_PER_OCTAVE - _OCTAVES
    width = 2.0 ** float(median) if narrower[-1] else 1.0
    return grid_of_width(name, width / CELLS_ACROSS[mode], polygons_crs, points_crs)
