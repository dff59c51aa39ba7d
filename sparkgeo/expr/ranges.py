"""The inequalities between two sides that a condition implies, as sums of each side's terms."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from pyspark.sql import types as T

from sparkgeo.expr.binding import TEMPORAL
from sparkgeo.expr.tree import Call, Expr, conjuncts

# Gives the sides whose columns an expression uses.
SidesOf = Callable[[Expr], set[str]]
Term = tuple[int, Expr]


class Inequality(NamedTuple):
    """The signed `terms` add up to 0 or less, unless one of `escapes` is true."""

    terms: tuple[Term, ...]
    escapes: tuple[Expr, ...] = ()


def inequalities(condition: Expr, sides_of: SidesOf) -> Iterator[Inequality]:
    for part in conjuncts(condition):
        function, args = getattr(part, "function", ""), part.args
        if len(sides_of(part)) < 2:
            continue
        if function == "or":
            ways = _disjuncts(part)
            if len(shared := [way for way in ways if len(sides_of(way)) > 1]) == 1:
                escapes = tuple(way for way in ways if way is not shared[0])
                for terms, inner in inequalities(shared[0], sides_of):
                    yield Inequality(terms, (*inner, *escapes))
        elif function in ("<", "<=", ">", ">="):
            less, more = args if "<" in function else args[::-1]
            is_size = getattr(less, "function", "") == "abs" and len(sides_of(less)) > 1
            for sign, value in ((1, less.args[0]), (-1, less.args[0])) if is_size else ((1, less),):
                terms = (*_terms(sign, value), *_terms(-1, more))
                if all(len(sides_of(term)) < 2 and _is_ordered(term.type) for _, term in terms):
                    yield Inequality(terms)


def _disjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, Call) and condition.function == "or":
        return [way for arg in condition.args for way in _disjuncts(arg)]
    return [condition]


def _terms(sign: int, expr: Expr) -> list[Term]:
    function, args = getattr(expr, "function", ""), expr.args
    if function in ("+", "-", "elapsed", "datediff"):
        return [*_terms(sign, args[0]), *_terms(sign if function == "+" else -sign, args[1])]
    if function == "negative" or (function == "cast" and isinstance(expr.type, T.NumericType)):
        return _terms(-sign if function == "negative" else sign, args[0])
    return [(sign, expr)]


def _is_ordered(kind: T.DataType) -> bool:
    return isinstance(kind, T.NumericType | TEMPORAL | T.DayTimeIntervalType)
