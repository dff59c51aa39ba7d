"""From SQL over `l.` and `r.` to expressions over the two sides' columns.

Spark computes whatever is about one side and has no kernel, and the value of each constant.
"""

import contextlib
import re
from collections.abc import Mapping
from functools import reduce
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import functions as F
from pyspark.sql import types as T
from sqlglot import exp

from sparkgeo.errors import InputError, MissingColumnError, first_line
from sparkgeo.expr import binding
from sparkgeo.expr.binding import BOOLEAN, TEMPORAL, UnsupportedError, require
from sparkgeo.expr.tree import Call, Column, Expr, Literal, references
from sparkgeo.plan.side import Side
from sparkgeo.schema.types import arrow_schema
from sparkgeo.spark.feeds import collect_arrow
from sparkgeo.spark.query_log import without_query_log
from sparkgeo.spark.session import setting
from sparkgeo.sql_text.parser import parse
from sparkgeo.sql_text.splicing import text_of

_OPERATORS: dict[Any, str] = {
    **{exp.EQ: "=", exp.NEQ: "!=", exp.NullSafeEQ: "<=>", exp.And: "and", exp.Or: "or"},
    **{exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">=", exp.Not: "not"},
    **{exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%", exp.Neg: "negative"},
}
_FUNCTIONS = ("abs", "coalesce", "nvl", "ifnull", "isnull", "isnotnull", "isnan", "datediff")
_WITH_A_UNIT = (
    "datediff",
    "date_diff",
    "timestampdiff",
    "timediff",
    "dateadd",
    "date_add",
    "timestampadd",
)
_COMPARISONS = ("=", "<=>", "<", "<=", ">", ">=")
_INTERVAL, _MICROS_A_DAY = T.DayTimeIntervalType(), 86_400_000_000
_POSITIONAL = "sparkgeo_column"


class ConditionText:
    """`sides`, by "l" and "r", gain the columns that Spark computes for the condition."""

    def __init__(self, text: str, left: Side, right: Side, args: Mapping[str, Any]) -> None:
        self.sides, self._spark, self._args = {"l": left, "r": right}, left.relation.spark, args
        self._zone = setting(self._spark, "spark.sql.session.timeZone", "")
        select: Any = parse(f"SELECT 1 WHERE {text}\n")
        if not isinstance(select, exp.Select) or [k for k, v in select.args.items() if v] != [
            "expressions",
            "where",
        ]:
            raise InputError(f"condition={text!r} is not one SQL condition.")
        if (where := select.args["where"]).find(exp.Query):
            raise InputError("condition= takes no subquery. Join its rows to one side first.")
        for node in list(where.find_all(exp.Column, exp.Placeholder)):
            if isinstance(node, exp.Placeholder):
                node.replace(exp.Var(this=self._sql_of(node.name)))
            elif not _is_unit(node):
                node.replace(self._positional(node))
        self.parts = _conjuncts(where.this)
        self._require_sound(text, text_of(where.this))

    def _sql_of(self, name: str) -> str:
        if name not in self._args:
            raise InputError(
                f"the condition has the parameter :{name}, and args= has no value for it."
            )
        try:
            is_list = isinstance(given := self._args[name], list | tuple)
            values = (self._constant(":v", {"v": v}) for v in (given if is_list else [given]))
            return ("array({})" if is_list else "{}").format(", ".join(map(str, values)))
        except UnsupportedError:
            raise InputError(
                f"args[{name!r}] is not a number, text, a time, a duration or a list of them."
            ) from None

    def _positional(self, column: Any) -> Any:
        first, *rest = (part.name for part in column.parts)
        if first.lower() in self.sides and rest:
            found, rest = self.sides[first.lower()].find("condition", rest[0]), rest[1:]
        else:
            sides = [
                s
                for s in self.sides.values()
                if first.lower() in map(str.lower, s.relation.user_names)
            ]
            if len(sides) != 1:
                problem = "both sides have" if sides else "neither side has"
                raise MissingColumnError(
                    f"in the condition, {problem} a column {first!r}. Write l.name or r.name."
                )
            found = sides[0].find("condition", first)
        node: Any = exp.column(found[0])
        node.meta[_POSITIONAL] = True
        return reduce(
            lambda of, name: exp.Dot(this=of, expression=exp.to_identifier(name, True)), rest, node
        )

    def _require_sound(self, given: str, text: str) -> None:
        left, right = (side.relation for side in self.sides.values())
        try:
            with without_query_log():
                _ = left.positional.join(right.positional, F.expr(text)).schema
        except (AnalysisException, ParseException) as error:
            names = {
                name: f"{name[0]}.{f.name}"
                for each in (left, right)
                for name, f in each.fields.items()
            }
            cause = re.sub(
                r"\b[lr]\d+\b", lambda found: names.get(found[0], found[0]), first_line(error)
            )
            raise InputError(
                f"condition={given!r} is not a condition on these sides: {cause}"
            ) from None

    def expression(self, node: Any) -> Expr:
        """Raises UnsupportedError where only Spark can combine the two sides' values."""
        node, names = node.unnest(), columns_in(node)
        if not names:
            return self._constant(self._text(node))
        try:
            return self._structure(node)
        except UnsupportedError:
            require(len({name[0] for name in names}) == 1)
            return self._by_spark(self._text(node), names)

    @staticmethod
    def _text(node: Any) -> str:
        try:
            return text_of(node)
        except InputError:
            raise UnsupportedError from None

    def _constant(self, text: str, args: Mapping[str, Any] | None = None) -> Literal:
        if re.fullmatch(r"\d{1,9}", text):
            return Literal(T.IntegerType(), int(text))
        row = self._spark.sql(f"SELECT {text} AS value", dict(args or {}) or None)
        kind = row.schema[0].dataType
        if not isinstance(kind, T.DayTimeIntervalType):
            binding.literal(None, kind)
        value = collect_arrow(row, arrow_schema(row.schema))[0]
        if pa.types.is_temporal(value.type):
            value = value.cast(pa.int32() if kind == T.DateType() else pa.int64())
        return Literal(
            _INTERVAL if isinstance(kind, T.DayTimeIntervalType) else kind, value[0].as_py()
        )

    def _by_spark(self, text: str, names: list[str]) -> Column:
        relation = (side := self.sides[names[0][0]]).relation
        name = f"{names[0][0]}_tested{len(relation.added)}"
        kind = relation.positional.selectExpr(text).schema[0].dataType
        self.sides[name[0]] = side.over(
            relation.adding(**{name: relation.in_sql(f"({text})", kind, names)})
        )
        return Column(kind, name)

    def _cast(self, value: Expr, kind: T.DataType) -> Expr:
        """A date or time in another form, by the session's own rules."""
        if value.type == kind:
            return value
        if not (names := references([value])):
            return self._constant(f"cast({value} as {kind.simpleString()})")
        require(len({name[0] for name in names}) == 1)
        with contextlib.suppress(UnsupportedError):
            made = binding.as_instant if kind == T.TimestampType() else binding.in_zone
            if (moved := made(value, self._zone)).type == kind:
                return moved
        stored = self.sides[names[0][0]].relation.lower(value)
        return self._by_spark(f"cast({stored} as {kind.simpleString()})", references([stored]))

    def _structure(self, node: Any) -> Expr:
        if isinstance(node, exp.Column):
            return Column(self.sides[node.name[0]].relation.fields[node.name].dataType, node.name)
        if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
            return binding.field(self.expression(node.this), node.name)
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            return binding.call(
                "isnotnull" if node.args.get("negate") else "isnull", self.expression(node.this)
            )
        if isinstance(node, exp.Between) and not node.args.get("symmetric"):
            value, low, high = (self.expression(node.args[key]) for key in ("this", "low", "high"))
            return binding.call(
                "and", self._call(">=", [value, low]), self._call("<=", [value, high])
            )
        if isinstance(node, exp.Anonymous) and node.name.lower() in _FUNCTIONS:
            require(not _is_unit(node.expressions[0]))
            return self._call(node.name.lower(), list(map(self.expression, node.expressions)))
        require(type(node) in _OPERATORS)
        operands = [each for each in (node.this, node.args.get("expression")) if each is not None]
        # The two parsers may group a chain of comparisons differently.
        require(
            not (
                isinstance(node, exp.Predicate)
                and any(isinstance(o, exp.Predicate | exp.Not) for o in operands)
            )
        )
        return self._call(_OPERATORS[type(node)], list(map(self.expression, operands)))

    def _call(self, function: str, args: list[Expr]) -> Expr:
        kinds = [arg.type for arg in args]
        spans = [isinstance(kind, T.DayTimeIntervalType) for kind in kinds]
        times = [kind for kind in kinds if isinstance(kind, TEMPORAL)]
        if all(spans) and function in (*_COMPARISONS, "+", "-", "abs", "negative"):
            return Call(
                BOOLEAN if function in _COMPARISONS else _INTERVAL, function, args=tuple(args)
            )
        if (
            function in ("+", "-")
            and spans == [False, True]
            and times
            and T.DateType() not in times
        ):
            # Spark adds whole days by the clock.
            if (
                kinds[0] == T.TimestampType()
                and not abs(getattr(args[1], "value", _MICROS_A_DAY) or 0) < _MICROS_A_DAY
            ):
                binding.require_utc(self._zone)
            return Call(kinds[0], function, args=tuple(args))
        if function == "-" and len(times) == 2 and kinds[0] == kinds[1] != T.DateType():
            end, start = (self._cast(arg, T.TimestampNTZType()) for arg in args)
            return binding.elapsed(end, start, self._zone)
        if function == "datediff":
            require(len(times) == len(args) == 2)
            return Call(
                T.IntegerType(), function, args=tuple(self._cast(a, T.DateType()) for a in args)
            )
        if function in (*_COMPARISONS, "!=", "coalesce") and len(times) == len(args):
            widest = max(times, key=[T.DateType(), T.TimestampNTZType(), T.TimestampType()].index)
            args = [self._cast(arg, widest) for arg in args]
        require(function != "/" or getattr(args[1], "value", 0))
        return binding.call(function, *args)


def _is_unit(node: Any) -> bool:
    """Whether this is the `hour` of `datediff(hour, a, b)`, which reads like a column."""
    call = node.parent
    takes_one = isinstance(call, exp.Anonymous) and call.name.lower() in _WITH_A_UNIT
    return takes_one and len(call.expressions) == 3 and node is call.expressions[0]


def columns_in(node: Any) -> list[str]:
    """Return the positional names that a part of the condition uses."""
    return list(dict.fromkeys(c.name for c in node.find_all(exp.Column) if _POSITIONAL in c.meta))


def _conjuncts(node: Any) -> list[Any]:
    node = node.unnest()
    return (
        _conjuncts(node.this) + _conjuncts(node.expression) if isinstance(node, exp.And) else [node]
    )
