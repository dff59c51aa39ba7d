"""Keeping rows on the executors, so that planning and the join share one computation of them."""

import atexit
import contextlib
import uuid
from collections import deque

from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.schema.types import PLAIN_TYPES
from sparkgeo.spark.session import is_connect

# Nothing tells when a lazy result is done with. Letting go early costs only a recomputation.
_MOST_HELD = 8
_held: deque[DataFrame] = deque()


def held(frame: DataFrame) -> DataFrame:
    """Unlike a checkpoint, this starts no job and survives the loss of an executor."""
    if not all(map(is_cacheable, frame.schema)):
        return _held_in_structs(frame)
    # Spark would serve any equal plan from this cache, however its source has changed since.
    token = uuid.uuid4().hex
    own = frame.where(f"'{token}' = '{token}'")
    try:
        _held.append(own.persist(StorageLevel.MEMORY_AND_DISK))
    except Exception:  # serverless Spark has no cache
        return frame
    _release(keep=_MOST_HELD)
    return own


def is_cacheable(field: T.StructField) -> bool:
    return isinstance(field.dataType, (*PLAIN_TYPES, T.StringType, T.StructType, T.ArrayType))


def _held_in_structs(frame: DataFrame) -> DataFrame:
    """Spark's cache has no column of some types, such as GEOMETRY, but holds them as fields."""
    packed = held(frame.select(*(F.struct(name).alias(name) for name in frame.columns)))
    return packed.select(*(f"{name}.{name}" for name in frame.columns))


@atexit.register
def _release(keep: int = 0) -> None:
    while len(_held) > keep:
        frame = _held.popleft()
        # A Connect server drops its caches with the session, and may be gone by now.
        if keep or not is_connect(frame.sparkSession):
            with contextlib.suppress(Exception):
                frame.unpersist()
