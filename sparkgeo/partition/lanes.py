"""Lanes: a condition's keys or range as a further axis of a partitioned join.

Each lane has its own copy of the cells' partitions, so rows that cannot match are kept apart
however close they lie.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkgeo.arrays import Floats
from sparkgeo.matching.columns import Columns
from sparkgeo.matching.groups import one_spelling
from sparkgeo.matching.keyed import spans_of
from sparkgeo.matching.pairs import Pairs, expand
from sparkgeo.operators.grouping import key_hashes

# A lane may have this many times its even share of the work, copies included.
_MOST_SHARE = 1.4
# For each row: a hash of its keys, and the two ends of its range in order.
LANE_VALUES = ("key", "low", "high")


def lane_values(rows: pa.RecordBatch, columns: Columns) -> Floats:
    keys = [one_spelling(rows[name]) for name in columns.keys]
    low, high = spans_of(rows, columns)
    hashes = (key_hashes(keys, len(rows)) >> 12).astype(float)
    return np.column_stack([hashes, np.minimum(low, high), np.maximum(low, high)])


class Lanes(NamedTuple):
    """`cuts` lie between the lanes, among the hashes if `by_key`, and else on the range's axis."""

    cuts: Floats
    by_key: bool

    @property
    def number(self) -> int:
        return len(self.cuts) + 1

    def of(self, values: Floats) -> Pairs:
        """Pair rows of `lane_values` with their lanes, in order. One that cannot match has one."""
        first, last = np.searchsorted(self.cuts, values[:, [0, 0] if self.by_key else [1, 2]]).T
        counts = last - first + 1
        rows = np.repeat(np.arange(len(values)), counts)
        return Pairs(rows, np.arange(len(rows)) - (np.cumsum(counts) - counts - first)[rows])

    def spread(self, routed: Pairs, values: Floats, partitions: int) -> Pairs:
        """Repeat rows' partitions, of which a lane has so many, in each of their lanes."""
        lanes = self.of(values)
        places = expand(*routed.by_probe(len(values)), lanes.probe)
        return Pairs(
            lanes.probe[places.probe], lanes.indexed[places.probe] * partitions + places.indexed
        )


def choose_lanes(values: Floats, work: Floats, partitions: int, may_copy: bool) -> Lanes | None:
    """Return the most lanes that divide the partitions and share a sample's work evenly."""
    for count in (n for n in range(min(partitions, 256), 1, -1) if not partitions % n):
        for by_key in (True, False) if may_copy else (True,):
            places = values[:, 0] if by_key else values[:, 1:].clip(-1e299, 1e299).mean(axis=1)
            order = np.argsort(places)[: np.count_nonzero(~np.isnan(places))]
            if len(order):
                totals = np.cumsum(work[order])
                lanes = Lanes(
                    places[
                        order[np.searchsorted(totals, totals[-1] * np.arange(1, count) / count)]
                    ],
                    by_key,
                )
                found = lanes.of(values)
                if (
                    np.bincount(found.indexed, work[found.probe]).max()
                    <= _MOST_SHARE * work.sum() / count
                ):
                    return lanes
    return None
