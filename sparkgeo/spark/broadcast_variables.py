"""Spark's broadcast variables, and the private calls that make them cheap and tidy."""

import contextlib
import threading
import weakref
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from sparkgeo.spark.mapped_cache import Packed
from sparkgeo.spark.session import runs_here


class _Files:
    """Spark leaves each broadcast's file on the driver until it stops. This deletes them sooner.

    Plans outlive every Python object, so only the JVM can tell when a broadcast is unused.
    """

    def __init__(self, context: Any) -> None:
        self._java = context._jvm.java.lang.ref
        self._unused = self._java.ReferenceQueue()
        self._paths = context._jvm.java.util.IdentityHashMap()

    def watch(self, variable: Any) -> None:
        """Note a new broadcast, and delete the files of those that have fallen out of use."""
        reference = self._java.WeakReference(variable._jbroadcast, self._unused)
        self._paths.put(reference, variable._path)
        while (reference := self._unused.poll()) is not None:
            Path(self._paths.remove(reference)).unlink(missing_ok=True)


_files: "weakref.WeakKeyDictionary[Any, _Files]" = weakref.WeakKeyDictionary()
_watching = threading.Lock()


def broadcast_variable(
    spark: SparkSession, value: object, packed: Packed
) -> tuple[Any, Path | None]:
    """Return a broadcast, and its file if that holds the `packed` value for local tasks to map.

    Unlike a file from `addFile`, a broadcast is fetched only by the jobs that use it.
    """
    from py4j.protocol import Py4JError  # absent from the Connect-only client

    context: Any = spark.sparkContext
    if folder := getattr(context, "_temp_dir", None):
        Path(folder).mkdir(0o700, parents=True, exist_ok=True)  # it may have been swept
    variable = _filled_later(context, packed) if runs_here(spark) else None
    file = variable and Path(variable._path)
    variable = variable or context.broadcast(value)
    # A platform that bars these calls only keeps the files longer.
    with _watching, contextlib.suppress(AttributeError, Py4JError):
        if context not in _files:
            _files[context] = _Files(context)
        _files[context].watch(variable)
    return variable, file


def _filled_later(context: Any, packed: Packed) -> Any:
    """Local tasks read a broadcast's own file, so the JVM's heap is spared a copy to send out."""
    if getattr(context, "_encryption_enabled", True):
        return None
    variable = context.broadcast(None)
    if not hasattr(variable, "_path"):
        return None
    with Path(variable._path).open("wb") as file:
        packed.write(file)
    return variable
