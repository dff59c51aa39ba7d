"""Bringing a join's two sides together in tasks, under each strategy."""

from dataclasses import replace
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.batches import Batches
from sparkgeo.matching.search import Operator
from sparkgeo.operators.probe import Probe
from sparkgeo.partition.colocation import JoinInPlace
from sparkgeo.partition.lending import Lend
from sparkgeo.partition.routing import Route
from sparkgeo.partition.tasks import JoinPartitions, route_task
from sparkgeo.plan.nodes import Exchange
from sparkgeo.plan.physical import (
    BroadcastJoin,
    PartitionedJoin,
    PartitionedNearest,
    PhysicalJoin,
    files_under,
)
from sparkgeo.plan.pipeline import Types
from sparkgeo.sources.base import task_numbers
from sparkgeo.spark.feeds import map_batches
from sparkgeo.spark.lineage.labels import made_from
from sparkgeo.spark.shuffle import PLACED, placed, shuffled
from sparkgeo.stages.pipelines import exchanged, pipeline, run
from sparkgeo.stages.routing import routed_blocks


def run_join(join: PhysicalJoin, operator: Operator, output: T.StructType) -> DataFrame:
    """Return the rows that `operator` emits, over all tasks."""
    query = join.query
    if isinstance(join, BroadcastJoin):
        return run(join.child, query.probe.names, Probe(query, join.index.open, operator), output)
    return exchanged(partition_exchange(join, operator, output))


def partition_exchange(join: PhysicalJoin, operator: Operator, output: T.StructType) -> Exchange:
    assert isinstance(join, PartitionedJoin | PartitionedNearest)
    query = join.query
    schemas = join.child.schema(query.probe.names), join.indexed.schema(query.indexed.names)
    at_home = JoinPartitions(query, operator, *schemas, join.shares_probe_rows)
    types = {field.name: field.dataType for field in output}
    if isinstance(join, PartitionedJoin) and join.readers:
        return _in_place(join, at_home, types)
    if isinstance(join, PartitionedJoin):
        count = join.cells.tasks
        blocks = _by_cell(join, True).union(_by_cell(join, False))
    else:
        count = join.probe_homes.steps.tasks
        visiting = shuffled(_along_curve(join, True).union(_along_curve(join, False)), count)
        blocks = map_batches(visiting, placed(Lend(query, *schemas, count), count), PLACED)
    return Exchange("a partitioned join", shuffled(blocks, count), at_home, types)


def _in_place(join: PartitionedJoin, at_home: JoinPartitions, types: Types) -> Exchange:
    assert join.readers is not None
    spark, query, (owners, readers) = join.child.spark, join.query, join.readers
    plans = pipeline(join.child, query.probe.names), pipeline(join.indexed, query.indexed.names)
    route = Route.of(query, join.cells, False, join.plane)
    ours, theirs = (each.reader(spark) for each in plans)
    stage = JoinInPlace(at_home, owners, ours, route, readers, theirs, bool(join.kept.indexed))
    numbers = task_numbers(spark, join.cells.partitions, [each.stands_for for each in plans])
    return Exchange("a partitioned join", made_from(numbers, files_under(join)), stage, types)


def _by_cell(join: PartitionedJoin, is_probe: bool) -> DataFrame:
    route, cells = Route.of(join.query, join.cells, is_probe, join.plane), join.cells
    route = replace(route, places=join.places.open) if is_probe and join.places else route
    relation, salted = join.child if is_probe else join.indexed, bool(cells.salted_cells)
    return routed_blocks(
        relation, route.columns.names, partial(route_task, route), cells.tasks, salted
    )


def _along_curve(join: PartitionedNearest, is_probe: bool) -> DataFrame:
    homes, visits = (join.probe_homes, join.visits) if is_probe else (join.indexed_homes, None)

    def route(salt: str | None, task: int, batches: Batches) -> Batches:
        return homes.route(salt, visits.open() if visits else None, task, batches)

    relation, names = join.child if is_probe else join.indexed, [*homes.columns.names, *homes.group]
    return routed_blocks(relation, names, route, homes.steps.tasks, homes.steps.has_piles)
