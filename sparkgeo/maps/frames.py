"""To and from GeoPandas."""

import datetime
import importlib
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparkgeo.api.geometry import with_geometry
from sparkgeo.errors import InputError
from sparkgeo.geometry.buffers import one_array
from sparkgeo.geometry.crs import crs_text
from sparkgeo.geometry.layer import shapely_to_wkb
from sparkgeo.planner.relations import with_label
from sparkgeo.schema.derived import is_box, is_derived
from sparkgeo.schema.geometry_type import GeometryType
from sparkgeo.sinks.storable import Storable
from sparkgeo.sources.pieces import frame_of_pieces
from sparkgeo.spark.feeds import collect_arrow
from sparkgeo.stages.pipelines import frame


def optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ImportError(
            f"this needs {module}. Run pip install '.[maps]' in a clone of sparkgeo."
        ) from None


def with_marked_geometry(df: DataFrame) -> DataFrame:
    return df if any(map(GeometryType.of, df.schema)) else with_geometry(df, None)


def to_geopandas(df: DataFrame) -> Any:
    """Collect a DataFrame as a GeoDataFrame, with each geometry column's CRS.

    >>> sg.to_geopandas(zones).total_bounds
    """
    geopandas, rows = optional("geopandas"), Storable(with_marked_geometry(df))
    fields = {
        name: field
        for name, field in rows.fields.items()
        if not is_derived(field) or not is_box(field)
    }
    names = [rows.readable[name] for name in fields]
    table = collect_arrow(frame(rows.relation, names), rows.relation.schema(names))
    table = table.rename_columns([field.name for field in fields.values()])
    # With a null among them, pandas would round whole numbers such as H3 cells to doubles.
    plain = table.drop_columns(list(rows.geo_types)).to_pandas(integer_object_nulls=True)
    plain = plain.reindex(range(len(table)))
    for at, name in enumerate(table.column_names):
        if name in rows.geo_types:
            wkb = (
                rows.readers[name].to_iso_wkb(one_array(table[name])).to_numpy(zero_copy_only=False)
            )
            plain.insert(
                at,
                name,
                geopandas.GeoSeries.from_wkb(wkb, crs=rows.geo_types[name].crs, on_invalid="fix"),
            )
    return geopandas.GeoDataFrame(plain, geometry=rows.primary_name)


def _arrow_values(column: Any) -> pa.Array:
    if column.dtype.name.startswith("period"):
        column = column.astype("string")  # Arrow would keep only a count of periods
    if column.dtype.name != "object":
        return pa.array(column)
    # Arrow gives objects the type of the first, which would cut times to dates or invent a zone.
    days = [value for value in column.dropna() if isinstance(value, datetime.date)]
    if len({(hasattr(day, "hour"), getattr(day, "tzinfo", None) is None) for day in days}) > 1:
        raise TypeError("it mixes dates, times with a zone and times without")
    try:
        return pa.array(column)
    except OverflowError:
        return pa.array(column, pa.decimal128(38, 0))


def from_geopandas(spark: SparkSession, frame: Any) -> DataFrame:
    """Return a GeoDataFrame as a DataFrame. Its index is kept if it has a name.

    >>> sg.from_geopandas(spark, sg.to_geopandas(zones))
    """
    if getattr(frame, "active_geometry_name", None) is None:
        raise InputError(f"a {type(frame).__name__} with no geometry column is not a GeoDataFrame.")
    names = [*map(str, filter(None, frame.index.names)), *map(str, frame.columns)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"two columns, or a column and the index, are named {repeated[0]!r}. Rename one."
        )
    frame = frame.reset_index(drop=not any(frame.index.names))
    columns, geo_types = {}, {}
    for name, column in frame.items():
        if column.dtype.name == "geometry":
            crs = column.crs and crs_text(column.crs)
            geo_types[str(name)] = GeometryType(crs, active=name == frame.active_geometry_name)
            columns[str(name)] = shapely_to_wkb(np.asarray(column))
            continue
        try:
            columns[str(name)] = _arrow_values(column)
        except (pa.ArrowException, OverflowError, TypeError) as error:
            raise InputError(f"column {name!r} has no one Spark type ({error}). Cast it.") from None
    table = pa.table(columns)
    opened = frame_of_pieces(
        spark, [lambda: iter(table.to_batches())], table.schema, geo_types, True
    )
    return with_label(opened)
