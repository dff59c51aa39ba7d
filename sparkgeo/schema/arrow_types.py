"""How Spark holds each Arrow type, whichever reader the values came from. No value is altered."""

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as T

from sparkgeo.errors import InputError
from sparkgeo.schema.types import arrow_schema

_MOST_DIGITS = 38
_SAME: dict[str, T.DataType] = {
    "bool": T.BooleanType(),
    "int8": T.ByteType(),
    "int16": T.ShortType(),
    "int32": T.IntegerType(),
    "int64": T.LongType(),
    "float": T.FloatType(),
    "double": T.DoubleType(),
    "string": T.StringType(),
    "large_string": T.StringType(),
    "string_view": T.StringType(),
    "binary": T.BinaryType(),
    "large_binary": T.BinaryType(),
    "binary_view": T.BinaryType(),
    "date32": T.DateType(),
}
_WIDENED: dict[str, T.DataType] = {
    "uint8": T.ShortType(),
    "uint16": T.IntegerType(),
    "uint32": T.LongType(),
    "uint64": T.DecimalType(20, 0),
    "halffloat": T.FloatType(),
    "fixed_size_binary": T.BinaryType(),
    "date64": T.DateType(),
    "duration": T.DayTimeIntervalType(),
    "time32": T.StringType(),
    "time64": T.StringType(),
    # Spark's own void type cannot be written to a file.
    "null": T.StringType(),
}
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def _bare(kind: pa.DataType) -> pa.DataType:
    kind = getattr(kind, "storage_type", kind)
    return _bare(kind.value_type) if pa.types.is_dictionary(kind) else kind


def _family(kind: pa.DataType) -> str:
    return str(kind).partition("[")[0]


def spark_type(kind: pa.DataType, column: str = "") -> T.DataType:
    """Return the Spark type that holds every value of this type. `column` is for the error."""
    kind = _bare(kind)
    if pa.types.is_decimal(kind):
        scale = max(kind.scale, 0)
        digits = max(kind.precision - kind.scale, 0) + scale
        return T.DecimalType(digits, scale) if digits <= _MOST_DIGITS else T.StringType()
    if pa.types.is_timestamp(kind):
        return T.TimestampType() if kind.tz else T.TimestampNTZType()
    if pa.types.is_map(kind):
        return T.MapType(spark_type(kind.key_type, column), spark_type(kind.item_type, column))
    if isinstance(kind, _LISTS):
        return T.ArrayType(spark_type(kind.value_type, column))
    if pa.types.is_struct(kind):
        return T.StructType([T.StructField(f.name, spark_type(f.type, column)) for f in kind])
    if found := _SAME.get(_family(kind)) or _WIDENED.get(_family(kind)):
        return found
    raise InputError(f"column {column!r} holds {kind}, which Spark has no type for. Cast it.")


def is_native(kind: pa.DataType) -> bool:
    """Whether Spark has this very type, so that its own readers agree with `spark_type`."""
    kind = _bare(kind)
    if pa.types.is_map(kind) or pa.types.is_struct(kind) or isinstance(kind, _LISTS[:2]):
        return all(is_native(kind.field(at).type) for at in range(kind.num_fields))
    if pa.types.is_timestamp(kind):
        return bool(kind.unit != "ns")
    return pa.types.is_decimal128(kind) or _family(kind) in _SAME


def spark_values(values: pa.Array, column: str) -> pa.Array:
    """Return the values in the Arrow type in which Spark exchanges their `spark_type`."""
    [held] = arrow_schema(T.StructType().add(column, spark_type(values.type, column))).types
    try:
        return _converted(values, held)
    except pa.ArrowInvalid as error:
        raise InputError(
            f"column {column!r} has a time finer than Spark's microseconds. Round it."
            if "would lose data" in str(error)
            else f"column {column!r} has a value that Spark cannot hold ({error}). Cast it."
        ) from None


def _converted(values: pa.Array, held: pa.DataType) -> pa.Array:
    values = getattr(values, "storage", values)
    if values.type == held:
        return values
    if pa.types.is_dictionary(values.type):
        return _converted(values.dictionary, held).take(values.indices)
    if pa.types.is_time(values.type):
        # The text must not depend on the unit that the file chose.
        return pc.replace_substring_regex(values.cast(held), r"\.0+$|(\.\d*[1-9])0+$", r"\1")
    if pa.types.is_struct(held):
        parts = list(map(_converted, values.flatten(), (field.type for field in held)))
        return pa.StructArray.from_arrays(parts, fields=list(held), mask=values.is_null())
    if pa.types.is_nested(held):
        entry = held.field(0)
        lists = values.cast(pa.list_(values.type.field(0)))
        # Arrow takes no mask with the offsets of a slice, so they are copied.
        offsets, inner = pc.add(lists.offsets, 0), _converted(lists.values, entry.type)
        if pa.types.is_map(held):
            return pa.MapArray.from_arrays(offsets, *inner.flatten(), held, mask=values.is_null())
        return pa.ListArray.from_arrays(offsets, inner, held, mask=values.is_null())
    return values.cast(held)
