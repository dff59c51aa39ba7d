"""PySpark logs a page of JSON for each refused query, even one that was only a question."""

import contextlib
import logging
import threading
from collections.abc import Iterator

from sparkgeo.spark.session import SPARK_VERSION


@contextlib.contextmanager
def without_query_log() -> Iterator[None]:
    """Silence that log for this thread."""
    ours = threading.get_ident()

    def is_another_s(record: logging.LogRecord) -> bool:
        return record.thread != ours

    with contextlib.ExitStack() as undo:
        if SPARK_VERSION >= (4, 0):
            from pyspark.logger import PySparkLogger

            for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
                (logger := PySparkLogger.getLogger(name)).addFilter(is_another_s)
                undo.callback(logger.removeFilter, is_another_s)
        yield
