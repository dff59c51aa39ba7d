"""Bringing a join's two sides together in tasks, under each strategy."""

from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.batches import Batches
from sparkgeo.matching.search import Operator
from sparkgeo.operators.probe import Probe
from sparkgeo.partition.lending import Lend
from sparkgeo.partition.routing import Route
from sparkgeo.partition.tasks import JoinPartitions, route_task
from sparkgeo.plan.physical import BroadcastJoin, PartitionedJoin, PartitionedNearest, PhysicalJoin
from sparkgeo.spark.feeds import map_batches
from sparkgeo.spark.shuffle import PLACED, placed, shuffled
from sparkgeo.stages.pipelines import run
from sparkgeo.stages.routing import routed_blocks


def run_join(join: PhysicalJoin, operator: Operator, output: T.StructType) -> DataFrame:
    """Return the rows that `operator` emits, over all tasks."""
    query = join.query
    if isinstance(join, BroadcastJoin):
        return run(join.child, query.probe.names, Probe(query, join.index.open, operator), output)
    assert isinstance(join, PartitionedJoin | PartitionedNearest)
    schemas = join.child.schema(query.probe.names), join.indexed.schema(query.indexed.names)
    if isinstance(join, PartitionedJoin):
        count = join.cells.partitions
        blocks = _by_cell(join, True).union(_by_cell(join, False))
    else:
        count = join.probe_homes.steps.tasks
        visiting = shuffled(_along_curve(join, True).union(_along_curve(join, False)), count)
        blocks = map_batches(visiting, placed(Lend(query, *schemas, count), count), PLACED)
    at_home = JoinPartitions(query, operator, *schemas, join.shares_probe_rows)
    return map_batches(shuffled(blocks, count), at_home, output)


def _by_cell(join: PartitionedJoin, is_probe: bool) -> DataFrame:
    route, cells = Route.of(join.query, join.cells, is_probe, join.plane), join.cells
    relation, salted = join.child if is_probe else join.indexed, bool(cells.salted_cells)
    return routed_blocks(
        relation, route.columns.names, partial(route_task, route), cells.partitions, salted
    )


def _along_curve(join: PartitionedNearest, is_probe: bool) -> DataFrame:
    homes, visits = (join.probe_homes, join.visits) if is_probe else (join.indexed_homes, None)

    def route(salt: str | None, task: int, batches: Batches) -> Batches:
        return homes.route(salt, visits.open() if visits else None, task, batches)

    relation, names = join.child if is_probe else join.indexed, [*homes.columns.names, *homes.group]
    return routed_blocks(relation, names, route, homes.steps.tasks, homes.steps.has_piles)
