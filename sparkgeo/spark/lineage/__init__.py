"""Asking Spark what a DataFrame is. No other module looks inside one.

The calls are private, so each is guarded: in any doubt, the rows are Spark's to compute.
"""

import contextlib
import logging
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlparse

from pyspark.sql import DataFrame

from sparkgeo.spark.lineage import catalyst
from sparkgeo.spark.lineage.labels import files_of
from sparkgeo.spark.lineage.model import Cost, Lineage, Unions, from_spark
from sparkgeo.spark.session import is_connect

log = logging.getLogger("sparkgeo")

Answer = TypeVar("Answer")
_known: ContextVar[dict[int, tuple[DataFrame, Lineage]]] = ContextVar("lineage")


def lineage_of(df: DataFrame) -> Lineage:
    """Return the DataFrame as filters and columns over files, or over one of our own results."""
    if df.isStreaming:
        return from_spark("a stream")
    known = _known.get({})
    if id(df) not in known:
        doubt = from_spark("a plan that cannot be read")
        known[id(df)] = df, _ask(df, lambda reader: reader.lineage, doubt)
    return known[id(df)][1]


@contextlib.contextmanager
def remembering_lineage() -> Iterator[None]:
    """Ask once about each DataFrame, within a call during which the user can change nothing."""
    token = _known.set({})
    try:
        yield
    finally:
        _known.reset(token)


def cost_of(df: DataFrame) -> Cost:
    return Cost.STORED if df.isStreaming else _ask(df, lambda reader: reader.cost, Cost.HIGH)


def shows_row_numbers(df: DataFrame) -> bool:
    """Return whether `_metadata` tells each row's file, and its place in that file."""
    is_free = "_metadata" not in map(str.lower, df.columns)
    return is_free and _ask(df, lambda reader: reader.shows_row_numbers, False)


def unions_in(df: DataFrame) -> Unions:
    """Return the schemas of the parts of each union that Spark makes on the way to these rows."""
    return _ask(df, lambda reader: reader.unions, [])


def files_in(df: DataFrame) -> frozenset[str]:
    """Return the files that `df` is made from, as PyArrow spells them.

    Where it is known that a folder was listed whole, that is there too, with a final slash.
    """
    found: tuple[list[str], list[str]] = _ask(df, lambda reader: reader.origins, ([], []))
    uris, labels = [*found[0], *df.inputFiles()], found[1]
    return frozenset(map(arrow_path, uris)).union(*map(files_of, labels))


def arrow_path(uri: str) -> str:
    parts = urlparse(uri)
    path = unquote(parts.path)
    if parts.scheme == "file":
        folder, _, name = path.rpartition("/")
        return f"{Path(folder).resolve()}/{name}"
    return path if parts.scheme in ("hdfs", "viewfs") else parts.netloc.partition("@")[0] + path


def _ask(df: DataFrame, question: Callable[..., Callable[..., Answer]], doubt: Answer) -> Answer:
    try:
        if not is_connect(df.sparkSession):
            return question(catalyst)(df)
        from sparkgeo.spark.lineage import connect  # needs gRPC, which classic Spark lacks

        return question(connect)(df)
    except Exception:
        log.debug("Spark's plan could not be read.", exc_info=True)
        return doubt
