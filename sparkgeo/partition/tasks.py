"""The two stages of a partitioned join: route rows into fragments, and join each partition."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby

import pyarrow as pa

from sparkgeo.batches import Batches, one_batch, regroup
from sparkgeo.geometry.crs import same_crs
from sparkgeo.matching.indexing import index_rows
from sparkgeo.matching.pairs import Pairs
from sparkgeo.matching.search import Operator, Query
from sparkgeo.partition.blocks import Block, BlockWriter, block_schema, read_blocks, salted
from sparkgeo.partition.lanes import lane_values
from sparkgeo.partition.routing import Route, Router
from sparkgeo.partition.search import PartitionSearch


def route_task(route: Route, salt: str | None, task: int, batches: Batches) -> Batches:
    """Yield FRAGMENTS."""
    router, writer = Router(route), BlockWriter(task, route.is_probe, route.cells.tasks)
    for rows, routed in routed_rows(router, salt, task, batches):
        yield from writer.fragments(rows, routed)
    router.report()


def routed_rows(
    router: Router, salt: str | None, task: int, batches: Batches
) -> Iterator[tuple[pa.RecordBatch, Pairs]]:
    route = router.route
    for whole, salts in salted(batches, salt, task):
        for run in route.columns.runs(whole, not same_crs(route.columns.crs, route.plane)):
            batch = whole[run]
            radii = route.near.radii(batch, route.columns, route.near.radius) if route.near else 0
            routed = router.partitions(batch[route.columns.geometry], salts[run], task, radii)
            if lanes := route.cells.lanes:
                routed = lanes.spread(
                    routed, lane_values(batch, route.columns), route.cells.partitions
                )
            yield batch.select(route.columns.names), routed


@dataclass(frozen=True)
class JoinPartitions:
    """Takes fragments sorted by partition and order. Holds one partition's indexed rows."""

    query: Query
    operator: Operator
    probe_schema: pa.Schema
    indexed_schema: pa.Schema
    shares_probe_rows: bool

    def __call__(self, fragments: Batches) -> Batches:
        blocks = read_blocks(
            fragments, block_schema(self.probe_schema), block_schema(self.indexed_schema)
        )
        for here, members in groupby(blocks, key=lambda block: block.partition):
            yield from self.join(here, members)

    def join(self, here: int, blocks: Iterator[Block], reports: bool = False) -> Batches:
        """It `reports` odd probe rows where no router has seen them."""
        started = time.process_time()
        rows, probes = two_sides(blocks, self.indexed_schema)
        indexed = self.query.adapt(index_rows(rows, self.query.indexed))
        search = PartitionSearch(self.query, indexed, here, self.shares_probe_rows)
        search.started = started
        yield from self.operator(search, probes)
        if reports:
            search.report()


def two_sides(blocks: Iterator[Block], indexed: pa.Schema) -> tuple[pa.RecordBatch, Batches]:
    """Return all of a partition's indexed rows, and the stream of its probe rows."""
    held = []
    while (block := next(blocks, None)) and not block.is_probe:
        held.append(block.rows)
    rows = one_batch(pa.Table.from_batches(held, block_schema(indexed)))
    return rows, regroup(block.rows for block in (chain([block], blocks) if block else ()))
