"""Between a user's columns and the plain names and types under which they travel."""

from collections.abc import Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.errors import InputError
from sparkgeo.schema.types import Fields, portable_type


def require_frame(df: object, owner: str) -> None:
    if not hasattr(df, "sparkSession"):
        raise InputError(
            f"{owner} is a {type(df).__name__}, not a Spark DataFrame. Open files with sg.read."
        )


def wrap(name: str, kind: T.DataType) -> Column | str:
    portable = portable_type(kind)
    return name if portable == kind else F.col(name).cast(portable).alias(name)


def restore(df: DataFrame, fields: Fields, computed: Mapping[str, str] | None = None) -> DataFrame:
    """Select the users' columns as they were, then any computed ones under their final names."""
    renamed = (F.col(name).alias(final) for name, final in (computed or {}).items())
    return df.select(*(_unwrap(name, field) for name, field in fields.items()), *renamed)


def _unwrap(name: str, field: T.StructField) -> Column:
    column = F.col(name)
    if portable_type(field.dataType) != field.dataType:
        column = column.cast(field.dataType)
    return column.alias(field.name, metadata=field.metadata)
