"""Matching by distance: what lies within it, or the nearest."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Floats, Integers
from sparkgeo.errors import InputError
from sparkgeo.geometry.buffers import floats, present
from sparkgeo.geometry.layer import Layer, Points, box_sides
from sparkgeo.geometry.metric import Metric
from sparkgeo.kernels.box_tree import RTree, hilbert_order, tree_over
from sparkgeo.kernels.disc_grid import DiscGrid, build_disc_grid, find_discs
from sparkgeo.kernels.neighbours import (
    Need,
    Neighbours,
    Probes,
    find_neighbours,
    find_some,
    lowest_items,
)
from sparkgeo.kernels.shapes import NOTHING, POINT
from sparkgeo.kernels.solids import Solids
from sparkgeo.matching.columns import Columns
from sparkgeo.matching.groups import Groups, number_rows, rows_alike
from sparkgeo.matching.neighbour_lists import merged, ranks, taken

log = logging.getLogger("sparkgeo")

_PAIRS_PER_CHUNK = 1 << 18
# The disc grid is given up once it makes so many tests for each row and each pair that is needed.
_WASTEFUL_TESTS = 200


@dataclass(frozen=True)
class Proximity:
    """`distance` is in the user's unit, and is 0 where a column gives it. A `k` of 0 means all.

    `same_row` pairs the two sides' columns in a table's join with itself.
    """

    metric: Metric
    distance: float = math.inf
    k: int = 0
    all_ties: bool = False
    same_row: tuple[tuple[str, str], ...] = ()
    closest_points: bool = False

    @property
    def radius(self) -> float:
        return self.distance * self.metric.scale

    @property
    def sought(self) -> int:
        """A row of a self-join finds itself too."""
        return self.k + bool(self.same_row)

    def beyond_the_edge(self, rows: pa.RecordBatch, columns: Columns) -> Points | Layer | None:
        """In a lon/lat plane, a row at 180.1 is measured there as well as at -179.9."""
        if self.metric.on_ground or not columns.reader.turn:
            return None
        return columns.reader.beyond_the_edge(columns.reader.decode(rows[columns.geometry]))

    def radii(self, rows: pa.RecordBatch, columns: Columns, otherwise: float) -> Floats:
        """Return each row's own distance, NaN if null, or the same for all."""
        if columns.distance is None:
            return np.full(len(rows), otherwise)
        values = floats(rows[columns.distance])
        if (bad := present(rows[columns.distance]) & ~((values >= 0) & (values < np.inf))).any():
            raise InputError(
                f"the distance column holds {values[bad][0]}, and a distance cannot be negative, "
                "NaN or infinite. Set such values to null, which matches nothing."
            )
        return values * self.metric.scale


@dataclass
class Oddities:
    """Rows that often stand for a missing position, counted where distance is on the ground."""

    off_globe: int = 0
    at_origin: int = 0

    def place(self, metric: Metric, geometries: Points | Layer, crs: str | None) -> Points | Layer:
        placed, off = metric.place(geometries, crs)
        if metric.on_ground:
            x, y = geometries if isinstance(geometries, Points) else geometries.points()
            self.off_globe += off
            self.at_origin += int(np.count_nonzero((x == 0) & (y == 0)))
        return placed

    def report(self, label: str) -> None:
        if self.off_globe:
            log.warning(
                "Skipped %d geometries out of range of lon/lat in %s.", self.off_globe, label
            )
        if self.at_origin:
            log.warning("Measured %d points at exactly (0, 0) in %s.", self.at_origin, label)


@dataclass(frozen=True)
class NearIndex:
    """Group g of the `on` columns has the tree's leaves from `first_leaf[g]`."""

    solids: Solids
    tree: RTree
    radii: Floats
    groups: Groups
    first_leaf: Integers
    discs: DiscGrid | None
    oddities: Oddities
    # The rows that lie past the edge of a lon/lat plane, again, where they were drawn.
    beyond: "NearIndex | None" = None

    @classmethod
    def build(
        cls, rule: Proximity, layer: Layer, rows: pa.RecordBatch, columns: Columns
    ) -> "NearIndex":
        index, past = cls._over(rule, layer, rows, columns), rule.beyond_the_edge(rows, columns)
        return replace(index, beyond=cls._over(rule, Layer.of(past), rows, columns) if past else None)

    @classmethod
    def _over(
        cls, rule: Proximity, layer: Layer, rows: pa.RecordBatch, columns: Columns
    ) -> "NearIndex":
        metric, oddities = rule.metric, Oddities()
        layer = Layer.of(oddities.place(metric, layer, columns.crs))
        solids, radii = metric.solids(layer), rule.radii(rows, columns, 0)
        groups = Groups.of([rows[key] for key in columns.keys], len(rows))
        items: Integers = np.flatnonzero(
            (layer.shapes.kind != NOTHING) & (radii >= 0) & (groups.codes >= 0)
        )
        if rule.k and not rule.all_ties:
            items = _thinned(layer, groups.codes, items, rule.sought)
        items = hilbert_order(layer.shapes.box, items)
        items = items[np.argsort(groups.codes[items], kind="stable")]
        first_leaf = np.searchsorted(groups.codes[items], np.arange(groups.count + 1))
        boxes = solids.box
        if columns.distance:
            boxes = boxes + (radii[:, None] * (1 + 2e-6)) * np.repeat([-1, 1], 3)
        discs = None
        by_distance_alone = not (rule.k or columns.keys) and (rule.distance or columns.distance)
        if by_distance_alone and layer.holds_only(POINT):
            reaches = radii + rule.radius
            covering = metric.grown(layer.shapes.box, reaches)
            discs = build_disc_grid(*covering, solids.box, reaches, metric.on_ground)
        tree = RTree(tree_over(boxes, items), items.astype(np.int32))
        return cls(solids, tree, radii, groups, first_leaf, discs, oddities)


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


class NearSearch:
    """Serves one task. Neighbours are only valid until the next chunk is drawn."""

    def __init__(self, index: NearIndex, rule: Proximity, probe: Columns, rows: pa.RecordBatch):
        self._index, self._rule, self._probe, self._rows = index, rule, probe, rows
        self.oddities, self.invalid_rows = Oddities(), 0
        self._walks: dict[str, _Walk] = {}

    @property
    def tested(self) -> int:
        return sum(walk.tested for walk in self._walks.values())

    def search(
        self, batch: pa.RecordBatch, need: Need = Need.ALL
    ) -> Iterator[tuple[slice, Neighbours]]:
        """Yield consecutive runs of probe rows, each with its neighbours in order of row."""
        return self.search_placed(batch, self._placed(batch), need)

    def search_along_curve(
        self, batch: pa.RecordBatch
    ) -> Iterator[tuple[pa.RecordBatch, Neighbours]]:
        """Yield the rows in a new order, in which a search takes about half the time."""
        placed = self._placed(batch)
        boxes = np.nan_to_num(np.column_stack(box_sides(placed)), copy=False)
        order = hilbert_order(boxes, np.arange(len(batch)))
        batch = batch.take(order)
        return (
            (batch[rows], found) for rows, found in self.search_placed(batch, placed.take(order))
        )

    def _placed(self, batch: pa.RecordBatch) -> Points | Layer:
        geometries = self._probe.reader.read(batch[self._probe.geometry])
        self.invalid_rows += geometries.invalid_rows if isinstance(geometries, Layer) else 0
        return self.oddities.place(self._rule.metric, geometries, self._probe.crs)

    def search_placed(
        self, batch: pa.RecordBatch, placed: Points | Layer, need: Need = Need.ALL
    ) -> Iterator[tuple[slice, Neighbours]]:
        index, rule = self._index, self._rule
        chunks = [self._walk("on the map", index).search(batch, placed, need)]
        if index.beyond:
            chunks.append(self._walk("indexed beyond", index.beyond).search(batch, placed, need))
        if past := rule.beyond_the_edge(batch, self._probe):
            chunks.append(self._walk("probes beyond", index).search(batch, past, need))
        found = merged(chunks, rule.sought, rule.all_ties, self._probe.reader.turn)
        return (
            (at, self._others(batch[at], some) if rule.same_row else some) for at, some in found
        )

    def _walk(self, name: str, index: NearIndex) -> "_Walk":
        if name not in self._walks:
            self._walks[name] = _Walk(index, self._rule, self._probe)
        return self._walks[name]

    def _others(self, batch: pa.RecordBatch, found: Neighbours) -> Neighbours:
        """Drop each row's own copy. Rows that are equal throughout are interchangeable."""
        own = np.flatnonzero(found.distance == 0)
        for ours, theirs in self._rule.same_row:
            values = batch[ours].take(found.probe[own]), self._rows[theirs].take(found.indexed[own])
            own = own[rows_alike(*values)]
        own = own[np.diff(found.probe[own], prepend=-1) > 0]
        found = taken(found, np.delete(np.arange(len(found.probe)), own))
        return taken(found, np.flatnonzero(ranks(found, self._rule.all_ties) <= self._rule.k))


class _Walk:
    """Searches one index, into buffers of its own."""

    def __init__(self, index: NearIndex, rule: Proximity, probe: Columns) -> None:
        self._index, self._rule, self._probe, self.tested = index, rule, probe, 0
        room = _PAIRS_PER_CHUNK + len(index.radii) + 1
        self._found = Neighbours(*(np.empty(room, kind) for kind in "qqddd"))
        self._reaches, self._discs = index.radii + rule.radius, index.discs

    @cached_property
    def _lowest(self) -> Integers:
        return lowest_items(self._index.tree)

    def _probes(self, batch: pa.RecordBatch, placed: Points | Layer) -> Probes:
        index, rule = self._index, self._rule
        groups = index.groups.find([batch[key] for key in self._probe.keys], len(batch))
        firsts, stops = (np.where(groups < 0, 0, index.first_leaf[groups + n]) for n in (0, 1))
        radii = rule.radii(batch, self._probe, rule.radius)
        return Probes(rule.metric.solids(Layer.of(placed)), radii, firsts, stops)

    def search(
        self, batch: pa.RecordBatch, placed: Points | Layer, need: Need
    ) -> Iterator[tuple[slice, Neighbours]]:
        index, rule, earth = self._index, self._rule, self._rule.metric.earth
        indexed, room = (index.solids, index.tree, index.radii), (_PAIRS_PER_CHUNK, self._found)
        probes, start = None, 0
        while start < len(batch):
            if self._discs and isinstance(placed, Points):
                discs = self._discs, index.solids.shapes.box, self._reaches
                stop, count, tested = find_discs(
                    earth, *discs, *placed, start, _PAIRS_PER_CHUNK, *self._found[:2]
                )
                if tested > _WASTEFUL_TESTS * (stop - start + count * (need == Need.ALL)):
                    self._discs = None
            else:
                probes = probes or self._probes(batch, placed)
                search = earth, probes, start, *indexed
                stop, count, tested = (
                    find_neighbours(*search, rule.sought, rule.all_ties, *room)
                    if need == Need.ALL
                    else find_some(*search, int(need), self._lowest, *room)
                )
            self.tested += tested
            yield slice(start, stop), taken(self._found, slice(count))
            start = stop
