"""One task's view of a join: the matcher, the `on` columns, and which rows other tasks see too."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Flags, Integers
from sparkgeo.batches import Batches
from sparkgeo.geometry.crs import same_crs
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.grids.base import Grid
from sparkgeo.kernels.neighbours import Need
from sparkgeo.kernels.shapes import AREA, POINT
from sparkgeo.matching.columns import Columns, Residual
from sparkgeo.matching.crowds import CrowdMatcher
from sparkgeo.matching.groups import equal_values
from sparkgeo.matching.index import Index
from sparkgeo.matching.indexing import IndexedRows, index_rows
from sparkgeo.matching.keyed import KeyedIndex
from sparkgeo.matching.keyed_search import keyed_matches
from sparkgeo.matching.matcher import Matcher, MatchRule, require_kind
from sparkgeo.matching.near_index import NearIndex
from sparkgeo.matching.near_search import NearSearch
from sparkgeo.matching.overlap import Overlaps
from sparkgeo.matching.pairs import Pairs
from sparkgeo.matching.proximity import Proximity
from sparkgeo.matching.refine import GeosShapes
from sparkgeo.matching.road_graph import Graph
from sparkgeo.matching.road_search import RoadSearch, Routes


@dataclass(frozen=True)
class Query:
    """Find `predicate(probe, indexed)`; with `first_only`, at most one match per probe row.

    `near` is the rule of "dwithin". Beside another predicate, it is for the rows left unmatched.
    """

    predicate: str
    probe: Columns
    indexed: Columns
    mode: str = "auto"
    grid: Grid | None = None
    first_only: bool = False
    # In approximate mode, whether the points are on the indexed side.
    snaps_indexed: bool = False
    near: Proximity | None = None
    # The columns of operators/overlap.py that each pair gets.
    overlaps: tuple[str, ...] = ()
    probe_is_left: bool = True
    # Takes the left rows first.
    residual: Residual | None = None
    # Where distance is along streets: what opens the graph, and the indexed rows' places on it.
    roads: tuple[Callable[[], Graph], Callable[[], Routes]] | None = None

    @property
    def by_distance(self) -> bool:
        return self.predicate == "dwithin"

    @property
    def is_nearest(self) -> bool:
        return self.by_distance and bool(self.near and self.near.k)

    @property
    def rule(self) -> MatchRule:
        return MatchRule(self.predicate, self.probe.reader, self.probe.crs, self.mode, self.grid)

    def holds(self, probe: pa.RecordBatch, indexed: pa.RecordBatch, pairs: Pairs) -> Flags:
        assert self.residual is not None
        if self.probe_is_left:
            return self.residual(probe, indexed, pairs)
        return self.residual(indexed, probe, Pairs(pairs.indexed, pairs.probe))

    def adapt(self, indexed: IndexedRows) -> IndexedRows:
        """Add what distances need, and apply approximate mode as the matcher does to probes."""
        layer, label = indexed.index.layer, self.indexed.reader.label
        if self.near:
            indexed = replace(
                indexed, near=NearIndex.build(self.near, layer, indexed.rows, self.indexed)
            )
        if (self.indexed.keys or self.indexed.span) and not (self.by_distance or self.grid):
            keyed = KeyedIndex.build(
                layer.boxes(), np.arange(len(layer)), indexed.rows, self.indexed
            )
            indexed = replace(indexed, keyed=keyed)
        if self.mode != "approximate" or self.grid is None:
            return indexed
        require_kind(layer, POINT if self.snaps_indexed else AREA, label)
        if self.snaps_indexed:
            layer = Layer.of(self.grid.snap(layer.points()))
        return replace(indexed, index=Index(layer, indexed.index.crs))

    def prepare(
        self, indexed: IndexedRows, probe_kind: int | None, threads: int = 1
    ) -> IndexedRows:
        """Adapt the index, and build all that such probes will need, so that no task has to."""
        indexed = self.adapt(indexed)
        if indexed.keyed and not (probe_kind == POINT and indexed.index.is_like_a_map):
            _ = indexed.index.edges, indexed.index.is_like_a_map
        elif not self.by_distance:
            Matcher(indexed.index, self.rule).prepare(probe_kind, threads)
        if indexed.near:
            indexed.near.prepare(probe_kind == POINT, threads)
        return indexed

    def rebuild(self, rows: pa.RecordBatch, probe_kind: int | None) -> IndexedRows:
        """Return a prepared index again from its own rows, which keep their positions."""
        return self.prepare(index_rows(rows, replace(self.indexed, order=())), probe_kind)


class Copies(NamedTuple):
    """Which rows other tasks see as well, and for which of them this task is the home.

    `keys` names rows alike in every task that has them.
    """

    shared: Flags
    home: Flags
    keys: Callable[[Integers], pa.Array]


class Search:
    """Every task has all the indexed rows, and its own probe rows."""

    def __init__(self, query: Query, indexed: IndexedRows) -> None:
        self.query, self.rows = query, indexed.rows
        self._index, self._keyed, self._shapes = (
            indexed.index,
            indexed.keyed,
            GeosShapes(indexed.index),
        )
        self.overlaps = Overlaps(indexed, query.indexed, query.probe, query.probe_is_left)
        self.near: NearSearch | None = None
        self._crowd: CrowdMatcher | None = None
        if query.near and indexed.near and query.roads:
            admit = self._meets if query.probe.keys or query.residual else None
            given = indexed.near, query.near, query.probe, indexed.rows
            self.near = RoadSearch(
                *given, query.roads[0](), query.roads[1](), query.probe_is_left, admit
            )
        elif query.near and indexed.near:
            self.near = NearSearch(
                indexed.near, query.near, query.probe, indexed.rows, query.residual and query.holds
            )
        self.started = time.process_time()

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self._index, self.query.rule)

    def chunks(
        self, batch: pa.RecordBatch, need: Need = Need.ALL
    ) -> Iterator[tuple[pa.RecordBatch, Pairs]]:
        """Yield consecutive slices of a probe batch, each with at least the pairs in `need`."""
        need = Need.FIRST if self.query.first_only else need
        probe, near = self.query.probe, self.query.near
        plane = near.metric.plane(probe.crs) if near else probe.crs
        is_moved = not (same_crs(probe.crs, plane) and same_crs(probe.crs, self.query.indexed.crs))
        for run in probe.runs(batch, is_moved):
            for start, stop, pairs in self._matches(
                batch[run], Need.ALL if self.query.residual else need
            ):
                part = batch[run][start:stop]
                pairs = self.admit(part, pairs, need)
                pairs = pairs.first_only(len(part)) if self.query.first_only else pairs
                yield part, pairs if self.query.by_distance else self._with_fallback(part, pairs)

    def _matches(self, batch: pa.RecordBatch, need: Need) -> Iterator[tuple[int, int, Pairs]]:
        if self.near and self.query.by_distance:
            chunks = self.near.search(batch, need)
            return ((at.start, at.stop, Pairs(*found[:2])) for at, found in chunks)
        column = batch[self.query.probe.geometry]
        if self._keyed:
            return self._keyed_matches(batch, self._keyed)
        if need == Need.ALL or not self._may_split_index:
            return self.matcher.match(column)
        if self._crowd is None:
            self._crowd = CrowdMatcher(self.matcher, self._matcher_of, len(self.rows), need)
        return self._crowd.match(column)

    def _keyed_matches(
        self, batch: pa.RecordBatch, keyed: KeyedIndex
    ) -> Iterator[tuple[int, int, Pairs]]:
        probe, counts = self.query.probe, self.matcher.counts
        probes = probe.reader.read(batch[probe.geometry])
        # On a map a point has few matches, and the cell tree finds them ten times as fast.
        if (
            self._index.is_like_a_map
            if isinstance(probes, Points)
            else not same_crs(probe.crs, self._index.crs)
        ):
            return self.matcher.match_decoded(probes)

        def note(tests: int) -> None:
            counts.exact_tests += tests

        counts.invalid_rows += probes.invalid_rows if isinstance(probes, Layer) else 0
        return keyed_matches(self.query.predicate, probes, batch, probe, keyed, self._shapes, note)

    @cached_property
    def _may_split_index(self) -> bool:
        """Keys are tested after matching, and a mixed side's points would pick another CRS."""
        query, index = self.query, self.matcher.index
        same_plane = index.only_points or index.only_areas or query.probe.crs == index.crs
        return same_plane and not query.probe.keys

    def _matcher_of(self, rows: Integers) -> Matcher:
        query, columns = replace(self.query, near=None), replace(self.query.indexed, order=())
        some = index_rows(self.rows.select([columns.geometry]).take(rows), columns)
        return Matcher(query.adapt(some).index, query.rule)

    def _with_fallback(self, batch: pa.RecordBatch, pairs: Pairs) -> Pairs:
        if self.near is None:
            return pairs
        alone = np.delete(np.arange(len(batch)), pairs.probe)
        found = self.near.search(batch.select(self.query.probe.deciding).take(alone))
        return Pairs.concatenate(
            [pairs, *(Pairs(*near[:2]).of_rows(alone[at]) for at, near in found)]
        )

    def report(self) -> None:
        reader, by_distance = self.query.probe.reader, self.near and self.query.by_distance
        reader.report(
            (
                self.near if self.near and by_distance else self._crowd or self.matcher.counts
            ).invalid_rows
        )
        if self.near:
            self.near.report(reader.label)

    def admit(self, batch: pa.RecordBatch, pairs: Pairs, need: Need = Need.ALL) -> Pairs:
        is_filtered = self.query.probe.keys or self.query.residual
        return pairs.keep(self._meets(batch, pairs)) if is_filtered else pairs

    def _meets(self, batch: pa.RecordBatch, pairs: Pairs) -> Flags:
        holds = np.ones(len(pairs.probe), bool)
        for ours, theirs in zip(self.query.probe.keys, self.query.indexed.keys, strict=True):
            holds &= equal_values(
                batch[ours].take(pairs.probe), self.rows[theirs].take(pairs.indexed)
            )
        if self.query.residual:
            holds[holds] = self.query.holds(batch, self.rows, pairs.keep(holds))
        return holds

    def probe_copies(self, batch: pa.RecordBatch) -> Copies:
        return Copies(np.zeros(len(batch), bool), np.ones(len(batch), bool), pa.array)

    @cached_property
    def indexed_copies(self) -> Copies:
        return Copies(np.ones(len(self.rows), bool), np.zeros(len(self.rows), bool), pa.array)

    @cached_property
    def repeated_indexed(self) -> Flags:
        """The indexed rows whose key an earlier row has too."""
        return np.zeros(len(self.rows), bool)


Operator = Callable[[Search, Batches], Batches]
