"""The `on` columns, brought to one type so that Arrow compares them as Spark would."""

from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkgeo.errors import InputError
from sparkgeo.plan.options import Names, as_names
from sparkgeo.plan.side import Side
from sparkgeo.schema.types import PLAIN_TYPES, portable_type


def use_equal_columns(left: Side, right: Side, on: Names | None) -> None:
    for name in as_names("on", on):
        columns = {side: side.find("on", name)[0] for side in (left, right)}
        kinds = [side.table.fields[column].dataType for side, column in columns.items()]
        common = _common_type(left, name, *kinds)
        for (side, column), kind in zip(columns.items(), kinds, strict=True):
            key = column
            if kind != common:
                key = side.table.derive(lambda c=column, t=common: F.col(c).cast(t), common)  # type: ignore[misc]
            side.use(keys=[*side.columns.keys, key])


def _common_type(side: Side, name: str, a: T.DataType, b: T.DataType) -> T.DataType:
    texts = [isinstance(k, T.CharType | T.VarcharType) or k == T.StringType() for k in (a, b)]
    if all(texts):
        return portable_type(a)
    if a == b and isinstance(a, PLAIN_TYPES):
        return a
    if isinstance(a, T.NumericType) and isinstance(b, T.NumericType):
        widest = F.coalesce(F.lit(None).cast(a), F.lit(None).cast(b))
        return side.table.spark.range(0).select(widest).schema[0].dataType
    raise InputError(
        f"on={name!r} is {a.simpleString()} on the left and {b.simpleString()} on the right. "
        "Cast both to one number, text, date or timestamp type."
    )
