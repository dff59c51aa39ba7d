"""Nearest neighbours with neither side collected. operators/lending.py has the method."""

from dataclasses import replace
from functools import partial

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from sparkgeo.api.cells import survey_table
from sparkgeo.batches import Batches, one_batch
from sparkgeo.execution.strategy import Strategy
from sparkgeo.kernels.box_tree import BoxTree
from sparkgeo.matching.indexing import IndexedRows, index_rows
from sparkgeo.matching.search import Operator, Query
from sparkgeo.partition.lending import STEP_BOXES, Homes, Lend, plainly
from sparkgeo.partition.tasks import JoinPartitions
from sparkgeo.plan.explain import Plan
from sparkgeo.plan.side import Side
from sparkgeo.planner.sizes import Size
from sparkgeo.schema.types import spark_schema
from sparkgeo.spark.broadcast import broadcast
from sparkgeo.spark.feeds import collect_arrow, map_batches
from sparkgeo.spark.shuffle import PLACED, placed, routed_blocks, shuffled, task_number

# The sample takes about this much memory. A larger one keeps more probes at home.
_SAMPLE_BYTES, _SAMPLED_ROW_OVERHEAD = 48 << 20, 200


class PartitionedNearest(Strategy):
    key_type = T.BinaryType()
    shares_probe_rows = False

    def __init__(
        self, probe: Side, indexed: Side, query: Query, plan: Plan, size: Size, partitions: int
    ) -> None:
        super().__init__(probe, indexed, query, plan)
        assert query.near is not None
        groups = {side: _key_hash(side) for side in (probe, indexed)}
        indexed.table.pin([*indexed.columns.names, *groups[indexed]])
        first, second = (
            survey_table(
                side.table,
                [*side.columns.names, *group],
                side.columns.geometry,
                side.columns.reader,
                group,
            ).moved(side.geo_type.crs, query.near.metric.plane(side.geo_type.crs))
            for side, group in groups.items()
        )
        self._steps = steps = (first + second).steps(partitions)
        self._homes = {s: Homes(steps, s.columns, query.near, group) for s, group in groups.items()}
        self._visits = broadcast(probe.table.spark, (query, self._sample(size), self._boxes()))

    def _sample(self, size: Size) -> IndexedRows:
        table, columns = self.indexed.table, replace(self.indexed.columns, values=(), order=())
        share = _SAMPLE_BYTES / max(4 * size.geometry_bytes + _SAMPLED_ROW_OVERHEAD * size.rows, 1)

        def draw(batches: Batches) -> Batches:
            random = np.random.default_rng(task_number())
            return (batch.filter(random.random(len(batch)) < share) for batch in batches)

        drawn = table.map(columns.names, draw, spark_schema(table.types(columns.names)))
        rows = one_batch(collect_arrow(drawn, table.schema(columns.names)))
        return plainly(self.query).adapt(index_rows(rows, columns))

    def _boxes(self) -> BoxTree:
        homes = self._homes[self.indexed]
        names = [homes.columns.geometry, *homes.group]
        found = self.indexed.table.map(names, homes.boxes, from_arrow_schema(STEP_BOXES))
        merged = found.groupBy("step").agg(
            *map(F.min, ("xmin", "ymin")), *map(F.max, ("xmax", "ymax"))
        )
        return homes.box_tree(collect_arrow(merged, STEP_BOXES))

    def run(self, operator: Operator, output: T.StructType) -> DataFrame:
        probe, indexed = (s.table.schema(s.columns.names) for s in (self.probe, self.indexed))
        count = self._steps.tasks
        visiting = shuffled(self._routed(self.probe).union(self._routed(self.indexed)), count)
        lent = map_batches(visiting, placed(Lend(self.query, probe, indexed, count), count), PLACED)
        at_home = JoinPartitions(self.query, operator, probe, indexed, False)
        return map_batches(shuffled(lent, count), at_home, output)

    def _routed(self, side: Side) -> DataFrame:
        homes, visits = self._homes[side], self._visits if side is self.probe else None
        names = [*side.columns.names, *homes.group]
        salt = side.table.salt(names) if self._steps.has_piles else None

        def route(task: int, batches: Batches) -> Batches:
            return homes.route(salt, visits.open() if visits else None, task, batches)

        return routed_blocks(side.table, names, salt, route, self._steps.tasks)


def _key_hash(side: Side) -> dict[str, str]:
    """Add a column by which equal `on` values sort together, as a table's folders do."""
    keys = side.columns.keys
    if not keys:
        return {}
    return {side.table.derive(partial(side.table.hash_of, keys), T.LongType()): "key"}
