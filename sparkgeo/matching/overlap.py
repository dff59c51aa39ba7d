"""What the two geometries of a matched pair share: its shape, its area and its share of each."""

from collections.abc import Callable, Collection
from functools import cached_property

import numpy as np
import pyarrow as pa
import shapely

from sparkgeo.arrays import Flags, Floats, Integers, Objects
from sparkgeo.geometry.clipping import DETAILED, clipped
from sparkgeo.geometry.crs import full_turn, same_crs
from sparkgeo.geometry.layer import Layer, shapely_to_wkb
from sparkgeo.geometry.longitudes import is_past_the_edge, trimmed, wrap_shapes
from sparkgeo.geometry.measures import measured
from sparkgeo.geometry.parts import of_dimension, simple_shapes
from sparkgeo.geometry.reprojection import move_layer, move_onto
from sparkgeo.kernels.shapes import POINT
from sparkgeo.matching.columns import Columns
from sparkgeo.matching.index import Index
from sparkgeo.matching.indexing import IndexedRows
from sparkgeo.matching.pairs import Pairs
from sparkgeo.matching.refine import GeosShapes, refine

OVERLAP_COLUMNS = ("overlap_m2", "left_share", "right_share")
# The part of a feature's area or length in a zone: by the other if it has none, or else 1.
WEIGHTS = {"area": "area_weight", "length": "length_weight"}
# For each of those, the size of that part, by which a mean weighs the feature.
SIZES = {"area_weight": "area_size", "length_weight": "length_size"}
# Sizes in different units do not add, so each kind counts only where the one before is absent.
_NEGLIGIBLE = 2.0**-200
# In the left CRS: the intersection with the left's dimension, and the right's part near the left.
PIECE, ERASER = "piece", "eraser"


def overlap_type(name: str) -> pa.DataType:
    return pa.binary() if name in (PIECE, ERASER) else pa.float64()


class Overlaps:
    """Serves one task."""

    def __init__(
        self, rows: IndexedRows, indexed: Columns, probe: Columns, probe_is_left: bool
    ) -> None:
        self._probe, self._probe_is_left = probe, probe_is_left
        self._index, self._indexed, self._rows = rows.index, indexed, rows.rows
        self._held: dict[int, GeosShapes] = {}

    def columns(
        self, names: Collection[str], batch: pa.RecordBatch, pairs: Pairs
    ) -> dict[str, pa.Array]:
        """Return the named columns, with nulls for a probe row that is kept alone."""
        matched = pairs.indexed >= 0
        layer = Layer.of(self._probe.reader.read(batch[self._probe.geometry]))
        index = self._index if layer.holds_only(POINT) else self._index.facing(self._probe.crs)
        probes = GeosShapes(Index(move_layer(layer, self._probe.crs, index.crs), index.crs))
        sides = [
            (probes, pairs.probe[matched]),
            (self._held.setdefault(id(index), GeosShapes(index)), pairs.indexed[matched]),
        ]
        left, right = sides if self._probe_is_left else sides[::-1]
        own, rows = (self._probe, batch) if self._probe_is_left else (self._indexed, self._rows)

        def drawn() -> Objects | None:
            distinct, positions = np.unique(left[1], return_inverse=True)
            column, turn = rows[own.geometry].take(distinct), own.reader.turn
            boxes = Layer.of(own.reader.decode(column)).shapes.box
            if same_crs(own.crs, index.crs) and not (turn and is_past_the_edge(boxes, turn).any()):
                return None
            return own.reader.as_drawn(column).to_shapely(positions)

        shared = _Shared(left, right, index.crs, own.crs, drawn)
        places = pa.array(np.cumsum(matched) - 1, mask=~matched)
        return {name: shared.column(name).cast(overlap_type(name)).take(places) for name in names}


class _Shared:
    """`drawn` returns the left shapes in their own coordinates, if the sides met in others."""

    def __init__(
        self,
        left: tuple[GeosShapes, Integers],
        right: tuple[GeosShapes, Integers],
        crs: str | None,
        left_crs: str | None,
        drawn: Callable[[], Objects | None],
    ) -> None:
        self._sides, self._crs, self._left_crs, self._drawn = (left, right), crs, left_crs, drawn
        self._left, self._right = (_trimmed(*side) for side in self._sides)

    @cached_property
    def _is_cut(self) -> Flags:
        """Most pairs of small and large shapes need no overlay, as one lies in the other."""
        return ~refine("covered_by", *self._sides[0], *self._sides[1])

    @cached_property
    def _pieces(self) -> Objects:
        pieces, cut = self._left.copy(), self._is_cut
        left, right = pieces[cut], self._right[cut]
        for ours, theirs in ((left, right), (right, left)):
            sizes = [shapely.get_num_coordinates(each) for each in (ours, theirs)]
            large = (sizes[1] >= DETAILED) & (sizes[1] > sizes[0])
            theirs[large] = clipped(theirs[large], _surroundings(ours[large]))
        pieces[cut] = shapely.intersection(left, right)
        return pieces

    @cached_property
    def _area(self) -> Floats:
        return measured(self._pieces, self._crs, 2)

    def _size(self, dimension: int) -> Floats:
        return self._area if dimension == 2 else measured(self._pieces, self._crs, dimension)

    def _share(self, side: int, dimension: int) -> Floats:
        _, firsts, positions = np.unique(
            self._sides[side][1], return_index=True, return_inverse=True
        )
        whole = measured((self._left, self._right)[side][firsts], self._crs, dimension)[positions]
        return np.minimum(self._size(dimension) / np.where(whole > 0, whole, np.nan), 1)

    def _in_left_coordinates(self, name: str) -> Objects:
        """Cut the left's own shapes, so that they keep their vertices and their longitudes."""
        if (drawn := self._drawn()) is None:
            if name == PIECE:
                return of_dimension(self._pieces, shapely.get_dimensions(self._left))
            return clipped(self._right, _surroundings(self._left))
        shapes, cut = drawn.copy(), self._is_cut
        # With its overlap at the antimeridian, so that the two halves join up again.
        right = self._sides[1][0].take(self._sides[1][1][cut])
        near = clipped(right, _surroundings(self._left[cut]))
        if self._crs and self._left_crs and not same_crs(self._crs, self._left_crs):
            near = move_onto(near, self._crs, drawn[cut], self._left_crs)
        if turn := full_turn(self._left_crs):
            west, _, east, _ = shapely.bounds(drawn[cut]).T
            near = wrap_shapes(near, turn, (west + east - turn) / 2)
        shapes[cut] = shapely.intersection(drawn[cut], near) if name == PIECE else near
        return of_dimension(shapes, shapely.get_dimensions(drawn)) if name == PIECE else shapes

    def column(self, name: str) -> pa.Array:
        if name in (PIECE, ERASER):
            return shapely_to_wkb(self._in_left_coordinates(name))
        asked, other = (2, 1) if name.startswith("area") else (1, 2)
        if name in SIZES.values():
            sizes, dimensions = self._size(asked), shapely.get_dimensions(self._left)
            if (dimensions != asked).any():
                lesser = self._size(other) * (dimensions == other) + _NEGLIGIBLE * (dimensions == 0)
                sizes = sizes + _NEGLIGIBLE * lesser
            return pa.array(sizes)
        if name in WEIGHTS.values():
            if np.isnan(shares := self._share(0, asked)).any():
                shares = np.where(np.isnan(shares), self._share(0, other), shares)
            return pa.array(np.nan_to_num(shares, nan=1))
        values = self._area if name == "overlap_m2" else self._share(name == "right_share", 2)
        return pa.array(values, from_pandas=True)


def _trimmed(shapes: GeosShapes, rows: Integers) -> Objects:
    if not shapes.any_overlap_seam:
        return shapes.take(rows)
    distinct, positions = np.unique(rows, return_inverse=True)
    return trimmed(shapes.take(distinct))[positions]


def _surroundings(shapes: Objects) -> Objects:
    """Return a little more than each shape's box, or each half's if it may have been cut."""
    boxes = shapely.bounds(shapes)
    pad = (boxes[:, 2:] - boxes[:, :2]) / 8 + np.abs(boxes).max(axis=1, keepdims=True) * 1e-6 + 1e-9
    around: Objects = shapely.box(*(boxes + np.hstack([-pad, pad])).T)
    is_cut = (boxes[:, 0] == -180) & (boxes[:, 2] == 180) & (shapely.get_num_geometries(shapes) > 1)
    for row in np.flatnonzero(is_cut):
        parts = simple_shapes(shapes[row : row + 1], split_all=True)[0]
        around[row] = shapely.union_all(_surroundings(parts))
    return around
