"""`sg.write`: write a table's files, and commit them."""

import os
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparkgeo.api.reading import TABLE
from sparkgeo.api.signatures import checked
from sparkgeo.errors import InputError, blaming_the_store, require_choice
from sparkgeo.planner.relations import files_read
from sparkgeo.schema.names import Names
from sparkgeo.sinks.commit import commit, staging
from sparkgeo.sinks.single_file import check_single_file, is_single_file, write_single_file
from sparkgeo.sinks.storable import Storable
from sparkgeo.sinks.target import Target
from sparkgeo.sinks.write import TableWrite
from sparkgeo.sources.location import Location
from sparkgeo.sources.paths import local_path
from sparkgeo.sources.spark_files import HadoopFiles, spark_files
from sparkgeo.spark.lineage import files_in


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
) -> int:
    """Write a folder of GeoParquet with a `bbox` column, or one .csv, .geojson or .gpkg file.

    >>> sg.write(trips, "trips", h3=9, mode="overwrite")

    `h3` and `cell_size` (a value, a list or "auto") add cell columns. They, `partition_by` and
    `cluster=True` sort the rows by place. `mode` is "error", "append", "overwrite_partitions" or
    "overwrite". A failed write leaves the table as it was, and a job may overwrite its own input.
    Returns the number of rows written.
    """
    path, rows = os.fspath(path), Storable(df)
    if path.startswith(TABLE):
        raise InputError(
            f"sg.write writes files, and {path} names a catalog table. Give a path, or use "
            f"sg.index(df).write.saveAsTable({path.removeprefix(TABLE)!r})."
        )
    if is_single_file(path):
        if any(value is not None for value in (h3, cell_size, partition_by, cluster, encoding)):
            raise InputError(
                f"{path} is one plain file, with no cells, partitions or choice of encoding. "
                "Write GeoParquet for those."
            )
        return write_single_file(rows, path, mode)
    if encoding is not None:
        require_choice("encoding", encoding, ("wkb", "geoarrow"))
    target = Target(Location.of(path), mode, drop_partitions)
    at_start = target.check()
    read = (
        files_read(rows.relation) | files_in(df)
        if at_start and mode.startswith("overwrite")
        else frozenset()
    )

    def replaced(old: list[str]) -> list[str]:
        doomed = target.replaced(job.layout, list(staged), old)
        target.require_seen(doomed, at_start, read)
        return doomed

    with blaming_the_store(f"write {target.table.label}"):
        existing = target.layout(at_start)
        job = TableWrite(rows, target, existing, h3, cell_size, partition_by, cluster, encoding)
        with staging(target.table) as folder:
            if not at_start and local_path(path) == path:
                _require_default_file_system(df.sparkSession, path, folder)
            parts = job.write_parts(folder)
            staged = {part["name"]: part["staged"] for part in parts}
            commit(target.table, staged, replaced)
    return sum(part["rows"] for part in parts)


def _require_default_file_system(spark: SparkSession, path: str, folder: str) -> None:
    """A new table on the local disk would hide the one that Spark means by the same path."""
    files = spark_files(spark)
    if isinstance(files, HadoopFiles) and files.misses(folder):
        raise InputError(
            f"to Spark, {path} is on its default file system, and to sg.write it is on this "
            f"machine. Say which with a full URI, such as file://{Path(path).absolute()}."
        )


def check_target(path: str, mode: str) -> None:
    """Refuse a path or mode before any work is done."""
    if is_single_file(path):
        check_single_file(path, mode)
    else:
        Target(Location.of(path), mode).check()
