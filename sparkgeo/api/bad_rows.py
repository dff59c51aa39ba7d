"""Keeping the rows that `sg.read` sets aside."""

import logging
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path

import pyarrow as pa
from pyspark.sql import SparkSession

from sparkgeo.api.writing import write
from sparkgeo.errors import InputError
from sparkgeo.sources.location import shown
from sparkgeo.sources.paths import is_hidden, local_path, matches
from sparkgeo.sources.pieces import frame_of_pieces

log = logging.getLogger("sparkgeo")


def keeper_of(spark: SparkSession, path: str, source: str) -> Callable[[pa.Table], None]:
    """Return what writes the bad rows of `source`, in place of any that an earlier run left."""
    if (local := local_path(path)) is not None:
        target, pattern = Path(local).resolve(), str(Path(local_path(source) or "").resolve())
        is_inside = any(each.resolve() in target.parents for each in matches(source))
        holds_it = any(
            target in (each.resolve(), *each.resolve().parents) for each in matches(source)
        )
        if holds_it or (
            (is_inside or fnmatch(str(target), pattern)) and not is_hidden(target.name)
        ):
            raise InputError(
                f"bad_rows={path!r} would be among the files that are read. Choose another path."
            )

    def keep(rows: pa.Table) -> None:
        frame = frame_of_pieces(spark, [lambda: iter(rows.to_batches())], rows.schema, {}, True).df
        write(frame, path, mode="overwrite")
        level = logging.WARNING if len(rows) else logging.DEBUG
        log.log(
            level, "Set aside %d rows in %s.", len(rows), shown(path), extra={"bad_rows": len(rows)}
        )

    return keep
