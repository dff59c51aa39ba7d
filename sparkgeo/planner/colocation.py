"""Finding that two tables are so well sorted by place that their join needs no shuffle."""

import numpy as np

from sparkgeo.geometry.crs import same_crs
from sparkgeo.matching.pairs import Pairs
from sparkgeo.matching.search import Query
from sparkgeo.partition.colocation import readers_of, sample_of_boxes
from sparkgeo.partition.packing import map_cells
from sparkgeo.partition.routing import CellMap, Route
from sparkgeo.plan.side import Side
from sparkgeo.planner.pruning import group_boxes
from sparkgeo.planner.sizes import Size
from sparkgeo.sources.parquet_scan import ParquetScan
from sparkgeo.stages.pipelines import pipeline

# Reading and routing a row costs about a quarter of what shuffling it does.
_MOST_READS = 3.5


def colocated(
    query: Query, plane: str | None, sizes: dict[Side, Size], partitions: int
) -> tuple[CellMap, tuple[Pairs, Pairs], float] | None:
    """Return the cells, each side's `readers_of`, and how often the average byte is read."""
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
    streamed, held = map(sample_of_boxes, boxes, weights)
    cells = map_cells(streamed, held, partitions, not query.first_only, compact=True)
    routes = (Route.of(query, cells, is_probe, plane) for is_probe in (True, False))
    ours, theirs = map(readers_of, routes, boxes)
    read = weights[0][ours.probe].sum() + weights[1][theirs.probe].sum()
    reads = float(read / max(sum(each.sum() for each in weights), 1))
    # With few partitions, even unsorted tables would pass the first limit.
    return (
        (cells, (ours, theirs), reads)
        if reads <= min(_MOST_READS, 0.4 + 0.6 * partitions)
        else None
    )
