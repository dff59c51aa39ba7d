"""The one way that an index or a table gets from the driver to the workers.

Spark carries only the means to rebuild it, and keeps that for as long as a plan refers to it.
The thing itself, often ten times larger, lies in each machine's bounded cache.
"""

import hashlib
import io
import os
import pickle
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from pyspark.sql import SparkSession

from sparkgeo.spark.broadcast_variables import broadcast_variable
from sparkgeo.spark.mapped_cache import MappedCache, Packed, mapped, unpack
from sparkgeo.spark.session import is_connect, runs_here

Content = TypeVar("Content")

# Smaller things ride in the task's closure; Spark warns about closures from 1 MB.
INLINE_BYTES = 256 << 10
_CACHE_FOLDER = "sparkgeo-cache"

_sent: "weakref.WeakKeyDictionary[SparkSession, set[str]]" = weakref.WeakKeyDictionary()
_sending = threading.Lock()


@dataclass(frozen=True, eq=False)
class BroadcastValue(Generic[Content]):
    """`body` is the content or, if that has a `name` in the cache, the function that rebuilds it.

    It is held as bytes, as the name of a Spark Connect artifact, or as a Spark broadcast.
    """

    body: Any
    name: str | None = None
    # The driver's cache, if tasks can see it.
    cache: MappedCache | None = None
    # The broadcast's own file, if tasks can see it. The cache then leaves out the arrays in it.
    file: Path | None = None

    @property
    def takes_disk(self) -> bool:
        """Whether Spark keeps a file for it, for as long as anything refers to it."""
        return not isinstance(self.body, bytes)

    def open(self) -> Content:
        """Return the content. Its arrays are mapped, so an executor's workers share one copy."""
        if self.name is None:
            return cast(Content, self._fetch())
        # Spark gives each worker its executor's scratch folders, and removes them at the end.
        scratch = os.environ.get("SPARK_LOCAL_DIRS", tempfile.gettempdir()).split(",")[0]
        cache = self.cache or MappedCache(Path(scratch, _CACHE_FOLDER))
        if self.file is None:
            return cast(Content, cache.get(self.name, lambda: self._fetch()()))
        with self.file.open("rb") as file:
            body = mapped(file)
        return cast(Content, cache.get(self.name, lambda: unpack(body)(), body))

    def _fetch(self) -> Any:
        if isinstance(self.body, bytes):
            return unpack(memoryview(bytearray(self.body)))
        if isinstance(self.body, str):
            return pickle.loads(Path(_spark_files().get(self.body)).read_bytes())
        return self.body.value


def broadcast(spark: SparkSession, content: Content) -> BroadcastValue[Content]:
    return build_and_broadcast(spark, lambda: content, partial(_itself, content))[1]


def build_and_broadcast(
    spark: SparkSession, build: Callable[[], Content], rebuild: Callable[[], Content]
) -> tuple[Content, BroadcastValue[Content]]:
    """`rebuild` makes the same content from less, and is pickled and sent while `build` runs."""
    small, file = Packed(rebuild), None
    with ThreadPoolExecutor(1) as pool:
        building = pool.submit(build)
        if small.size <= INLINE_BYTES:
            body: Any = _as_bytes(small)
        elif is_connect(spark):
            body = _artifact(spark, rebuild)
        else:
            body, file = broadcast_variable(spark, rebuild, small)
        content = building.result()
    packed, name, cache = Packed(content, small if file else None), uuid.uuid4().hex, None
    if packed.size <= INLINE_BYTES and not file:
        return content, BroadcastValue(_as_bytes(packed))
    if runs_here(spark):
        cache = MappedCache(Path(_spark_files().getRootDirectory(), _CACHE_FOLDER))
        cache.put(name, packed)
    return content, BroadcastValue(body, name, cache, file)


def _itself(content: Content) -> Content:
    return content


def _as_bytes(packed: Packed) -> bytes:
    packed.write(body := io.BytesIO())
    return body.getvalue()


def _spark_files() -> Any:
    from pyspark import SparkFiles  # absent from the Connect-only client

    return SparkFiles


def _artifact(spark: SparkSession, value: object) -> str:
    """The server keeps an artifact until the session ends, so equal ones are sent once."""
    body = pickle.dumps(value, protocol=5)
    name = f"sparkgeo-{hashlib.sha256(body).hexdigest()}.bin"
    with _sending:
        if name not in _sent.setdefault(spark, set()):
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, name).write_bytes(body)
                spark.addArtifacts(str(Path(folder, name)), file=True)
            _sent[spark].add(name)
    return name
