"""A grouping on Spark: partial groups cross the shuffle as blocks, in buckets by their keys."""

from dataclasses import replace
from itertools import groupby

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkgeo.batches import Batches, bounded_batches, conform, one_batch, regroup
from sparkgeo.matching.pairs import Pairs
from sparkgeo.operators.grouping import WEIGHT, Grouping
from sparkgeo.partition.blocks import BlockWriter, block_schema, read_blocks
from sparkgeo.plan.nodes import SparkRows
from sparkgeo.plan.relation import Relation
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.spark.feeds import map_batches
from sparkgeo.spark.session import parallelism
from sparkgeo.spark.shuffle import PLACED, placed, shuffled
from sparkgeo.stages.pipelines import pipeline, run

# A task holds one bucket at a time.
_FEWEST_BUCKETS = 64


def grouped_rows(relation: Relation, grouping: Grouping) -> DataFrame:
    """Return a row for each group: its keys, a list for each value, and WEIGHT."""
    names, spark = [*grouping.keys, *grouping.values], relation.spark
    planned = pipeline(relation, names)
    if planned.source and planned.source.is_table and not planned.joins:
        relation = replace(relation, child=SparkRows("a table, which may yet gain rows"))
    asked = str(spark.conf.get("spark.sql.shuffle.partitions"))
    tasks = max(int(asked) if asked.isdigit() else 0, parallelism(spark)) if grouping.keys else 1
    buckets = tasks * -(-_FEWEST_BUCKETS // tasks)
    lists = {
        name: T.ArrayType(kind) for name, kind in relation.types(list(grouping.values)).items()
    }
    output = spark_schema(relation.types(grouping.keys) | lists | {WEIGHT: T.LongType()})
    sent = block_schema(relation.schema(names).append(pa.field(WEIGHT, pa.int64())))
    schema = arrow_schema(output)

    def route(task: int, batches: Batches) -> Batches:
        writer = BlockWriter(task, False, buckets)
        for rows in map(grouping.partial, regroup(filter(len, batches))):
            places = Pairs(np.arange(len(rows)), grouping.buckets(rows, buckets))
            yield from writer.fragments(rows, places)

    def merge(fragments: Batches) -> Batches:
        for _, blocks in groupby(read_blocks(fragments, sent, sent), lambda b: b.partition):
            rows = one_batch(pa.Table.from_batches(block.rows for block in blocks))
            yield from bounded_batches(conform(grouping.final(rows), schema))

    blocks = run(relation, names, placed(route, tasks), PLACED)
    return map_batches(shuffled(blocks, tasks), merge, output)
