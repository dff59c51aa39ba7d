"""Nearest neighbours between two large sides, by lending rows to the partitions that need them.

Every row has one home, by its place on a curve. A probe's k nearest in a sample of the indexed
side prove how far it need look, and it visits each partition that holds anything so near. Those
lend its home their own k nearest, after which a search at home finds the true ones.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Floats, Integers
from sparkgeo.batches import Batches, bounded_slices, total_row_sizes
from sparkgeo.geometry.layer import Layer, Points
from sparkgeo.kernels.box_tree import BoxTree, tree_over
from sparkgeo.matching.columns import Columns
from sparkgeo.matching.indexing import IndexedRows, index_rows
from sparkgeo.matching.near_search import NearSearch
from sparkgeo.matching.neighbour_lists import ranks
from sparkgeo.matching.pairs import Pairs, runs_met
from sparkgeo.matching.proximity import Oddities, Proximity
from sparkgeo.matching.search import Query, Search
from sparkgeo.partition.blocks import BlockWriter, block_schema, read_blocks, salted
from sparkgeo.partition.curve import LAST_KEY, STEPS_PER_TASK, Steps
from sparkgeo.partition.survey import folder_hashes
from sparkgeo.partition.tasks import two_sides
from sparkgeo.schema.derived import BOX_SIDES

STEP_BOXES = pa.schema({"step": pa.int64(), **dict.fromkeys(BOX_SIDES, pa.float64())})
_HOME = "home"


def plainly(query: Query) -> Query:
    """Return the query with a row's own copy counted as one more neighbour."""
    assert query.near is not None
    return replace(query, near=replace(query.near, k=query.near.sought, same_row=()))


@dataclass(frozen=True)
class Homes:
    """One side's way to its partitions. `group` names a hash of the `on` columns, if any."""

    steps: Steps
    columns: Columns
    rule: Proximity
    group: Mapping[str, str]

    def _placed(self, batch: pa.RecordBatch, oddities: Oddities) -> tuple[Points | Layer, int]:
        geometries = self.columns.reader.read(batch[self.columns.geometry])
        invalid = geometries.invalid_rows if isinstance(geometries, Layer) else 0
        return oddities.place(self.rule.metric, geometries, self.columns.crs), invalid

    def _ranks(self, batch: pa.RecordBatch, keys: Integers | int) -> Integers:
        return self.steps.curve.ranks(keys, folder_hashes(batch, self.group))

    def boxes(self, batches: Batches) -> Batches:
        """Yield STEP_BOXES: a box around the rows that may go to each step."""
        bounds, signs = np.full((len(self.steps.cuts) + 1, 4), np.inf), np.array([1, 1, -1, -1])
        for batch in batches:
            placed = self._placed(batch, Oddities())[0]
            found = self._ranks(batch, self.steps.curve.keys_of(placed))
            for step in (self.steps.first(found), self.steps.last(found)):
                for bound, side in zip(
                    bounds.T, (Layer.of(placed).shapes.box * signs).T, strict=True
                ):
                    np.minimum.at(bound, step, side)
        used = np.flatnonzero(bounds[:, 0] < np.inf)
        yield pa.record_batch([used, *(bounds[used] * signs).T], STEP_BOXES)

    def box_tree(self, found: pa.Table) -> BoxTree:
        """Return a tree over the steps, from their merged STEP_BOXES."""
        cuts = self.steps.cuts
        boxes = np.tile([np.inf, np.inf, -np.inf, -np.inf], (len(cuts) + 1, 1))
        boxes[found["step"].to_numpy()] = np.column_stack([found[side] for side in BOX_SIDES])
        # A step between two equal cuts holds part of a pile, which the pile's last step bounds.
        inner = np.flatnonzero(np.diff(cuts) == 0)
        boxes[inner + 1] = boxes[self.steps.last(cuts[inner])]
        return tree_over(boxes, np.arange(len(boxes)))

    def route(
        self,
        salt: str | None,
        visits: "tuple[Query, IndexedRows, BoxTree] | None",
        task: int,
        batches: Batches,
    ) -> Batches:
        """Yield FRAGMENTS. The probe side has `visits`: the query, the sample and the boxes."""
        writer, oddities, invalid = BlockWriter(task, bool(visits), self.steps.tasks), Oddities(), 0
        sample = visits and Search(plainly(visits[0]), visits[1]).near
        for batch, salts in salted(batches, salt, task):
            placed, repaired = self._placed(batch, oddities)
            homes = self.steps.task_of(self._ranks(batch, self.steps.curve.keys_of(placed)), salts)
            rows, routed = batch.select(self.columns.names), Pairs(np.arange(len(batch)), homes)
            if visits and sample:
                rows = rows.append_column(_HOME, pa.array(homes))
                away = self._within(batch, placed, self._bounds(batch, placed, sample), visits[2])
                routed = Pairs.concatenate([routed, away]).distinct(self.steps.tasks)
            invalid += repaired
            yield from writer.fragments(rows, routed)
        self.columns.reader.report(invalid)
        oddities.report(self.columns.reader.label)

    def _bounds(self, batch: pa.RecordBatch, placed: Points | Layer, sample: NearSearch) -> Floats:
        bounds = np.full(len(batch), self.rule.radius)
        for rows, found in sample.search_placed(batch, placed):
            last = ranks(found, False) == self.rule.sought
            bounds[rows][found.probe[last]] = found.distance[last]
        return bounds

    def _within(
        self, batch: pa.RecordBatch, placed: Points | Layer, bounds: Floats, tree: BoxTree
    ) -> Pairs:
        turn = self.columns.reader.turn
        boxes, rows = self.rule.metric.grown(Layer.of(placed).shapes.box, bounds, turn)
        firsts = self.steps.first(self._ranks(batch, 0))[rows]
        stops = self.steps.last(self._ranks(batch, LAST_KEY))[rows] + 1
        return runs_met(tree, boxes, firsts, stops, STEPS_PER_TASK).of_rows(rows)


@dataclass(frozen=True)
class Lend:
    """Sends each partition its own rows of both sides, and the indexed rows that it borrows."""

    query: Query
    probe_schema: pa.Schema
    indexed_schema: pa.Schema
    partitions: int

    def __call__(self, task: int, fragments: Batches) -> Batches:
        visiting = block_schema(self.probe_schema.append(pa.field(_HOME, pa.int64())))
        blocks = read_blocks(fragments, visiting, block_schema(self.indexed_schema))
        probe_writer, indexed_writer = (
            BlockWriter(task, p, self.partitions) for p in (True, False)
        )
        query = plainly(self.query)
        for here, members in groupby(blocks, key=lambda block: block.partition):
            rows, probes = two_sides(members, self.indexed_schema)
            search = Search(query, query.adapt(index_rows(rows, query.indexed)))
            sent = [Pairs.all_to(np.arange(len(rows)), here)]
            for batch in probes:
                at_home = batch[_HOME].to_numpy() == here
                own = batch.select(self.probe_schema.names).filter(at_home)
                yield from probe_writer.fragments(own, Pairs.all_to(np.arange(len(own)), here))
                sent += self._borrowed(search, batch.filter(~at_home))
                if sum(len(each.probe) for each in sent[1:]) > 4 * len(sent[0].probe):
                    sent = [Pairs.concatenate(sent).distinct(self.partitions)]
            lent = Pairs.concatenate(sent).distinct(self.partitions)
            rows = search.rows.select(self.indexed_schema.names)
            for part in bounded_slices(total_row_sizes(rows.columns, len(rows))[lent.probe]):
                routed = Pairs(np.arange(part.stop - part.start), lent.indexed[part])
                yield from indexed_writer.fragments(rows.take(lent.probe[part]), routed)

    def _borrowed(self, search: Search, visitors: pa.RecordBatch) -> Iterator[Pairs]:
        assert search.near is not None
        for rows, found in search.near.search_along_curve(visitors):
            yield Pairs(found.indexed, rows[_HOME].to_numpy()[found.probe]).distinct(
                self.partitions
            )
