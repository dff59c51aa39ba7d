"""Joined rows on Spark, through whichever feed moves the fewest values to Python."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type

from sparkgeo.batches import Stage
from sparkgeo.execution.strategy import Strategy
from sparkgeo.matching.overlap import overlap_type
from sparkgeo.operators.join import (
    INDEXED_ROW,
    KEY,
    MATCHED,
    JoinRows,
    JoinType,
    LoneRows,
    some_match_lists,
)
from sparkgeo.operators.nearest import NearestRows
from sparkgeo.plan.result_columns import measure_types
from sparkgeo.plan.side import Side
from sparkgeo.schema.geometry_type import is_derived
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.sources.base import Pipeline
from sparkgeo.spark.session import has_arrow_functions
from sparkgeo.stages.broadcast import Broadcast, union
from sparkgeo.stages.late_column import with_late_column

# Spark cannot prune columns through a Python task. Past this many, letting it read the files
# itself is faster for a query that then uses few of them.
_MOST_FUSED_COLUMNS = 8
# From this size, sending geometry that no one reads costs about what fetching it on demand does.
_LATE_GEOMETRY_BYTES = 64
# From this size, a broadcast row costs more to send with each match than to look up in the JVM.
_WIDE_ROW_BYTES = 32


def joined_rows(strategy: Strategy, keep: JoinType) -> DataFrame:
    """Return the kept rows under positional names. `keep` has the left side as its probe."""
    if strategy.probe.name == "right":
        keep = keep.swapped()
    if isinstance(strategy, Broadcast):
        return _broadcast_rows(strategy, keep)
    unsettled = keep.indexed or (keep.probe if strategy.shares_probe_rows else None)
    rows = strategy.run(*_operator(strategy, keep, bool(unsettled)))
    return _settle(rows, unsettled) if unsettled else rows


def _operator(
    strategy: Strategy, keep: JoinType, with_keys: bool, by_position: bool = False
) -> tuple[JoinRows, T.StructType]:
    types = strategy.probe.table.types(strategy.query.probe.values)
    indexed = strategy.indexed.table.types(strategy.query.indexed.values)
    types |= {INDEXED_ROW: T.LongType()} if by_position else indexed
    if with_keys:
        types |= {KEY: strategy.key_type, MATCHED: T.BooleanType()}
    types |= {name: from_arrow_type(overlap_type(name)) for name in strategy.query.overlaps}
    output = spark_schema(types | _neighbour_measures(strategy))
    rows = NearestRows if strategy.query.is_nearest else JoinRows
    return rows(keep, arrow_schema(output)), output


def _neighbour_measures(strategy: Strategy) -> dict[str, T.DataType]:
    near = strategy.query.near
    return measure_types(near) if near and strategy.query.is_nearest else {}


def _broadcast_rows(strategy: Broadcast, keep: JoinType) -> DataFrame:
    probe, names = strategy.probe, strategy.query.probe.names
    if not keep.indexed:
        if strategy.cell_join:
            return _through_match_lists(strategy, keep)
        if not has_arrow_functions(probe.table.spark):
            return _from_tasks(strategy, keep)
        if probe.table.in_tasks(names) and len(names) <= _MOST_FUSED_COLUMNS:
            return _straight_from_files(strategy, keep)
        near = strategy.query.near
        # Ties are unbounded, and a self-join compares whole rows.
        needs_tasks = strategy.query.overlaps or (near and (near.all_ties or near.same_row))
        if strategy.values_bytes <= probe.jvm_limit and not needs_tasks:
            return _through_match_lists(strategy, keep)
        return _from_tasks(strategy, keep)
    if keep.pairs and not probe.table.in_files(strategy.query.probe.deciding):
        # Only files are sure to give the same rows twice, so everything rides on one evaluation.
        rows = strategy.run(*_operator(strategy, keep, True))
        return _settle(
            rows.unionByName(strategy.rows.frame(), allowMissingColumns=True), keep.indexed
        )

    flags = spark_schema({KEY: strategy.key_type, MATCHED: T.BooleanType()})
    matched = strategy.carrying([]).run(
        JoinRows(JoinType(False, None, keep.indexed), arrow_schema(flags)), flags
    )
    alone = strategy.rows.frame().join(
        matched, KEY, "semi" if keep.indexed == "matched" else "anti"
    )
    if not keep.pairs:
        return alone
    pairs = _broadcast_rows(strategy, keep._replace(indexed=None))
    return pairs.unionByName(alone, allowMissingColumns=True)


def _from_tasks(strategy: Broadcast, keep: JoinType) -> DataFrame:
    """Wide indexed rows, such as zones with their geometry, are left for Spark to add or prune."""
    wide = _WIDE_ROW_BYTES * strategy.rows.count < strategy.values_bytes <= strategy.probe.jvm_limit
    if not (wide and keep.pairs):
        return strategy.run(*_operator(strategy, keep, False))
    rows = strategy.run(*_operator(strategy, keep, False, by_position=True))
    indexed = F.broadcast(strategy.rows.frame().withColumnRenamed(KEY, INDEXED_ROW))
    return rows.join(indexed, INDEXED_ROW, "left" if keep.probe else "inner")


def _straight_from_files(strategy: Broadcast, keep: JoinType) -> DataFrame:
    table, columns = strategy.probe.table, strategy.query.probe
    compares_rows = strategy.query.near and strategy.query.near.same_row
    late = (
        _seldom_read(strategy.probe) if table.in_files(columns.names) and not compares_rows else []
    )
    if not late:
        return _from_tasks(strategy, keep)
    position = table.file_position()
    lighter = strategy.carrying([position, *(name for name in columns.values if name not in late)])
    rows = _from_tasks(lighter, keep)
    for name in late:
        rows = with_late_column(rows, table, name, position)
    return rows


def _seldom_read(probe: Side) -> list[str]:
    """Return the columns that are costly to send to the JVM and that most queries then drop."""
    size, fields = probe.measure(None), probe.table.fields
    large = size.geometry_bytes >= _LATE_GEOMETRY_BYTES * size.rows
    return [
        name
        for name in probe.columns.values
        if (large and name == probe.columns.geometry)
        or (is_derived(fields[name]) and fields[name].dataType != T.LongType())
    ]


def _through_match_lists(strategy: Broadcast, keep: JoinType) -> DataFrame:
    """Send Python only the geometry, leaving payload, pruning and pushdown to the JVM."""
    if keep.pairs:
        if measures := _neighbour_measures(strategy):
            keyed = strategy.neighbour_rows(measures, every_row=bool(keep.probe))
        else:
            keyed = strategy.keyed_rows(every_row=bool(keep.probe))
        return keyed.join(
            F.broadcast(strategy.rows.frame()), KEY, "left" if keep.probe else "inner"
        )
    matched, values = keep.probe == "matched", strategy.query.probe.values
    parts = (
        rows.where(F.size(keys) > 0 if matched else F.size(keys) == 0).select(*values)
        for rows, keys in strategy.match_lists(not matched, some_match_lists)
    )
    return reduce(union, parts)


def pipeline(strategy: Strategy, keep: JoinType, columns: Sequence[str]) -> Pipeline | None:
    """Return how a later stage, such as a write, can run inside this join's own tasks."""
    keep = keep.swapped() if strategy.probe.name == "right" else keep
    if not isinstance(strategy, Broadcast) or strategy.cell_join or keep.indexed:
        return None
    if not strategy.probe.table.in_tasks(strategy.query.probe.names):
        return None

    def run(names: list[str], stage: Stage, output: T.StructType) -> DataFrame:
        lighter = strategy.carrying([n for n in strategy.query.probe.values if n in names])
        rows = _operator(lighter, keep, False)[0]
        rows = replace(rows, schema=pa.schema(rows.schema.field(name) for name in names))
        return lighter.run(lambda search, batches: stage(rows(search, batches)), output)

    return Pipeline(tuple(columns), run)


def _settle(rows: DataFrame, wanted: LoneRows) -> DataFrame:
    """Decide the rows that several tasks saw, by the flags that share their KEY."""
    settled = F.col(KEY).isNull()
    # Settled rows stay in groups by the task that made them, so no zone becomes a hot key.
    rows = rows.withColumn("origin", F.when(settled, F.spark_partition_id()))
    rows = rows.withColumn("found", F.max(MATCHED).over(Window.partitionBy(KEY, "origin")))
    verdict = F.col("found").isNotNull() if wanted == "matched" else F.col("found").isNull()
    return rows.where(settled | (F.col(MATCHED).isNull() & verdict))
