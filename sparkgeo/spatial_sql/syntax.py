"""Parsing Spark SQL so that it prints back with the same meaning, and finding our calls in it."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

from sqlglot import TokenType, exp
from sqlglot.dialects.spark import Spark
from sqlglot.errors import ErrorLevel, SqlglotError

from sparkgeo.errors import InputError
from sparkgeo.functions.table import FUNCTIONS, Function

Node = exp.Expression

MENTIONS_OURS = re.compile(r"\b(st[_.]|h3_)\w+`?\s*\(", re.IGNORECASE)
_WITH_KEYWORDS = ("CAST", "TRY_CAST", "EXTRACT", "OVERLAY", "POSITION", "SUBSTRING", "TRIM")


class _Verbatim(Spark):
    """Knows no function by name, so it renames none, and tells a comma from CROSS JOIN."""

    class Parser(Spark.Parser):  # type: ignore[misc,valid-type]
        FUNCTIONS: ClassVar[dict[str, Any]] = {}
        ARRAY_CONSTRUCTORS: ClassVar[dict[str, Any]] = {}
        FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
            name: parser
            for name, parser in Spark.Parser.FUNCTION_PARSERS.items()
            if name in _WITH_KEYWORDS
        }
        JOINS_HAVE_EQUAL_PRECEDENCE = False


def parse(query: str) -> Node:
    """Return the statement, with each `?` named `:_0`, `:_1` and so on."""
    try:
        tokens = _Verbatim().tokenize(query)
        geo_types = [token for token in tokens if token.token_type == TokenType.PLACEHOLDER]
        edits = [(token.start, token.end + 1, f":_{n}") for n, token in enumerate(geo_types)]
        # sqlglot would print 1.5BD as a decimal with no fraction.
        numbers = (token for token in tokens if token.token_type == TokenType.NUMBER)
        for token in numbers:
            if found := re.match(r"(?i)[\d.]+BD\b", query[token.start :]):
                digits = found[0][:-2]
                edits.append(
                    (token.start, token.start + found.end(), digits + "." * ("." not in digits))
                )
        for start, stop, text in sorted(edits, reverse=True):
            query = query[:start] + text + query[stop:]
        statements = [
            each
            for each in _Verbatim().parse(query)
            if each and not isinstance(each, exp.Semicolon)
        ]
    except SqlglotError as error:
        cause = re.sub(r"\x1b\[\d+m", "", " ".join(str(error).split()))
        raise InputError(f"the query cannot be parsed: {cause}") from None
    if len(statements) != 1 or isinstance(statements[0], exp.Command):
        raise InputError(
            "sg.sql plans one SELECT, INSERT or CREATE at a time. Run others with spark.sql."
        )
    for dot in list(statements[0].find_all(exp.Dot)):
        if dot.this.name.lower() == "st" and isinstance(call := dot.expression, exp.Anonymous):
            call.set("this", f"st_{call.name}")
            dot.replace(call)
    return statements[0]  # type: ignore[return-value]


def text_of(node: Node) -> str:
    return node.sql(
        _Verbatim, normalize_functions=False, comments=False, unsupported_level=ErrorLevel.IGNORE
    )


def function_of(node: Any) -> Function | None:
    if not isinstance(node, exp.Anonymous) or (
        isinstance(node.parent, exp.Dot) and node.arg_key != "this"
    ):
        return None
    return FUNCTIONS.get(node.name.lower())


def is_call(node: Any, *names: str) -> bool:
    function = function_of(node)
    return bool(function and (function.alias_of or function.name) in names)


def generates_rows(node: Any) -> bool:
    generators = ("explode", "inline", "posexplode", "stack", "json_tuple")
    return isinstance(node, exp.Anonymous) and node.name.lower().startswith(generators)


def in_scope(root: Node) -> Iterator[Any]:
    """Yield a node and all below it, but not the insides of its subqueries."""
    return root.walk(prune=lambda node: node is not root and isinstance(node, exp.Query))


def comparisons_in(root: Node) -> list[Node]:
    """Return the calls that take two geometries."""
    functions = ((node, function_of(node)) for node in in_scope(root))
    return [
        node
        for node, function in functions
        if function and sum(p.is_geometry for p in function.parameters[: len(node.expressions)]) > 1
    ]


def conjuncts(condition: Any) -> list[Node]:
    while isinstance(condition, exp.Paren | exp.Where):
        condition = condition.this
    if isinstance(condition, exp.And):
        return conjuncts(condition.this) + conjuncts(condition.expression)
    return [] if condition is None else [condition]


def all_of(conditions: list[Node]) -> Any:
    return exp.and_(*conditions) if conditions else None


def without_parsing(node: Any) -> Any:
    """Every function and join reads WKB as it is, so ST_GeomFromWKB around it adds nothing."""
    while isinstance(node, exp.Paren) or (
        is_call(node, "ST_GeomFromWKB") and len(node.expressions) == 1
    ):
        node = node.this if isinstance(node, exp.Paren) else node.expressions[0]
    return node


def named(name: str, table: str | None = None) -> exp.Column:
    return exp.column(name, table, quoted=True)
