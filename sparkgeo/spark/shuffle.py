"""Moving Arrow blocks to the tasks that were planned for them."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from sparkgeo.batches import Batches, Stage
from sparkgeo.partition.blocks import FRAGMENTS
from sparkgeo.partition.placement import placement_keys

# Takes a task's number and rows, and yields FRAGMENTS.
Route = Callable[[int, Batches], Batches]
PLACED = from_arrow_schema(FRAGMENTS.append(pa.field("placement", pa.int32())))


def task_number() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


def placed(route: Route, partitions: int) -> Stage:
    """Return a stage that yields PLACED. Further partitions are dealt out in turn."""
    placements = np.array(placement_keys(partitions), np.int32)

    def place(batches: Batches) -> Batches:
        for block in route(task_number(), batches):
            keys = placements[block["partition"].to_numpy() % partitions]
            yield block.append_column("placement", pa.array(keys))

    return place


def shuffled(blocks: DataFrame, partitions: int) -> DataFrame:
    return blocks.repartition(partitions, "placement").sortWithinPartitions("partition", "order")
