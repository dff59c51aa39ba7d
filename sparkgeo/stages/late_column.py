"""A large column that tasks leave out of their results, and that is read again only if used.

Spark cannot prune the output of a Python task, but it does drop a function that nothing reads.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparkgeo.arrays import Integers
from sparkgeo.batches import bounded_slices
from sparkgeo.geometry.buffers import row_sizes
from sparkgeo.plan.relation import Table
from sparkgeo.sources.parquet_scan import RowGroupReader
from sparkgeo.spark.broadcast import broadcast
from sparkgeo.spark.feeds import arrow_function


def with_late_column(rows: DataFrame, table: Table, name: str, position: str) -> DataFrame:
    """Add the stored column `name`, given a column of positions in the table's files."""
    shared = broadcast(table.spark, table.file_reader([name]))

    def sparkgeo_fetch(positions: Iterator[pa.Array]) -> Iterator[pa.Array]:
        cursor = Cursor(shared.open())
        for wanted in positions:
            yield from cursor.take(wanted.to_numpy())

    return rows.withColumn(
        name, arrow_function(sparkgeo_fetch, table.types([name])[name], position)
    )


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
            self._batches, self._group = self._reader.read(range(group, group + 1)), group
            self._start = self._stop = int(self._reader.first_rows[group])
        while position >= self._stop:
            self._values = next(self._batches)[0]
            self._start, self._stop = self._stop, self._stop + len(self._values)
