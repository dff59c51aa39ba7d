"""Distance along a street network, from the left point's snapped place to the right's."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Flags, Floats, Integers
from sparkgeo.errors import InputError
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.kernels.box_tree import OVERFLOW
from sparkgeo.kernels.neighbours import Need, Neighbours
from sparkgeo.kernels.roads import (
    Found,
    Labels,
    Scratch,
    Targets,
    find_along,
    label_nodes,
    reach_from_any,
)
from sparkgeo.kernels.shapes import POINT
from sparkgeo.kernels.snapping import Snaps
from sparkgeo.matching.columns import Columns
from sparkgeo.matching.near_index import NearIndex
from sparkgeo.matching.near_search import NearSearch
from sparkgeo.matching.neighbour_lists import Chunks, ranks, taken
from sparkgeo.matching.pairs import Pairs
from sparkgeo.matching.proximity import Proximity
from sparkgeo.matching.road_graph import Graph

log = logging.getLogger("sparkgeo")

# A label takes 12 bytes. Past so many, each probe makes its own search.
MOST_LABELS = 40_000_000
_PAIRS_PER_CHUNK = 1 << 18
_NO_BOUNDS = np.empty((0, 0))


def _snapped(graph: Graph, placed: Points | Layer, label: str) -> tuple[Snaps, int]:
    """Return the places, and the count of points that are too far from any road."""
    if not Layer.of(placed).holds_only(POINT):
        raise InputError(f"network= measures between points, and {label} holds other shapes.")
    found = graph.snapped(points := Layer.of(placed).points())
    return found, int(np.count_nonzero(np.isfinite(points.x) & (found.edge < 0)))


def _report_far(count: int, graph: Graph, label: str) -> None:
    if count:
        log.warning(
            "%d points in %s are over %g m from any road, and match nothing.",
            count,
            label,
            graph.max_snap_m,
        )


def _listed(owners: Integers, items: Integers, values: Floats, count: int) -> Labels:
    first, order = Pairs(owners.astype(np.int64), np.arange(len(owners))).by_probe(count)
    return Labels(first, items[order].astype(np.int32), values[order])


@dataclass(frozen=True)
class Routes:
    """The indexed points on a graph. `nearest` is each node's cost to or from the nearest one."""

    targets: Targets
    nearest: Floats
    # The edges with an end from which no indexed point can be reached.
    has_dead_end: Flags

    @classmethod
    def of(
        cls,
        graph: Graph,
        index: NearIndex,
        probe: Columns,
        label: str,
        backward: bool,
        is_filtered: bool,
    ) -> "Routes":
        """Search from each indexed point once, if what the nodes then list is not too much."""
        rule, ways = index.rule, graph.ways(index.rule.metric.unit, backward)
        items, far = _snapped(graph, index.layer, label)
        _report_far(far, graph, label)
        rows, nodes = np.flatnonzero(items.edge >= 0), len(graph.xyz)
        on_edges = _listed(items.edge[rows], rows, items.share[rows], len(graph.ends))
        nearest = reach_from_any(ways, items)
        known = nearest, np.logical_or(*np.isinf(nearest)[graph.ends.T])
        k, limits = rule.k and rule.sought, rule.radius + index.radii
        if not (probe.distance or (k and is_filtered) or k * nodes > MOST_LABELS):
            bounds = nearest[:, None] if k == 1 else np.full((nodes * bool(k), k), np.inf)
            found = Labels(*(np.empty(MOST_LABELS, kind) for kind in "iid"))
            # In no order, few items are for a while among a node's nearest.
            order = np.random.default_rng(0).permutation(rows)
            count = label_nodes(ways, items, order, limits, bounds, Scratch.of(ways, 1), found)
            if count != OVERFLOW:
                node, item, cost = found.first[:count], found.item[:count], found.value[:count]
                kept = cost <= bounds[node, -1] * (1 + 1e-9) if k > 1 else slice(None)
                labels = _listed(node[kept], item[kept], cost[kept], nodes)
                return cls(Targets(labels, on_edges, False), *known)
        edges, shares = (
            items.edge[rows],
            np.column_stack([items.share[rows], 1 - items.share[rows]]),
        )
        weights = ways.costs[edges][:, [0, 1] if backward else [1, 0]]
        costs = shares * np.where(shares > 0, weights, 0)
        labels = _listed(graph.ends[edges].ravel(), np.repeat(rows, 2), costs.ravel(), nodes)
        return cls(Targets(labels, on_edges, True), *known)


class RoadSearch(NearSearch):
    """Serves one task. `admit` flags the pairs that meet the rest of the condition, if any."""

    def __init__(
        self,
        index: NearIndex,
        rule: Proximity,
        probe: Columns,
        rows: pa.RecordBatch,
        graph: Graph,
        routes: Routes,
        probe_is_left: bool,
        admit: Callable[[pa.RecordBatch, Pairs], np.ndarray] | None,
    ) -> None:
        super().__init__(index, rule, probe, rows)
        self._graph, self._routes, self._admit, self._keyed = graph, routes, admit, None
        self._ways = graph.ways(rule.metric.unit, not probe_is_left)
        self._scratch, items = Scratch.of(self._ways, len(rows)), len(rows)
        self._best, self._met = np.full(items, np.inf), np.empty(items, np.int32)
        self._far = self._cut_off = 0

    def report(self, label: str) -> None:
        super().report(label)
        _report_far(self._far, self._graph, label)
        if self._cut_off:
            log.warning(
                "%d points in %s are cut off from the other side's by road.", self._cut_off, label
            )

    @cached_property
    def _places(self) -> Points:
        return self._index.layer.points()

    def _by_place(self, batch: pa.RecordBatch, placed: Points | Layer, need: Need) -> Chunks:
        rule, index = self._rule, self._index
        snaps, far = _snapped(self._graph, placed, self._probe.reader.label)
        least, targets = np.zeros(len(batch)), self._routes.targets
        rows = np.flatnonzero(self._routes.has_dead_end[snaps.edge] | targets.explores)
        least[rows] = self._least_costs(Snaps(snaps.edge[rows], snaps.share[rows]))
        self._far += far
        self._cut_off += int(np.count_nonzero((snaps.edge >= 0) & (least == np.inf)))
        limits = rule.radii(batch, self._probe, rule.radius) + np.nanmax(index.radii, initial=0)
        limits[least == np.inf] = np.nan
        if rule.k and targets.explores:
            step = max(_PAIRS_PER_CHUNK // rule.sought, 1)
            for at in (slice(n, min(n + step, len(batch))) for n in range(0, len(batch), step)):
                some = Snaps(snaps.edge[at], snaps.share[at])
                yield at, self._widening(batch[at], some, least[at], limits[at])
            return
        for at, found, _ in self._find(snaps, limits, rule.k and rule.sought):
            if index.own_radii is not None:
                found = taken(found, np.flatnonzero(found.distance <= index.radii[found.indexed]))
            yield at, found

    def _least_costs(self, snaps: Snaps) -> Floats:
        """Return a cost at which each point's search is worth starting: infinite if none is."""
        edges, beside = snaps.edge.clip(0), self._routes.targets.on_edges.first
        shares = np.column_stack([snaps.share, 1 - snaps.share])
        weights = self._ways.costs[edges][:, [0, 1] if self._ways.backward else [1, 0]]
        costs = (
            shares * np.where(shares > 0, weights, 0)
            + self._routes.nearest[self._graph.ends[edges]]
        )
        least = np.where(beside[edges + 1] > beside[edges], 0, np.minimum(*costs.T))
        return np.where(snaps.edge < 0, np.inf, least)

    def _find(
        self, snaps: Snaps, limits: Floats, k: int
    ) -> Iterator[tuple[slice, Neighbours, np.ndarray]]:
        room, start, ties = _PAIRS_PER_CHUNK + len(self._best), 0, self._rule.all_ties
        out = Found(*Pairs.empty(room), np.empty(room), np.empty(len(limits), bool))
        given, scratch = (
            (self._ways, self._routes.targets, snaps, limits),
            (self._scratch, self._best, self._met, _NO_BOUNDS),
        )
        while start < len(limits):
            stop, count = find_along(*given, start, k, ties, *scratch, out)
            items, costs = out.item[:count], out.cost[:count]
            x, y = self._places.take(items) if self._rule.closest_points else (costs, costs)
            yield (
                slice(start, stop),
                Neighbours(out.probe[:count] - start, items, costs, x, y),
                out.is_cut[start:stop],
            )
            start = stop

    def _widening(
        self, batch: pa.RecordBatch, snaps: Snaps, least: Floats, most: Floats
    ) -> Neighbours:
        """Search each row's surroundings, and farther for those that have too few neighbours."""
        rule, rows = self._rule, np.flatnonzero(most >= 0)
        parts = [Neighbours(*(np.empty(0, kind) for kind in "qqddd"))]
        some = self._ways.costs[:: len(self._ways.costs) // 999 + 1].min(axis=1)
        margin = max(float(some.mean()), 1e-9)
        while len(rows):
            limits, done = np.minimum(least[rows] + margin, most[rows]), np.empty(len(rows), bool)
            for at, found, is_cut in self._find(
                Snaps(snaps.edge[rows], snaps.share[rows]), limits, 0
            ):
                if self._admit:
                    pairs = Pairs(rows[at][found.probe], found.indexed)
                    found = taken(found, np.flatnonzero(self._admit(batch, pairs)))
                counts = np.bincount(found.probe, minlength=len(is_cut))
                done[at] = (counts >= rule.sought) | ~is_cut | (limits[at] == most[rows[at]])
                found = taken(found, np.flatnonzero(done[at][found.probe]))
                found = taken(found, np.lexsort([found.indexed, found.distance, found.probe]))
                found = taken(found, np.flatnonzero(ranks(found, rule.all_ties) <= rule.sought))
                parts.append(found._replace(probe=rows[at][found.probe]))
            rows, margin = rows[~done], margin * 3
        found = Neighbours._make(map(np.concatenate, zip(*parts, strict=True)))
        return taken(found, np.argsort(found.probe, kind="stable"))
