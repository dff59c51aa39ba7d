"""The columns of a set of Parquet files, in the same types whichever reader gives the rows."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import types as T

from sparkgeo.errors import InputError
from sparkgeo.schema.arrow_types import spark_type, spark_values
from sparkgeo.sources.footers import Footers
from sparkgeo.sources.geo_metadata import spark_footer_fields
from sparkgeo.sources.row_groups import has_julian_dates, leaf_count

_SPARK_GEOMETRY = re.compile(r"(geometry|geography)\(")
# The leaves that Spark cannot read as the type that `spark_type` gives them.
_BEYOND_SPARK = re.compile(r"Time\(|Timestamp\(.*nanoseconds|Float16|UUID|Interval")
_MOST_DIGITS = 38
_VOID = re.compile(r'([tT]ype":|^)"void"')


@dataclass(frozen=True)
class StoredColumns:
    """`spark_only` and `arrow_only` name the columns that just one reader gives rightly.

    `absent` has, for each column that some file lacks, one such file.
    """

    fields: list[T.StructField]
    spark_only: set[str]
    arrow_only: set[str]
    absent: dict[str, str]

    @classmethod
    def of(cls, footers: Footers, label: str) -> "StoredColumns":
        merged: dict[str, T.StructField] = {}
        had: dict[str, set[str]] = {}
        spark_only, arrow_only = set(), set()
        for path, footer in _distinct(footers):
            columns = list(_columns(footer))
            lowered = [field.name.lower() for field, _, _ in columns]
            had[path] = set()
            for field, spark_reads, arrow_reads in columns:
                key = field.name.lower() if lowered.count(field.name.lower()) == 1 else field.name
                first = merged.setdefault(key, field)
                kind = _merge(first.dataType, field.dataType, first.name, label)
                merged[key] = T.StructField(first.name, kind, metadata=first.metadata)
                had[path].add(first.name)
                # Spark cannot read a file's column of nulls as the type that others give it.
                if not spark_reads or _voids(first.dataType) != _voids(field.dataType):
                    arrow_only.add(first.name)
                elif not arrow_reads or first.dataType != field.dataType:
                    spark_only.add(first.name)
        fields = [
            T.StructField(f.name, _without_voids(f.dataType), metadata=f.metadata)
            for f in merged.values()
        ]
        absent = {f.name: path for path in had for f in fields if f.name not in had[path]}
        return cls(fields, spark_only, arrow_only, absent)


def stored_values(values: pa.Array, column: str) -> pa.Array:
    """Return a stored column's values, ready for a cast to the type that it has here."""
    needs_more_than_a_cast = re.search(r"time(32|64|stamp\[ns)", str(values.type))
    return spark_values(values, column) if needs_more_than_a_cast else values


def _distinct(footers: Footers) -> Iterator[tuple[str, pq.FileMetaData]]:
    """Yield one file of each kind, as a table may have thousands that are alike."""
    seen = set()
    for file, footer in footers.items():
        key = (
            repr(footer.schema).partition("\n")[2],
            has_julian_dates(footer),
            tuple(_codecs(footer)),
        )
        if key not in seen:
            seen.add(key)
            yield file.path, footer


def _codecs(footer: pq.FileMetaData) -> list[str]:
    if not footer.num_row_groups:
        return [""] * footer.num_columns
    group = footer.row_group(0)
    return [group.column(leaf).compression for leaf in range(footer.num_columns)]


def _columns(footer: pq.FileMetaData) -> Iterator[tuple[T.StructField, bool, bool]]:
    """Yield each column, with whether Spark's reader and PyArrow's give it rightly."""
    recorded = {field["name"]: field for field in spark_footer_fields(footer)}
    leaves = list(zip(footer.schema, _codecs(footer), strict=True))
    for field in footer.schema.to_arrow_schema():
        count = leaf_count(field.type)
        own, leaves = leaves[:count], leaves[count:]
        kind = _type_of(field.type, iter(leaf for leaf, _ in own), field.name)
        column = T.StructField(field.name, kind)
        if about := recorded.get(field.name):
            column = _as_recorded(about, column)
        spark_reads = not any(
            codec == "BROTLI"
            or _BEYOND_SPARK.match(str(leaf.logical_type))
            or (leaf.logical_type.type == "DECIMAL" and leaf.precision > _MOST_DIGITS)
            for leaf, codec in own
        )
        text = kind.simpleString()
        # PyArrow reads a dotted name as a path into a struct.
        arrow_reads = (
            text == column.dataType.simpleString()
            and "." not in field.name
            and not (has_julian_dates(footer) and re.search("date|timestamp", text))
        )
        yield column, spark_reads, arrow_reads


def _as_recorded(about: dict[str, Any], plain: T.StructField) -> T.StructField:
    """Spark's writer records what Parquet has no word for, such as intervals and metadata."""
    text = json.dumps(about["type"])
    if _SPARK_GEOMETRY.match(text, 1) or ('"udt"' in text and '"pyClass": null' in text):
        return T.StructField(plain.name, plain.dataType, metadata=about["metadata"])
    return T.StructField.fromJson(about)


def _type_of(kind: pa.DataType, leaves: Iterator[pq.ColumnSchema], column: str) -> T.DataType:
    """Where the Arrow type leaves it open, a column has the type that `spark.read` gives it."""
    kind = getattr(kind, "storage_type", kind)
    inner = [_type_of(kind.field(at).type, leaves, column) for at in range(kind.num_fields)]
    if pa.types.is_struct(kind):
        return T.StructType(list(map(T.StructField, (field.name for field in kind), inner)))
    if pa.types.is_map(kind):
        [entry] = inner
        assert isinstance(entry, T.StructType)
        return T.MapType(entry[0].dataType, entry[1].dataType)
    if inner:
        return T.ArrayType(inner[0])
    leaf = next(leaves)
    if leaf.physical_type == "INT96":
        return T.TimestampType()
    if leaf.logical_type.type == "ENUM":
        return T.StringType()
    if pa.types.is_null(kind):
        return T.NullType()
    return T.LongType() if pa.types.is_duration(kind) else spark_type(kind, column)


def _merge(a: T.DataType, b: T.DataType, column: str, label: str) -> T.DataType:
    if a == b or T.NullType() in (a, b):
        return b if a == T.NullType() else a
    if isinstance(a, T.StructType) and isinstance(b, T.StructType):
        kinds = {field.name: field.dataType for field in a}
        for field in b:
            kinds[field.name] = _merge(
                kinds.get(field.name, T.NullType()), field.dataType, column, label
            )
        return T.StructType(list(map(T.StructField, kinds, kinds.values())))
    if isinstance(a, T.ArrayType) and isinstance(b, T.ArrayType):
        return T.ArrayType(_merge(a.elementType, b.elementType, column, label))
    if isinstance(a, T.MapType) and isinstance(b, T.MapType):
        return T.MapType(
            _merge(a.keyType, b.keyType, column, label),
            _merge(a.valueType, b.valueType, column, label),
        )
    if isinstance(a, T.DecimalType) and isinstance(b, T.DecimalType) and a.scale == b.scale:
        return T.DecimalType(max(a.precision, b.precision), a.scale)
    raise InputError(
        f"the files of {label} give column {column!r} different types ({a.simpleString()} and "
        f"{b.simpleString()}). Read them separately and cast it."
    )


def _voids(kind: T.DataType) -> int:
    return len(_VOID.findall(kind.json()))


def _without_voids(kind: T.DataType) -> T.DataType:
    """Spark's void cannot be written, and Parquet stores a column of nothing but nulls as INT32."""
    if not _voids(kind):
        return kind
    field = T.StructField("", kind).json()
    return T.StructField.fromJson(json.loads(_VOID.sub(r'\1"integer"', field))).dataType
