"""The ways in which Python code runs over a DataFrame's rows."""

import functools
import gc
import sys
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.batches import Batches, Stage, conform
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.spark.session import SPARK_VERSION, has_arrow_functions

# Far more than a task leaves behind, and fewer than an import or a compilation does.
_FEW_OBJECTS = 30_000
# Yields, in one or more pieces for each batch, a value for every row.
Compute = Callable[[Batches], Iterator[pa.Array]]


def spare_the_collector() -> None:
    """PySpark collects garbage after each task; walking the imported libraries takes it 40 ms."""
    if len(gc.get_objects()) > _FEW_OBJECTS:
        gc.collect()
        gc.freeze()


@functools.cache
def spare_the_log() -> None:
    """A LIMIT ends a task by closing its socket, which PySpark's worker reports as a crash."""
    daemon: Any = sys.modules["__main__"]
    if getattr(daemon.__spec__, "name", "") != "pyspark.daemon":
        return

    def print_exc(*args: Any, **options: Any) -> None:
        if not isinstance(sys.exc_info()[1], BrokenPipeError | ConnectionResetError):
            traceback.print_exc(*args, **options)

    daemon.traceback = SimpleNamespace(**vars(traceback) | {"print_exc": print_exc})


def map_batches(df: DataFrame, stage: Stage, schema: T.StructType) -> DataFrame:
    def run(batches: Batches) -> Batches:
        spare_the_log()
        yield from stage(iter(batches))
        spare_the_collector()

    return df.mapInArrow(run, schema)


def arrow_function(function: Callable[..., Any], result: T.DataType, *names: str) -> Column:
    """Call a scalar Arrow function, which Spark has from 4.1."""
    column: Column = F.arrow_udf(function, result)(*names)  # type: ignore[attr-defined]
    return column


def computed(
    frame: DataFrame, names: Sequence[str], compute: Compute, kind: T.DataType
) -> tuple[DataFrame, Column]:
    """Return a frame with the same rows, and a column of it that is computed from `names`."""
    if not has_arrow_functions(frame.sparkSession):
        return _with_appended(frame, names, compute, kind)

    def sparkgeo(inputs: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        spare_the_log()
        arrays = (list(columns) if len(names) > 1 else [columns] for columns in inputs)
        yield from compute(pa.RecordBatch.from_arrays(each, names) for each in arrays)
        spare_the_collector()

    return frame, arrow_function(sparkgeo, kind, *names)


def _with_appended(
    frame: DataFrame, names: Sequence[str], compute: Compute, kind: T.DataType
) -> tuple[DataFrame, Column]:
    name = f"computed{len(frame.columns)}"
    output = spark_schema({field.name: field.dataType for field in frame.schema} | {name: kind})
    schema = arrow_schema(output)

    def append(batches: Batches) -> Batches:
        waiting: deque[pa.RecordBatch] = deque()

        def inputs() -> Batches:
            for batch in filter(len, batches):
                waiting.append(batch)
                yield batch.select(names)

        for values in filter(len, compute(inputs())):
            rows = waiting.popleft()
            if len(rows) > len(values):
                waiting.appendleft(rows[len(values) :])
            yield conform(rows[: len(values)].append_column(name, values), schema)

    return map_batches(frame, append, output), F.col(name)


def collect_arrow(df: DataFrame, schema: pa.Schema) -> pa.Table:
    if SPARK_VERSION >= (4, 0):
        return pa.Table.from_batches(
            [conform(b, schema) for b in df.toArrow().to_batches()], schema
        )

    def serialise(batches: Batches) -> Batches:
        for batch in batches:
            yield pa.record_batch({"batch": [conform(batch, schema).serialize().to_pybytes()]})

    rows = map_batches(df, serialise, spark_schema({"batch": T.BinaryType()})).collect()
    batches = [pa.ipc.read_record_batch(pa.py_buffer(bytes(row[0])), schema) for row in rows]
    return pa.Table.from_batches(batches, schema)
