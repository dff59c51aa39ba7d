"""Decoded geometries: bare coordinates for points, flat shapes for everything else."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from sparkgeo.arrays import Flags, Floats, Integers, Objects, frozen
from sparkgeo.geometry.buffers import binary_array, binary_parts, from_records, present
from sparkgeo.geometry.parts import simple_shapes
from sparkgeo.kernels.edge_tree import EdgeTree, build_edge_tree
from sparkgeo.kernels.shapes import AREA, NOTHING, POINT, Shapes, point_shapes
from sparkgeo.kernels.wkb import read_shapes


class Points(NamedTuple):
    """Null and empty points are NaN."""

    x: Floats
    y: Floats

    def take(self, rows: Integers | slice) -> "Points":
        return Points(frozen(self.x[rows]), frozen(self.y[rows]))

    def to_wkb(self) -> pa.Array:
        records = np.empty(
            len(self.x), [("order", "u1"), ("type", "<u4"), ("x", "<f8"), ("y", "<f8")]
        )
        records["order"], records["type"], records["x"], records["y"] = 1, 1, self.x, self.y
        return from_records(records)


@dataclass(frozen=True)
class Layer:
    """Geometries of any type, as flat arrays for the kernels and as WKB for GEOS."""

    shapes: Shapes
    wkb: pa.Array | None
    invalid_rows: int = 0

    @classmethod
    def of(cls, geometries: "Points | Layer") -> "Layer":
        if isinstance(geometries, Layer):
            return geometries
        return _PointLayer(geometries)

    @classmethod
    def from_wkb(cls, wkb: pa.Array, invalid_rows: int = 0) -> "Layer":
        """Decode WKB that is known to be sound."""
        return cls(read_shapes(*binary_parts(wkb), present(wkb))[0], wkb, invalid_rows)

    def __len__(self) -> int:
        return len(self.shapes.kind)

    @cached_property
    def edges(self) -> EdgeTree:
        return build_edge_tree(self.shapes)

    def boxes(self) -> Floats:
        return self.shapes.box

    def holds_only(self, kind: int) -> bool:
        return bool(((self.shapes.kind == kind) | (self.shapes.kind == NOTHING)).all())

    def points(self) -> Points:
        """Return the rows that are points, with NaN for all others."""
        is_point = self.shapes.kind == POINT
        x, y = (frozen(np.where(is_point, axis, np.nan)) for axis in self.shapes.box.T[:2])
        return Points(x, y)

    def to_shapely(self, rows: Integers, on_invalid: str = "raise") -> Objects:
        shapes: Objects
        if self.wkb is None:
            shapes = shapely.points(self.shapes.box[rows, :2])
        else:
            values = self.wkb.take(rows).to_numpy(zero_copy_only=False)
            shapes = shapely.from_wkb(values, on_invalid=on_invalid)
        return shapes

    def take(self, rows: Integers) -> "Layer":
        assert self.wkb is not None
        return Layer.from_wkb(self.wkb.take(rows))

    def only(self, kept: Flags) -> "Layer":
        """Return the same rows, with nulls for those that are not kept."""
        assert self.wkb is not None
        wkb = binary_array(*binary_parts(self.wkb), kept & present(self.wkb))
        return Layer.from_wkb(wkb, self.invalid_rows)

    def replaced(self, which: Flags, shapes: Objects, invalid_rows: int = 0) -> "Layer":
        wkb = pc.replace_with_mask(self.wkb, pa.array(which), shapely_to_wkb(shapes))
        return Layer.from_wkb(wkb, self.invalid_rows + invalid_rows)

    def simple_parts(self) -> tuple["Layer", Integers]:
        """Take multipoints and collections apart. Return the parts in order, and their rows."""
        rows = np.arange(len(self))
        if not (compound := self.shapes.kind > AREA).any():
            return self, rows
        assert self.wkb is not None
        parts, wholes = simple_shapes(self.to_shapely(rows[compound]))
        wkb = pa.concat_arrays([self.wkb.filter(~compound), shapely_to_wkb(parts)])
        owners = np.append(rows[~compound], rows[compound][wholes])
        order = np.argsort(owners, kind="stable")
        return Layer.from_wkb(wkb.take(order)), owners[order]


class _PointLayer(Layer):
    """As shapes, points take over three times the room, and most uses do without those."""

    wkb = None

    def __init__(self, points: Points) -> None:
        self._points = points

    @cached_property
    def shapes(self) -> Shapes:
        return point_shapes(*self._points)

    def __len__(self) -> int:
        return len(self._points.x)

    def holds_only(self, kind: int) -> bool:
        return kind == POINT or not self._is_placed().any()

    def points(self) -> Points:
        placed = self._is_placed()
        axes = self._points if placed.all() else np.where(placed, self._points, np.nan)
        return Points(*map(frozen, axes))

    def boxes(self) -> Floats:
        return np.column_stack([*self.points()] * 2)

    def take(self, rows: Integers) -> Layer:
        return _PointLayer(self._points.take(rows))

    def _is_placed(self) -> Flags:
        return np.asarray(np.isfinite(self._points.x) & np.isfinite(self._points.y))


def shapely_to_wkb(geometries: Objects) -> pa.Array:
    return pa.array(shapely.to_wkb(geometries, flavor="iso", byte_order=1), pa.binary())


def box_sides(decoded: Points | Layer) -> list[Floats]:
    """Return the four sides of each row's box, NaN if it is null, empty or not finite."""
    if isinstance(decoded, Points):
        sides, placed = [*decoded, *decoded], np.isfinite(decoded.x) & np.isfinite(decoded.y)
    else:
        sides, placed = list(decoded.shapes.box.T), decoded.shapes.kind != NOTHING
    return sides if placed.all() else [np.where(placed, side, np.nan) for side in sides]
