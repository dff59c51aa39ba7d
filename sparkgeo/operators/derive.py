"""The columns that are derived from a geometry column: its boxes and its cells."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Flags, Floats
from sparkgeo.errors import InputError
from sparkgeo.geometry.buffers import present
from sparkgeo.geometry.crs import full_turn
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.geometry.reprojection import move_layer
from sparkgeo.grids.base import NO_CELL, Grid
from sparkgeo.grids.cover import whole_cover
from sparkgeo.kernels.shapes import NOTHING, POINT

BOX_SIDES = ("xmin", "ymin", "xmax", "ymax")
BOX_TYPE = pa.struct([(side, pa.float64()) for side in BOX_SIDES])


def box_sides(decoded: Points | Layer) -> list[Floats]:
    """Return the four sides of each row's box, NaN if it is null, empty or not finite."""
    if isinstance(decoded, Points):
        sides, placed = [*decoded, *decoded], np.isfinite(decoded.x) & np.isfinite(decoded.y)
    else:
        sides, placed = list(decoded.shapes.box.T), decoded.shapes.kind != NOTHING
    return sides if placed.all() else [np.where(placed, side, np.nan) for side in sides]


@dataclass(frozen=True)
class Derive:
    """With `points`, a cell column holds one cell; otherwise, a list of the covering cells."""

    reader: GeometryReader
    box_name: str
    grids: tuple[Grid, ...] = ()
    points: bool = True

    @property
    def schema(self) -> pa.Schema:
        cell_type = pa.int64() if self.points else pa.list_(pa.int64())
        return pa.schema({self.box_name: BOX_TYPE} | {g.column: cell_type for g in self.grids})

    def __call__(self, column: pa.Array) -> list[pa.Array]:
        decoded = self.reader.decode(column)
        nulls = pa.array(~present(column)) if column.null_count else None
        box = pa.StructArray.from_arrays(box_sides(decoded), fields=list(BOX_TYPE), mask=nulls)
        return [box, *self.cells(decoded, present(column))] if self.grids else [box]

    def cells(self, decoded: Points | Layer, has_value: Flags) -> list[pa.Array]:
        if not self.points:
            reader = replace(self.reader, turn=full_turn(self.grids[0].crs))
            layer = Layer.of(reader.for_matching(decoded))
            return [cover_lists(layer, grid, has_value) for grid in self.grids]
        if isinstance(decoded, Layer):
            if not decoded.holds_only(POINT):
                raise InputError(
                    f"{self.reader.label} holds lines or polygons, but its cell columns have one "
                    "cell a row, for points. Write the shapes to a table of their own."
                )
            decoded = decoded.points()
        cells = (grid.cells(decoded) for grid in self.grids)
        return [pa.array(each, mask=each == NO_CELL) for each in cells]


def cover_lists(layer: Layer, grid: Grid, has_value: Flags) -> pa.Array:
    """Return the sorted list of each valid shape's cells."""
    cover = whole_cover(move_layer(layer, grid.crs, grid.plane), grid)
    offsets = pa.array(np.searchsorted(cover.rows, np.arange(len(layer) + 1)), pa.int32())
    return pa.ListArray.from_arrays(offsets, cover.cells, mask=pa.array(~has_value))
