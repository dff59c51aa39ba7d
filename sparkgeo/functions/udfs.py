"""Trees of calls as Spark's user-defined functions."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.functions import PandasUDFType, pandas_udf

from sparkgeo.functions.calls import Call, evaluate
from sparkgeo.functions.table import FUNCTIONS, Function
from sparkgeo.geometry.crs import PRIVATE_SRIDS
from sparkgeo.schema.types import arrow_type, spark_schema
from sparkgeo.spark.feeds import spare_the_collector, spare_the_log
from sparkgeo.spark.lineage.functions import make_known

_TYPES: dict[str, T.DataType] = {
    "geometry": T.BinaryType(),
    "binary": T.BinaryType(),
    "string": T.StringType(),
    "double": T.DoubleType(),
    "int": T.IntegerType(),
    "bigint": T.LongType(),
    "boolean": T.BooleanType(),
}


def result_type(function: Function) -> T.DataType:
    inner = function.result.removeprefix("array<")
    fields = {name: _TYPES[kind] for name, kind in re.findall(r"(\w+): (\w+)", inner)}
    kind = spark_schema(fields) if fields else _TYPES[inner.rstrip(">")]
    return kind if inner == function.result else T.ArrayType(kind)


def alias_of(call: Call) -> str:
    """Return a name that no other tree of calls has."""
    return f"sparkgeo_{call.name}_{hashlib.sha256(repr(call).encode()).hexdigest()[:16]}"


def scalar_udf(function: Function, call: Call | None, has_arrow: bool) -> Callable[..., Any]:
    """With no `call`, the UDF's own arguments are the function's."""
    kind = result_type(function)
    own = computing(function, call, sees_columns=has_arrow and call is not None)

    def compute(*columns: pa.Array) -> pa.Array:
        spare_the_collector()
        spare_the_log()
        return own(*columns)

    def through_pandas(*columns: Any) -> Any:
        found = compute(*map(_from_pandas, columns))
        found = pa.Table.from_struct_array(found) if isinstance(kind, T.StructType) else found
        return found.to_pandas(integer_object_nulls=True)

    compute.__name__ = through_pandas.__name__ = alias_of(call) if call else function.name
    if call and has_arrow:
        make_known(alias_of(call), function.name, kind, own)
    if has_arrow:
        return F.arrow_udf(compute, kind)  # type: ignore[attr-defined]
    through_pandas.__annotations__ = {}
    return pandas_udf(through_pandas, kind)  # type: ignore[call-overload]


def computing(function: Function, call: Call | None, sees_columns: bool = True) -> "_Compute":
    """Return what evaluates a tree of calls on Arrow arrays, in any process."""
    result = arrow_type(result_type(function))
    return _Compute(function.name.lower(), call, result, dict(PRIVATE_SRIDS), sees_columns)


@dataclass(frozen=True)
class _Compute:
    """`systems` are the CRSs that have an SRID of our own, which a worker must be told."""

    name: str
    call: Call | None
    result: pa.DataType
    systems: dict[int, str] = field(repr=False)
    sees_columns: bool

    def __call__(self, *columns: pa.Array) -> pa.Array:
        PRIVATE_SRIDS.update(self.systems)
        if self.call is None:
            FUNCTIONS[self.name].require_count(len(columns))
        call = self.call or Call(self.name, (None,) * len(columns))
        return evaluate(call, columns, len(columns[0]), self.sees_columns).cast(self.result)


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
