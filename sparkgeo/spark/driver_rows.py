"""Rows that were read or collected on the driver, made available to Spark again."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import types as T

from sparkgeo.batches import Batches, bounded_batches, conform
from sparkgeo.operators.join import KEY
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.spark.feeds import arrow_function, map_batches
from sparkgeo.spark.session import SPARK_VERSION, has_arrow_functions, parallelism

_ROWS_PER_TASK = 100_000
# Inline rows save a Python job of about 0.1 s, which every task of a join would wait for.
_INLINE_ROWS, _INLINE_BYTES = 10_000, 1 << 20


@dataclass(frozen=True)
class DriverRows:
    """`load` opens the rows on a worker. KEY is a row's position."""

    spark: SparkSession
    load: Callable[[], pa.RecordBatch | pa.Table]
    count: int
    types: dict[str, T.DataType]
    # The same rows, if they are few and plain enough to be put in the query plan itself.
    inline: pa.Table | None = None

    @staticmethod
    def as_inline(rows: pa.RecordBatch) -> pa.Table | None:
        kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_string, pa.types.is_boolean)
        plain = all(any(is_kind(kind) for is_kind in kinds) for kind in rows.schema.types)
        few = len(rows) <= _INLINE_ROWS and rows.nbytes <= _INLINE_BYTES
        if SPARK_VERSION < (4, 0) or not (plain and few):
            return None
        columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        return pa.table({**columns, KEY: np.arange(len(rows))})

    def _tasks(self) -> int:
        return min(self.count // _ROWS_PER_TASK + 1, parallelism(self.spark))

    def keys(self) -> DataFrame:
        return self.spark.range(0, self.count, 1, self._tasks()).toDF(KEY)

    def frame(self) -> DataFrame:
        output = spark_schema({**self.types, KEY: T.LongType()})
        if self.inline:
            return self.spark.createDataFrame(self.inline, output)
        load, names, schema = self.load, list(self.types), arrow_schema(output)
        tasks = self._tasks()
        bounds = np.linspace(0, self.count, tasks + 1).astype(int).tolist()

        def emit(numbers: Batches) -> Batches:
            for task in (n for batch in numbers for n in batch[0].to_pylist()):
                start, stop = bounds[task : task + 2]
                rows = load()[start:stop].append_column(KEY, pa.array(np.arange(start, stop)))
                for batch in pa.table(rows).select([*names, KEY]).to_batches():
                    yield from bounded_batches(conform(batch, schema))

        return map_batches(self.spark.range(0, tasks, 1, tasks), emit, output)

    def attach(self, df: DataFrame, heavy: str | None) -> DataFrame:
        """Add the rows' columns to a frame that holds each KEY at most once.

        The `heavy` column has a function of its own, which Spark drops if nothing reads it.
        """
        if not has_arrow_functions(self.spark):
            return df.join(self.frame(), KEY)
        groups = [[name for name in self.types if name != heavy], [heavy] if heavy else []]
        lookups = {f"group{i}": self._lookup(names) for i, names in enumerate(groups) if names}
        return df.withColumns(lookups).selectExpr("*", *(f"{name}.*" for name in lookups))

    def _lookup(self, names: list[str]) -> Column:
        load = self.load

        def look_up(keys: pa.Array) -> pa.Array:
            return load().select(names).take(keys).to_struct_array()

        return arrow_function(
            look_up, spark_schema({name: self.types[name] for name in names}), KEY
        )
