"""Keeping rows on the executors, so that planning and the join share one computation of them."""

import atexit
import contextlib
import uuid
from collections import deque

from pyspark import StorageLevel
from pyspark.sql import DataFrame

from sparkgeo.spark.session import is_connect

# Nothing tells when a lazy result is done with. Letting go early costs only a recomputation.
_MOST_HELD = 8
_held: deque[DataFrame] = deque()


def held(frame: DataFrame) -> DataFrame:
    """Unlike a checkpoint, this starts no job and survives the loss of an executor."""
    # Spark would serve any equal plan from this cache, however its source has changed since.
    token = uuid.uuid4().hex
    own = frame.where(f"'{token}' = '{token}'")
    try:
        _held.append(own.persist(StorageLevel.MEMORY_AND_DISK))
    except Exception:  # serverless Spark has no cache
        return frame
    _release(keep=_MOST_HELD)
    return own


@atexit.register
def _release(keep: int = 0) -> None:
    while len(_held) > keep:
        frame = _held.popleft()
        # A Connect server drops its caches with the session, and may be gone by now.
        if keep or not is_connect(frame.sparkSession):
            with contextlib.suppress(Exception):
                frame.unpersist()
