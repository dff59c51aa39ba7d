"""Finding that two tables are so well sorted by place that their join needs no shuffle."""

from typing import NamedTuple

import numpy as np

from sparkgeo.arrays import Floats, Integers
from sparkgeo.geometry.crs import same_crs
from sparkgeo.matching.pairs import Pairs
from sparkgeo.matching.search import Query
from sparkgeo.partition.colocation import cells_of, owners_of, readers_of
from sparkgeo.partition.packing import INDEXED_BYTES_PER_TASK, PROBE_BYTES_PER_TASK
from sparkgeo.partition.routing import CellMap, Route
from sparkgeo.plan.side import Side
from sparkgeo.planner.pruning import group_boxes
from sparkgeo.planner.sizes import Size
from sparkgeo.sources.parquet_scan import ParquetScan
from sparkgeo.stages.pipelines import pipeline

# Reading and routing a row costs about a quarter of what shuffling it does.
_MOST_READS = 3.5
_MOST_MEETINGS = 32


class Colocation(NamedTuple):
    """`reads` is how often the indexed side's average byte is read."""

    cells: CellMap
    owners: Integers
    readers: Pairs
    reads: float


def colocated(
    query: Query, plane: str | None, sizes: dict[Side, Size], partitions: int
) -> Colocation | None:
    """`sizes` has the probe side first."""
    if query.mode == "approximate" or query.probe.distance or query.indexed.distance:
        return None
    boxes, weights = [], []
    for side, size in sizes.items():
        planned = pipeline(side.relation, side.columns.names)
        if not isinstance(scan := planned.source, ParquetScan) or planned.joins:
            return None
        found = group_boxes(side, scan) if same_crs(side.crs, plane) else None
        if found is None or np.isfinite(found).all(axis=1).sum() < 2:
            return None
        boxes.append(found)
        weights.append(np.array([g.rows for g in scan.groups]) * (size.indexed_bytes / scan.rows))

    def shared(owners: Integers, count: int) -> tuple[CellMap, Pairs]:
        cells = cells_of(boxes[0], query.probe.reader.turn, owners, count)
        return cells, readers_of(Route.of(query, cells, False, plane), boxes[1])

    if len(boxes[0]) < partitions or not _are_sorted(*boxes):
        return None
    # Each indexed row group's work is shared among the probe side's that it meets.
    met = shared(np.arange(len(boxes[0])), len(boxes[0]))[1]
    shares = (weights[1] / np.bincount(met.probe))[met.probe]
    indexed = np.bincount(met.indexed, shares, len(boxes[0]))
    work = weights[0] / PROBE_BYTES_PER_TASK + indexed / INDEXED_BYTES_PER_TASK
    cells, readers = shared(owners := owners_of(boxes[0], work, partitions), partitions)
    held, whole = np.bincount(readers.indexed, weights[1][readers.probe]), max(weights[1].sum(), 1)
    # With few partitions, even unsorted tables would pass the first limit.
    is_cheap = held.sum() / whole <= min(_MOST_READS, 0.4 + 0.6 * partitions)
    fits = held.max() <= _MOST_READS * max(INDEXED_BYTES_PER_TASK, whole / partitions)
    return Colocation(cells, owners, readers, held.sum() / whole) if is_cheap and fits else None


def _are_sorted(ours: Floats, theirs: Floats) -> bool:
    """Judge by a few boxes, since listing all that meet among unsorted ones is quadratic."""
    some = theirs[:: len(theirs) // 64 + 1]
    met = (some[:, None, :2] <= ours[:, 2:]) & (some[:, None, 2:] >= ours[:, :2])
    return bool(
        met.all(axis=2).sum() / len(some) * len(theirs)
        <= _MOST_MEETINGS * (len(ours) + len(theirs))
    )
