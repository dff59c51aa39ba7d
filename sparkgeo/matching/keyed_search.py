"""Matching through a KeyedIndex: by a predicate, within a distance, or the nearest."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Floats, Integers
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.geometry.longitudes import wrap_points
from sparkgeo.geometry.reprojection import move_points
from sparkgeo.kernels.neighbours import Neighbours
from sparkgeo.kernels.solids import Solids
from sparkgeo.matching.columns import Columns, Residual
from sparkgeo.matching.index import Index
from sparkgeo.matching.keyed import KeyedIndex
from sparkgeo.matching.near_index import NearIndex
from sparkgeo.matching.neighbour_lists import Chunks, ranks, taken
from sparkgeo.matching.pairs import Pairs
from sparkgeo.matching.refine import GeosShapes, refine

_NEIGHBOURS_AT_A_TIME = 1 << 18
# A search that has not found enough looks this much farther next time.
_GROWTH = 3


def keyed_matches(
    predicate: str,
    probes: Points | Layer,
    batch: pa.RecordBatch,
    columns: Columns,
    keyed: KeyedIndex,
    indexed: GeosShapes,
    note: Callable[[int], None],
) -> Iterator[tuple[int, int, Pairs]]:
    """The probes are points, or in the index's own CRS. `note` is told of each count of tests."""
    if isinstance(probes, Points):
        probes = move_points(probes, columns.crs, indexed.index.crs)
    layer = Layer.of(probes)
    shapes = GeosShapes(Index(layer, indexed.index.crs))
    for start, stop, pairs in keyed.candidates(
        layer.boxes(), np.arange(len(batch)), batch, columns
    ):
        note(len(pairs.probe))
        pairs = pairs.keep(refine(predicate, shapes, pairs.probe, indexed, pairs.indexed))
        yield start, stop, Pairs(pairs.probe - start, pairs.indexed)


class KeyedNear:
    """Serves one task."""

    def __init__(
        self, index: NearIndex, probe: Columns, rows: pa.RecordBatch, residual: Residual | None
    ) -> None:
        self._index, self._probe, self._rows, self._residual = index, probe, rows, residual
        self._rule, self._metric, self.tested = index.rule, index.rule.metric, 0

    def within(self, batch: pa.RecordBatch, placed: Points | Layer) -> Chunks:
        radii = self._rule.radii(batch, self._probe, self._rule.radius)
        return self._within(batch, self._copies(batch, placed), radii, None)

    def nearest(self, batch: pa.RecordBatch, placed: Points | Layer, least: Floats) -> Chunks:
        """`least` is each row's distance from the nearest of all, or NaN if none is in reach."""
        step, copies = (
            max(_NEIGHBOURS_AT_A_TIME // self._rule.sought, 1),
            self._copies(batch, placed),
        )
        for start in range(0, len(batch), step):
            stop = min(start + step, len(batch))
            found = self._nearest(
                batch, copies, least, start + np.flatnonzero(least[start:stop] >= 0)
            )
            found = taken(found, np.argsort(found.probe, kind="stable"))
            x = wrap_points(
                Points(found.x, found.y), self._probe.reader.turn * bool(self._index.beyond)
            ).x
            yield slice(start, stop), found._replace(probe=found.probe - start, x=x)

    def _nearest(
        self, batch: pa.RecordBatch, copies: list[Layer], least: Floats, rows: Integers
    ) -> Neighbours:
        rule, parts = self._rule, [Neighbours(*(np.empty(0, kind) for kind in "qqddd"))]
        batch, (margin, widest) = batch.select(self._probe.deciding), self._index.spacing
        while len(rows):
            is_last = margin > widest
            radii = np.minimum(least[rows] + (np.inf if is_last else margin), rule.radius)
            done = (radii == rule.radius) | is_last
            some = [layer.take(rows) for layer in copies]
            for at, found in self._within(batch.take(rows), some, radii, self._residual):
                counts = np.bincount(found.probe, minlength=at.stop - at.start)
                done[at] |= counts >= rule.sought
                found = taken(found, np.flatnonzero(done[at][found.probe]))
                found = taken(found, np.lexsort([found.indexed, found.distance, found.probe]))
                found = taken(found, np.flatnonzero(ranks(found, rule.all_ties) <= rule.sought))
                parts.append(found._replace(probe=rows[at][found.probe]))
            rows, margin = rows[~done], margin * _GROWTH
        return Neighbours._make(map(np.concatenate, zip(*parts, strict=True)))

    def _copies(self, batch: pa.RecordBatch, placed: Points | Layer) -> list[Layer]:
        past = self._rule.beyond_the_edge(batch, self._probe)
        return [Layer.of(placed), *([Layer.of(past)] if past else [])]

    def _within(
        self, batch: pa.RecordBatch, copies: list[Layer], radii: Floats, residual: Residual | None
    ) -> Chunks:
        index, metric = self._index, self._metric
        assert index.keyed is not None
        boxes, owners = metric.grown(
            copies[0].boxes(), radii.clip(max=1e150), self._probe.reader.turn
        )
        solids: list[Solids] = []
        for start, stop, pairs in index.keyed.candidates(boxes, owners, batch, self._probe):
            pairs = pairs.keep(residual(batch, self._rows, pairs)) if residual else pairs
            solids = solids or [metric.solids(layer) for layer in copies]
            limits, self.tested = radii[pairs.probe], self.tested + len(pairs.probe)
            limits = limits if index.own_radii is None else limits + index.own_radii[pairs.indexed]
            places = metric.nearest_places(
                solids, pairs.probe, *self._indexed(pairs.indexed), limits
            )
            found = Neighbours(pairs.probe - start, pairs.indexed, *places.T)
            yield slice(start, stop), taken(found, np.flatnonzero(found.distance <= limits))

    def _indexed(self, rows: Integers) -> tuple[list[Solids], Integers]:
        """Points take ten times the room as solids, so only those at hand become any."""
        indexes = [self._index, *filter(None, [self._index.beyond])]
        if self._index.layer.wkb is None:
            return [self._metric.solids(each.layer.take(rows)) for each in indexes], np.arange(
                len(rows)
            )
        return [each.solids for each in indexes], rows
