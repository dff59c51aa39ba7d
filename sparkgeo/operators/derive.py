"""The columns that are derived from a geometry column: its boxes and its cells."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Flags
from sparkgeo.batches import arc_runs
from sparkgeo.errors import InputError
from sparkgeo.geometry.arcs import around_arcs
from sparkgeo.geometry.buffers import present
from sparkgeo.geometry.crs import full_turn
from sparkgeo.geometry.layer import Layer, Points, box_sides
from sparkgeo.geometry.reader import GeometryReader
from sparkgeo.geometry.reprojection import move_layer
from sparkgeo.grids.base import NO_CELL, Grid
from sparkgeo.grids.cover import whole_cover
from sparkgeo.kernels.shapes import POINT
from sparkgeo.schema.derived import BOX_SIDES

# The digits that a double has beyond a float's.
_EXTRA_BITS = (1 << 29) - 1
BOX_TYPE = pa.struct([(side, pa.float64()) for side in BOX_SIDES])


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
        if len(runs := arc_runs(self.reader, column)) > 1:
            parts = zip(*(self(column[run]) for run in runs), strict=True)
            return [pa.concat_arrays(each) for each in parts]
        sides = box_sides(decoded := self.reader.decode(column))
        if self.reader.edges and isinstance(decoded, Layer):
            sides = around_arcs(decoded, sides)
        nulls = pa.array(~present(column)) if column.null_count else None
        box = pa.StructArray.from_arrays(sides, fields=list(BOX_TYPE), mask=nulls)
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


def rounded_outward(boxes: pa.StructArray) -> pa.StructArray:
    """Keep a float's digits. Exact sides would be over half of a table of points."""
    sides = []
    for side, way in zip(BOX_SIDES, (-1, -1, 1, 1), strict=True):
        bits = boxes.field(side).to_numpy(zero_copy_only=False).view(np.int64)
        is_away_from_zero = (bits < 0) == (way < 0)
        sides.append((bits + is_away_from_zero * _EXTRA_BITS & ~_EXTRA_BITS).view(np.float64))
    nulls = boxes.is_null() if boxes.null_count else None
    return pa.StructArray.from_arrays(sides, fields=list(boxes.type), mask=nulls)


def require_unchanged(
    batch: pa.RecordBatch, claimed: Mapping[str, str], derive: Derive, derived: list[pa.Array]
) -> None:
    """A derived column may take the place of a user's only if it has the same values."""
    for column, name in claimed.items():
        ours, theirs = derived[derive.schema.names.index(name)], batch[column]
        if name == derive.box_name:
            given, *ways = (
                np.array([side.to_numpy(zero_copy_only=False) for side in each.flatten()], float)
                for each in (theirs, ours, rounded_outward(ours))
            )
            same = theirs.type.names == ours.type.names and bool(
                (
                    np.isnan(given) & np.isnan(ways[0]) | (given == ways[0]) | (given == ways[1])
                ).all()
            )
        else:
            same = pa.types.is_nested(ours.type) == pa.types.is_nested(theirs.type)
            same = same and ours.equals(theirs.cast(ours.type))
        if not same:
            raise InputError(
                f"column {name!r} would be replaced by the one that is derived from the geometry, "
                "and their values differ. Rename it to keep it, or drop it."
            )
