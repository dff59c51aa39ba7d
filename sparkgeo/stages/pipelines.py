"""Running a pipeline in Spark's tasks."""

from collections.abc import Sequence
from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.batches import Stage, chained, conform
from sparkgeo.expr.tree import Expr
from sparkgeo.plan.nodes import Exchange
from sparkgeo.plan.pipeline import Pipeline, pipeline_of
from sparkgeo.plan.relation import Relation
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.sources.base import Source, map_source
from sparkgeo.spark.columns import wrap
from sparkgeo.spark.feeds import map_batches
from sparkgeo.spark.lineage.labels import made_from


def frame(relation: Relation, names: Sequence[str], conditions: Sequence[Expr] = ()) -> DataFrame:
    """Return these columns as Spark computes them."""
    rows = relation.positional
    for condition in filter(None, [relation.prefilter, *conditions]):
        rows = rows.where(str(relation.lower(condition)))
    if added := {n: F.expr(str(relation.added[n])) for n in names if n in relation.added}:
        rows = rows.withColumns(added)
    return rows.select(*(wrap(name, relation.column(name).type) for name in names))


def pipeline(relation: Relation, names: Sequence[str]) -> Pipeline:
    return pipeline_of(relation, relation.types(names))


def is_repeatable(relation: Relation, names: Sequence[str]) -> bool:
    """Return whether tasks read these columns themselves, and so get the same rows each time."""
    return pipeline(relation, names).source is not None


def run(relation: Relation, names: Sequence[str], stage: Stage, output: T.StructType) -> DataFrame:
    """Return what `stage` makes of these columns."""
    return launch(relation.spark, pipeline(relation, names).then(stage), output)


def launch(spark: SparkSession, planned: Pipeline, output: T.StructType) -> DataFrame:
    schema, stage = arrow_schema(spark_schema(planned.types)), partial(chained, planned.steps)
    indexed = frozenset().union(*(join.indexed_files for join in planned.joins))
    if isinstance(planned.feed, Source):
        return map_source(spark, planned.feed, schema, stage, output, indexed, planned.stands_for)
    if isinstance(planned.feed, Exchange):
        return map_batches(planned.feed.blocks, stage, output)
    rows = made_from(frame(planned.feed, schema.names, planned.conditions), indexed)
    return map_batches(rows, lambda batches: stage(conform(b, schema) for b in batches), output)


def exchanged(node: Exchange) -> DataFrame:
    return map_batches(node.blocks, node.stage, spark_schema(dict(node.types)))
