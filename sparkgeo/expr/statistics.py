"""What the least and greatest values of each row group prove about an expression."""

import math
from collections.abc import Callable
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types as T

from sparkgeo.expr.kernels import KERNELS, Values, as_array
from sparkgeo.expr.tree import Call, Expr, Literal, stored_path

# Takes a column's path and type. Gives its bounds in each row group, null where unknown.
Statistics = Callable[[tuple[str, ...], T.DataType], tuple[pa.Array, pa.Array] | None]

_NEGATED = {"<": ">=", ">": "<=", "<=": ">", ">=": "<", "and": "or", "or": "and"}
_UNKNOWN = pa.scalar(None, pa.bool_())


def may_hold(condition: Expr, statistics: Statistics, negated: bool = False) -> Values:
    """Return false for the row groups in which no row can meet the condition."""
    if not isinstance(condition, Call):
        return _UNKNOWN
    function, args = condition.function, condition.args
    if function == "not":
        return may_hold(args[0], statistics, not negated)
    if negated and function not in _NEGATED:
        return _UNKNOWN
    function = _NEGATED[function] if negated else function
    if function in ("and", "or"):
        return _apply(function, *(may_hold(arg, statistics, negated) for arg in args))
    if function not in ("<", "<=", ">", ">=", "=", "in"):
        return _UNKNOWN
    found = [each for arg in args if (each := _bounds(arg, statistics))]
    # Statistics leave out NaN. Spark's own reader skips by them too, but only beside a constant.
    if len(found) < len(args) or not any(isinstance(arg, Literal) for arg in args):
        return _UNKNOWN
    (low, high), *others = found
    if function in ("=", "in"):
        meets = (_apply("and", _apply("<=", low, b), _apply(">=", high, a)) for a, b in others)
        return reduce(pc.or_kleene, meets)
    least, most = others[0]
    return _apply(function, low, most) if "<" in function else _apply(function, high, least)


def _apply(function: str, *values: Values) -> Values:
    return KERNELS[function].compute(pa.bool_(), *values)


def _bounds(expr: Expr, statistics: Statistics) -> tuple[Values, Values] | None:
    if isinstance(expr, Literal):
        return None if expr.value != expr.value else (expr.scalar, expr.scalar)
    if path := stored_path(expr):
        return statistics(path, expr.type)
    if isinstance(expr, Call) and expr.function in ("cast", "utc", "year"):
        inner = _bounds(expr.args[0], statistics)
        return inner and (expr.apply([inner[0]]), expr.apply([inner[1]]))
    return None


def is_disputed(condition: Expr, statistics: Statistics, negated: bool = False) -> bool:
    """Return whether Spark's reader may skip rows that its own filter would keep.

    It takes -0.0 to be less than 0.0, and finds NaN in no row group.
    """
    function, args = getattr(condition, "function", ""), condition.args
    if function in ("not", "and", "or"):
        return any(is_disputed(arg, statistics, negated != (function == "not")) for arg in args)
    constants = [arg.value for arg in args if isinstance(arg, Literal)]
    if function not in ("=", "<=>", *_NEGATED) or not isinstance(next(iter(constants), 0), float):
        return False
    if constants[0] != 0:
        return math.isnan(constants[0])
    if ("=" in function) == negated:
        return False
    bounds = _bounds(next((a for a in args if not isinstance(a, Literal)), args[0]), statistics)
    if bounds is None or isinstance(bounds[0], pa.Scalar):
        return False
    is_lower_limit = (">" in function) == (isinstance(args[1], Literal) != negated)
    if function in ("=", "<=>"):
        return bool(pc.any(pc.less_equal(bounds[0], 0)).as_py())
    return bool(pc.any(pc.equal(bounds[is_lower_limit], 0)).as_py())


def may_fail(expr: Expr, statistics: Statistics = lambda path, kind: None) -> bool:
    """What comes of an overflow or a zero divisor depends on ANSI mode, so it is left to Spark."""
    return any(_may_fail(part, statistics) for part in expr.walk() if isinstance(part, Call))


def _may_fail(call: Call, statistics: Statistics) -> bool:
    if call.function == "/":
        if _is_never_zero(call.args[1]):
            return False
        bounds = _bounds(call.args[1], statistics)
        clear = bounds and pc.or_(pc.greater(bounds[0], 0), pc.less(bounds[1], 0))
        return clear is None or not pc.all(as_array(clear, 1, pa.bool_()), skip_nulls=False).as_py()
    grows = call.function in ("+", "-", "*", "negative", "abs")
    whole = isinstance(call.type, T.IntegralType)
    return grows and whole and _magnitude(call, statistics) >= _capacity(call.type)


def _is_never_zero(divisor: Expr) -> bool:
    function = getattr(divisor, "function", "")
    if function == "nullif":
        other = divisor.args[1].args[1]
        return isinstance(other, Literal) and other.value == 0
    return function == "cast" and _is_never_zero(divisor.args[0])


def _capacity(kind: T.DataType) -> int:
    return 1 << {"tinyint": 7, "smallint": 15, "int": 31, "bigint": 63}[kind.simpleString()]


def _magnitude(expr: Expr, statistics: Statistics) -> int:
    if isinstance(expr, Literal):
        return abs(expr.value or 0)
    if stored_path(expr) and (bounds := _bounds(expr, statistics)):
        if not bounds[0].null_count:
            return max((abs(v) for each in bounds for v in each.to_pylist()), default=0)
    elif isinstance(expr, Call) and expr.function != "field":
        whole = [arg for arg in expr.args if isinstance(arg.type, T.IntegralType)]
        sizes = [_magnitude(arg, statistics) for arg in whole] or [1 << 20]  # a part of a date
        combine = {"+": sum, "-": sum, "*": math.prod, "%": min}.get(expr.function, max)
        return int(combine(sizes))  # type: ignore[operator]
    return _capacity(expr.type)
