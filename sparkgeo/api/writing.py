"""`sg.write`: write a table's files, and commit them."""

import os
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparkgeo.api.catalog import TableOptions, save_as_table
from sparkgeo.api.signatures import checked
from sparkgeo.errors import InputError, blaming_the_store, require_choice
from sparkgeo.planner.relations import files_read
from sparkgeo.schema.names import Names
from sparkgeo.sinks.commit import commit, staging
from sparkgeo.sinks.delta import DeltaWrite
from sparkgeo.sinks.single_file import check_single_file, is_single_file, write_single_file
from sparkgeo.sinks.storable import Storable
from sparkgeo.sinks.target import Layout, Target
from sparkgeo.sinks.write import TableWrite
from sparkgeo.sources.location import Location
from sparkgeo.sources.managed import DELTA_LOG, is_log
from sparkgeo.sources.paths import TABLE, local_path
from sparkgeo.sources.spark_files import HadoopFiles, spark_files
from sparkgeo.spark.lineage import files_in

FORMATS = ("geoparquet", "delta")


@checked
def write(
    df: DataFrame,
    path: str | os.PathLike[str],
    *,
    h3: Any = None,
    cell_size: Any = None,
    mode: str = "error",
    partition_by: Names | None = None,
    cluster: bool | None = None,
    encoding: str | None = None,
    drop_partitions: bool = False,
    format: str | None = None,
    merge_schema: bool = False,
) -> int:
    """Write a GeoParquet, Delta or catalog table with a `bbox`, or a .csv, .geojson or .gpkg.

    >>> sg.write(trips, "trips", h3=9, mode="overwrite")

    `h3` and `cell_size` (a value, a list or "auto") add cell columns. They, `partition_by` and
    `cluster=True` sort the rows by place. `mode` is "error", "append", "overwrite_partitions" or
    "overwrite". A failed write leaves the table as it was, and a job may overwrite its own input.
    `format` is "geoparquet" or "delta", and by default the existing table's. `merge_schema` lets an
    append add columns. "table:db.name" writes through Spark, in that catalog's format.
    Returns the number of rows written.
    """
    path, rows = os.fspath(path), Storable(df)
    if path.startswith(TABLE):
        if format or encoding:
            raise InputError(f"{path} has its catalog's format. Leave out format= and encoding=.")
        options = TableOptions(h3, cell_size, partition_by, cluster, drop_partitions, merge_schema)
        return save_as_table(df, path.removeprefix(TABLE), mode, options, with_boxes=True)
    if is_single_file(path):
        if any(
            value is not None for value in (h3, cell_size, partition_by, cluster, encoding, format)
        ):
            raise InputError(
                f"{path} is one plain file, with no cells, partitions or choice of encoding or "
                "format. Write GeoParquet for those."
            )
        return write_single_file(rows, path, mode)
    if encoding is not None:
        require_choice("encoding", encoding, ("wkb", "geoarrow"))
    target = Target(Location.of(path), mode, drop_partitions, merge_schema)
    delta, at_start = _opened(path, target, format)
    exists = delta.at_start is not None if delta else bool(at_start)
    read = (
        files_read(rows.relation) | files_in(df) if exists and "overwrite" in mode else frozenset()
    )

    def plan(existing: Layout | None, partitioning: Names | None = None) -> TableWrite:
        folders = partitioning if partition_by is None else partition_by
        return TableWrite(rows, target, existing, h3, cell_size, folders, cluster, encoding)

    def replaced(old: list[str]) -> list[str]:
        doomed = target.replaced(job.layout, list(staged), old)
        target.require_seen(doomed, at_start, read)
        return doomed

    with blaming_the_store(f"write {target.table.label}"):
        is_new_here = not exists and local_path(path) == path
        if delta:
            if is_new_here:
                with staging(target.table) as folder:
                    _require_default_file_system(df.sparkSession, path, folder)
            return delta.run(rows, plan, read)
        job = plan(target.layout(at_start))
        with staging(target.table) as folder:
            if is_new_here:
                _require_default_file_system(df.sparkSession, path, folder)
            parts = job.write_parts(folder)
            staged = {part["name"]: part["staged"] for part in parts}
            commit(target.table, staged, replaced)
    return sum(part["rows"] for part in parts)


def _opened(path: str, target: Target, format: str | None) -> tuple[DeltaWrite | None, list[str]]:
    """Return a Delta table's writer, or else a plain table's files. A table keeps its format."""
    if format is not None:
        require_choice("format", format, FORMATS)
    table, files = target.table, list[str]()
    with blaming_the_store(f"list {table.label}"):
        is_delta = is_log(table.filesystem, table / DELTA_LOG)
    if not is_delta:
        try:
            files = target.check()
        except InputError:
            # Another job may have begun the table just now.
            if not (is_delta := format == "delta" and is_log(table.filesystem, table / DELTA_LOG)):
                raise
    if (is_delta or files) and format and is_delta != (format == "delta"):
        raise InputError(
            f"{table.label} is a {'Delta' if is_delta else 'GeoParquet'} table, and a write keeps "
            "its format. Leave format= out, or choose another path."
        )
    return DeltaWrite(path, target) if is_delta or format == "delta" else None, files


def _require_default_file_system(spark: SparkSession, path: str, folder: str) -> None:
    """A new table on the local disk would hide the one that Spark means by the same path."""
    files = spark_files(spark)
    if isinstance(files, HadoopFiles) and files.misses(folder):
        raise InputError(
            f"to Spark, {path} is on its default file system, and to sg.write it is on this "
            f"machine. Say which with a full URI, such as file://{Path(path).absolute()}."
        )


def check_target(path: str, mode: str, format: str | None = None) -> None:
    """Refuse a path or mode before any work is done."""
    if is_single_file(path):
        check_single_file(path, mode)
    else:
        _opened(path, Target(Location.of(path), mode), format)
