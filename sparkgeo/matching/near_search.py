"""One task's search by distance."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Integers
from sparkgeo.geometry.layer import Layer, Points, box_sides
from sparkgeo.kernels.box_grid import mark_listed
from sparkgeo.kernels.box_tree import curve_order, hilbert_order
from sparkgeo.kernels.disc_grid import find_discs
from sparkgeo.kernels.neighbours import (
    Need,
    Neighbours,
    Probes,
    find_neighbours,
    find_some,
    lowest_items,
)
from sparkgeo.kernels.point_grid import find_near_points
from sparkgeo.matching.columns import Columns, Residual
from sparkgeo.matching.groups import rows_alike
from sparkgeo.matching.keyed_search import KeyedNear
from sparkgeo.matching.near_index import NearIndex
from sparkgeo.matching.neighbour_lists import Chunks, merged, ranks, taken
from sparkgeo.matching.proximity import Oddities, Proximity

_PAIRS_PER_CHUNK = 1 << 18
# A grid is given up once it makes so many tests for each row and each pair that is needed.
_WASTEFUL_TESTS = 200


class NearSearch:
    """Serves one task. Neighbours are only valid until the next chunk is drawn."""

    def __init__(
        self,
        index: NearIndex,
        rule: Proximity,
        probe: Columns,
        rows: pa.RecordBatch,
        residual: Residual | None = None,
    ):
        self._index, self._rule, self._probe, self._rows = index, rule, probe, rows
        self.oddities, self.invalid_rows = Oddities(), 0
        self._walks: dict[str, _Walk] = {}
        self._keyed = KeyedNear(index, probe, rows, residual) if index.keyed else None

    @property
    def tested(self) -> int:
        return sum(each.tested for each in filter(None, [*self._walks.values(), self._keyed]))

    def report(self, label: str) -> None:
        self.oddities.report(label)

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
        if isinstance(placed, Points):
            x, y = (axis if np.isfinite(axis).all() else np.nan_to_num(axis) for axis in placed)
            order = curve_order(x, y)
        else:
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
        if self._keyed and not self._rule.k:
            return self._keyed.within(batch, placed)
        found = self._by_place(batch, placed, Need.ALL if self._keyed else need)
        if self._keyed:
            least = np.full(len(batch), np.nan)
            for at, some in found:
                np.fmin.at(least[at], some.probe, some.distance)
            found = self._keyed.nearest(batch, placed, least)
        if self._rule.same_row:
            return ((at, self._others(batch[at], some)) for at, some in found)
        return found

    def _by_place(self, batch: pa.RecordBatch, placed: Points | Layer, need: Need) -> Chunks:
        index, rule = self._index, self._rule
        chunks = [self._walk("on the map", index).search(batch, placed, need)]
        if index.beyond:
            chunks.append(self._walk("indexed beyond", index.beyond).search(batch, placed, need))
        if past := rule.beyond_the_edge(batch, self._probe):
            chunks.append(self._walk("probes beyond", index).search(batch, past, need))
        return merged(chunks, rule.sought, rule.all_ties, self._probe.reader.turn)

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
        room = _PAIRS_PER_CHUNK + len(index.layer) + 1
        self._found = Neighbours(*(np.empty(room, kind) for kind in "qqddd"))
        self._grids_repay = True

    @cached_property
    def _lowest(self) -> Integers:
        return lowest_items(self._index.tree.tree)

    def _probes(self, batch: pa.RecordBatch, placed: Points | Layer) -> Probes:
        index, rule = self._index, self._rule
        groups = index.groups.find([batch[key] for key in self._probe.keys], len(batch))
        firsts, stops = (np.where(groups < 0, 0, index.tree.first_leaf[groups + n]) for n in (0, 1))
        radii = rule.radii(batch, self._probe, rule.radius)
        return Probes(rule.metric.solids(Layer.of(placed)), radii, firsts, stops)

    def search(self, batch: pa.RecordBatch, placed: Points | Layer, need: Need) -> Chunks:
        if not (isinstance(placed, Points) and self._index.reached):
            yield from self._search(batch, placed, need)
            return
        mark_listed(self._index.reached, *placed, listed := np.empty(len(batch), bool))
        listed[:1] = True  # so that there is a chunk, however few are in reach
        rows = np.flatnonzero(listed)
        some, starts = batch.select(self._probe.deciding).take(rows), np.append(rows, len(batch))
        for at, found in self._search(some, placed.take(rows), need):
            whole = slice(int(starts[at.start]), int(starts[at.stop]))
            yield whole, found._replace(probe=rows[at][found.probe] - whole.start)

    @cached_property
    def _indexed_points(self) -> Points:
        return self._index.layer.points()

    def _search_grid(self, placed: Points, start: int) -> tuple[int, int, int]:
        index, earth = self._index, self._rule.metric.earth
        rest = *placed, start, _PAIRS_PER_CHUNK, *self._found[:2]
        if index.points:
            return find_near_points(earth, index.points, self._indexed_points, *rest)
        assert index.discs is not None
        return find_discs(earth, index.discs, index.layer.shapes.box, index.reaches, *rest)

    def _search(self, batch: pa.RecordBatch, placed: Points | Layer, need: Need) -> Chunks:
        index, rule, earth = self._index, self._rule, self._rule.metric.earth
        probes, start, room = None, 0, (_PAIRS_PER_CHUNK, self._found)
        while start < len(batch):
            if self._grids_repay and isinstance(placed, Points) and (index.points or index.discs):
                stop, count, tested = self._search_grid(placed, start)
                self._grids_repay = tested <= _WASTEFUL_TESTS * (
                    stop - start + count * (need == Need.ALL)
                )
            else:
                probes = probes or self._probes(batch, placed)
                search = earth, probes, start, index.solids, index.tree.tree, index.radii
                stop, count, tested = (
                    find_neighbours(*search, rule.sought, rule.all_ties, *room)
                    if need == Need.ALL
                    else find_some(*search, int(need), self._lowest, *room)
                )
            self.tested += tested
            yield slice(start, stop), taken(self._found, slice(count))
            start = stop
