"""Bringing a side's rows to the driver, which reads them for itself where it can."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql.pandas.types import from_arrow_schema

from sparkgeo.batches import Batches, regroup
from sparkgeo.geometry.buffers import binary_array
from sparkgeo.matching.columns import Columns
from sparkgeo.plan.pipeline import Pipeline
from sparkgeo.plan.relation import Relation
from sparkgeo.schema.types import spark_schema
from sparkgeo.sources.base import Source
from sparkgeo.spark.feeds import collect_arrow
from sparkgeo.spark.session import jvm_limit, parallelism
from sparkgeo.stages.pipelines import frame, launch, pipeline

_COUNTS = ("rows", "bytes", "geometry_bytes", "stopped", "dropped")
_GATHERED = pa.schema({**dict.fromkeys(_COUNTS, pa.int64()), "block": pa.binary()})
# A task may hold so many times its even share of a limit.
_UNEVENNESS = 2


def source_at_hand(planned: Pipeline) -> Source | None:
    """Return the pipeline's source, if the driver can run all of it."""
    return (
        planned.source if planned.source and planned.source.is_sized and not planned.joins else None
    )


def collect(relation: Relation, names: Sequence[str], limit: int) -> pa.Table | None:
    """Return the columns on the driver, or None as soon as reading them passes `limit` bytes."""
    planned, schema = pipeline(relation, names), relation.schema(names)
    source = source_at_hand(planned)
    if source is None or source.size(list(planned.types)) > limit:
        output = spark_schema(relation.types(names))
        rows = launch(relation.spark, planned, output) if source else frame(relation, names)
        return collect_arrow(rows, schema)
    size, reader = 0, planned.reader()

    def read(part: int) -> list[pa.RecordBatch]:
        nonlocal size
        batches = []
        for batch in reader(range(part, part + 1)):
            size += batch.nbytes
            if size > limit:
                raise MemoryError
            batches.append(batch)
        return batches

    try:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return pa.Table.from_batches(chain(*pool.map(read, range(source.parts))), schema)
    except MemoryError:
        return None


class Gathered(NamedTuple):
    """`table` has the rows themselves, if they are `complete` and were few enough to bring."""

    rows: int
    bytes: int
    geometry_bytes: int
    complete: bool
    table: pa.Table | None


def gather(relation: Relation, columns: Columns, most_rows: int | None) -> Gathered:
    """Have the tasks that read these columns count them, and stop at their share of `most_rows`.

    With such a limit, the same job brings the rows, which are about to be indexed if they are few.
    """
    planned, schema = pipeline(relation, columns.names), relation.schema(columns.names)
    spark = relation.spark
    assert planned.source is not None
    share = _UNEVENNESS / max(len(planned.source.split(list(planned.types), parallelism(spark))), 2)
    room = 0 if most_rows is None else int(share * jvm_limit(spark))
    count = partial(_count, columns.geometry, most_rows and int(share * most_rows), room)
    found = collect_arrow(
        launch(spark, planned.then(count), from_arrow_schema(_GATHERED)), _GATHERED
    )
    rows, size, shapes, stopped, dropped = (int(found[name].to_numpy().sum()) for name in _COUNTS)
    blocks = (block.as_buffer() for block in found["block"] if block.is_valid)
    batches = (pa.ipc.read_record_batch(block, schema) for block in blocks)
    table = None if stopped or dropped else pa.Table.from_batches(batches, schema)
    return Gathered(rows, size, shapes, not stopped, table)


def _count(geometry: str, most_rows: int | None, room: int, batches: Batches) -> Batches:
    counts, kept = dict.fromkeys(_COUNTS, 0), list[pa.RecordBatch]()
    for batch in batches:
        counts["rows"] += len(batch)
        counts["bytes"] += batch.nbytes
        counts["geometry_bytes"] += batch[geometry].nbytes
        counts["dropped"] = counts["bytes"] > room
        counts["stopped"] = most_rows is not None and counts["rows"] > most_rows
        kept = [] if counts["dropped"] or counts["stopped"] else [*kept, batch]
        if counts["stopped"]:
            break
    yield pa.RecordBatch.from_pylist([{name: int(n) for name, n in counts.items()}], _GATHERED)
    for block in (batch.serialize() for batch in regroup(kept)):
        whole = binary_array(np.array([0, block.size]), block)
        yield pa.record_batch([*[[0]] * len(_COUNTS), whole], _GATHERED)
