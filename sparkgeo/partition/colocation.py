"""A partitioned join with no shuffle, for two tables that are sorted by place.

Each row group of the probe side belongs to one task, and its box is a cell of that partition. The
task reads the indexed row groups that meet its cells, and keeps the rows that are routed to it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from sparkgeo.arrays import Floats, Integers
from sparkgeo.batches import Batches
from sparkgeo.geometry.longitudes import lapped_rows
from sparkgeo.kernels.box_tree import hilbert_order, tree_over
from sparkgeo.matching.pairs import Pairs, runs_met
from sparkgeo.partition.blocks import Block, with_partitions
from sparkgeo.partition.routing import CellMap, Route, Router
from sparkgeo.partition.tasks import JoinPartitions, routed_rows

_FARTHEST = 1e300

# Gives the rows of some row groups.
Read = Callable[[range], Batches]


def owners_of(boxes: Floats, work: Floats, partitions: int) -> Integers:
    """Give each partition an equal share of the row groups' work, along a curve."""
    order = hilbert_order(boxes.clip(-_FARTHEST, _FARTHEST), np.arange(len(boxes)))
    done = (np.cumsum(work[order]) - work[order] / 2) / max(work.sum(), 1e-300)
    owners = np.empty(len(boxes), np.int64)
    owners[order] = np.minimum(done * partitions, partitions - 1)
    return owners


def cells_of(boxes: Floats, turn: float, owners: Integers, partitions: int) -> CellMap:
    places, groups = lapped_rows(boxes.clip(-_FARTHEST, _FARTHEST), turn)
    slots, spreads = np.arange(len(places) + 1), np.ones(len(places), bool)
    return CellMap(places, slots, owners[groups], spreads, partitions, in_place=True)


def readers_of(route: Route, boxes: Floats) -> Pairs:
    """Pair each row group with every partition that a row in its box can be routed to, in order."""
    cells, turn = route.cells, route.columns.reader.turn
    places, groups = lapped_rows(boxes.clip(-_FARTHEST, _FARTHEST), turn)
    if route.near and route.reaches:
        places, rows = route.near.metric.grown(places, route.near.radius, turn)
        groups = groups[rows]
    tree = tree_over(cells.boxes, np.arange(len(cells.boxes)))
    every = np.zeros(len(groups), np.int64), np.full(len(groups), len(cells.boxes))
    touched = runs_met(tree, places, *every, 1).of_rows(groups)
    nowhere = np.setdiff1d(np.arange(len(boxes)), touched.probe)
    found = Pairs(touched.probe, cells.partition[touched.indexed])
    return Pairs.concatenate([found, Pairs(nowhere, nowhere % cells.partitions)]).distinct(
        cells.partitions
    )


@dataclass(frozen=True)
class JoinInPlace:
    """Takes partitions' numbers. `route` and `readers` are those of the indexed side."""

    join: JoinPartitions
    owners: Integers
    read_probes: Read
    route: Route
    readers: Pairs
    read_indexed: Read
    # Whether a row must know of its other partitions, which take longer to find.
    keeps_indexed: bool

    def __call__(self, numbers: Batches) -> Batches:
        for here in [number for batch in numbers for number in batch[0].to_pylist()]:
            yield from self.join.join(here, self._blocks(here), reports=True)

    def _blocks(self, here: int) -> Iterator[Block]:
        groups, partitions = self.readers
        mine = groups[partitions == here]
        # A row goes only to partitions that read its group, though its box may meet others.
        shares = [(mine[at : at + 1], partitions[groups == group]) for at, group in enumerate(mine)]
        router = Router(self.route)
        for read, readers in shares if self.keeps_indexed else [(mine, np.array([here]))]:
            router.use(_only(self.route.cells, readers))
            # One that is in no cell goes to the first of those, if it must be kept.
            home = int(readers[0]) if self.keeps_indexed else here + 1
            for rows, routed in routed_rows(router, None, home, _rows_of(self.read_indexed, read)):
                kept = routed.probe[routed.indexed == here]
                yield Block(here, False, with_partitions(rows, routed).take(kept))
        router.report()
        for rows in _rows_of(self.read_probes, np.flatnonzero(self.owners == here)):
            yield Block(here, True, with_partitions(rows, Pairs.empty()))


def _rows_of(read: Read, groups: Integers) -> Batches:
    for run in filter(len, np.split(groups, np.flatnonzero(np.diff(groups) > 1) + 1)):
        yield from read(range(int(run[0]), int(run[-1]) + 1))


def _only(cells: CellMap, partitions: Integers) -> CellMap:
    kept = np.isin(cells.partition, partitions)
    return cells_of(cells.boxes[kept], 0, cells.partition[kept], cells.partitions)
