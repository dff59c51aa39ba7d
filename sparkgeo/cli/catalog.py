"""A command's result as a catalog table, written by Spark."""

from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame

from sparkgeo.api.cells import index
from sparkgeo.errors import InputError, first_line, require_choice
from sparkgeo.geometry.crs import describe, same_crs
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.schema.types import quoted
from sparkgeo.sinks.target import WRITE_MODES

_OVERWRITE_MODE = "spark.sql.sources.partitionOverwriteMode"


def save_as_table(df: DataFrame, name: str, with_index: bool, mode: str, **options: Any) -> None:
    require_choice("mode", mode, WRITE_MODES)
    if with_index:
        df = index(df, h3=options.get("h3"), cell_size=options.get("cell_size"))
    spark = df.sparkSession
    try:
        exists = spark.catalog.tableExists(name)
        if exists and mode == "error":
            raise InputError(f"the table {name} already exists. Choose a --write-mode.")
        columns = spark.catalog.listColumns(name) if exists else []
        partitioned = any(column.isPartition for column in columns)
        if mode == "overwrite" and partitioned and not options.get("drop_partitions"):
            raise InputError(
                f"overwriting {name} would drop any partitions that the new rows lack. Use "
                "--write-mode overwrite_partitions to keep them, or --drop-partitions."
            )
        if mode == "overwrite_partitions" and not (
            partitioned if exists else options.get("partition_by")
        ):
            raise InputError(
                f"overwrite_partitions needs {name} to be partitioned. See --partition-by."
            )
        if not exists or mode == "overwrite":
            df.write.saveAsTable(
                name,
                mode="overwrite" if exists else "error",
                partitionBy=options.get("partition_by"),
            )
            return
        rows, before = _aligned(df, name), spark.conf.get(_OVERWRITE_MODE)
        # insertInto ignores the writer's option of this name, and would empty the whole table.
        spark.conf.set(_OVERWRITE_MODE, "dynamic")
        try:
            rows.write.insertInto(name, overwrite=mode == "overwrite_partitions")
        finally:
            spark.conf.set(_OVERWRITE_MODE, before or "static")
    except AnalysisException as error:
        raise InputError(f"cannot write the table {name}: {first_line(error)}") from None


def _aligned(df: DataFrame, name: str) -> DataFrame:
    """insertInto goes by position, and knows nothing of a CRS."""
    stored, ours = df.sparkSession.table(name).schema, {f.name.lower(): f for f in df.schema}
    if odd := sorted(ours.keys() ^ {field.name.lower() for field in stored}):
        raise InputError(
            f"only one of the table {name} and the new rows has the column {odd[0]!r}."
        )
    for field in stored:
        a, b = GeometryType.of(field), GeometryType.of(ours[field.name.lower()])
        if a and b and not same_crs(a.crs, b.crs):
            raise InputError(
                f"column {field.name!r} is in {describe(a.crs)} in the table {name}, and in "
                f"{describe(b.crs)} in the new rows."
            )
    return df.select(*map(quoted, stored.names))
