"""`sg.read`: open files, find their geometry, and label the result with its source."""

import os
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from sparkgeo.api.bad_rows import keeper_of
from sparkgeo.api.catalog import open_table
from sparkgeo.api.filters import filter
from sparkgeo.api.geographies import stamped
from sparkgeo.api.geometry import add_geometry
from sparkgeo.api.results import narrowed
from sparkgeo.api.signatures import checked
from sparkgeo.errors import InputError, first_line
from sparkgeo.geometry.crs import crs_text
from sparkgeo.planner.relations import known_by_its_views, with_label
from sparkgeo.schema.geometry_type import GeometryType, find_geometry, with_edges
from sparkgeo.schema.names import as_names, free_name, position_of
from sparkgeo.schema.types import quoted
from sparkgeo.sources.csv_files import CsvOptions, open_csv
from sparkgeo.sources.delta import is_delta, open_delta
from sparkgeo.sources.formats import find_format
from sparkgeo.sources.iceberg import is_iceberg, open_iceberg
from sparkgeo.sources.location import shown
from sparkgeo.sources.opened import Opened
from sparkgeo.sources.parquet import open_parquet
from sparkgeo.sources.parquet_scan import ParquetScan
from sparkgeo.sources.paths import TABLE
from sparkgeo.sources.vector import open_vector
from sparkgeo.spark.session import SPARK_VERSION, is_connect


@checked
def read(
    spark: SparkSession,
    path: str | os.PathLike[str],
    *,
    geometry: str | None = None,
    x: str | None = None,
    y: str | None = None,
    crs: Any = None,
    columns: Sequence[str] | None = None,
    where: str | None = None,
    bbox: Sequence[float] | None = None,
    layer: str | None = None,
    edges: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    args: Mapping[str, Any] | None = None,
    version: int | None = None,
    schema: str | T.StructType | None = None,
    bad_rows: str | os.PathLike[str] | None = None,
) -> DataFrame:
    """Open Parquet, Delta, Iceberg, CSV or any GIS format that GDAL reads.

    >>> sg.read(spark, "sparkgeo-demo/demo_trips.parquet", where="fare_amount > 10")

    The geometry is the column `geometry`, or points made of `x` and `y` in a new column called
    "geometry", or else what the file or the column names say. `crs` overrides the file's.
    `columns` keeps only those and the geometry. `where` is a SQL condition on any column, and
    `bbox` keeps the rows that intersect (xmin, ymin, xmax, ymax). `edges` is "planar" or
    "spherical", in place of what the file says. `args` are bound to `:name` in `where`.
    "table:db.name" opens a catalog table.

    The path is a file, a folder or a glob, and for Iceberg a metadata file. `version` is a Delta
    version or an Iceberg snapshot id. For CSV, `schema` gives the columns to read and their types,
    and `bad_rows` is a path at which to set aside the rows that cannot be read.
    """
    if (x is None) != (y is None) or (geometry is not None and x is not None):
        raise InputError("give either geometry=, or both x= and y=.")
    path, stated_crs = os.fspath(path), None if crs is None else crs_text(crs)
    kind, files = _kind(spark, path)
    given = geometry if x is None or y is None else [x, y]
    if version is not None and (kind not in ("delta", "iceberg") or type(version) is not int):
        raise InputError("version= takes a whole number, for a Delta folder or an Iceberg table.")
    if kind != "csv" and not (schema is None and bad_rows is None):
        raise InputError(
            f"schema= and bad_rows= are for CSV, and {shown(path)} has types of its own."
        )
    if kind == "table":
        opened = Opened(open_table(spark, path.removeprefix(TABLE)), None)
    elif kind in ("delta", "iceberg"):
        opened = (open_delta if kind == "delta" else open_iceberg)(spark, path, version)
    elif kind == "csv":
        keep = None if bad_rows is None else keeper_of(spark, os.fspath(bad_rows), path)
        opened = open_csv(
            spark, files, CsvOptions(encoding, delimiter, decimal, schema, given), keep
        )
    elif kind == "vector":
        named = [*as_names("columns", columns), *re.findall(r"\w+", where or "")]
        opened = open_vector(spark, files, layer, encoding, named)
    else:
        opened = open_parquet(spark, path)
    df, path = with_label(opened), shown(path)
    found, geo_type = find_geometry(df.schema, given, path, "geometry=, or x= and y=")
    geo_type = replace(geo_type, crs=stated_crs or geo_type.crs, active=True)

    geo_type = with_edges(geo_type, edges, found[0].field.name)
    fields = [each.field for each in found]
    for field in fields:
        if problem := opened.incomplete.get(field.name) or (
            fields[1:] and opened.not_numbers.get(field.name)
        ):
            raise InputError(f"in {path}, {problem}")
    is_new = len(found) == 2 or found[0].path
    name = free_name("geometry", df.columns, "_xy") if is_new else fields[0].name
    if is_new or geo_type != GeometryType.of(fields[0]):
        df = add_geometry(df, found, geo_type, name)
    if where is not None:
        df = _filtered(df, where, args)
    if bbox is not None:
        df = filter(df, bbox)
    if columns is not None:
        kept = [df.columns[position_of(c, df.columns, path)] for c in as_names("columns", columns)]
        df = df.select(*map(quoted, dict.fromkeys([*kept, name])))
    df = stamped(df, [name] if edges and kind == "table" else [])
    if (
        isinstance(opened.source, ParquetScan)
        and not opened.source.spark_reads
        and (where or columns)
    ):
        df = narrowed(df, always=True)  # Spark pushes nothing into a Python task
    return known_by_its_views(df)


def _kind(spark: SparkSession, path: str) -> tuple[str, list[Path]]:
    if path.startswith(TABLE):
        return "table", []
    if is_iceberg(path):
        return "iceberg", []
    return ("delta", []) if is_delta(spark, path) else find_format(path)


def _where_bound(df: DataFrame, condition: str, values: dict[str, Any]) -> DataFrame:
    spark, unique = df.sparkSession, f"sparkgeo_{uuid.uuid4().hex}"
    if is_connect(spark) and SPARK_VERSION < (4, 0):
        # This client can name a frame in SQL only through a view, which must outlive the query.
        df.createOrReplaceTempView(unique)
        return spark.sql(f"SELECT * FROM {unique} WHERE {condition}", values)
    # Spark makes a view and drops it, which uncaches any equal plan. No other has this condition.
    rows = df.where(f"'{unique}' IS NOT NULL")
    literal = condition.replace("{", "{{").replace("}", "}}")
    return spark.sql(f"SELECT * FROM {{rows}} WHERE {literal}", values, rows=rows)


def _filtered(df: DataFrame, condition: str, args: Mapping[str, Any] | None) -> DataFrame:
    try:
        if bound := {name: v for name, v in (args or {}).items() if f":{name}" in condition}:
            df = _where_bound(df, condition, bound)
        else:
            df = df.where(condition)
        _ = df.schema  # Spark Connect analyses only on demand
    except AnalysisException as error:
        cause = first_line(error)
        raise InputError(
            f"where={condition!r} is not a SQL condition on this table: {cause}"
        ) from None
    return df
