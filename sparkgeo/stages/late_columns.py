"""Rows from tasks to Spark, with large columns left out and added again only if they are used.

Spark cannot prune the output of a Python task, but it does drop a function that nothing reads,
and the unread columns of a join of its own.
"""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import Column as SparkColumn
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.arrays import Integers
from sparkgeo.batches import bounded_slices
from sparkgeo.expr.tree import Column
from sparkgeo.geometry.buffers import row_sizes
from sparkgeo.operators.join import KEY
from sparkgeo.plan.nodes import Scan, trace
from sparkgeo.plan.physical import BroadcastJoin
from sparkgeo.plan.pipeline import Pipeline, Types, pipeline_of
from sparkgeo.plan.relation import Relation
from sparkgeo.schema.derived import is_derived
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.sources.parquet_scan import ParquetScan
from sparkgeo.sources.row_groups import POSITION, RowGroupReader
from sparkgeo.spark.broadcast import broadcast
from sparkgeo.spark.feeds import arrow_function
from sparkgeo.spark.session import has_arrow_functions, jvm_limit
from sparkgeo.stages.pipelines import launch

# From this size, sending geometry that no one reads costs about what fetching it on demand does.
_LATE_GEOMETRY_BYTES = 64
# A point's WKB costs four times as much to fetch as to send, but few queries read it after a join.
_MANY_ROWS = 1_000_000
# From this size, a broadcast row costs more to send with each match than to look up in the JVM.
_WIDE_ROW_BYTES = 32
# Spark takes about a second to collect and hash a million broadcast rows.
_FEW_ROWS, _MOST_JVM_ROWS = 10_000, 3_000_000


def fits_in_jvm(join: BroadcastJoin) -> bool:
    return join.values_bytes <= jvm_limit(join.child.spark) and join.rows.count <= _MOST_JVM_ROWS


def rows_from_tasks(node: Relation | BroadcastJoin, types: Types) -> DataFrame:
    """Return these columns, made in one pass."""
    spark, whole = (
        (node if isinstance(node, Relation) else node.child).spark,
        pipeline_of(node, types),
    )
    fetched = _seldom_read(node, types, whole) if has_arrow_functions(spark) else {}
    # A lookup repays its broadcast only where each indexed row is matched many times.
    rows_read = whole.source.rows if whole.source and whole.source.is_sized else math.inf
    repeated = (join for join in whole.joins if join.rows.count <= max(rows_read / 4, _FEW_ROWS))
    looked_up = {join: found for join in repeated if (found := _wide(node, types, join))}
    late = {*fetched, *(name for found in looked_up.values() for name in found)}
    positions = [POSITION] * bool(fetched) + [join.position for join in looked_up]
    sent = {n: kind for n, kind in types.items() if n not in late}
    sent |= dict.fromkeys(positions, T.LongType())
    planned = pipeline_of(node, sent) if late else whole
    rows = launch(spark, planned, spark_schema(sent))
    for join, found in looked_up.items():
        columns = (F.col(own).alias(name) for name, own in found.items())
        values = join.rows.frame().select(F.col(KEY).alias(join.position), *columns)
        rows = rows.join(F.broadcast(values), join.position, "left" if join.kept.probe else "inner")
    for name, stored in fetched.items():
        assert isinstance(planned.source, ParquetScan)
        reader = planned.source.reader(arrow_schema(spark_schema({stored: types[name]})))
        rows = rows.withColumn(name, _fetch(spark, reader, types[name]))
    return rows


def _wide(node: Relation | BroadcastJoin, types: Types, join: BroadcastJoin) -> dict[str, str]:
    """Return the columns that are this join's indexed values, if Spark should add those."""
    if join.values_bytes <= _WIDE_ROW_BYTES * join.rows.count or not fits_in_jvm(join):
        return {}
    return {
        name: expr.name
        for name, kind in types.items()
        for at, expr in trace(node, Column(kind, name))
        if at is join and isinstance(expr, Column) and expr.name in join.indexed_types
    }


def _seldom_read(node: Relation | BroadcastJoin, types: Types, whole: Pipeline) -> dict[str, str]:
    """Return the stored columns that are costly to send, and that most queries then drop."""
    scan, found = whole.source, {}
    for name, kind in types.items() if isinstance(scan, ParquetScan) else ():
        path = list(trace(node, Column(kind, name)))
        leaf, stored = path[-1]
        if not (scan and isinstance(leaf, Scan) and isinstance(stored, Column)):
            continue
        named = [(at, expr.name) for at, expr in path if isinstance(expr, Column)]
        fields = [at.fields[n] for at, n in named if isinstance(at, Relation) and n in at.fields]
        is_geometry = any(map(GeometryType.of, fields)) or any(
            isinstance(at, BroadcastJoin) and at.query.probe.geometry == n for at, n in named
        )
        large = is_geometry and scan.size([stored.name]) >= _LATE_GEOMETRY_BYTES * scan.rows
        large |= (
            kind == T.BinaryType() and scan.rows >= _MANY_ROWS and isinstance(node, BroadcastJoin)
        )
        if large or (any(map(is_derived, fields)) and kind != T.LongType()):
            found[name] = stored.name
    return found


def _fetch(spark: SparkSession, reader: RowGroupReader, kind: T.DataType) -> SparkColumn:
    shared = broadcast(spark, reader)

    def sparkgeo_fetch(positions: Iterator[pa.Array]) -> Iterator[pa.Array]:
        cursor = Cursor(shared.open())
        for wanted in positions:
            yield from cursor.take(wanted.to_numpy())

    return arrow_function(sparkgeo_fetch, kind, POSITION)


class Cursor:
    """Reads forward, which suits positions as tasks emit them. Any order gives the right values."""

    def __init__(self, reader: RowGroupReader) -> None:
        self._reader = reader
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._values, self._start, self._stop, self._group = pa.nulls(0), 0, 0, -1

    def take(self, positions: Integers) -> Iterator[pa.Array]:
        while len(positions):
            self._move_to(int(positions[0]))
            outside = (positions < self._start) | (positions >= self._stop)
            count = int(outside.argmax()) if outside.any() else len(positions)
            rows, positions = positions[:count] - self._start, positions[count:]
            for part in bounded_slices(row_sizes(self._values)[rows]):
                yield self._values.take(rows[part])

    def _move_to(self, position: int) -> None:
        group = int(np.searchsorted(self._reader.first_rows, position, side="right")) - 1
        if group != self._group or position < self._start:
            self._batches, self._group = self._reader(range(group, group + 1)), group
            self._start = self._stop = int(self._reader.first_rows[group])
        while position >= self._stop:
            self._values = next(self._batches)[0]
            self._start, self._stop = self._stop, self._stop + len(self._values)
