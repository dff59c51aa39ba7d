"""Keeping the rows that `sg.read` sets aside."""

import logging
import re
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path

import pyarrow as pa
from pyspark.sql import SparkSession

from sparkgeo.api.writing import write
from sparkgeo.errors import InputError
from sparkgeo.sinks.single_file import is_single_file
from sparkgeo.sinks.target import Target
from sparkgeo.sources.location import Location, shown
from sparkgeo.sources.paths import TABLE, is_hidden, local_path, matches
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
        if _holds_other_rows(spark, path, rows.schema.names):
            raise InputError(
                f"bad_rows={shown(path)!r} holds something else, which would be lost. Choose "
                "another path."
            )
        frame = frame_of_pieces(spark, [lambda: iter(rows.to_batches())], rows.schema, {}, True).df
        write(frame, path, mode="overwrite")
        level = logging.WARNING if len(rows) else logging.DEBUG
        log.log(
            level, "Set aside %d rows in %s.", len(rows), shown(path), extra={"bad_rows": len(rows)}
        )

    return keep


def _holds_other_rows(spark: SparkSession, path: str, columns: list[str]) -> bool:
    if path.startswith(TABLE):
        name = path.removeprefix(TABLE)
        return spark.catalog.tableExists(name) and spark.table(name).columns != columns
    place = Location.of(path)
    if is_single_file(path):
        if not place.is_file:
            return False
        with place.filesystem.open_input_stream(place.path) as file:
            return re.findall(rb"\w+", file.read(100))[: len(columns)] != list(
                map(str.encode, columns)
            )
    try:
        layout = (target := Target(place, "append")).layout(target.check())
    except InputError:
        return True
    return layout is not None and list(layout.format.columns) != columns
