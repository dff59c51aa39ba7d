"""Parsing Spark SQL into a tree whose nodes know where they are in the text."""

import re
from collections.abc import Callable
from typing import Any, ClassVar

from sqlglot import TokenType, exp
from sqlglot.dialects.spark import Spark
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token

from sparkgeo.errors import InputError
from sparkgeo.sql_text.splicing import SPAN, remember_text

_WITH_KEYWORDS = (
    "CAST",
    "TRY_CAST",
    "EXTRACT",
    "OVERLAY",
    "POSITION",
    "SUBSTRING",
    "SUBSTR",
    "TRIM",
)
_TAKE_A_UNIT = re.compile(r"(?i)(timestamp|time|date_?)(add|diff)")
# sqlglot's rules that read a whole node, from its first token to its last.
_RULES = (
    *("statement", "cte", "select", "wrapped_select", "hint", "from", "table", "join", "where"),
    *("order", "sort", "cluster", "limit", "offset", "expression", "select_or_expression"),
    *("assignment", "disjunction", "conjunction", "equality", "bitwise", "unary", "column"),
    *("function_call", "atom"),
)


class _Parser(Spark.Parser):  # type: ignore[misc,valid-type]
    """Knows no function by name, and tells a comma from CROSS JOIN."""

    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    ARRAY_CONSTRUCTORS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: rule for name, rule in Spark.Parser.FUNCTION_PARSERS.items() if name in _WITH_KEYWORDS
    }
    JOINS_HAVE_EQUAL_PRECEDENCE = False
    COLON_IS_VARIANT_EXTRACT = True

    def _parse_select_query(self, parse_set_operation: bool = True, **options: Any) -> Any:
        """The first part of a UNION has no rule of its own."""
        first = _spanning(Spark.Parser._parse_select_query)(
            self, parse_set_operation=False, **options
        )
        # A UNION after a subquery in FROM belongs to the query around it.
        goes_on = parse_set_operation and not isinstance(first, exp.Subquery)
        return self._parse_set_operations(first) if goes_on else first

    def _values_to_select(self, values: Any) -> Any:
        select = super()._values_to_select(values)
        select.meta.update(values.meta)
        return select


def _spanning(rule: Callable[..., Any]) -> Callable[..., Any]:
    def parse_and_note(parser: Any, *arguments: Any, **options: Any) -> Any:
        first, at = parser._curr, parser._index
        node = rule(parser, *arguments, **options)
        if isinstance(node, exp.Expression) and parser._index > at:
            # An outer rule adds to a table or a query. What it reads around a name is not the name.
            if SPAN not in node.meta or not isinstance(node, exp.Column | exp.Anonymous):
                node.meta[SPAN] = first.start, parser._prev.end + 1
        return node

    return parse_and_note


for _name in _RULES:
    setattr(_Parser, f"_parse_{_name}", _spanning(getattr(_Parser, f"_parse_{_name}")))


def parse(query: str) -> exp.Expression:
    """Return the statement, with each `?` named `:_0`, `:_1` and so on."""
    try:
        marks = [
            t for t in Spark().tokenize(query) if t.text in ("?", "?::") and query[t.start] == "?"
        ]
        for number, mark in reversed(list(enumerate(marks))):
            query = f"{query[: mark.start]} :_{number} {query[mark.start + 1 :]}"
        parsed = _Parser(dialect=Spark).parse(_tokens(query), query)
    except SqlglotError as error:
        cause = re.sub(r"\x1b\[\d+m", "", " ".join(str(error).split()))
        raise InputError(f"the query cannot be parsed: {cause}") from None
    statements = [each for each in parsed if each and not isinstance(each, exp.Semicolon)]
    if len(statements) != 1 or isinstance(statements[0], exp.Command):
        raise InputError(
            "sg.sql plans one SELECT, INSERT or CREATE at a time. Run others with spark.sql."
        )
    statement: Any = statements[0]
    for call in statement.find_all(exp.Anonymous):
        if _TAKE_A_UNIT.fullmatch(call.name) and len(call.expressions) == 3:
            if isinstance(unit := call.expressions[0], exp.Column):
                unit.replace(exp.var(unit.name))
    for node in reversed(list(statement.walk())):
        if isinstance(node, exp.SetOperation):
            _span_parts(node)
        elif isinstance(node, exp.Subquery) and SPAN not in node.meta and node.is_wrapper:
            if SPAN in node.this.meta and isinstance(node.parent, exp.SetOperation):
                node.replace(node.this)  # sqlglot's own parentheses around an INTERSECT
        elif isinstance(node, exp.Column) and all("start" in part.meta for part in node.parts):
            # No rule ends with the column of `a::int` or `a[0]`.
            node.meta.setdefault(SPAN, (node.parts[0].meta["start"], node.this.meta["end"] + 1))
    remember_text(statement, query)
    return statement


def _tokens(query: str) -> list[Token]:
    """Return tokens that sqlglot can parse. Spark gets the text, so they need only group alike."""
    tokens, open_types = list[Token](), 0
    for token in Spark().tokenize(query):
        if token.token_type == TokenType.PIPE_GT:
            raise InputError(
                "sg.sql cannot plan a query with the pipe operator |>. Write it with subqueries, "
                "or call the functions in spark.sql after sg.register."
            )
        tokens.append(token)
        match [query[each.start : each.end + 1].lower() for each in tokens[-4:]]:
            case [*_, "array" | "map" | "struct", "<"]:
                open_types += 1
            case [*_, ">"] if open_types:
                open_types -= 1
            case [*_, ">", ">", ">"] if token.start == tokens[-3].start + 2:
                tokens.pop()
            case [*_, "st", ".", name, "("]:
                call = Token(
                    TokenType.VAR, f"st_{name}", start=tokens[-4].start, end=tokens[-2].end
                )
                tokens[-4:-1] = [call]
    return tokens


def _span_parts(operation: Any) -> None:
    """sqlglot reads a final ORDER BY or LIMIT with the last SELECT, and then moves it here."""
    spans = [each.meta[SPAN] for each in operation.iter_expressions() if SPAN in each.meta]
    last = operation
    while isinstance(last, exp.SetOperation) and SPAN in (last := last.expression).meta:
        start, stop = last.meta[SPAN]
        last.meta[SPAN] = start, min([stop, *(at for at, _ in spans if at > start)])
    if SPAN in operation.this.meta and SPAN in operation.expression.meta:
        operation.meta.setdefault(SPAN, (min(spans)[0], max(end for _, end in spans)))
