"""Trees of calls as Spark's user-defined functions."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.functions import PandasUDFType, pandas_udf

from sparkgeo.functions.calls import Call, evaluate
from sparkgeo.functions.table import Function
from sparkgeo.geometry.crs import PRIVATE_SRIDS
from sparkgeo.schema.types import arrow_schema, spark_schema
from sparkgeo.spark.feeds import spare_the_collector

_CHIPS: dict[str, T.DataType] = {
    "cellid": T.LongType(),
    "core": T.BooleanType(),
    "chip": T.BinaryType(),
}
_TYPES: dict[str, T.DataType] = {
    "geometry": T.BinaryType(),
    "binary": T.BinaryType(),
    "string": T.StringType(),
    "double": T.DoubleType(),
    "int": T.IntegerType(),
    "bigint": T.LongType(),
    "boolean": T.BooleanType(),
    "struct": spark_schema(_CHIPS),
}


def result_type(function: Function) -> T.DataType:
    outer, *inner = function.result.rstrip(">").split("<")
    return T.ArrayType(_TYPES[inner[0]]) if inner else _TYPES[outer]


def scalar_udf(function: Function, call: Call | None, has_arrow: bool) -> Callable[..., Any]:
    """With no `call`, the UDF's own arguments are the function's."""
    kind, name = result_type(function), function.name.lower()
    arrow_type = arrow_schema(spark_schema({"result": kind})).types[0]
    systems, sees_columns = dict(PRIVATE_SRIDS), has_arrow and call is not None

    def compute(*columns: pa.Array) -> pa.Array:
        spare_the_collector()
        _learn(systems)
        if call is None:
            function.require_count(len(columns))
        own = call or Call(name, (None,) * len(columns))
        return evaluate(own, columns, len(columns[0]), sees_columns).cast(arrow_type)

    def through_pandas(*columns: Any) -> Any:
        return compute(*map(_from_pandas, columns)).to_pandas(integer_object_nulls=True)

    compute.__name__ = through_pandas.__name__ = function.name
    if has_arrow:
        return F.arrow_udf(compute, kind)  # type: ignore[attr-defined]
    through_pandas.__annotations__ = {}
    return pandas_udf(through_pandas, kind)  # type: ignore[call-overload]


def _learn(systems: dict[int, str]) -> None:
    """This runs by name in the worker, where a closure would update its own pickled copy."""
    PRIVATE_SRIDS.update(systems)


def aggregate_udf(function: Function, has_arrow: bool) -> Callable[..., Any]:
    call = Call(function.name.lower(), (None,))

    def compute(group: pa.Array) -> bytes:
        whole = pa.ListArray.from_arrays([0, len(group)], group)
        return evaluate(call, [whole], 1)[0].as_py()

    if has_arrow:
        return F.arrow_udf(compute, T.BinaryType())  # type: ignore[attr-defined]
    grouped = PandasUDFType.GROUPED_AGG
    return pandas_udf(lambda group: compute(_from_pandas(group)), T.BinaryType(), grouped)  # type: ignore[arg-type]


def _from_pandas(column: Any) -> pa.Array:
    """Before Spark 4.1, a vectorised function's arguments come only this way."""
    if column.ndim == 2:
        return pa.StructArray.from_arrays([_from_pandas(column[n]) for n in column], list(column))
    return pa.array(column, from_pandas=True)
