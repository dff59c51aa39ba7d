"""Files that Python reads in pieces: on the driver if they are small, and else in tasks."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from sparkgeo.batches import Batches, conform
from sparkgeo.schema.arrow_types import spark_type, spark_values
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.sources.base import Reader, Source, map_source
from sparkgeo.sources.opened import Opened
from sparkgeo.sources.tables import DriverTable
from sparkgeo.spark.columns import restore

Piece = TypeVar("Piece")

DRIVER_BYTES = 32 << 20


@dataclass(frozen=True, eq=False)
class Pieces(Source):
    """Each piece yields batches of the columns `names`."""

    pieces: Sequence[Callable[[], Batches]]
    names: list[str]

    is_sized = False

    def __str__(self) -> str:
        return f"{self.parts:,} pieces of files"

    @property
    def parts(self) -> int:
        return len(self.pieces)

    def split(self, names: Sequence[str], cores: int) -> list[range]:
        return [range(at, at + 1) for at in range(self.parts)]

    def reader(self, schema: pa.Schema) -> Reader:
        return partial(self._read, schema)

    def _read(self, schema: pa.Schema, parts: range) -> Batches:
        places = [self.names.index(name) for name in schema.names]
        for batch in (batch for part in parts for batch in self.pieces[part]()):
            columns = map(spark_values, batch.select(places).columns, schema.names)
            yield pa.record_batch(list(columns), schema=schema)


def on_each_piece(
    spark: SparkSession, pieces: Sequence[Piece], work: Callable[[Piece], Any], on_driver: bool
) -> list[Any]:
    if on_driver:
        return list(map(work, pieces))
    output = spark_schema({"number": T.LongType(), "answer": T.BinaryType()})
    answers = Pieces([partial(_answer, work, *each) for each in enumerate(pieces)], output.names)
    rows = map_source(spark, answers, arrow_schema(output), lambda batches: batches, output)
    return [pickle.loads(row[1]) for row in sorted(rows.collect())]


def _answer(work: Callable[[Piece], Any], number: int, piece: Piece) -> Batches:
    yield pa.record_batch({"number": [number], "answer": [pickle.dumps(work(piece))]})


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
    output = spark_schema({name: field.dataType for name, field in positional.items()})
    held, sent = arrow_schema(T.StructType(fields)), arrow_schema(output)
    source: Source = Pieces(pieces, schema.names)
    if on_driver:
        source = DriverTable(pa.Table.from_batches(source.reader(held)(range(len(pieces))), held))
    rows = map_source(spark, source, held, lambda each: (conform(b, sent) for b in each), output)
    return Opened(restore(rows, positional), source)
