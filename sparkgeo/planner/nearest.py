"""Preparing a nearest-neighbour join of two large sides: a curve, a sample, and boxes along it."""

from dataclasses import replace

import numpy as np
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from sparkgeo.batches import Batches, one_batch
from sparkgeo.kernels.box_tree import BoxTree
from sparkgeo.matching.indexing import IndexedRows, index_rows
from sparkgeo.matching.search import Query
from sparkgeo.operators.join import JoinType
from sparkgeo.partition.lending import STEP_BOXES, Homes, plainly
from sparkgeo.plan.explain import Plan
from sparkgeo.plan.physical import PartitionedNearest
from sparkgeo.plan.relation import Relation
from sparkgeo.plan.side import Side
from sparkgeo.planner.looks import pinned, survey
from sparkgeo.planner.sizes import Size
from sparkgeo.schema.types import spark_schema
from sparkgeo.spark.broadcast import broadcast
from sparkgeo.spark.feeds import collect_arrow
from sparkgeo.spark.shuffle import task_number
from sparkgeo.stages.pipelines import run

# The sample takes about this much memory. A larger one keeps more probes at home.
_SAMPLE_BYTES, _SAMPLED_ROW_OVERHEAD = 48 << 20, 200
_KEY_HASH = "key_hash"


def plan_nearest(
    probe: Side, indexed: Side, query: Query, kept: JoinType, plan: Plan, size: Size
) -> PartitionedNearest:
    assert query.near is not None and plan.partitions is not None
    group = {_KEY_HASH: "key"} if probe.columns.keys else {}
    streamed = _with_key_hash(probe)
    held = pinned(_with_key_hash(indexed), [*indexed.columns.names, *group])
    first, second = (
        survey(rows, [*c.names, *group], c.geometry, c.reader, group).moved(
            c.crs, query.near.metric.plane(c.crs)
        )
        for rows, c in ((streamed, probe.columns), (held, indexed.columns))
    )
    steps = (first + second).steps(plan.partitions)
    ours, theirs = (Homes(steps, side.columns, query.near, group) for side in (probe, indexed))
    visits = broadcast(held.spark, (query, _sample(held, query, size), _boxes(held, theirs)))
    types = held.types(indexed.columns.values)
    return PartitionedNearest(streamed, types, query, kept, plan, held, ours, theirs, visits)


def _with_key_hash(side: Side) -> Relation:
    """Add a column by which equal `on` values sort together, as a table's folders do."""
    relation, keys = side.relation, side.columns.keys
    text = f"xxhash64({', '.join(str(relation.column(key)) for key in keys)})"
    return relation.adding(**{_KEY_HASH: relation.in_sql(text, T.LongType(), keys)})


def _sample(relation: Relation, query: Query, size: Size) -> IndexedRows:
    columns = replace(query.indexed, values=(), order=())
    share = _SAMPLE_BYTES / max(4 * size.geometry_bytes + _SAMPLED_ROW_OVERHEAD * size.rows, 1)

    def draw(batches: Batches) -> Batches:
        random = np.random.default_rng(task_number())
        return (batch.filter(random.random(len(batch)) < share) for batch in batches)

    drawn = run(relation, columns.names, draw, spark_schema(relation.types(columns.names)))
    rows = one_batch(collect_arrow(drawn, relation.schema(columns.names)))
    return plainly(query).adapt(index_rows(rows, columns))


def _boxes(relation: Relation, homes: Homes) -> BoxTree:
    names = [homes.columns.geometry, *homes.group]
    found = run(relation, names, homes.boxes, from_arrow_schema(STEP_BOXES))
    merged = found.groupBy("step").agg(*map(F.min, ("xmin", "ymin")), *map(F.max, ("xmax", "ymax")))
    return homes.box_tree(collect_arrow(merged, STEP_BOXES))
