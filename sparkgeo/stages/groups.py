"""A grouping on Spark: partial groups cross the shuffle as blocks, in buckets by their keys."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import pyarrow as pa
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.batches import (
    BATCH_BYTES,
    Batches,
    Stage,
    bounded_batches,
    conform,
    one_batch,
    regroup,
)
from sparkgeo.expr.tree import Column
from sparkgeo.matching.pairs import Pairs
from sparkgeo.operators.grouping import Grouping, TotalsByMatch, key_hashes
from sparkgeo.operators.totals import COUNT
from sparkgeo.partition.blocks import BlockWriter, read_blocks
from sparkgeo.plan.nodes import Exchange, SparkRows, trace
from sparkgeo.plan.physical import BroadcastJoin, past_the_shuffle
from sparkgeo.plan.pipeline import Pipeline, Types, pipeline_of
from sparkgeo.plan.relation import Relation
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.spark.session import shuffle_tasks
from sparkgeo.spark.shuffle import PLACED, placed, shuffled
from sparkgeo.stages.pipelines import exchanged, launch, pipeline
from sparkgeo.stages.states import merged_state, state_columns

# A task holds one bucket at a time.
_FEWEST_BUCKETS = 64
# Spark totals fewer joined rows than this before the planning for tasks to do it is repaid.
FEWEST_ROWS = 500_000


def totals_repay(relation: Relation, names: list[str]) -> bool:
    """Return whether tasks make many of these rows, which they could total instead of sending."""
    planned = pipeline(past_the_shuffle(relation), names)
    if isinstance(planned.feed, Exchange):
        return True
    joins, source = [join for join in planned.joins if join.kept.pairs], planned.source
    if not (source and joins) or any(join.stored_cells for join in planned.joins):
        return False
    return max(source.rows, *(join.rows.count for join in joins)) >= FEWEST_ROWS


def grouped(relation: Relation, grouping: Grouping) -> DataFrame | Exchange:
    """Return a row for each group: its keys, its lists and its merged states."""
    names = list(dict.fromkeys([*grouping.keys, *grouping.lists, *grouping.measures]))
    names, relation = names or relation.names[:1], past_the_shuffle(relation)
    if (planned := pipeline(relation, names)).freezes_a_table:
        relation = replace(relation, child=SparkRows("a table, which may yet gain rows"))
        planned = pipeline(relation, names)
    states = state_columns(grouping.measures)
    output = spark_schema(relation.types(grouping.keys) | states)
    if not grouping.lists and (partials := _totalled(relation, planned, grouping)):
        schema = arrow_schema(output)
        partials = partials.then(lambda batches: (conform(batch, schema) for batch in batches))
        rows = launch(relation.spark, partials, output)
        return rows.groupBy(*grouping.keys).agg(*_merged(states))
    exchange = _shuffled(relation, planned, grouping)
    if grouping.keys:
        return exchange
    lists = (F.flatten(F.collect_list(name)).alias(name) for name in grouping.lists)
    return exchanged(exchange).agg(*lists, *_merged(states))  # no rows at all make one group too


def _merged(states: dict[str, T.DataType]) -> list[SparkColumn]:
    merges = {name: merged_state(name) for name in states} | {COUNT: f"coalesce(sum({COUNT}), 0)"}
    return [F.expr(sql).alias(name) for name, sql in merges.items()]


def _totalled(relation: Relation, planned: Pipeline, grouping: Grouping) -> Pipeline | None:
    """Return a pipeline of partial totals, if they are sure to be few enough for Spark to merge."""
    if not grouping.keys:
        return planned.then(lambda batches: map(grouping.partial, filter(len, batches)))
    ends = {name: list(trace(relation, relation.column(name)))[-1] for name in grouping.keys}
    join = ends[grouping.keys[0]][0]
    keys = {name: e.name for name, (at, e) in ends.items() if at is join and isinstance(e, Column)}
    if not (isinstance(join, BroadcastJoin) and join in planned.joins and len(keys) == len(ends)):
        return None
    if not join.indexed_types.keys() >= set(keys.values()):
        return None
    types = relation.types(list(grouping.measures)) | {join.position: T.LongType()}
    step = TotalsByMatch(join.position, join.index.open, keys, grouping.measures)
    return pipeline_of(relation, types).then(step)


def _shuffled(relation: Relation, planned: Pipeline, grouping: Grouping) -> Exchange:
    keys, values = relation.types(grouping.keys), relation.types(list(grouping.lists))
    states = state_columns(grouping.measures)
    types = keys | {name: T.ArrayType(kind) for name, kind in values.items()} | states

    def merge(partials: Batches) -> Batches:
        return bounded_batches(grouping.final(one_batch(pa.Table.from_batches(partials))))

    if not grouping.combines:
        sent = keys | values | relation.types(list(grouping.measures))
        return by_key(relation.spark, planned, sent, grouping.keys, merge, types)
    partials = planned.then(lambda batches: map(grouping.partial, regroup(filter(len, batches))))
    return by_key(relation.spark, partials, keys | values | states, grouping.keys, merge, types)


def by_key(
    spark: SparkSession,
    planned: Pipeline,
    sent: Types,
    keys: Sequence[str],
    stage: Stage,
    types: Types,
) -> Exchange:
    """Shuffle a pipeline's columns `sent`. `stage` gets each bucket of whole groups in turn."""
    tasks = shuffle_tasks(spark) if keys else 1
    buckets = tasks * -(-_FEWEST_BUCKETS // tasks)
    before, after = (arrow_schema(spark_schema(each)) for each in (sent, types))

    def route(task: int, batches: Batches) -> Batches:
        writer = BlockWriter(task, False, buckets)
        for rows in regroup((conform(batch, before) for batch in batches), BATCH_BYTES):
            places = (key_hashes([rows[name] for name in keys], len(rows)) >> 32) % buckets
            yield from writer.blocks(rows, Pairs(np.arange(len(rows)), places))

    def each_bucket(fragments: Batches) -> Batches:
        blocks = read_blocks(fragments, before, before)
        for _, members in groupby(blocks, lambda block: block.partition):
            made = stage(block.rows for block in members)
            yield from (conform(batch, after) for batch in made)

    blocks = launch(spark, planned.then(placed(route, tasks)), PLACED)
    return Exchange("a grouping", shuffled(blocks, tasks), each_bucket, types)
