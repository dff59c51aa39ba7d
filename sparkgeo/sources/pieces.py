"""Files that Python reads in pieces: on the driver if they are small, and else in tasks."""

import pickle
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from sparkgeo.batches import Batches, Stage, conform
from sparkgeo.plan.result_columns import restore
from sparkgeo.schema.arrow_types import spark_type, spark_values
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.sources.base import DriverTable, Pipeline
from sparkgeo.sources.opened import Opened
from sparkgeo.spark.broadcast import broadcast
from sparkgeo.spark.driver_rows import DriverRows
from sparkgeo.spark.feeds import map_batches

Piece = TypeVar("Piece")

DRIVER_BYTES = 32 << 20


def _in_tasks(
    spark: SparkSession,
    pieces: Sequence[Any],
    work: Callable[[int, Any], Batches],
    output: T.StructType,
    stage: Stage = lambda batches: batches,
) -> DataFrame:
    shared = broadcast(spark, pieces)

    def run(numbers: Batches) -> Batches:
        mine = [n for batch in numbers for n in batch[0].to_pylist()]
        return stage(chain.from_iterable(work(n, shared.open()[n]) for n in mine))

    return map_batches(spark.range(0, len(pieces), 1, len(pieces)), run, output)


def on_each_piece(
    spark: SparkSession, pieces: Sequence[Piece], work: Callable[[Piece], Any], on_driver: bool
) -> list[Any]:
    if on_driver:
        return list(map(work, pieces))

    def answer(number: int, piece: Piece) -> Batches:
        yield pa.record_batch({"number": [number], "answer": [pickle.dumps(work(piece))]})

    output = spark_schema({"number": T.LongType(), "answer": T.BinaryType()})
    return [
        pickle.loads(row[1]) for row in sorted(_in_tasks(spark, pieces, answer, output).collect())
    ]


def _held(piece: Callable[[], Batches], schema: pa.Schema) -> Batches:
    for batch in piece():
        yield pa.record_batch(list(map(spark_values, batch.columns, schema.names)), schema=schema)


def frame_of_pieces(
    spark: SparkSession,
    pieces: Sequence[Callable[[], Batches]],
    schema: pa.Schema,
    geo_types: dict[str, GeometryType],
    on_driver: bool,
) -> Opened:
    """Each piece yields batches with the columns of `schema`."""
    fields = [T.StructField(f.name, spark_type(f.type, f.name)) for f in schema]
    positional = {
        f"c{i}": geo_types[f.name].on(f) if f.name in geo_types else f for i, f in enumerate(fields)
    }
    types, held = {n: f.dataType for n, f in positional.items()}, arrow_schema(T.StructType(fields))
    if on_driver:
        table = pa.Table.from_batches((b for piece in pieces for b in _held(piece, held)), held)
        shared = broadcast(spark, table.rename_columns(list(positional)))
        rows = DriverRows(spark, shared.open, len(table), types).frame()
        return Opened(restore(rows, positional), DriverTable(table))

    def run(names: list[str], stage: Stage, output: T.StructType) -> DataFrame:
        def read(_: int, piece: Callable[[], Batches]) -> Batches:
            return (batch.select(names) for batch in _held(piece, held))

        return _in_tasks(spark, pieces, read, output, stage)

    inner = arrow_schema(spark_schema(types))
    rows = run(
        held.names, lambda batches: (conform(b, inner) for b in batches), spark_schema(types)
    )
    return Opened(restore(rows, positional), Pipeline(tuple(held.names), run))
