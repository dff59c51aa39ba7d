"""Typed expressions. `str` gives Spark SQL of the same meaning."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyspark.sql import types as T

from sparkgeo.expr.kernels import KERNELS, Values, as_array
from sparkgeo.schema.types import arrow_type, quoted

STAMP = "with_srid"


@dataclass(frozen=True, eq=False)
class Expr:
    type: T.DataType
    args: tuple["Expr", ...] = field(default=(), kw_only=True)

    @cached_property
    def size(self) -> int:
        return 1 + sum(arg.size for arg in self.args)

    def walk(self) -> Iterator["Expr"]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    def substitute(self, columns: Mapping[str, "Expr"]) -> "Expr":
        return replace(self, args=tuple(arg.substitute(columns) for arg in self.args))

    def evaluate(self, batch: pa.RecordBatch) -> Values:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Column(Expr):
    name: str

    def substitute(self, columns: Mapping[str, Expr]) -> Expr:
        return columns.get(self.name, self)

    def evaluate(self, batch: pa.RecordBatch) -> Values:
        return batch[self.name]

    def __str__(self) -> str:
        return quoted(self.name)


@dataclass(frozen=True, eq=False)
class Literal(Expr):
    """A date is a count of days, and a timestamp one of microseconds."""

    value: Any

    @cached_property
    def scalar(self) -> pa.Scalar:
        return pa.scalar(self.value, arrow_type(self.type))

    def evaluate(self, batch: pa.RecordBatch) -> Values:
        return self.scalar

    def __str__(self) -> str:
        value, kind = self.value, self.type.simpleString()
        if value is None:
            return f"cast(null as {kind})"
        if kind == "string":
            # Escapes and ${variables} depend on Spark's settings, and hex does not.
            plain = re.fullmatch(r"[\w .,:/+-]*", value)
            return f"'{value}'" if plain else f"cast(x'{value.encode().hex()}' as string)"
        if isinstance(self.type, T.DayTimeIntervalType):
            return f"(interval '0 00:00:00.000001' day to second * {value}L)"
        if kind in ("int", "boolean"):
            return str(value).lower()
        if kind == "double" and abs(value) < 1e300:
            return f"{value!r}D"
        text = repr(value) if isinstance(value, float) else self.scalar.cast(pa.string())
        return f"cast('{text}' as {kind})"


@dataclass(frozen=True, eq=False)
class Call(Expr):
    """One of KERNELS, whose arguments have been brought to the types that it takes."""

    function: str

    def substitute(self, columns: Mapping[str, Expr]) -> Expr:
        args = tuple(arg.substitute(columns) for arg in self.args)
        if isinstance(args[0], Call) and (self.function, args[0].function) == ("field", "struct"):
            return args[0].args[args[0].type.names.index(args[1].value)]  # type: ignore[attr-defined]
        return replace(self, args=args)

    def evaluate(self, batch: pa.RecordBatch) -> Values:
        return self.apply([arg.evaluate(batch) for arg in self.args])

    def apply(self, values: list[Values]) -> Values:
        return KERNELS[self.function].compute(self._arrow_type, *values)

    @cached_property
    def _arrow_type(self) -> pa.DataType:
        return arrow_type(self.type)

    def __str__(self) -> str:
        args = list(map(str, self.args))
        if self.function == "field":
            args[1] = quoted(self.args[1].value)  # type: ignore[attr-defined]
        if isinstance(self.type, T.StructType) and self.function == "struct":
            args = [f"{a} as {quoted(n)}" for a, n in zip(args, self.type.names, strict=True)]
        return KERNELS[self.function].sql.format(
            *args, all=", ".join(args), rest=", ".join(args[1:]), type=self.type.simpleString()
        )


@dataclass(frozen=True, eq=False)
class FunctionCall(Expr):
    """Our own functions, which may raise, and so see only rows that Spark would show them.

    Its `str` is for people, and is not SQL.
    """

    name: str
    compute: Callable[..., pa.Array]

    @cached_property
    def key(self) -> str:
        """The same for calls that give the same values."""
        return repr([self, *(part.type.json() for part in self.walk())])

    def evaluate(self, batch: pa.RecordBatch) -> Values:
        arrays = (as_array(a.evaluate(batch), len(batch), arrow_type(a.type)) for a in self.args)
        return self.compute(*arrays) if len(batch) else pa.array([], arrow_type(self.type))

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(quoted, references(self.args)))})"


@dataclass(frozen=True, eq=False)
class Opaque(Expr):
    """What only Spark can evaluate: our own SQL over `args`, or a description of a user's step."""

    text: str

    def __str__(self) -> str:
        return self.text


def only_spark(step: str) -> Opaque:
    return Opaque(T.BooleanType(), step)


def references(exprs: Iterable[Expr]) -> list[str]:
    found = (part for expr in exprs for part in expr.walk())
    return list(dict.fromkeys(part.name for part in found if isinstance(part, Column)))


def first_opaque(exprs: Iterable[Expr]) -> Opaque | None:
    return next((part for expr in exprs for part in expr.walk() if isinstance(part, Opaque)), None)


def calls_in(exprs: Iterable[Expr]) -> list[FunctionCall]:
    return [part for expr in exprs for part in expr.walk() if isinstance(part, FunctionCall)]


def conjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, Call) and condition.function == "and":
        return [part for arg in condition.args for part in conjuncts(arg)]
    return [condition]


def stored_path(expr: Expr) -> tuple[str, ...] | None:
    """Return the names that lead to a column, or to a field within one."""
    if isinstance(expr, Call) and expr.function == "field":
        outer = stored_path(expr.args[0])
        return outer and (*outer, expr.args[1].value)  # type: ignore[attr-defined]
    return (expr.name,) if isinstance(expr, Column) else None


def without_stamp(expr: Expr) -> Expr:
    """Return the stored geometry, of a column that only adds its SRID to each value."""
    while isinstance(expr, FunctionCall) and expr.name == STAMP:
        [expr] = expr.args
    return expr
