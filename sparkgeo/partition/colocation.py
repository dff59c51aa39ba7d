"""A partitioned join with no shuffle: each task reads the row groups that may hold its rows.

It routes them as any task would, and keeps its own, so rows and pairs have their usual owners.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from sparkgeo.arrays import Floats, Integers
from sparkgeo.batches import Batches
from sparkgeo.geometry.longitudes import is_past_the_edge, lapped_rows
from sparkgeo.kernels.box_tree import tree_over
from sparkgeo.kernels.shapes import extent
from sparkgeo.matching.pairs import Pairs, expand, runs_met
from sparkgeo.partition.packing import Sample
from sparkgeo.partition.routing import Route, Router
from sparkgeo.partition.tasks import routed_fragments

_SAMPLED_PLACES = 50_000


def sample_of_boxes(boxes: Floats, sizes: Floats) -> Sample:
    """Spread each row group's bytes evenly over its box. The corners make the cells hold it all."""
    known = np.isfinite(boxes).all(axis=1)
    boxes, sizes = boxes[known], sizes[known]
    each = _SAMPLED_PLACES // len(boxes) + 1
    places = np.random.default_rng(0).uniform(boxes[:, :2], boxes[:, 2:], (each, len(boxes), 2))
    x, y = np.vstack([places.reshape(-1, 2), np.reshape(extent(boxes), (2, 2))]).T
    return Sample(x, y, np.append(np.tile(sizes / each, each), [0, 0]))


def readers_of(route: Route, boxes: Floats) -> Pairs:
    """Pair each row group with every partition that a row in its box can be routed to, in order."""
    cells, turn, boxes = route.cells, route.columns.reader.turn, boxes.clip(-1e300, 1e300)
    may_stray = np.flatnonzero(is_past_the_edge(boxes, turn, 0)) if turn else np.empty(0, np.int64)
    places, groups = lapped_rows(boxes, turn)
    if route.near and route.reaches:
        places, rows = route.near.metric.grown(places, route.near.radius, turn)
        groups = groups[rows]
    tree = tree_over(cells.boxes, np.arange(len(cells.boxes)))
    every = np.zeros(len(groups), np.int64), np.full(len(groups), len(cells.boxes))
    touched = runs_met(tree, places, *every, 1).of_rows(groups)
    found = expand(cells.first_slot, cells.partition, touched.indexed).of_rows(touched.probe)
    beyond = groups[((places - extent(cells.boxes)) * [1, 1, -1, -1]).min(axis=1) < 0]
    nowhere = np.setdiff1d(np.arange(len(boxes)), found.probe)
    firsts = Pairs.all_to(np.concatenate([beyond, may_stray, nowhere]), 0)
    return Pairs.concatenate([found, firsts]).distinct(cells.partitions)


@dataclass(frozen=True)
class StoredSide:
    """`readers` is as `readers_of` gives it, and `read` gives the rows of some row groups."""

    route: Route
    readers: Pairs
    read: Callable[[range], Batches]

    def fragments(self, partition: int) -> Batches:
        router, (groups, partitions) = Router(self.route), self.readers
        # A row that is in no cell goes to the first partition that reads its group.
        homes: Integers = partitions[np.searchsorted(groups, groups)]
        mine = np.column_stack([groups, homes])[partitions == partition].tolist()
        # A pile's rows are salted by their place in their group, whoever reads it.
        by_itself = bool(self.route.cells.salted_cells)
        runs = groupby(enumerate(mine), lambda at: (at[1][0] - at[0] * (not by_itself), at[1][1]))
        for (_, home), members in runs:
            numbers = [group for _, (group, _) in members]
            rows = self.read(range(numbers[0], numbers[-1] + 1))
            yield from routed_fragments(router, None, home, rows, only=partition)
        router.report()
