"""Which files a DataFrame's rows come from."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from py4j.protocol import Py4JError
from pyspark.sql import DataFrame

from sparkgeo.plan.relation import Table


def files_read(df: DataFrame) -> set[str]:
    """Return the files that `df` reads, as PyArrow spells them.

    Where it is known that a folder was listed whole, that is there too, with a final slash.
    """
    uris = set(df.inputFiles())
    # Spark Connect and some platforms keep the JVM out of reach.
    with contextlib.suppress(AttributeError, Py4JError):
        uris.update(_scanned(df))
    scan = Table(df, "c").scan
    return set(map(_arrow_path, uris)) | (scan.sources if scan else set())


def _scanned(df: DataFrame) -> Iterator[str]:
    """`inputFiles` looks at the optimised plan, in which a cached step hides its files."""
    plan = df._jdf.queryExecution().analyzed()
    for part in [plan, *_items(plan.subqueriesAll())]:
        for leaf in _items(part.collectLeaves()):
            if leaf.nodeName() != "LogicalRelation":
                continue
            if leaf.relation().getClass().getSimpleName() == "HadoopFsRelation":
                index = leaf.relation().location()
                yield from index.inputFiles()
                yield from (f"{root.toUri().toString()}/" for root in _items(index.rootPaths()))


def _items(sequence: Any) -> list[Any]:
    return [sequence.apply(at) for at in range(sequence.size())]


def _arrow_path(uri: str) -> str:
    parts = urlparse(uri)
    path = unquote(parts.path)
    if parts.scheme == "file":
        folder, _, name = path.rpartition("/")
        return f"{Path(folder).resolve()}/{name}"
    return path if parts.scheme in ("hdfs", "viewfs") else parts.netloc.partition("@")[0] + path
