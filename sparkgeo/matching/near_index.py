"""The indexed side of a search by distance."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Floats, Integers
from sparkgeo.geometry.layer import Layer
from sparkgeo.kernels.box_grid import BoxGrid, build_box_grid
from sparkgeo.kernels.box_tree import RTree, hilbert_order, tree_over
from sparkgeo.kernels.disc_grid import DiscGrid, build_disc_grid
from sparkgeo.kernels.point_grid import PointGrid, build_point_grid
from sparkgeo.kernels.shapes import NOTHING, POINT
from sparkgeo.kernels.solids import Solids
from sparkgeo.matching.columns import Columns
from sparkgeo.matching.groups import Groups, number_rows
from sparkgeo.matching.keyed import KeyedIndex
from sparkgeo.matching.proximity import Oddities, Proximity

# A grid wraps round, so a small one would let a point through from anywhere.
_REACH_GRID_BITS, _MOST_REACHED_CELLS = 10, 4_000_000
# Discs are the faster to search, and from so many on, too slow to list.
_MOST_DISCS = 200_000


class NearTree(NamedTuple):
    """Group g of the `on` columns has the tree's leaves from `first_leaf[g]`."""

    tree: RTree
    first_leaf: Integers


@dataclass
class NearIndex:
    """`layer` is in the metric's plane. Each structure is built on first use."""

    rule: Proximity
    layer: Layer
    # The rows' own distances, if they have any.
    own_radii: Floats | None
    groups: Groups
    oddities: Oddities
    # The rows that lie past the edge of a lon/lat plane, again, where they were drawn.
    beyond: "NearIndex | None" = None
    # For a condition that the other structures cannot follow.
    keyed: KeyedIndex | None = None

    @classmethod
    def build(
        cls, rule: Proximity, layer: Layer, rows: pa.RecordBatch, columns: Columns
    ) -> "NearIndex":
        oddities, past = Oddities(), rule.beyond_the_edge(rows, columns)
        layer = Layer.of(oddities.place(rule.metric, layer, columns.crs))
        radii = rule.radii(rows, columns, 0) if columns.distance else None
        groups = Groups.of([rows[key] for key in columns.keys], len(rows))
        beyond = cls(rule, Layer.of(past), radii, groups, Oddities()) if past else None
        keyed = None
        if columns.span:
            boxes, turn = layer.boxes(), columns.reader.turn
            grown = rule.metric.grown(boxes, 0 if radii is None else radii, turn)
            trial = rule.metric.grown(boxes[:: len(boxes) // 99 + 1], 0 if rule.k else rule.radius)[
                0
            ]
            reach = float(np.median(trial[:, 2] - trial[:, 0])) if len(trial) else 0
            keyed = KeyedIndex.build(*grown, rows, columns, reach)
        return cls(rule, layer, radii, groups, oddities, beyond, keyed)

    def prepare(self, for_points: bool, threads: int = 1) -> None:
        """Build now what such probes will need, so that no task has to."""
        if for_points and not self.keyed:
            self.points = self._point_grid(threads)
        if self.keyed:
            _ = (
                self.rule.k and (self.tree, self.spacing),
                self.layer.wkb is not None and self.solids,
            )
        elif not (for_points and (self.points or self.discs)):
            _ = self.tree, for_points and self.reached

    @cached_property
    def radii(self) -> Floats:
        return np.zeros(len(self.layer)) if self.own_radii is None else self.own_radii

    @cached_property
    def solids(self) -> Solids:
        return self.rule.metric.solids(self.layer)

    @cached_property
    def tree(self) -> NearTree:
        rule, layer, codes, boxes = self.rule, self.layer, self.groups.codes, self.solids.box
        is_placed = layer.shapes.kind != NOTHING
        items: Integers = np.flatnonzero(is_placed & (self.radii >= 0) & (codes >= 0))
        if rule.k and not rule.all_ties:
            items = _thinned(layer, codes, items, rule.sought)
        items = hilbert_order(layer.shapes.box, items)
        items = items[np.argsort(codes[items], kind="stable")]
        if self.own_radii is not None:
            boxes = boxes + (self.radii[:, None] * (1 + 2e-6)) * np.repeat([-1, 1], 3)
        first_leaf = np.searchsorted(codes[items], np.arange(self.groups.count + 1))
        return NearTree(RTree(tree_over(boxes, items), items.astype(np.int32)), first_leaf)

    @cached_property
    def spacing(self) -> tuple[float, float]:
        """Less than the usual distance between rows, and about the greatest."""
        boxes = self.solids.box[self.layer.shapes.kind != NOTHING]
        if not len(boxes):
            return 1.0, 0.0
        widest = float(np.linalg.norm(boxes[:, 3:].max(axis=0) - boxes[:, :3].min(axis=0)))
        usual = np.linalg.norm(np.subtract(*np.quantile(boxes[:, :3], [0.75, 0.25], axis=0)))
        return max(float(usual) / len(boxes) ** 0.5, widest * 1e-6, 1e-290), widest

    @property
    def _has_reach(self) -> bool:
        return not self.rule.k and bool(self.rule.distance or self.own_radii is not None)

    @property
    def _is_of_points(self) -> bool:
        return self._has_reach and not self.groups.known and self.layer.holds_only(POINT)

    @cached_property
    def reaches(self) -> Floats:
        return self.radii + self.rule.radius

    @cached_property
    def points(self) -> PointGrid | None:
        return self._point_grid(1)

    def _point_grid(self, threads: int) -> PointGrid | None:
        if len(self.layer) <= _MOST_DISCS or self.own_radii is not None or not self._is_of_points:
            return None
        return build_point_grid(
            *self.layer.points(), self.rule.radius, self.rule.metric.on_ground, threads
        )

    @cached_property
    def discs(self) -> DiscGrid | None:
        if self.points or not self._is_of_points:
            return None
        metric = self.rule.metric
        covering = metric.grown(self.layer.shapes.box, self.reaches)
        return build_disc_grid(*covering, self.solids.box, self.reaches, metric.on_ground)

    @cached_property
    def reached(self) -> BoxGrid | None:
        """Where there is no grid to search, it tells which points have nothing in reach."""
        if not self._has_reach or self._is_of_points:
            return None
        covering = self.rule.metric.grown(self.layer.shapes.box, self.reaches)
        return build_box_grid(*covering, 2, _MOST_REACHED_CELLS, _REACH_GRID_BITS)


def _thinned(layer: Layer, groups: Integers, items: Integers, k: int) -> Integers:
    """Keep the first k of each pile of equal geometries; every search would visit all of it."""
    corners = layer.shapes.box[items, 0] + layer.shapes.box[items, 1] * math.pi
    if not (np.diff(np.sort(corners)[:: 4 * k]) == 0).any():
        return items
    shapes = [layer.wkb] if layer.wkb is not None else map(pa.array, layer.points())
    codes = number_rows([pa.array(groups), *shapes], len(groups))[items]
    order = np.argsort(codes, kind="stable")
    place = np.arange(len(order)) - np.searchsorted(codes[order], codes[order])
    return items[order[place < k]]
