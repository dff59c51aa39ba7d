"""Resolving the expressions of a Spark Connect client: trees of names, or SQL text."""

import re
from collections.abc import Sequence
from decimal import Decimal
from functools import reduce
from typing import Any

import pyarrow as pa
import sqlglot
from pyspark.sql import SparkSession
from pyspark.sql import types as T
from pyspark.sql.connect import proto
from pyspark.sql.connect.types import proto_schema_to_pyspark_data_type
from sqlglot import exp

from sparkgeo.expr import binding
from sparkgeo.expr.binding import STRING, TEMPORAL, UnsupportedError, or_opaque, require
from sparkgeo.expr.tree import Expr, Literal

Named = tuple[str, Expr]

_TYPES: dict[str, T.DataType] = {
    **{"boolean": T.BooleanType(), "string": STRING, "date": T.DateType()},
    **dict.fromkeys(("byte", "tinyint"), T.ByteType()),
    **dict.fromkeys(("short", "smallint"), T.ShortType()),
    **dict.fromkeys(("integer", "int"), T.IntegerType()),
    **dict.fromkeys(("long", "bigint"), T.LongType()),
    **{"float": T.FloatType(), "double": T.DoubleType()},
    **{"timestamp": T.TimestampType(), "timestamp_ntz": T.TimestampNTZType()},
}
_OPERATORS: dict[Any, str] = {
    **{exp.EQ: "=", exp.NEQ: "!=", exp.NullSafeEQ: "<=>", exp.And: "and", exp.Or: "or"},
    **{exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">=", exp.Like: "like", exp.Not: "not"},
    **{exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%", exp.Abs: "abs"},
    **{exp.In: "in", exp.Between: "between", exp.Coalesce: "coalesce", exp.IsNan: "isnan"},
    **{exp.Neg: "negative", exp.Year: "year", exp.Month: "month", exp.Hour: "hour"},
    exp.Nullif: "nullif",
}
# Text that the two parsers may read differently: escapes, quotes, variables, comments and hex.
_DOUBTFUL = re.compile(r"""[\\"$;]|''|--|/\*|\b[rRxXbBnNeE]'|\b0[xXbB]|\b\d+_|::|\|\||&&|!(?!=)""")
_OPERANDS = ("this", "expression", "expressions", "low", "high")


class Resolver:
    """Follows one chain of steps upward. A column taken from a DataFrame names that step."""

    def __init__(self, spark: SparkSession) -> None:
        self._spark, self._steps = spark, dict[int, list[Named]]()
        self.columns: list[Named] = []

    def enter(self, step: int, columns: list[Named]) -> None:
        self.columns = self._steps[step] = columns

    @staticmethod
    def wrapped(alias: Any) -> Any:
        return proto.Expression(alias=alias)

    def expand(self, given: Any) -> list[Named]:
        star = given.HasField("unresolved_star") and not given.unresolved_star.ListFields()
        if star or given.expression_string.expression.strip() == "*":
            return self.columns
        return [self.resolve(given, "the column")]

    def resolve(self, given: Any, role: str) -> Named:
        name = _name_of(given)
        text = given.expression_string.expression
        calls = ", ".join(dict.fromkeys(_functions_in(given))) or "an expression"
        described = f"{role} {text}" if text else f"{role} {name}".strip() + f" that uses {calls}"
        return name, or_opaque(lambda: self._expr(given), lambda: described)

    def complete(self, names: Sequence[str]) -> Expr:
        """Return the condition of `dropna`."""

        def present(column: Expr) -> Expr:
            tests = [binding.call("isnotnull", column)]
            if isinstance(column.type, T.FloatType | T.DoubleType):
                tests.append(binding.call("not", binding.call("isnan", column)))
            return reduce(lambda a, b: binding.call("and", a, b), tests)

        def build() -> Expr:
            chosen = [self._column(_path(name)) for name in names] or [e for _, e in self.columns]
            return reduce(lambda a, b: binding.call("and", a, b), map(present, chosen))

        return or_opaque(build, lambda: "the step dropna")

    def _column(self, path: Sequence[str], step: int | None = None) -> Expr:
        columns = self.columns if step is None else self._steps.get(step, [])
        found = [expr for name, expr in columns if name.lower() == path[0].lower()]
        require(len(found) == 1)
        return reduce(binding.field, path[1:], found[0])

    def _expr(self, given: Any) -> Expr:
        node = getattr(given, kind := given.WhichOneof("expr_type"))
        if kind == "unresolved_attribute":
            step = node.plan_id if node.HasField("plan_id") else None
            return self._column(_path(node.unparsed_identifier), step)
        if kind == "alias" and len(node.name) == 1:
            return self._expr(node.expr)
        if kind == "literal":
            return _literal(node)
        if kind == "expression_string":
            return self._parsed(_parse(node.expression))
        if kind == "cast":
            spelled = _TYPES.get(node.type_str.strip().lower().replace("timestamp", "?"))
            target = spelled if node.type_str else proto_schema_to_pyspark_data_type(node.type)
            return self._cast(self._expr(node.expr), target)
        if kind == "unresolved_extract_value" and node.extraction.literal.HasField("string"):
            return binding.field(self._expr(node.child), node.extraction.literal.string)
        require(kind == "unresolved_function" and not node.is_distinct)
        args = [self._expr(argument) for argument in node.arguments]
        if node.function_name == "struct":
            names = list(map(_name_of, node.arguments))
            require(all(names))
            return binding.struct(names, args)
        return self._call(node.function_name.lower(), args)

    def _parsed(self, node: Any) -> Expr:
        if isinstance(node, exp.Paren | exp.Alias):
            return self._parsed(node.this)
        if isinstance(node, exp.TsOrDsToDate | exp.TimeStrToTime) and not node.args.get("format"):
            # The parser wraps the argument of a date's part.
            require(isinstance(node.parent, exp.Year | exp.Month | exp.Hour))
            return self._parsed(node.this)
        if isinstance(node, exp.Column) and not node.is_star:
            return self._column([part.name for part in node.parts])
        if isinstance(node, exp.Null | exp.Boolean):
            value = node.to_py()
            return Literal(T.NullType() if value is None else T.BooleanType(), value)
        if isinstance(node, exp.Literal) and node.is_string:
            return Literal(STRING, node.this)
        if node.is_number and not (isinstance(node, exp.Neg) and isinstance(node.this, exp.Neg)):
            return _number(node.sql())
        if isinstance(node, exp.Struct):
            require(all(isinstance(each, exp.PropertyEQ) for each in node.expressions))
            values = [self._parsed(each.expression) for each in node.expressions]
            return binding.struct([each.this.name for each in node.expressions], values)
        if isinstance(node, exp.Cast):
            return self._cast(self._parsed(node.this), _TYPES.get(node.to.sql("spark").lower()))
        operands = [node.args[key] for key in _OPERANDS if node.args.get(key)]
        flat = [each for given in operands for each in (given if type(given) is list else [given])]
        # The parsers may group a chain of comparisons differently.
        chained = (isinstance(each, exp.Predicate | exp.Not) for each in flat)
        require(not (isinstance(node, exp.Predicate) and any(chained)))
        others = {key for key, value in node.args.items() if value} - {*_OPERANDS, "negate"}
        require(not others - {"safe", "is_nvl"} and not isinstance(node.parent, exp.Escape))
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            result = self._call("isnull", [self._parsed(node.this)])
        else:
            require(type(node) in _OPERATORS)
            result = self._call(_OPERATORS[type(node)], list(map(self._parsed, flat)))
        return binding.call("not", result) if node.args.get("negate") else result

    def _call(self, function: str, args: list[Expr]) -> Expr:
        if function in ("year", "month", "dayofmonth", "day", "hour", "to_date"):
            args = list(map(self._on_the_clock, args))
        elif args and (times := [arg.type for arg in args if isinstance(arg.type, TEMPORAL)]):
            if function in ("=", "==", "!=", "<=>", "<", "<=", ">", ">=", "between"):
                args = [self._cast(a, times[0]) if a.type == STRING else a for a in args]
        return binding.call(function, *args)

    def _on_the_clock(self, value: Expr) -> Expr:
        return binding.in_zone(value, str(self._spark.conf.get("spark.sql.session.timeZone")))

    def _cast(self, value: Expr, kind: T.DataType | None) -> Expr:
        if kind is None:
            raise UnsupportedError
        if isinstance(value, Literal) and value.type == STRING and isinstance(kind, TEMPORAL):
            # Only Spark knows its own spellings of dates and its time zones' rules.
            query = self._spark.sql(f"SELECT try_cast({value} AS {kind.simpleString()})")
            number = query.toArrow()[0].cast(pa.int32() if kind == T.DateType() else pa.int64())
            require(number[0].is_valid)
            return binding.literal(number[0].as_py(), kind)
        return binding.cast(value if value.type == kind else self._on_the_clock(value), kind)


def _parse(text: str) -> Any:
    require(not _DOUBTFUL.search(text))
    try:
        return sqlglot.parse_one(text, dialect="spark")
    except sqlglot.errors.SqlglotError:
        raise UnsupportedError from None


def _path(identifier: str) -> list[str]:
    parts = re.findall(r"`((?:[^`]|``)*)`|([^.`]+)", identifier)
    require(parts)
    return [quoted.replace("``", "`") or plain for quoted, plain in parts]


def _name_of(given: Any) -> str:
    """Return a column's name, or nothing where Spark would make one up."""
    node = getattr(given, kind := given.WhichOneof("expr_type"))
    try:
        if kind == "alias":
            return str(node.name[0])
        if kind == "unresolved_attribute":
            return _path(node.unparsed_identifier)[-1]
        if kind == "expression_string":
            parsed = _parse(node.expression)
            return parsed.output_name if isinstance(parsed, exp.Alias | exp.Column) else ""
    except UnsupportedError:
        return ""
    return _name_of(node.expr) if kind == "cast" else ""


def _functions_in(message: Any) -> list[str]:
    found = []
    for field, value in message.ListFields():
        if field.name == "function_name":
            found.append(value)
        elif field.message_type:
            members = [value] if hasattr(value, "ListFields") else value
            found += [name for each in members for name in _functions_in(each)]
    return found


def _literal(node: Any) -> Literal:
    value = getattr(node, kind := node.WhichOneof("literal_type"))
    if kind == "null":
        return binding.literal(None, proto_schema_to_pyspark_data_type(value))
    if kind == "decimal":
        return _decimal(Decimal(value.value))
    require(kind in _TYPES)
    return binding.literal(value, _TYPES[kind])


def _number(text: str) -> Literal:
    if "e" in text.lower():
        return Literal(T.DoubleType(), float(text))
    if "." in text:
        return _decimal(Decimal(text))
    require(abs(whole := int(text)) < 1 << 63)
    return Literal(T.IntegerType() if -(1 << 31) <= whole < 1 << 31 else T.LongType(), whole)


def _decimal(value: Decimal) -> Literal:
    _, digits, exponent = value.as_tuple()
    require(isinstance(exponent, int) and -38 <= exponent <= 0 and len(digits) <= 38)
    # A decimal has no negative zero.
    scale = -int(exponent)
    return Literal(T.DecimalType(max(len(digits), scale), scale), value if value else abs(value))
