"""Spark's functions in Arrow.

Each gives a value for every input and raises nothing, so neither ANSI mode nor the order of
evaluation can change a result. expr/binding.py and expr/statistics.py admit only the
arguments for which that holds.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from sparkgeo.geometry.buffers import low_words, present

Values: TypeAlias = pa.Array | pa.Scalar


class Kernel(NamedTuple):
    """`compute` takes the result's type and then the arguments."""

    sql: str
    compute: Callable[..., Values]


def _plain(sql: str, function: Callable[..., Values]) -> Kernel:
    return Kernel(sql, lambda kind, *values: function(*values).cast(kind))


# In Spark, NaN equals itself and is greater than every number.
def _less(a: Values, b: Values) -> Values:
    if not pa.types.is_floating(a.type):
        return pc.less(a, b)
    return pc.and_not(pc.invert(pc.greater_equal(a, b)), pc.is_nan(a))


def _equal(a: Values, b: Values) -> Values:
    if not pa.types.is_floating(a.type):
        return pc.equal(a, b)
    return pc.or_(pc.equal(a, b), pc.and_(pc.is_nan(a), pc.is_nan(b)))


def _same(a: Values, b: Values) -> Values:
    return pc.coalesce(_equal(a, b), pc.and_(pc.is_null(a), pc.is_null(b)))


def _among(value: Values, *choices: pa.Scalar) -> Values:
    found = pc.is_in(value, pa.array(choices, value.type))
    return pc.if_else(pc.is_valid(value), found, None) if _has_nulls(value) else found


def _has_nulls(values: Values) -> bool:
    return not values.is_valid if isinstance(values, pa.Scalar) else bool(values.null_count)


def _struct(kind: pa.StructType, *values: Values) -> Values:
    rows = max((len(each) for each in values if isinstance(each, pa.Array)), default=None)
    if rows is None:
        return pa.scalar(tuple(each.as_py() for each in values), kind)
    arrays = [as_array(each, rows, field.type) for each, field in zip(values, kind, strict=True)]
    return pa.StructArray.from_arrays(arrays, fields=list(kind))


def _text_test(name: str, function: Callable[..., Values]) -> Kernel:
    return _plain(f"{name}({{all}})", lambda text, part: function(text, part.as_py()))


def _truncated(unit: pa.Scalar, instant: Values) -> Values:
    return pc.floor_temporal(instant.cast(pa.timestamp("us")), unit=unit.as_py())


def _cast(kind: pa.DataType, values: Values) -> Values:
    if not (pa.types.is_decimal(values.type) and pa.types.is_floating(kind)):
        return values.cast(kind, safe=False)
    # Arrow's own cast may be a digit off.
    array = as_array(values, 1, values.type)
    doubles = pa.array(low_words(array) / 10.0**array.type.scale, mask=~present(array))
    return doubles[0] if isinstance(values, pa.Scalar) else doubles


def as_array(values: Values, rows: int, kind: pa.DataType) -> pa.Array:
    array = pa.repeat(values, rows) if isinstance(values, pa.Scalar) else values
    return array if array.type == kind else array.cast(kind)


KERNELS = {
    "=": _plain("({} = {})", _equal),
    "<=>": _plain("({} <=> {})", _same),
    "<": _plain("({} < {})", _less),
    ">": _plain("({} > {})", lambda a, b: _less(b, a)),
    "<=": _plain("({} <= {})", lambda a, b: pc.invert(_less(b, a))),
    ">=": _plain("({} >= {})", lambda a, b: pc.invert(_less(a, b))),
    "in": _plain("({0} in ({rest}))", _among),
    "and": _plain("({} and {})", pc.and_kleene),
    "or": _plain("({} or {})", pc.or_kleene),
    "not": _plain("(not {})", pc.invert),
    "isnull": _plain("({} is null)", pc.is_null),
    "isnotnull": _plain("({} is not null)", pc.is_valid),
    "isnan": _plain("isnan({})", lambda a: pc.coalesce(pc.is_nan(a), False)),
    "+": _plain("({} + {})", pc.add),
    "-": _plain("({} - {})", pc.subtract),
    "*": _plain("({} * {})", pc.multiply),
    "/": _plain("({} / {})", pc.divide),
    "%": _plain("({} % {})", lambda a, b: pc.subtract(a, pc.multiply(pc.divide(a, b), b))),
    "negative": _plain("negative({})", pc.negate),
    "abs": _plain("abs({})", pc.abs),
    "coalesce": _plain("coalesce({all})", pc.coalesce),
    "if": _plain("if({all})", lambda test, a, b: pc.if_else(pc.coalesce(test, False), a, b)),
    # The second argument is the test of equality.
    "nullif": _plain(
        "if({1}, null, {0})", lambda a, same: pc.if_else(pc.coalesce(same, False), None, a)
    ),
    "startswith": _text_test("startswith", pc.starts_with),
    "endswith": _text_test("endswith", pc.ends_with),
    "contains": _text_test("contains", pc.match_substring),
    "year": _plain("year({})", pc.year),
    "month": _plain("month({})", pc.month),
    "dayofmonth": _plain("dayofmonth({})", pc.day),
    "hour": _plain("hour({})", pc.hour),
    # The clock time in UTC of an instant.
    "utc": _plain("convert_timezone(current_timezone(), 'UTC', {})", lambda instant: instant),
    "instant": _plain("cast({} as timestamp)", lambda clock: clock),
    "date_trunc": _plain("date_trunc({all})", _truncated),
    "elapsed": _plain("({} - {})", pc.subtract),
    "datediff": _plain("datediff({all})", lambda end, start: pc.days_between(start, end)),
    "cast": Kernel("cast({} as {type})", _cast),
    "field": _plain("{}.{}", lambda struct, name: pc.struct_field(struct, [name.as_py()])),
    "struct": Kernel("struct({all})", _struct),
}
