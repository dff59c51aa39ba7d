"""The types in which any Spark column gets through Arrow and back unchanged."""

from inspect import signature
from typing import Any

import pyarrow as pa
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_schema, to_arrow_type

# A result's columns, by the names under which they travel.
Fields = dict[str, T.StructField]

XY_TYPE = T.StructType([T.StructField(axis, T.DoubleType()) for axis in "xy"])
# Newer versions of PySpark must be told the time zone, and older ones assume it.
_IN_UTC: dict[str, Any] = (
    {"timezone": "UTC"} if "timezone" in signature(to_arrow_schema).parameters else {}
)

# The types that Arrow and Parquet hold and compare exactly as Spark does, text aside.
PLAIN_TYPES = (
    T.NumericType,
    T.BooleanType,
    T.BinaryType,
    T.DateType,
    T.TimestampType,
    T.TimestampNTZType,
)


def portable_type(kind: T.DataType) -> T.DataType:
    """Return a type that Arrow can carry, to which `kind` casts without loss."""
    if isinstance(kind, T.StructType):
        distinct = len(set(kind.names)) == len(kind)
        return T.StructType(
            [
                T.StructField(
                    f.name if distinct else f"f{i}",
                    portable_type(f.dataType),
                    f.nullable,
                    f.metadata,
                )
                for i, f in enumerate(kind)
            ]
        )
    if isinstance(kind, T.ArrayType):
        return T.ArrayType(portable_type(kind.elementType), kind.containsNull)
    if isinstance(kind, T.MapType):
        return T.MapType(
            portable_type(kind.keyType), portable_type(kind.valueType), kind.valueContainsNull
        )
    if isinstance(kind, T.YearMonthIntervalType):
        return T.IntegerType()
    if isinstance(kind, T.CharType | T.VarcharType) or kind.simpleString() == "interval":
        return T.StringType()
    return kind


def arrow_schema(schema: T.StructType) -> pa.Schema:
    """Return the Arrow types in which Spark exchanges these columns, all nullable."""
    return pa.schema([(field.name, field.type) for field in to_arrow_schema(schema, **_IN_UTC)])


def arrow_type(kind: T.DataType) -> pa.DataType:
    return to_arrow_type(portable_type(kind), **_IN_UTC)


def spark_schema(types: dict[str, T.DataType]) -> T.StructType:
    return T.StructType([T.StructField(name, kind) for name, kind in types.items()])


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
