"""One version of a Delta or Iceberg table: the Parquet files that its log lists, as a source."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlparse

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from sparkgeo.arrays import Integers
from sparkgeo.errors import InputError
from sparkgeo.partition.folders import folder_values
from sparkgeo.schema.derived import carried
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.schema.types import quoted
from sparkgeo.sources.evolution import Evolved, find_fields, stored_paths
from sparkgeo.sources.folder_columns import spark_misreads
from sparkgeo.sources.footers import Agreed, Footers, read_footers
from sparkgeo.sources.geo_metadata import stored_geo_types
from sparkgeo.sources.location import Location
from sparkgeo.sources.opened import Opened
from sparkgeo.sources.parquet import geometry_bounds, read_in_tasks, workers_see
from sparkgeo.sources.parquet_scan import ParquetScan
from sparkgeo.sources.row_groups import Logged
from sparkgeo.sources.spark_files import literally
from sparkgeo.sources.stored_columns import StoredColumns, stored_values
from sparkgeo.sources.table_format import TableFormat, was_rewritten
from sparkgeo.spark.query_log import without_query_log

NOTHING_DELETED = np.empty(0, np.int64)
_SPELLED_ALIKE = T.IntegralType | T.StringType | T.DateType | T.BooleanType


class DataFile(NamedTuple):
    """`constants` are the values of columns that the file does not hold."""

    path: str
    constants: Mapping[str, Any]
    deleted: Integers


@dataclass(frozen=True)
class Snapshot:
    """Each file has a constant for all of `partition_by`. `marks` show what a job has read."""

    table: Location
    schema: T.StructType
    fields: tuple[Evolved, ...]
    files: list[DataFile]
    partition_by: tuple[str, ...] = ()
    marks: frozenset[str] = frozenset()
    # Whether Spark's Parquet reader finds the same files, and their columns by name.
    spark_may_read: bool = False


def store_settings(path: str) -> dict[str, str]:
    """Return the settings that PyArrow would take from a URI, for the other libraries."""
    parts = urlparse(path)
    given = dict(parse_qsl(parts.query)) if parts.scheme.startswith("s3") else {}
    found = {"region": given.get("region")}
    if endpoint := given.get("endpoint_override"):
        found["endpoint"] = (
            endpoint if "://" in endpoint else f"{given.get('scheme', 'https')}://{endpoint}"
        )
    if parts.scheme.startswith("s3") and parts.password:
        found |= {
            "access_key_id": unquote(parts.username or ""),
            "secret_access_key": unquote(parts.password),
        }
    return {name: value for name, value in found.items() if value}


def by_the_session(
    spark: SparkSession, kind: str, path: str, options: Mapping[str, int]
) -> DataFrame | None:
    """Return the table as Spark reads it, access controls and all, if it has the format."""
    try:
        with without_query_log():
            df = spark.read.format(kind).options(**options).load(path)
            _ = df.schema  # Spark Connect analyses only on demand
    except Exception as error:
        if "DATA_SOURCE_NOT_FOUND" in str(error):
            return None
        raise
    return df


def open_snapshot(spark: SparkSession, snapshot: Snapshot) -> Opened:
    table, names = snapshot.table, snapshot.schema.names
    if not snapshot.files:
        return Opened(spark.createDataFrame([], snapshot.schema), None)
    try:
        footers = read_footers(table.filesystem, [file.path for file in snapshot.files])
    except FileNotFoundError as error:
        raise InputError(
            f"a file of {table.label} is gone ({error}). It may have been vacuumed or expired, so "
            "read a later version."
        ) from None
    logged, paths = {}, {}
    for file, footer in zip(snapshot.files, footers.values(), strict=True):
        found = find_fields(snapshot.fields, list(footer.schema.to_arrow_schema()))
        held = zip(names, found, strict=True)
        columns = {name: at for name, at in held if at and name not in snapshot.partition_by}
        logged[file.path] = Logged(columns, file.constants, file.deleted)
        paths[file.path] = dict(stored_paths(snapshot.fields, found))
    # A footer speaks of columns by the names that they had.
    current = {
        file: footer
        for file, footer in footers.items()
        if all(paths[file.path].get(name) == name for name in footer.schema.to_arrow_schema().names)
    }
    ours = {
        f: each
        for f, each in current.items()
        if TableFormat.of(each, f.path) and not was_rewritten(each)
    }
    schema, agreed = (
        _described(snapshot.schema, footers, current),
        Agreed.of(ours) if ours else None,
    )
    scan = ParquetScan(
        table.filesystem,
        footers,
        frozenset(names),
        geometry_bounds(agreed, ours) if agreed else {},
        stored_values,
        frozenset(snapshot.partition_by),
        spark_reads=False,
        listed=snapshot.marks,
        logged=logged,
        stored_paths=paths,
        unvouched=frozenset(file.path for file in footers if file not in ours),
    )
    trusted = agreed.trusted if agreed and not scan.unvouched else {}
    is_shared = workers_see(spark, table.filesystem, next(iter(footers)))
    if len(current) == len(footers) and (plain := _as_plain_parquet(spark, snapshot, schema, scan)):
        return Opened(plain[0], plain[1] if is_shared else None, trusted)
    if not is_shared:
        raise InputError(
            f"the executors' Python cannot open {table.label}. Give them its path and credentials."
        )
    return Opened(read_in_tasks(spark, scan, schema, set()), scan, trusted)


def _described(schema: T.StructType, footers: Footers, current: Footers) -> T.StructType:
    """Add what the footers say of geometry, if every file says it."""
    if len(current) < len(footers) or not all(
        stored_geo_types(f, at.path) for at, f in footers.items()
    ):
        return schema
    agreed, derived = Agreed.of(footers), carried({field.name: field for field in schema})

    def describe(field: T.StructField) -> T.StructField:
        if (own := GeometryType.of(field)) and field.name in agreed.geo_types:
            return replace(own, points=agreed.geo_types[field.name].points).on(field)
        return field if own or derived else agreed.describe(field)

    return T.StructType(list(map(describe, schema)))


def _as_plain_parquet(
    spark: SparkSession, snapshot: Snapshot, schema: T.StructType, scan: ParquetScan
) -> tuple[DataFrame, ParquetScan] | None:
    """Return the rows from Spark's reader, which prunes columns, if the log changes none."""
    table, files = snapshot.table, snapshot.files
    if not all(isinstance(schema[name].dataType, _SPELLED_ALIKE) for name in snapshot.partition_by):
        return None
    for file in files:
        spelled = {
            name: pa.scalar(value).cast(pa.string()).as_py()
            for name, value in file.constants.items()
        }
        is_renamed = any(ours != theirs for ours, theirs in scan.stored_paths[file.path].items())
        if len(file.deleted) or is_renamed or not file.path.startswith(table / ""):
            return None
        if spelled != folder_values(file.path.removeprefix(table.path)):
            return None
    if not snapshot.spark_may_read or spark_misreads([file.path for file in files]):
        return None
    with contextlib.suppress(Exception), without_query_log():
        stored = StoredColumns.of(scan.footers, table.label)
        types = {field.name: field.dataType.simpleString() for field in schema}
        if stored.arrow_only or any(
            types[f.name] != f.dataType.simpleString() for f in stored.fields
        ):
            return None
        root = f"file://{table.path}" if table.is_local else table.label.rstrip("/")
        reader = (
            spark.read.schema(schema).option("basePath", root).option("ignoreMissingFiles", "false")
        )
        df = reader.parquet(*(literally(root + f.path.removeprefix(table.path)) for f in files))
        if len(df.inputFiles()) == len(files):
            readable = scan.readable - stored.spark_only
            return df.select(*map(quoted, schema.names)), replace(
                scan, readable=readable, spark_reads=True
            )
    return None
