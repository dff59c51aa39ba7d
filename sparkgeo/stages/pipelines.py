"""Running a pipeline: in Spark's tasks, or on the driver where its rows are few."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from itertools import chain

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.batches import Batches, Stage, conform
from sparkgeo.expr.tree import Expr
from sparkgeo.plan.pipeline import Pipeline, pipeline_of
from sparkgeo.plan.relation import Relation
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.sources.base import Source, map_source
from sparkgeo.spark.columns import wrap
from sparkgeo.spark.feeds import collect_arrow, map_batches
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
    schema, stage = arrow_schema(spark_schema(planned.types)), partial(_chained, planned.steps)
    indexed = frozenset().union(*(join.indexed_files for join in planned.joins))
    if isinstance(planned.feed, Source):
        return map_source(spark, planned.feed, schema, stage, output, indexed)
    rows = made_from(frame(planned.feed, schema.names, planned.conditions), indexed)
    return map_batches(rows, lambda batches: stage(conform(b, schema) for b in batches), output)


def _chained(steps: Sequence[Stage], batches: Batches) -> Batches:
    return reduce(lambda rows, step: step(rows), steps, batches)


def read_here(planned: Pipeline, parts: range) -> Batches:
    assert planned.source is not None
    reader = planned.source.reader(arrow_schema(spark_schema(planned.types)))
    return _chained(planned.steps, reader(parts))


def source_at_hand(planned: Pipeline) -> Source | None:
    """Return the pipeline's source, if the driver can run all of it."""
    return (
        planned.source if planned.source and planned.source.is_sized and not planned.joins else None
    )


def collect(relation: Relation, names: Sequence[str], limit: int) -> pa.Table | None:
    """Return the columns on the driver, or None as soon as reading them passes `limit` bytes."""
    planned, schema = pipeline(relation, names), relation.schema(names)
    source = source_at_hand(planned)
    if source is None or source.size(list(planned.types)) > limit:
        output = spark_schema(relation.types(names))
        rows = launch(relation.spark, planned, output) if source else frame(relation, names)
        return collect_arrow(rows, schema)
    size = 0

    def read(part: int) -> list[pa.RecordBatch]:
        nonlocal size
        batches = []
        for batch in read_here(planned, range(part, part + 1)):
            size += batch.nbytes
            if size > limit:
                raise MemoryError
            batches.append(batch)
        return batches

    try:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return pa.Table.from_batches(chain(*pool.map(read, range(source.parts))), schema)
    except MemoryError:
        return None
