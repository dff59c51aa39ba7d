"""A table in the driver's memory as a source."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from sparkgeo.batches import Batches, bounded_batches, conform
from sparkgeo.sources.base import Reader, Source
from sparkgeo.spark.broadcast import BroadcastValue, broadcast

_ROWS_PER_PART = 100_000


@dataclass(frozen=True, eq=False)
class DriverTable(Source):
    table: pa.Table
    sent: list[BroadcastValue[pa.Table]] = field(default_factory=list)

    def __str__(self) -> str:
        return f"a table of {self.rows:,} rows from the driver"

    @property
    def rows(self) -> int:
        return len(self.table)

    @property
    def parts(self) -> int:
        return self.rows // _ROWS_PER_PART + 1

    def size(self, names: Sequence[str]) -> int:
        return int(self.table.select(names).nbytes)

    def split(self, names: Sequence[str], cores: int) -> list[range]:
        cuts = np.linspace(0, self.parts, min(self.parts, cores) + 1).astype(int).tolist()
        return [range(*bounds) for bounds in pairwise(cuts)]

    def reader(self, schema: pa.Schema) -> Reader:
        return partial(_read, self.table, schema)

    def task_reader(self, spark: SparkSession, schema: pa.Schema) -> Reader:
        if not self.sent:
            self.sent.append(broadcast(spark, self.table))
        shared = self.sent[0]
        return lambda parts: _read(shared.open(), schema, parts)


def _read(table: pa.Table, schema: pa.Schema, parts: range) -> Batches:
    rows = table.select(schema.names)[parts.start * _ROWS_PER_PART : parts.stop * _ROWS_PER_PART]
    for batch in rows.to_batches(_ROWS_PER_PART):
        yield from bounded_batches(conform(batch, schema))
