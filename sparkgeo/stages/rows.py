"""A join's rows as a DataFrame, by whichever feed moves the fewest values to and from Python."""

from dataclasses import replace

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.operators.join import KEY, MATCHED, JoinRows, JoinType, LoneRows
from sparkgeo.operators.nearest import NearestRows
from sparkgeo.plan.nodes import Exchange, SparkRows
from sparkgeo.plan.physical import BroadcastJoin, PhysicalJoin
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.spark.session import has_arrow_functions
from sparkgeo.stages.joins import partition_exchange, run_join
from sparkgeo.stages.late_columns import fits_in_jvm, rows_from_tasks
from sparkgeo.stages.match_lists import rows_by_lists
from sparkgeo.stages.pipelines import is_repeatable, pipeline

# Spark cannot prune columns through a Python task. Past this many, letting it read the files
# itself is faster for a query that then uses few of them.
_MOST_FUSED_COLUMNS = 8
# A filter's task reads every row, and spends twice that again on each that it sends.
_MOST_FILTERED_COLUMNS = 40


def joined_rows(join: PhysicalJoin) -> DataFrame:
    """Return the kept rows under positional names."""
    kept = join.kept
    if not isinstance(join, BroadcastJoin):
        unsettled = _unsettled(join)
        return _settled(_emitted(join, True), unsettled) if unsettled else _emitted(join, False)
    if kept.indexed:
        return _with_lone_indexed_rows(join)
    if cause := why_spark_reads(join):
        join = replace(join, child=replace(join.child, child=SparkRows(cause)))
    if _goes_by_lists(join):
        return rows_by_lists(join)
    types = join.child.types(join.query.probe.values) | dict(join.indexed_types) | join.measures
    return rows_from_tasks(join, types)


def why_spark_reads(join: PhysicalJoin) -> str | None:
    """Return why a join's rows come from Spark's own scan, though tasks could read the files."""
    if not isinstance(join, BroadcastJoin) or join.kept.indexed:
        return None
    planned = pipeline(join.child, join.query.probe.names)
    if planned.source is None or not planned.source.spark_reads or planned.joins:
        return None
    if join.stored_cells:
        return "stored cells, which Spark joins by itself"
    if join.is_selective:
        return "a window that leaves few rows"
    most = (
        _MOST_FUSED_COLUMNS if join.share is None else _MOST_FILTERED_COLUMNS / (1 + 2 * join.share)
    )
    if len(planned.types) > most and _can_list(join):
        return f"its {len(planned.types)} columns, of which Spark reads only those that get used"
    return None


def _can_list(join: BroadcastJoin) -> bool:
    # Ties are unbounded, and a self-join compares whole rows.
    near = join.query.near
    needs_tasks = join.query.overlaps or (near and (near.all_ties or near.same_row))
    return has_arrow_functions(join.child.spark) and fits_in_jvm(join) and not needs_tasks


def _goes_by_lists(join: BroadcastJoin) -> bool:
    planned = pipeline(join.child, join.query.probe.names)
    # Each list costs a Python process, so a longer chain of joins shares one pass instead.
    short = len(planned.joins) < 2 and planned.source is None
    return join.stored_cells is not None or (short and _can_list(join))


def settled_exchange(join: PhysicalJoin) -> Exchange | None:
    """Return a partitioned join's last stage, if that gives the finished rows."""
    if isinstance(join, BroadcastJoin) or _unsettled(join):
        return None
    return partition_exchange(join, *_emitter(join, False))


def _unsettled(join: PhysicalJoin) -> LoneRows:
    return join.kept.indexed or (join.kept.probe if join.shares_probe_rows else None)


def _emitter(join: PhysicalJoin, with_keys: bool) -> tuple[JoinRows, T.StructType]:
    types = join.child.types(join.query.probe.values) | dict(join.indexed_types) | join.measures
    flags = {KEY: join.key_type, MATCHED: T.BooleanType()} if with_keys else {}
    output, rows = spark_schema(types | flags), NearestRows if join.query.is_nearest else JoinRows
    return rows(join.kept, arrow_schema(output)), output


def _emitted(join: PhysicalJoin, with_keys: bool) -> DataFrame:
    return run_join(join, *_emitter(join, with_keys))


def _with_lone_indexed_rows(join: BroadcastJoin) -> DataFrame:
    kept, query = join.kept, join.query
    if kept.pairs and not is_repeatable(join.child, query.probe.names):
        # Only a source is sure to give the same rows twice, so all rides on one evaluation.
        rows = _emitted(join, True).unionByName(join.rows.frame(), allowMissingColumns=True)
        return _settled(rows, kept.indexed)
    flags = spark_schema({KEY: join.key_type, MATCHED: T.BooleanType()})
    bare = replace(join, query=replace(query, probe=replace(query.probe, values=())))
    matched = run_join(
        bare, JoinRows(JoinType(False, None, kept.indexed), arrow_schema(flags)), flags
    )
    alone = join.rows.frame().join(matched, KEY, "semi" if kept.indexed == "matched" else "anti")
    if not kept.pairs:
        return alone
    pairs = joined_rows(replace(join, kept=kept._replace(indexed=None)))
    return pairs.unionByName(alone, allowMissingColumns=True)


def _settled(rows: DataFrame, wanted: LoneRows) -> DataFrame:
    """Decide the rows that several tasks saw, by the flags that share their KEY."""
    settled = F.col(KEY).isNull()
    # Settled rows stay in groups by the task that made them, so no zone becomes a hot key.
    rows = rows.withColumn("origin", F.when(settled, F.spark_partition_id()))
    rows = rows.withColumn("found", F.max(MATCHED).over(Window.partitionBy(KEY, "origin")))
    verdict = F.col("found").isNotNull() if wanted == "matched" else F.col("found").isNull()
    return rows.where(settled | (F.col(MATCHED).isNull() & verdict))
