"""The partitioned strategy: both sides are routed by cell, and neither is collected."""

from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.execution.strategy import Strategy
from sparkgeo.matching.search import Operator, Query
from sparkgeo.partition.routing import CellMap, Route
from sparkgeo.partition.tasks import JoinPartitions, route_task
from sparkgeo.plan.explain import Plan
from sparkgeo.plan.side import Side
from sparkgeo.spark.feeds import map_batches
from sparkgeo.spark.shuffle import routed_blocks, shuffled


class Partitioned(Strategy):
    key_type = T.BinaryType()

    def __init__(
        self,
        probe: Side,
        indexed: Side,
        query: Query,
        plan: Plan,
        cells: CellMap,
        plane: str | None,
    ) -> None:
        super().__init__(probe, indexed, query, plan)
        self._cells, self._plane = cells, plane
        single = probe.surely_points() and cells.spreads_probe.all() and not query.probe.distance
        self.shares_probe_rows = not (single or query.first_only)

    def run(self, operator: Operator, output: T.StructType) -> DataFrame:
        probe, indexed = (s.table.schema(s.columns.names) for s in (self.probe, self.indexed))
        join_partitions = JoinPartitions(
            self.query, operator, probe, indexed, self.shares_probe_rows
        )
        fragments = self._routed(self.probe).union(self._routed(self.indexed))
        return map_batches(shuffled(fragments, self._cells.partitions), join_partitions, output)

    def _routed(self, side: Side) -> DataFrame:
        route = Route.of(self.query, self._cells, side is self.probe, self._plane)
        names = side.columns.names
        salt = side.table.salt(names) if self._cells.salted_cells else None
        return routed_blocks(
            side.table, names, salt, partial(route_task, route, salt), self._cells.partitions
        )
