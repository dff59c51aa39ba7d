"""Typing a call as Spark would, where Arrow is sure to give the same values.

Anything else is `UnsupportedError`, and is left to Spark.
"""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import reduce

import numpy as np
from pyspark.sql import types as T

from sparkgeo.expr.tree import Call, Column, Expr, Literal, Opaque, first_opaque

BOOLEAN, DOUBLE, STRING = T.BooleanType(), T.DoubleType(), T.StringType()
# The digits that Spark gives each whole-number type as a decimal.
_DIGITS = {"tinyint": 3, "smallint": 5, "int": 10, "bigint": 20}
_FLOATS = T.FloatType | T.DoubleType
TEMPORAL = T.DateType | T.TimestampType | T.TimestampNTZType
_COMPARISONS = ("=", "<=>", "<", ">", "<=", ">=")
_SYNONYMS = {"==": "=", "!": "not", "nvl": "coalesce", "ifnull": "coalesce", "day": "dayofmonth"}
_TIME_UNITS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
# Each step of a chain such as x = x + x doubles an expression.
_LARGEST = 500
# A double holds so many digits exactly, and one division then rounds a decimal as Java does.
_DOUBLE_DIGITS = 15


class UnsupportedError(Exception):
    pass


def require(condition: object) -> None:
    if not condition:
        raise UnsupportedError


def or_opaque(build: Callable[[], Expr], describe: Callable[[], str]) -> Expr:
    try:
        expr = build()
        require(expr.size <= _LARGEST)
    except (UnsupportedError, RecursionError):
        return Opaque(T.NullType(), describe()[:200])
    return expr


def literal(value: object, kind: T.DataType) -> Literal:
    require(_is_comparable(kind) or kind == T.NullType())
    if value is not None and isinstance(kind, TEMPORAL):
        days = int(str(value)) // (1 if kind == T.DateType() else 86_400_000_000)
        require(-719_162 <= days <= 2_932_896)  # the years 1 to 9999
    if value is not None and kind == T.FloatType():
        value = float(np.float32(value))  # type: ignore[arg-type]
    return Literal(kind, value)


def call(function: str, *args: Expr) -> Expr:
    function = _SYNONYMS.get(function, function)
    require(args and (function in ("field", "struct") or not first_opaque(args)))
    first, count = args[0], len(args)
    if function in _COMPARISONS and count == 2:
        return Call(BOOLEAN, function, args=_unified(args, comparing=True))
    if function == "!=":
        return call("not", call("=", *args))
    if function == "between" and count == 3:
        return call("and", call(">=", first, args[1]), call("<=", first, args[2]))
    if function == "in" and count > 1:
        args = _unified(args, comparing=True)
        # Spark's long lists tell -0.0 from 0.0, and its short ones do not.
        require(all(map(_is_constant, args[1:])) and not isinstance(args[0].type, _FLOATS))
        return Call(BOOLEAN, function, args=args)
    if (function, count) in (("and", 2), ("or", 2), ("not", 1)):
        require(all(arg.type == BOOLEAN for arg in args))
        return Call(BOOLEAN, function, args=args)
    if function in ("isnull", "isnotnull", "isnan") and count == 1:
        require(function != "isnan" or isinstance(first.type, _FLOATS))
        return Call(BOOLEAN, function, args=args)
    if (function in tuple("+-*/%") and count == 2) or function in ("negative", "abs"):
        return _arithmetic(function, _unified(args))
    if function == "coalesce":
        args = _unified(args)
        return Call(args[0].type, function, args=args)
    if function == "nullif" and count == 2:
        return Call(first.type, function, args=(first, call("=", *args)))
    if function in ("when", "if") and count > 1:
        return _first_true(args)
    if function == "like" and count == 2:
        return _like(*args)
    if function in ("startswith", "endswith", "contains") and count == 2:
        require(first.type == args[1].type == STRING and _is_constant(args[1]))
        return Call(BOOLEAN, function, args=args)
    if function in ("year", "month", "dayofmonth", "hour") and count == 1:
        is_date = first.type == T.DateType() and function != "hour"
        require(is_date or first.type == T.TimestampNTZType())
        return Call(T.IntegerType(), function, args=args)
    if function == "to_date" and count == 1:
        return cast(first, T.DateType())
    raise UnsupportedError


def require_utc(zone: str) -> None:
    """Other zones' rules may differ between Java and Arrow."""
    require(zone in ("UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z", "+00:00"))


def as_instant(clock: Expr, zone: str) -> Expr:
    require_utc(zone)
    require(clock.type == T.TimestampNTZType())
    return Call(T.TimestampType(), "instant", args=(clock,))


def truncated(unit: Expr, instant: Expr, zone: str) -> Expr:
    require_utc(zone)
    name = str(getattr(unit, "value", "")).lower()
    require(name in _TIME_UNITS and instant.type == T.TimestampType())
    return Call(instant.type, "date_trunc", args=(Literal(STRING, name), instant))


def elapsed(end: Expr, start: Expr, zone: str) -> Expr:
    """Spark subtracts two instants by their clock times."""
    end, start = in_zone(end, zone), in_zone(start, zone)
    require(end.type == start.type == T.TimestampNTZType())
    return Call(T.DayTimeIntervalType(), "elapsed", args=(end, start))


def in_zone(expr: Expr, zone: str) -> Expr:
    """Return an instant as a clock time."""
    if expr.type != T.TimestampType():
        return expr
    require_utc(zone)
    return Call(T.TimestampNTZType(), "utc", args=(expr,))


def field(struct: Expr, name: str) -> Expr:
    kind = struct.type
    require(isinstance(kind, T.StructType) and len(set(kind.names)) == len(kind))
    assert isinstance(kind, T.StructType)
    found = [each for each in kind if each.name == name]
    found = found or [each for each in kind if each.name.lower() == name.lower()]
    require(len(found) == 1)
    chosen = Call(found[0].dataType, "field", args=(struct, Literal(STRING, found[0].name)))
    return chosen.substitute({})


def struct(names: Sequence[str], values: Sequence[Expr]) -> Expr:
    require(0 < len(names) == len(set(names)) and not first_opaque(values))
    require(all(_is_comparable(v.type) or v.type == T.BinaryType() for v in values))
    fields = [T.StructField(name, value.type) for name, value in zip(names, values, strict=True)]
    return Call(T.StructType(fields), "struct", args=tuple(values))


def cast(expr: Expr, kind: T.DataType) -> Expr:
    """Only casts that keep order and cannot fail."""
    source = expr.type
    require(not isinstance(expr, Opaque))
    if source == kind:
        return expr
    if isinstance(expr, Literal) and expr.value is None:
        return literal(None, kind)
    if isinstance(kind, T.DecimalType) and isinstance(source, T.IntegralType | T.DecimalType):
        require(_whole_digits(source) <= _whole_digits(kind) and _scale(source) <= kind.scale)
        convert: Callable[..., object] = Decimal
    elif isinstance(kind, T.IntegralType) and isinstance(source, T.IntegralType):
        require(_whole_digits(source) <= _whole_digits(kind))
        convert = int
    elif kind == DOUBLE and isinstance(source, T.NumericType):
        is_short = getattr(source, "precision", 0) <= _DOUBLE_DIGITS and _scale(source) >= 0
        require(isinstance(expr, Literal) or is_short)
        convert = float
    else:
        require((source, kind) == (T.TimestampNTZType(), T.DateType()))
        return Call(kind, "cast", args=(expr,))
    if isinstance(expr, Literal):
        return Literal(kind, convert(expr.value))
    return Call(kind, "cast", args=(expr,))


def columns_of(names: Sequence[str], schema: T.StructType) -> list[Expr]:
    return [Column(f.dataType, name) for name, f in zip(names, schema, strict=True)]


def _is_comparable(kind: T.DataType) -> bool:
    """A collated string is not equal to STRING."""
    return kind == STRING or isinstance(kind, T.NumericType | T.BooleanType | TEMPORAL)


def _is_constant(expr: Expr) -> bool:
    return isinstance(expr, Literal) and expr.value is not None


def _scale(kind: T.DataType) -> int:
    return getattr(kind, "scale", 0)


def _whole_digits(kind: T.DataType) -> int:
    if isinstance(kind, T.DecimalType):
        return kind.precision - kind.scale
    return _DIGITS[kind.simpleString()]


def _unified(args: Sequence[Expr], comparing: bool = False) -> tuple[Expr, ...]:
    """Bring arguments to one type, where Spark's legacy and ANSI rules agree on the outcome."""
    kinds = [arg.type for arg in args if arg.type != T.NullType()]
    require(kinds and all(map(_is_comparable, kinds)))
    if all(kind == kinds[0] for kind in kinds):
        common = kinds[0]
    elif not all(isinstance(kind, T.NumericType) for kind in kinds):
        raise UnsupportedError
    elif all(isinstance(kind, T.IntegralType) for kind in kinds):
        common = max(kinds, key=_whole_digits)
    elif DOUBLE in kinds:
        common = DOUBLE
    elif T.FloatType() in kinds:
        # One rule makes floats of whole numbers, and the other doubles.
        whole = [arg for arg in args if isinstance(arg.type, T.IntegralType)]
        small = all(isinstance(a, Literal) and abs(a.value or 0) <= 1 << 24 for a in whole)
        require(not whole or (comparing and small))
        common = DOUBLE
    else:
        scale = max(map(_scale, kinds))
        common = T.DecimalType(max(map(_whole_digits, kinds)) + scale, scale)
        require(comparing and common.precision <= 38)
    return tuple(cast(arg, common) for arg in args)


def _arithmetic(function: str, args: tuple[Expr, ...]) -> Expr:
    """Whether it can overflow or divide by zero is for expr/statistics.py to settle."""
    require(isinstance(args[0].type, T.IntegralType | _FLOATS))
    if function == "%":
        is_positive = isinstance(args[1], Literal) and (args[1].value or 0) > 0
        require(is_positive and isinstance(args[0].type, T.IntegralType))
    if function == "/":
        args = tuple(cast(arg, DOUBLE) for arg in args)
    return Call(args[0].type, function, args=args)


def _first_true(args: Sequence[Expr]) -> Expr:
    """The arguments are tests and values in turn, and then perhaps a last value."""
    tests, otherwise = args[:-1:2], args[-1] if len(args) % 2 else Literal(T.NullType(), None)
    require(all(test.type == BOOLEAN for test in tests))
    *values, last = _unified([*args[1::2], otherwise])
    branches = list(zip(tests, values, strict=True))[::-1]
    return reduce(lambda rest, branch: Call(last.type, "if", args=(*branch, rest)), branches, last)


def _like(text: Expr, pattern: Expr) -> Expr:
    require(isinstance(pattern, Literal) and pattern.type == STRING and pattern.value)
    parts = re.fullmatch(r"(%?)([^%_\\]+)(%?)", pattern.value)  # type: ignore[attr-defined]
    if parts is None:
        raise UnsupportedError
    function = ("=", "startswith", "endswith", "contains")[2 * len(parts[1]) + len(parts[3])]
    return call(function, text, Literal(STRING, parts[2]))
